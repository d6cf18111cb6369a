"""ScanNet's `.sens` streams, version 4."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Collection, Iterator
from itertools import pairwise
from os import PathLike
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from group3d.camera.image_decoding import depth_in_metres
from group3d.config import Config
from group3d.errors import InputError, ViewError, first_line
from group3d.geometry.camera import MAX_PIXELS, aligned_depth
from group3d.recordings.indexed import IndexedRecording
from group3d.recordings.parsing import as_intrinsics, listing, read_image
from group3d.types import Array, LazyView, SkippedView

MAX_FRAMES = 500_000
_START = struct.Struct("<IQ")  # version, length of the sensor's name
_FORMAT = struct.Struct("<2i4IfQ")  # colour and depth compression, their widths and heights, units per metre, frames
_FRAME = struct.Struct("<64s4Q")  # pose, colour and depth time in microseconds, their lengths in bytes
_RAW, _ZLIB = 0, 1


class _SensRecord(NamedTuple):
    pose: bytes
    stamp_ns: int
    offset: int
    color_bytes: int
    depth_bytes: int


def _floats(content: bytes) -> Array:
    with np.errstate(invalid="ignore"):
        return np.frombuffer(content, "<f4").astype(float)


def _streams(path: Path) -> list[Path]:
    return [file for file in listing(path) or [path] if file.suffix.lower() == ".sens"]


class SensFile(IndexedRecording):
    """`path` is the file, or a scan's folder. Views are named 0, 1, 2 and so on, as in ScanNet's export."""

    def __init__(self, path: str | PathLike[str], config: Config | None = None) -> None:
        streams = _streams(Path(path)) or [Path(path)]
        if len(streams) > 1:
            raise InputError(f"{path} holds {len(streams)} .sens files; name one")
        super().__init__(streams[0], config)
        self.title = self.path.stem
        try:
            with self.path.open("rb", buffering=0) as file:
                self._promised = self._read_header(file)
                self._frames = list(self._index(file))
        except OSError as error:
            raise InputError(f"cannot read {self.path}: {error.strerror}; check the path") from None
        except (struct.error, ValueError) as error:
            raise InputError(f"{self.path} is no usable .sens file: {first_line(error)}; download it again") from None
        if not self._frames:
            raise InputError(f"{self.path} holds no whole frame; download it again")
        timed = all(a.stamp_ns < b.stamp_ns < 2**63 for a, b in pairwise(self._frames))  # many scans have zeros
        self.stamps_ns = {
            str(i): frame.stamp_ns if timed and len(self._frames) > 1 else i for i, frame in enumerate(self._frames)
        }

    @staticmethod
    def matches(path: Path) -> bool:
        return bool(_streams(path))

    def _read_header(self, file: BinaryIO) -> int:
        version, name_bytes = _START.unpack(file.read(_START.size))
        if version != 4 or name_bytes > 4096:
            raise ValueError("it does not start as version 4 does")
        file.seek(name_bytes, 1)
        color, base_T_color, depth, base_T_depth = _floats(file.read(256)).reshape(4, 16)
        self._color_type, self._depth_type, *sizes, self._units_per_m, count = _FORMAT.unpack(file.read(_FORMAT.size))
        self._color_shape, self._depth_shape = (sizes[1], sizes[0]), (sizes[3], sizes[2])
        self._intrinsics = as_intrinsics(color, self.path)
        self.has_depth &= 0 not in self._depth_shape
        if not 0 < sizes[0] * sizes[1] <= MAX_PIXELS or sizes[2] * sizes[3] > MAX_PIXELS:
            raise ValueError("its header gives images of {} x {} and {} x {} pixels".format(*sizes))
        if self.has_depth:
            self._depth_intrinsics = as_intrinsics(depth, self.path)
            if self._depth_type not in (_RAW, _ZLIB) or not 1 <= self._units_per_m <= 1e6:
                raise ValueError("its depth is neither raw nor zlib, or has no unit")
            if not np.allclose(base_T_color, base_T_depth, atol=0.001):
                raise ValueError("its depth is not registered to its colour, as that of the released scans is")
        return int(count)

    def _index(self, file: BinaryIO) -> Iterator[_SensRecord]:
        """The frames before the first that is cut short or whose lengths cannot be."""
        file_bytes = self.path.stat().st_size
        color_limit, depth_limit = (
            4 * rows * columns + 2**16 for rows, columns in (self._color_shape, self._depth_shape)
        )
        for _ in range(min(self._promised, MAX_FRAMES)):
            if len(header := file.read(_FRAME.size)) < _FRAME.size:
                return
            pose, stamp_us, _, color_bytes, depth_bytes = _FRAME.unpack(header)
            end = file.tell() + color_bytes + depth_bytes
            if not 0 < color_bytes <= color_limit or depth_bytes > depth_limit or end > file_bytes:
                return
            yield _SensRecord(pose, stamp_us * 1000, file.tell(), color_bytes, depth_bytes)
            file.seek(end)

    @property
    def damage(self) -> str:
        """Why not all frames could be found, if so."""
        if len(self._frames) == self._promised:
            return ""
        return f"{self.path} breaks off after {len(self._frames)} of {self._promised} frames; download it again"

    def lazy_views(self, only: Collection[str] | None = None) -> Iterator[LazyView | SkippedView]:
        yield from super().lazy_views(only)
        if self.damage and only is None:
            yield SkippedView(str(len(self._frames)), self.damage)

    def _pose(self, name: str) -> Array:
        return _floats(self._frames[int(name)].pose).reshape(4, 4)

    def _decode(self, name: str) -> tuple[Array, Array | None, Array]:
        frame = self._frames[int(name)]
        try:
            with self.path.open("rb") as file:
                file.seek(frame.offset)
                rgb = self._rgb(file.read(frame.color_bytes))
                depth_m = self._depth_m(file.read(frame.depth_bytes)) if self.has_depth else None
        except (OSError, ValueError, zlib.error):
            raise ViewError(f"frame {name} of {self.path} is damaged; download the file again") from None
        if depth_m is not None:
            depth_m = aligned_depth(depth_m, self._depth_intrinsics, self._intrinsics, rgb.shape)
        return rgb, depth_m, self._intrinsics

    def _rgb(self, content: bytes) -> Array:
        if self._color_type == _RAW:
            return np.frombuffer(content, np.uint8).reshape(*self._color_shape, 3).copy()
        if (rgb := read_image(self.path, color=True, content=content)).shape[:2] != self._color_shape:
            raise ValueError("the image does not have the header's size")
        return rgb

    def _depth_m(self, content: bytes) -> Array:
        if self._depth_type == _ZLIB:
            stream = zlib.decompressobj()
            content = stream.decompress(content, 2 * self._depth_shape[0] * self._depth_shape[1] + 1)
            if not stream.eof:  # only the end holds the checksum
                raise ValueError("the depth does not have the header's size")
        return depth_in_metres(np.frombuffer(content, "<u2").reshape(self._depth_shape), self._units_per_m)
