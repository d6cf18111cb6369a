"""Scene folders: an image, a depth and a pose file for each view, as ScanNet's exporters write them."""

from __future__ import annotations

import logging
from os import PathLike
from pathlib import Path

from group3d.config import Config
from group3d.errors import InputError, ViewError, first_line
from group3d.geometry.camera import aligned_depth, other_resolution
from group3d.recordings import layout, parsing
from group3d.recordings.indexed import IndexedRecording, parse_stamp_ns
from group3d.types import Array

SAMPLE = Path(__file__).parents[1] / "sample" / "studio"
_LAYOUT = "a scene has color/, depth/, pose/ and intrinsic/intrinsic_color.txt"
logger = logging.getLogger(__name__)


def _read_times(path: Path, names: list[str]) -> dict[str, int]:
    """A time on each line, in the order of the names, or a name and a time."""
    rows = parsing.read_rows(path)
    if all(len(row) == 1 for row in rows):
        if len(rows) != len(names):
            raise ValueError(f"it has {len(rows)} times for {len(names)} images")
        return {name: parse_stamp_ns(row[0]) for name, row in zip(names, rows, strict=True)}
    for column in (0, 1):
        times = {layout.image_stem(row[column]): row[1 - column] for row in rows if len(row) > 1}
        if len(found := layout.partners(names, times)) == len(names):
            return {name: parse_stamp_ns(found[name]) for name in names}
    raise ValueError("it does not name every image")


class SceneFolder(IndexedRecording):
    """The views of a folder, read on demand. `sample` names the embedded scene."""

    high_rate = False

    def __init__(self, path: str | PathLike[str], config: Config | None = None) -> None:
        super().__init__(SAMPLE if str(path) == "sample" else Path(path), config)
        if not self.path.is_dir():
            raise InputError(f"there is no folder {self.path}; give a scene folder, or 'sample' for the embedded one")
        self._colors = layout.files_of(self.path, "color")
        if not self._colors:
            raise InputError(f"{self.path / 'color'} has no .jpg or .png files; {_LAYOUT}")
        self.stamps_ns = self._times()
        self.has_depth, self._depths = self._find("depth") if self.has_depth else (False, {})
        self.has_poses, self._poses = self._find("pose") if self.has_poses else (False, {})
        self._pose_rows: dict[str, list[str]] = {}
        if self._config.pose_source != "none" and not self.has_poses:
            self._read_pose_table()
        self._read_calibration()

    @staticmethod
    def matches(path: Path) -> bool:
        """Not for a folder of photos, which has no calibration, poses or depth."""
        if str(path) == "sample" or parsing.child(path, "color", "colour"):
            return True
        if parsing.child(path, "rgb.txt") or not path.is_dir():
            return False
        calibration = layout.calibration_file(path, "color") or parsing.child(path, "_info.txt", "info.txt")
        geometry = calibration or any(layout.files_of(path, kind) for kind in ("intrinsic", "pose", "depth"))
        return bool(geometry and layout.files_of(path, "color"))

    def _find(self, kind: str) -> tuple[bool, dict[str, Path]]:
        paths = layout.files_of(self.path, kind)
        found = layout.partners(self._colors, paths)
        if len(found) < len(self._colors) == len(paths):
            layout.refuse_shifted(self._colors, paths)
        return bool(paths), found

    def _times(self) -> dict[str, int]:
        names = list(self._colors)
        if path := parsing.child(self.path, "times.txt", "timestamps.txt", "times.csv", "timestamps.csv"):
            try:
                return dict(sorted(_read_times(path, names).items(), key=lambda item: item[1]))
            except ValueError as error:
                logger.warning("ignored %s: %s; give one time in seconds for each image", path, first_line(error))
        return {name: index for index, name in enumerate(names)}

    def _read_pose_table(self) -> None:
        if path := parsing.child(self.path, "poses.txt", "pose.txt", "traj.txt", "trajectory.txt", "poses.csv"):
            rows = [row for row in parsing.read_rows(path) if parsing.is_number(row[0])]
            if len(rows) == 4 * len(self._colors):
                rows = [[field for row in rows[i : i + 4] for field in row] for i in range(0, len(rows), 4)]
            if len(rows) != len(self._colors):
                raise InputError(f"{path} has {len(rows)} lines for {len(self._colors)} images; write a pose for each")
            self._pose_rows = dict(zip(self._colors, rows, strict=True))
            self.has_poses, self._poses = True, dict.fromkeys(self._colors, path)

    def _read_calibration(self) -> None:
        info = parsing.child(self.path, "_info.txt", "info.txt")
        entries = parsing.read_entries(info) if info else {}

        def shared(camera: str) -> Array | None:
            if path := layout.calibration_file(self.path, camera):
                return parsing.read_intrinsics(path)
            if info and (fields := entries.get(f"m_calibration{camera.title()}Intrinsic")):
                return parsing.as_intrinsics(parsing.numbers(fields, info), info)
            return None

        self._intrinsics, self._depth_intrinsics = shared("color"), shared("depth") if self.has_depth else None
        self._cameras = self._find("intrinsic")[1] if self._intrinsics is None else {}
        if self._intrinsics is None and not self._cameras:
            raise InputError(f"{self.path} has no intrinsic/intrinsic_color.txt; write the 3 x 3 camera matrix to it")
        self._units_per_m = parsing.numbers(entries.get("m_depthShift") or ["1000"], info or self.path)[0]
        if not 1 <= self._units_per_m <= 1e6:
            raise InputError(f"{info} gives m_depthShift {self._units_per_m:g}; give the depth's units in a metre")

    def _file(self, kind: str, paths: dict[str, Path], name: str) -> Path:
        if name not in paths:
            raise ViewError(f"{self.path / kind} has no file named {name}; add it")
        return paths[name]

    def _pose(self, name: str) -> Array:
        path = self._file("pose", self._poses, name)
        return parsing.as_pose(
            parsing.numbers(self._pose_rows[name], path) if self._pose_rows else parsing.read_numbers(path), path
        )

    def _decode(self, name: str) -> tuple[Array, Array | None, Array]:
        rgb, depth_m, intrinsics = parsing.read_image(self._colors[name], color=True), None, self._intrinsics
        if intrinsics is None:
            intrinsics = parsing.read_intrinsics(self._file("intrinsic", self._cameras, name))
        if other_resolution(intrinsics, rgb.shape):
            raise ViewError(
                f"the intrinsics (cx {intrinsics[0, 2]:g}, cy {intrinsics[1, 2]:g}) do not fit a {rgb.shape[1]} x "
                f"{rgb.shape[0]} image; give the calibration for this resolution"
            )
        if self.has_depth:
            depth_m = parsing.read_depth(self._file("depth", self._depths, name), self._units_per_m)
            if self._depth_intrinsics is not None:
                depth_m = aligned_depth(depth_m, self._depth_intrinsics, intrinsics, rgb.shape)
        return rgb, depth_m, intrinsics
