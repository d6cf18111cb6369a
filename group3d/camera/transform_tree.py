"""Poses over time, and the tree of them that TF describes. No pose is ever extrapolated or taken as "latest"."""

from __future__ import annotations

import bisect
import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np

from group3d.camera.packets import frame_name, stamp_ns
from group3d.errors import ViewError
from group3d.geometry.motion import CLOCK_JUMP_NS
from group3d.geometry.transforms import MAX_COORDINATE_M, interpolate, motion, pose_from_quaternion
from group3d.types import Array

KEPT_S = 30
_KEPT_POSES = 5_000
_STILL_M, _STILL_RAD = 0.1, math.radians(3)


class NotYet(ViewError):
    """What is missing may still arrive."""


class JustMissed(ViewError):
    """The poses start a moment after the image, as is usual when listening or recording begins."""


class StampedPose:
    """One pose as its message gave it. Most are never needed, so the matrix is made on demand."""

    def __init__(self, stamp: int, position: Any, rotation: Any) -> None:
        self.stamp_ns = stamp
        self.position, self.xyzw = (
            (position.x, position.y, position.z),
            (rotation.x, rotation.y, rotation.z, rotation.w),
        )

    @cached_property
    def matrix(self) -> Array:
        return pose_from_quaternion(self.position, self.xyzw)

    @property
    def usable(self) -> bool:
        return math.hypot(*self.position) < MAX_COORDINATE_M and abs(math.hypot(*self.xyzw) - 1) < 0.02


def check_gap(name: str, before: StampedPose, after: StampedPose, max_gap_s: float) -> None:
    """Raise ViewError unless the way between two poses can be guessed."""
    if (gap_s := (after.stamp_ns - before.stamp_ns) / 1e9) > max_gap_s:
        distance_m, angle_rad = motion(before.matrix, after.matrix)
        if distance_m > _STILL_M or angle_rad > _STILL_RAD:
            raise ViewError(f"{name} has a gap of {gap_s:.1f} s in motion; publish it faster, or raise max_pose_gap_s")


def off_the_end(name: str, ahead_ns: int) -> ViewError:
    """For an image that is `ahead_ns` newer than the newest pose, or, if that is negative, older than the oldest."""
    fix = "keep it published, on the camera's clock (use_sim_time on all nodes or on none)"
    if ahead_ns > 0:
        return NotYet(f"no pose at the image's stamp: {name} ends {ahead_ns / 1e9:.2f} s before it; {fix}")
    kind = JustMissed if -ahead_ns < CLOCK_JUMP_NS else ViewError
    return kind(f"no pose at the image's stamp: {name} starts after it; {fix}")


class Trajectory:
    """The recent poses of `child` in `parent`."""

    def __init__(self, name: str, max_gap_s: float) -> None:
        self.name, self._max_gap_s = name, max_gap_s
        self.parent = self.child = ""
        self._samples: list[StampedPose] = []

    def add(self, sample: StampedPose, parent: str, child: str) -> None:
        samples = self._samples
        if (parent, child) != (self.parent, self.child):
            self.parent, self.child = parent, child
            samples.clear()
        self.rewind(sample.stamp_ns)
        bisect.insort(samples, sample, key=lambda each: each.stamp_ns)
        while len(samples) > 2 and (
            len(samples) > _KEPT_POSES or samples[1].stamp_ns < sample.stamp_ns - KEPT_S * 10**9
        ):
            del samples[0]

    def rewind(self, stamp: int) -> None:
        """Forget the poses if the clock has jumped back to this stamp."""
        if self._samples and stamp < self._samples[-1].stamp_ns - CLOCK_JUMP_NS:
            self._samples.clear()

    def covers(self, stamp: int) -> bool:
        return bool(self._samples) and self._samples[0].stamp_ns <= stamp <= self._samples[-1].stamp_ns

    def at(self, stamp: int) -> Array:
        samples = self._samples
        if not samples:
            raise NotYet(f"no pose has arrived on {self.name}; publish it, or choose another pose_source")
        if not self.covers(stamp):
            raise off_the_end(self.name, stamp - samples[-1].stamp_ns)
        index = bisect.bisect(samples, stamp, key=lambda each: each.stamp_ns)
        if (before := samples[index - 1]).stamp_ns == stamp:
            return before.matrix
        after = samples[index]
        check_gap(self.name, before, after, self._max_gap_s)
        return interpolate(before.matrix, after.matrix, (stamp - before.stamp_ns) / (after.stamp_ns - before.stamp_ns))


