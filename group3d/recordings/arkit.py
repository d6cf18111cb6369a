"""Scans of ARKitScenes as Apple ships them, from its 3dod or its raw data set."""

from __future__ import annotations

import csv
from collections.abc import Collection, Iterator
from contextlib import suppress
from os import PathLike
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from group3d.config import Config
from group3d.errors import InputError, ViewError
from group3d.geometry.camera import resized_intrinsics, rotated_lazy_view
from group3d.recordings.indexed import IndexedRecording, PoseFile, TimedFiles, parse_stamp_ns
from group3d.recordings.parsing import as_intrinsics, child, listing, read_depth, read_image, read_numbers, read_text
from group3d.types import Array, LazyView, SkippedView

_COLUMNS = "timestamp rx ry rz tx ty tz"
_STREAMS = ("lowres_wide", "vga_wide")
_SKY_DIRECTIONS = ("Up", "Right", "Down", "Left")  # by the anticlockwise quarter turns that bring the sky to the top
_ROUNDING_S = 0.005  # the names of one frame's files may differ in their last digit


def _frames_folder(path: Path) -> Path:
    """The 3dod data set keeps in VIDEO_frames/ what the raw one keeps at the top."""
    return next((p for p in listing(path) if p.name.lower().endswith("_frames") and child(p, *_STREAMS)), path)


def _by_time(folder: Path | None, *suffixes: str) -> dict[int, Path]:
    """Files are named VIDEO_SECONDS."""
    files = {}
    for path in listing(folder) if folder else ():
        with suppress(ValueError):
            if path.suffix.lower() in suffixes:
                files[parse_stamp_ns(path.stem.rpartition("_")[2])] = path
    return files


def _world_T_camera(row: Array) -> Array:
    """The file holds the inverse, as a rotation vector and a translation."""
    pose = np.eye(4)
    pose[:3, :3] = Rotation.from_rotvec(-row[:3]).as_matrix()
    pose[:3, 3] = -pose[:3, :3] @ row[3:]
    return pose


class ArkitFolder(IndexedRecording):
    def __init__(self, path: str | PathLike[str], config: Config | None = None) -> None:
        super().__init__(Path(path), config)
        self._folder = _frames_folder(self.path)
        self._colors: dict[str, tuple[Path, TimedFiles]] = {}
        stamps_ns: dict[str, int] = {}
        self._sharpest: set[str] = set()
        for stream in _STREAMS:
            images = _by_time(child(self._folder, stream), ".png", ".jpg", ".jpeg")
            cameras = self._timed(f"{stream}_intrinsics", ".pincam", _ROUNDING_S)
            if images and cameras:
                self._colors |= {file.stem: (file, cameras) for file in images.values()}
                stamps_ns |= {file.stem: stamp_ns for stamp_ns, file in images.items()}
                self._sharpest = {file.stem for file in images.values()}
        if not stamps_ns:
            raise InputError(f"{self._folder} has no images; download lowres_wide and lowres_wide_intrinsics")
        self.stamps_ns = dict(sorted(stamps_ns.items(), key=lambda item: item[1]))
        self._depths = self._timed("lowres_depth", ".png", self._config.max_skew_s)
        self._confidences = {file.stem: file for file in _by_time(child(self._folder, "confidence"), ".png").values()}
        self.has_depth &= bool(self._depths)
        poses = child(self._folder, "lowres_wide.traj")
        self._poses = PoseFile(poses, _COLUMNS, _world_T_camera, self._config.max_pose_gap_s) if poses else None
        self.has_poses &= self._poses is not None
        self.quarter_turns = self._quarter_turns()

    @staticmethod
    def matches(path: Path) -> bool:
        return child(_frames_folder(path), *_STREAMS) is not None

    def _timed(self, asset: str, suffix: str, within_s: float) -> TimedFiles:
        return TimedFiles(_by_time(child(self._folder, asset), suffix), self._folder / asset, within_s)

    def _quarter_turns(self) -> int:
        if self._poses:
            stamps_ns = self._poses.stamps_ns[:: len(self._poses.stamps_ns) // 100 + 1]
            right, down = np.mean([self._poses.at(stamp_ns)[2, :2] for stamp_ns in stamps_ns], 0)
            return int(np.argmax([-down, right, down, -right]))
        video = self._folder.resolve().name.removesuffix("_frames")
        for folder in self._folder.resolve().parents[:3]:
            if (table := folder / "metadata.csv").is_file():
                with suppress(csv.Error, KeyError, ValueError):
                    rows = csv.DictReader(read_text(table).splitlines())
                    return _SKY_DIRECTIONS.index({row["video_id"]: row["sky_direction"] for row in rows}[video])
        return 0

    @property
    def names(self) -> list[str]:
        return [name for name in self.stamps_ns if name in self._sharpest]

    def lazy_views(self, only: Collection[str] | None = None) -> Iterator[LazyView | SkippedView]:
        """Upright, as models need them. Views that are asked for by name stay as stored, and so fit recorded masks."""
        if only is None:
            return (rotated_lazy_view(lazy_view, self.quarter_turns) for lazy_view in super().lazy_views())
        return self._lazy_views([name for name in self.stamps_ns if name in self._sharpest or name in only], only)

    def _check(self, name: str) -> None:
        self._colors[name][1].at(self.stamps_ns[name])
        if self.has_depth:
            self._depths.at(self.stamps_ns[name])

    def _pose(self, name: str) -> Array:
        assert self._poses
        return self._poses.at(self.stamps_ns[name])

    def _decode(self, name: str) -> tuple[Array, Array | None, Array]:
        file, cameras = self._colors[name]
        values = read_numbers(camera := cameras.at(self.stamps_ns[name]))
        if len(values) != 6 or not (values > 1).all() or not (values < 1e6).all():
            raise ViewError(f"{camera} does not hold `width height fx fy cx cy`; replace it")
        rgb = read_image(file, color=True)
        intrinsics = resized_intrinsics(as_intrinsics(values[2:], camera), (values[1], values[0]), rgb.shape)
        return rgb, self._depth_m(name) if self.has_depth else None, intrinsics

    def _depth_m(self, name: str) -> Array:
        depth_m = read_depth(file := self._depths.at(self.stamps_ns[name]))
        if confidence_file := self._confidences.get(file.stem):
            if (confidence := read_image(confidence_file)).shape != depth_m.shape:
                raise ViewError(f"{confidence_file} is not a grey image of the depth's size; replace or remove it")
            depth_m[confidence == 0] = np.nan  # ARKit fills in every pixel, and marks its guesses so
        return depth_m
