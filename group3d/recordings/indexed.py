"""What the recordings that can be read in any order share: choosing keyframes, and finding things by time."""

from __future__ import annotations

import math
from abc import abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import cached_property, partial
from pathlib import Path
from typing import Literal

import numpy as np

from group3d.config import Config
from group3d.errors import InputError, ViewError
from group3d.geometry.camera import check_intrinsics
from group3d.geometry.motion import MotionGate
from group3d.geometry.trajectory import StampedPose, Trajectory
from group3d.geometry.transforms import check_rigid
from group3d.recordings.formats import Recording
from group3d.recordings.parsing import read_rows
from group3d.types import Array, LazyView, SkippedView, View

SAME_MOMENT_NS = 5_000_000
_ROUNDING_NS = 500_000  # file names give times in milliseconds


class IndexedRecording(Recording):
    """A subclass fills in `stamps_ns`, and clears `has_depth` and `has_poses` if the recording lacks them."""

    high_rate = True
    """Whether keyframes are chosen by motion. If not, every frame is one."""
    quarter_turns = 0
    """The anticlockwise quarter turns that make the images upright."""

    def __init__(self, path: Path, config: Config | None) -> None:
        self.path, self.title, self._config = path, path.resolve().name, config or Config()
        self.has_depth = self._config.depth in ("auto", "sensor")
        self.has_poses = self._config.pose_source != "none"
        self.stamps_ns: dict[str, int] = {}

    @abstractmethod
    def _pose(self, name: str) -> Array: ...

    @abstractmethod
    def _decode(self, name: str) -> tuple[Array, Array | None, Array]:
        """The image, the depth if `has_depth`, and the intrinsics."""

    def _check(self, name: str) -> None:
        """Raise ViewError if the frame is known to be incomplete, so that the next one becomes the keyframe."""

    @property
    def names(self) -> list[str]:
        return list(self.stamps_ns)

    @cached_property
    def count(self) -> int | None:  # type: ignore[override]
        thinned = self.high_rate and self.has_depth and self.has_poses
        return sum(1 for _ in self.lazy_views()) if thinned else len(self.stamps_ns)

    def pose(self, name: str) -> Array | None:
        """The frame's `world_T_camera`, or ViewError. None if the recording has no poses."""
        return check_rigid(self._pose(name)) if self.has_poses else None

    def read(self, name: str) -> View:
        """One view, or ViewError."""
        if name not in self.stamps_ns:
            raise ViewError(f"{self.path} has no image named {name}; add it")
        self._check(name)
        world_T_camera = self.pose(name)
        rgb, depth_m, intrinsics = self._decode(name)
        check_intrinsics(intrinsics, rgb.shape)
        return View(name, self.stamps_ns[name], rgb, depth_m, intrinsics.copy(), world_T_camera)

    def lazy_views(self, only: Collection[str] | None = None) -> Iterator[LazyView | SkippedView]:
        return self._lazy_views(self.names, None if only is None else set(only))

    def _lazy_views(self, names: Sequence[str], only: Collection[str] | None) -> Iterator[LazyView | SkippedView]:
        config = self._config
        gate = MotionGate(
            config.keyframe_distance_m, config.keyframe_angle_deg, config.keyframe_period_s * self.has_depth
        )
        needs_support = not (self.has_depth and self.has_poses)
        for name in names:
            wanted = only is None or name in only
            if not wanted and not needs_support:
                continue
            try:
                self._check(name)
                pose = self.pose(name)
            except ViewError as error:
                if wanted:
                    yield SkippedView(name, str(error))
                continue
            role: Literal["keyframe", "support", "undecided"] = "keyframe" if wanted else "support"
            if only is None and self.high_rate and pose is None:
                role = "undecided"
            elif only is None and self.high_rate and pose is not None and not gate.admits(pose, self.stamps_ns[name]):
                role = "support"
            if role != "support" or needs_support:
                yield LazyView(name, self.stamps_ns[name], pose, self.has_depth, partial(self.read, name), role)


def parse_stamp_ns(text: str) -> int:
    """A time in seconds, or since 1970 in milli-, micro- or nanoseconds. ValueError if it is none."""
    if not 0 <= (value := float(text)) < 9e18:
        raise ValueError(f"{text[:40]} is no time")
    thousands = math.ceil(math.log(value / 9e9, 1000)) if value > 9e9 else 0
    return int(Decimal(text).scaleb(9 - 3 * thousands)) if value else 0


def nearest(stamps_ns: Sequence[int], stamp_ns: int, within_ns: float) -> int | None:
    """The one of the sorted stamps that is closest, if it is close enough."""
    after = bisect_left(stamps_ns, stamp_ns)
    close = [stamp for stamp in stamps_ns[max(0, after - 1) : after + 1] if abs(stamp - stamp_ns) <= within_ns]
    return min(close, key=lambda stamp: abs(stamp - stamp_ns), default=None)


class TimedFiles:
    """Files by their time."""

    def __init__(self, paths: dict[int, Path], source: Path, within_s: float) -> None:
        self._paths, self._stamps_ns, self._source, self._within_s = paths, sorted(paths), source, within_s

    def __bool__(self) -> bool:
        return bool(self._paths)

    def at(self, stamp_ns: int) -> Path:
        if (found := nearest(self._stamps_ns, stamp_ns, self._within_s * 1e9)) is None:
            raise ViewError(f"{self._source} has nothing within {self._within_s * 1000:g} ms of the image; add it")
        return self._paths[found]


class PoseFile:
    """A file with a time and a pose on each line. A damaged line is a gap."""

    def __init__(self, path: Path, columns: str, to_pose: Callable[[Array], Array], max_gap_s: float) -> None:
        self._path, width, poses = path, len(columns.split()), {}
        for row in read_rows(path):
            with suppress(ValueError):
                if len(row) == width and np.abs(values := np.array(row[1:], float)).max() < 1e9:
                    poses[parse_stamp_ns(row[0])] = partial(to_pose, values)
        if not poses:
            raise InputError(f"{path} holds no pose; write `{columns}` on each line")
        self.stamps_ns = sorted(poses)
        self._trajectory = Trajectory(str(path), max_gap_s, (StampedPose(*pose) for pose in poses.items()))

    def at(self, stamp_ns: int) -> Array:
        if nearest(self.stamps_ns, stamp_ns, _ROUNDING_NS) is None:
            with suppress(ViewError):
                return self._trajectory.at(stamp_ns)
        if (found := nearest(self.stamps_ns, stamp_ns, SAME_MOMENT_NS)) is None:
            raise ViewError(
                f"{self._path} has no pose around the time {stamp_ns / 1e9:.3f}; add one, or raise max_pose_gap_s"
            )
        return self._trajectory.at(found)