def link_of(transform: Any) -> tuple[StampedPose, str, str]:
    """A TransformStamped's pose, parent and child."""
    sample = StampedPose(stamp_ns(transform.header), transform.transform.translation, transform.transform.rotation)
    return sample, frame_name(transform.header.frame_id), frame_name(transform.child_frame_id)


class TransformSource(ABC):
    """TF, live or from a bag."""

    def __init__(self) -> None:
        self.parents: dict[str, str] = {}

    @abstractmethod
    def lookup(self, target: str, source: str, stamp: int) -> Array:
        """`target_T_source` at the stamp, or ViewError."""

    @abstractmethod
    def rewind(self, stamp: int) -> None:
        """Forget the moving links if the clock has jumped back to this stamp."""

    def ancestors(self, frame: str) -> list[str]:
        """From the frame itself up to its root."""
        chain = {frame: None}
        while (frame := self.parents.get(frame, frame)) not in chain:
            chain[frame] = None
        return list(chain)

    def path(self, target: str, source: str) -> tuple[list[str], list[str]]:
        """The links, named by their children, from each frame up to where they meet, or NotYet."""
        if problem := self.missing(target, source):
            raise NotYet(problem)
        up, down = self.ancestors(target), self.ancestors(source)
        meeting = next(frame for frame in down if frame in up)
        return up[: up.index(meeting)], down[: down.index(meeting)]

    def missing(self, target: str, source: str) -> str:
        """Which link is missing between two frames, if any, and the fix."""
        if not set(down := self.ancestors(source)).isdisjoint(self.ancestors(target)):
            return ""
        known = {*self.parents, *self.parents.values()}
        if not known:
            fix = "nothing has arrived on /tf; start the SLAM, remap /tf, publish camera_pose, or set camera_mount"
        elif source not in known:
            fix = f"it knows no frame {source!r}; publish the camera's mount, or set camera_frame or camera_mount"
        elif target not in known:
            fix = f"it ends at {down[-1]!r} and knows no {target!r}; start the SLAM, or set map_frame to {down[-1]}"
        else:
            fix = f"no link leads to {down[-1]!r}; publish that transform, or set camera_mount"
        return f"TF does not connect {target!r} to {source!r}: {fix}"


class TransformTree(TransformSource):
    """TF without ROS."""

    def __init__(self, max_gap_s: float) -> None:
        super().__init__()
        self._max_gap_s = max_gap_s
        self._fixed: dict[str, StampedPose] = {}
        self.moving: dict[str, Trajectory] = {}

    def add(self, transform: Any, static: bool) -> None:
        sample, parent, child = link_of(transform)
        if not parent or not child or parent == child:
            return
        self.parents[child] = parent
        if static:
            self._fixed[child] = sample
            return
        if child not in self.moving:
            self.moving[child] = Trajectory(f"TF's link from {parent!r} to {child!r}", self._max_gap_s)
        self.moving[child].add(sample, parent, child)

    def rewind(self, stamp: int) -> None:
        for trajectory in self.moving.values():
            trajectory.rewind(stamp)

    def lookup(self, target: str, source: str, stamp: int) -> Array:
        poses = [np.eye(4), np.eye(4)]
        for side, children in enumerate(self.path(target, source)):
            for child in children:
                link = self._fixed[child].matrix if child in self._fixed else self.moving[child].at(stamp)
                poses[side] = link @ poses[side]
        return np.linalg.inv(poses[0]) @ poses[1]
