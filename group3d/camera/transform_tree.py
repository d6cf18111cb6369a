"""The tree of frames that TF describes."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from group3d.camera.clock import Clock
from group3d.camera.packets import frame_name, stamp_ns
from group3d.errors import ViewError
from group3d.geometry.trajectory import NotYet, StampedPose, Trajectory
from group3d.geometry.transforms import MAX_COORDINATE_M, pose_from_quaternion
from group3d.types import Array

KEPT_S = 30
_KEPT_POSES = 5_000


class MessagePose(StampedPose):
    def __init__(self, stamp: int, position: Any, rotation: Any) -> None:
        self.position = position.x, position.y, position.z
        self.xyzw = rotation.x, rotation.y, rotation.z, rotation.w
        super().__init__(stamp, partial(pose_from_quaternion, self.position, self.xyzw))

    @property
    def usable(self) -> bool:
        return math.hypot(*self.position) < MAX_COORDINATE_M and abs(math.hypot(*self.xyzw) - 1) < 0.02


class Link(Trajectory):
    """The recent poses of `child` in `parent`."""

    def __init__(self, name: str, max_gap_s: float, clock: Clock) -> None:
        super().__init__(name, max_gap_s)
        self._clock, self.parent, self.child = clock, "", ""

    def receive(self, pose: MessagePose, parent: str, child: str) -> None:
        if (parent, child) != (self.parent, self.child):
            self.parent, self.child = parent, child
            self.clear()
        self._clock.before_buffering(pose.stamp_ns, self.clear)
        self.add(pose, KEPT_S, _KEPT_POSES)


def link_of(transform: Any) -> tuple[MessagePose, str, str]:
    """A TransformStamped's pose, parent and child."""
    sample = MessagePose(stamp_ns(transform.header), transform.transform.translation, transform.transform.rotation)
    return sample, frame_name(transform.header.frame_id), frame_name(transform.child_frame_id)


class TransformSource(ABC):
    """TF, live or from a bag."""

    def __init__(self) -> None:
        self.parents: dict[str, str] = {}

    @abstractmethod
    def lookup(self, target: str, source: str, stamp: int) -> Array:
        """`target_T_source` at the stamp, or ViewError."""

    @abstractmethod
    def is_moving(self, child: str) -> bool: ...

    def fixed_to(self, frame: str) -> dict[str, Array]:
        """The pose, in this frame, of each that only static links part from it. Any thread may call this."""
        poses = {}
        for other in {name for link in list(self.parents.items()) for name in link}:
            with suppress(ViewError):
                if not any(self.is_moving(child) for side in self.path(frame, other) for child in side):
                    poses[other] = self.lookup(frame, other, 0)
        return poses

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

    def __init__(self, max_gap_s: float, clock: Clock) -> None:
        super().__init__()
        self._max_gap_s, self._clock = max_gap_s, clock
        self._fixed: dict[str, StampedPose] = {}
        self._moving: dict[str, Link] = {}

    def add(self, transform: Any, static: bool) -> None:
        sample, parent, child = link_of(transform)
        if not parent or not child or parent == child:
            return
        self.parents[child] = parent
        if static:
            self._fixed[child] = sample
            return
        if child not in self._moving:
            self._moving[child] = Link(f"TF's link from {parent!r} to {child!r}", self._max_gap_s, self._clock)
        self._moving[child].receive(sample, parent, child)

    def is_moving(self, child: str) -> bool:
        return child in self._moving

    def lookup(self, target: str, source: str, stamp: int) -> Array:
        poses = [np.eye(4), np.eye(4)]
        for side, children in enumerate(self.path(target, source)):
            for child in children:
                link = self._fixed[child].matrix if child in self._fixed else self._moving[child].at(stamp)
                poses[side] = link @ poses[side]
        return np.linalg.inv(poses[0]) @ poses[1]
