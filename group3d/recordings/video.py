"""A video file or a folder of photos: colour alone, with no depth and no poses."""

from __future__ import annotations

import logging
import math
import os
from collections import Counter
from collections.abc import Collection, Iterator
from functools import partial
from itertools import count
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, ImageOps

from group3d.camera.image_decoding import opened, rgb_of
from group3d.config import Config
from group3d.errors import InputError
from group3d.geometry.camera import MAX_PIXELS, shrunk
from group3d.recordings.formats import Recording
from group3d.recordings.parsing import COLOR_SUFFIXES, listing, natural_key
from group3d.types import Array, LazyView, SkippedView, View

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".mts", ".wmv", ".3gp")
LONG_SIDE_PX = 1280  # no model looks closer
VIDEO_RATE_HZ = 10
_APPLE_SUFFIXES = (".heic", ".heif")
_FILM_DIAGONAL_MM = math.hypot(36, 24)
logger = logging.getLogger(__name__)


def _view(name: str, stamp_ns: int, rgb: Array, field_of_view_deg: float, film_focal_mm: float = 0) -> View:
    """Its focal length is NaN if nothing tells it, and the network then estimates it."""
    rgb = shrunk(rgb, LONG_SIDE_PX)
    height, width = rgb.shape[:2]
    if field_of_view_deg:
        focal_px = max(height, width) / 2 / math.tan(math.radians(field_of_view_deg) / 2)
    else:
        focal_px = math.hypot(height, width) * film_focal_mm / _FILM_DIAGONAL_MM or math.nan
    intrinsics = np.array([[focal_px, 0, (width - 1) / 2], [0, focal_px, (height - 1) / 2], [0, 0, 1]])
    return View(name, stamp_ns, rgb, None, intrinsics, None)


class Video(Recording):
    """A view is named by its frame's number, from 000000."""

    def __init__(self, path: Path, config: Config) -> None:
        self.title, self._path, self._field_of_view_deg = path.name, path, config.field_of_view_deg
        capture = self._open()
        self._frames, rate_hz = int(capture.get(cv2.CAP_PROP_FRAME_COUNT)), capture.get(cv2.CAP_PROP_FPS)
        capture.release()
        self._rate_hz = rate_hz if 0 < rate_hz < 1000 else 30.0
        self._step = max(1, round(self._rate_hz / VIDEO_RATE_HZ))
        self.count = -(-self._frames // self._step) if self._frames > 0 else None

    @staticmethod
    def matches(path: Path) -> bool:
        return path.suffix.lower() in VIDEO_SUFFIXES and path.is_file()

    def lazy_views(self, only: Collection[str] | None = None) -> Iterator[LazyView | SkippedView]:
        capture = self._open()
        try:
            for index in count():
                if index and not capture.grab():
                    break
                name, stamp_ns = f"{index:06}", round(index * 1e9 / self._rate_hz)
                if not (listed := name in (only or ())) and index % self._step:
                    continue
                decoded, bgr = capture.retrieve()
                if not decoded:
                    yield SkippedView(name, f"this frame of {self._path} is damaged; export the video again")
                    continue
                rgb = cv2.cvtColor(shrunk(bgr, LONG_SIDE_PX), cv2.COLOR_BGR2RGB)
                read = partial(_view, name, stamp_ns, rgb, self._field_of_view_deg)
                others = "undecided" if only is None else "support"
                yield LazyView(name, stamp_ns, None, False, read, "keyframe" if listed else others)  # type: ignore[arg-type]
        finally:
            capture.release()
        if index < 0.9 * self._frames:
            logger.warning(
                "%s ends after %d of its %d frames; copy it again for the rest", self._path, index, self._frames
            )

    def _open(self) -> cv2.VideoCapture:
        """With its first frame grabbed."""
        os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # we say in one line what is wrong
        # An absolute path cannot be taken for a URL.
        capture = cv2.VideoCapture(str(self._path.absolute()), cv2.CAP_FFMPEG)
        capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        if capture.get(cv2.CAP_PROP_FRAME_WIDTH) * capture.get(cv2.CAP_PROP_FRAME_HEIGHT) > MAX_PIXELS:
            raise InputError(f"{self._path} has over {MAX_PIXELS // 10**6} megapixels a frame; scale it down")
        if not capture.grab():
            raise InputError(f"cannot decode {self._path}; copy it again if it was cut short, or convert it to H.264")
        return capture


class Photos(Recording):
    """In the natural order of their names, in which each must overlap the ones before it."""

    def __init__(self, path: Path, config: Config) -> None:
        files = sorted(self._files(path), key=lambda file: natural_key(file.name))
        converted = {file.stem for file in files if file.suffix.lower() in COLOR_SUFFIXES}
        if not converted:
            raise InputError(f"{path} holds no photos that can be read; export them as JPEG or PNG")
        files = [file for file in files if file.suffix.lower() in COLOR_SUFFIXES or file.stem not in converted]
        stems = Counter(file.stem for file in files)
        self._photos = {file.stem if stems[file.stem] == 1 else file.name: file for file in files}
        self.title, self.count, self._field_of_view_deg = path.name, len(files), config.field_of_view_deg

    @staticmethod
    def matches(path: Path) -> bool:
        return bool(Photos._files(path))

    @staticmethod
    def _files(path: Path) -> list[Path]:
        return [file for file in listing(path) if file.suffix.lower() in COLOR_SUFFIXES + _APPLE_SUFFIXES]

    def lazy_views(self, only: Collection[str] | None = None) -> Iterator[LazyView | SkippedView]:
        for index, name in enumerate(self._photos):
            read = partial(self._read, name, index)
            yield LazyView(name, index, None, False, read, "keyframe" if only is None or name in only else "support")

    def _read(self, name: str, stamp_ns: int) -> View:
        with opened(path := self._photos[name], str(path), "export it as JPEG", LONG_SIDE_PX // 2) as image:
            focal_mm = image.getexif().get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.FocalLengthIn35mmFilm)
            ImageOps.exif_transpose(image, in_place=True)
            rgb = rgb_of(image)
        return _view(name, stamp_ns, rgb, self._field_of_view_deg, max(0, focal_mm) if isinstance(focal_mm, int) else 0)
