"""Sequences of the TUM RGB-D benchmark, and others in its format."""

from __future__ import annotations

import re
from contextlib import suppress
from os import PathLike
from pathlib import Path

import numpy as np

from group3d.config import Config
from group3d.errors import InputError, ViewError
from group3d.geometry.transforms import pose_from_quaternion
from group3d.recordings.indexed import IndexedRecording, PoseFile, TimedFiles, parse_stamp_ns
from group3d.recordings.parsing import as_intrinsics, child, read_depth, read_image, read_intrinsics, read_text
from group3d.types import Array

UNITS_PER_M = 5000
# fx, fy, cx, cy of the benchmark's three Kinects, and of the driver's default.
_CAMERAS = {
    "1": (517.3, 516.5, 318.6, 255.3),
    "2": (520.9, 521.0, 325.1, 249.7),
    "3": (535.4, 539.2, 320.1, 247.6),
    "": (525.0, 525.0, 319.5, 239.5),
}


def _read_list(path: Path) -> dict[int, Path]:
    files = {}
    for line in read_text(path).splitlines():
        with suppress(ValueError):  # a comment, or a damaged line
            stamp, name = re.split(r"[\s,;]+", line.strip(), maxsplit=1)
            files[parse_stamp_ns(stamp)] = path.parent / name.replace("\\", "/")
    if not files:
        raise InputError(f"{path} lists no image; write `timestamp filename` on each line")
    return files


def _world_T_camera(row: Array) -> Array:
    return pose_from_quaternion(list(row[:3]), list(row[3:]))


class TumFolder(IndexedRecording):
    def __init__(self, path: str | PathLike[str], config: Config | None = None) -> None:
        super().__init__(Path(path), config)
        color_list = child(self.path, "rgb.txt") or self.path / "rgb.txt"
        colors = sorted(_read_list(color_list).items())
        self._colors = {file.stem: file for _, file in colors}
        self.stamps_ns = {file.stem: stamp_ns for stamp_ns, file in colors}
        self.has_depth &= child(self.path, "depth.txt", "depth") is not None
        if self.has_depth:
            depth_list = child(self.path, "depth.txt") or self.path / "depth.txt"
            self._depths = TimedFiles(_read_list(depth_list), depth_list, self._config.max_skew_s)
        poses = child(self.path, "groundtruth.txt") if self.has_poses else None
        self.has_poses = poses is not None
        if poses:
            self._poses = PoseFile(
                poses, "timestamp tx ty tz qx qy qz qw", _world_T_camera, self._config.max_pose_gap_s
            )
        self._calibration = child(self.path, "calibration.txt", "intrinsics.txt", "intrinsic.txt")
        if self._calibration:
            self._intrinsics = read_intrinsics(self._calibration)
        else:  # the list's header names the sequence, even if the folder was renamed
            camera = re.search(r"(?:freiburg|\bfr)([123])", f"{read_text(color_list)[:200]} {self.title}".lower())
            self._intrinsics = as_intrinsics(np.array(_CAMERAS[camera[1] if camera else ""]), self.path)

    @staticmethod
    def matches(path: Path) -> bool:
        return child(path, "rgb.txt") is not None

    def _check(self, name: str) -> None:
        if self.has_depth:
            self._depths.at(self.stamps_ns[name])

    def _pose(self, name: str) -> Array:
        return self._poses.at(self.stamps_ns[name])

    def _decode(self, name: str) -> tuple[Array, Array | None, Array]:
        rgb = read_image(self._colors[name], color=True)
        if not self._calibration and rgb.shape[:2] != (480, 640):
            raise ViewError(f"it is no Kinect's 640 x 480 image; write fx fy cx cy to {self.path / 'calibration.txt'}")
        depth_m = read_depth(self._depths.at(self.stamps_ns[name]), UNITS_PER_M) if self.has_depth else None
        return rgb, depth_m, self._intrinsics
