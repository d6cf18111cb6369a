"""Poses over time. No pose is ever extrapolated or taken as "latest"."""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Iterable
from functools import cached_property
from operator import attrgetter

from group3d.errors import ViewError
from group3d.geometry.transforms import interpolate, motion
from group3d.types import Array

_STILL_M, _STILL_RAD = 0.1, math.radians(3)
_MOMENT_NS = 1_000_000_000
_STAMP = attrgetter("stamp_ns")


class NotYet(ViewError):
    """What is missing may still arrive."""


class JustMissed(ViewError):
    """The poses start a moment after the image, as is usual when listening or recording begins."""


class StampedPose:
    """Most poses are never needed, so the matrix is made on demand."""

    def __init__(self, stamp_ns: int, make: Callable[[], Array]) -> None:
        self.stamp_ns, self._make = stamp_ns, make

    @cached_property
    def matrix(self) -> Array:
        return self._make()


def check_gap(name: str, before: StampedPose, after: StampedPose, max_gap_s: float) -> None:
    """The one rule for gaps: the way between two poses can be guessed if they are close in time or in space."""
    if (gap_s := (after.stamp_ns - before.stamp_ns) / 1e9) > max_gap_s:
        distance_m, angle_rad = motion(before.matrix, after.matrix)
        if distance_m > _STILL_M or angle_rad > _STILL_RAD:
            raise ViewError(f"{name} has a gap of {gap_s:.1f} s in motion; publish it faster, or raise max_pose_gap_s")


def off_the_end(name: str, ahead_ns: int) -> ViewError:
    """For an image that is `ahead_ns` newer than the newest pose, or, if that is negative, older than the oldest."""
    fix = "keep it published, on the camera's clock (use_sim_time on all nodes or on none)"
    if ahead_ns > 0:
        return NotYet(f"no pose at the image's stamp: {name} ends {ahead_ns / 1e9:.2f} s before it; {fix}")
    kind = JustMissed if -ahead_ns < _MOMENT_NS else ViewError
    return kind(f"no pose at the image's stamp: {name} starts after it; {fix}")


class Trajectory:
    """Of a topic, a link of TF, a file or a SLAM's path."""

    def __init__(self, name: str, max_gap_s: float, poses: Iterable[StampedPose] = ()) -> None:
        self.name, self._max_gap_s, self.poses = name, max_gap_s, sorted(poses, key=_STAMP)

    def add(self, pose: StampedPose, kept_s: float, kept_poses: int) -> None:
        poses, oldest_ns = self.poses, pose.stamp_ns - kept_s * 1e9
        bisect.insort(poses, pose, key=_STAMP)
        while len(poses) > 2 and (len(poses) > kept_poses or poses[1].stamp_ns < oldest_ns):
            del poses[0]

    def clear(self) -> None:
        self.poses.clear()

    def covers(self, stamp_ns: int) -> bool:
        return bool(self.poses) and self.poses[0].stamp_ns <= stamp_ns <= self.poses[-1].stamp_ns

    def around(self, stamp_ns: int) -> tuple[StampedPose, StampedPose, float]:
        """The poses before and after the stamp, and how far it lies from one to the other. Or ViewError."""
        if not self.poses:
            raise NotYet(f"no pose has arrived on {self.name}; publish it, or choose another pose_source")
        if not self.covers(stamp_ns):
            raise off_the_end(self.name, stamp_ns - self.poses[-1].stamp_ns)
        index = bisect.bisect(self.poses, stamp_ns, key=_STAMP)
        if (before := self.poses[index - 1]).stamp_ns == stamp_ns:
            return before, before, 0.0
        after = self.poses[index]
        return before, after, (stamp_ns - before.stamp_ns) / (after.stamp_ns - before.stamp_ns)

    def at(self, stamp_ns: int) -> Array:
        before, after, fraction = self.around(stamp_ns)
        if before is after:
            return before.matrix
        check_gap(self.name, before, after, self._max_gap_s)
        return interpolate(before.matrix, after.matrix, fraction)
