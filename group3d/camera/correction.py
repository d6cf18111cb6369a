"""From a SLAM's optimised path to new poses for the keyframes of one run."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np

from group3d.errors import ViewError
from group3d.geometry.trajectory import StampedPose, Trajectory
from group3d.geometry.transforms import interpolate, motion
from group3d.types import Array

_LOG_STEP_NS = 90_000_000
_LOG_LENGTH = 150_000  # hours; a longer log loses every other pose of its older half
_MAX_LOG_GAP_S = 1.0
_JUMP_M, _JUMP_RAD = 0.15, math.radians(5)
_SAME_POSE = 0.02  # metres plus radians


class PoseLog:
    """One camera's poses in one run, as they were first given. One thread writes it while another reads."""

    def __init__(self) -> None:
        self._base, self._lock = Trajectory("the robot's path", _MAX_LOG_GAP_S), threading.Lock()
        self.base_T_camera: Array | None = None
        self.keyframes: dict[int, Array] = {}

    def add(self, stamp_ns: int, world_T_camera: Array, base_T_camera: Array) -> None:
        self.base_T_camera, poses = base_T_camera, self._base.poses
        world_T_base = world_T_camera @ np.linalg.inv(base_T_camera)
        is_soon = poses and stamp_ns < poses[-1].stamp_ns + _LOG_STEP_NS
        if is_soon and sum(motion(poses[-1].matrix, world_T_base)) < _SAME_POSE:
            return
        with self._lock:
            self._base.add(StampedPose(stamp_ns, lambda: world_T_base), math.inf, 2 * _LOG_LENGTH)
            if len(poses) > _LOG_LENGTH:
                del poses[: _LOG_LENGTH // 2 : 2]

    def world_T_base(self, stamp_ns: int) -> Array | None:
        with self._lock, suppress(ViewError):
            return self._base.at(stamp_ns)
        return None


def infer_path_frame(path: Trajectory, log: PoseLog, base_T_frames: Sequence[Array]) -> Array | None:
    """`base_T_frame` for the frame whose poses `path` holds. None if none fits.

    A SLAM leaves its first pose and its newest as they were given, so in the right frame some pose agrees.
    The choice is the base, the other frames, and a footprint: a frame straight below or above the base.
    """
    pairs = [(log.world_T_base(pose.stamp_ns), pose.matrix) for pose in path.poses[:8] + path.poses[-8:]]
    if not (offsets := [np.linalg.inv(given) @ pose for given, pose in pairs if given is not None]):
        return None
    footprint = np.eye(4)
    footprint[2, 3] = offsets[0][2, 3]
    for choices in ([np.eye(4)], base_T_frames, [footprint]):
        misfits = [min(sum(motion(choice, offset)) for offset in offsets) for choice in choices]
        if min(misfits, default=math.inf) < _SAME_POSE:
            return choices[int(np.argmin(misfits))]
    return None


def corrected_pose(stamp_ns: int, path: Trajectory, log: PoseLog) -> Array | None:
    """The keyframe's new `world_T_camera`, or None if the base's `path` does not tell.

    A path is often a pose a second, too sparse to show how the robot turned in between. So only the correction
    is interpolated, and the motion is that of the logged poses.
    """
    given = log.keyframes.get(stamp_ns)
    if given is None or log.base_T_camera is None or not path.covers(stamp_ns):
        return None
    before, after, fraction = path.around(stamp_ns)
    ends = [(end.matrix, log.world_T_base(end.stamp_ns)) for end in (before, after)]
    carried = [new @ np.linalg.inv(old) @ given for new, old in ends if old is not None]
    if len(carried) < 2:
        return carried[0] if carried else None
    distance_m, angle_rad = motion(*carried)
    if distance_m < _JUMP_M and angle_rad < _JUMP_RAD:
        return interpolate(carried[0], carried[1], fraction)
    # The given poses jumped on one side of the keyframe.
    plain = interpolate(before.matrix, after.matrix, fraction) @ log.base_T_camera
    return min(carried, key=lambda pose: sum(motion(pose, plain)))


class PoseCorrection:
    """One path. A SLAM sends many, so it is read only if it is still the latest when the map is updated."""

    def __init__(self, run: int, logs: dict[str, PoseLog], read_path: Callable[[], Trajectory | None]) -> None:
        self.run, self._logs, self._read_path = run, logs, read_path

    @cached_property
    def path(self) -> Trajectory | None:
        """Of the base. None if it is unusable."""
        return self._read_path()

    def world_T_camera(self, camera: str, stamp_ns: int) -> Array | None:
        return corrected_pose(stamp_ns, self.path, self._logs[camera]) if self.path and camera in self._logs else None
