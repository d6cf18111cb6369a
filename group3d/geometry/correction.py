"""From a SLAM's optimised trajectory to new poses for keyframes."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from group3d.geometry.motion import CLOCK_JUMP_NS
from group3d.geometry.transforms import interpolate, motion
from group3d.types import Array

_LOG_STEP_NS = 90_000_000
_LOG_LENGTH = 150_000  # four hours; a longer log loses every other pose of its older half
_MAX_LOG_GAP_NS = 1_000_000_000
_MAX_PATH_GAP_NS = 5_000_000_000
_JUMP_M, _JUMP_RAD = 0.15, math.radians(5)
_SAME_FRAME = 0.02  # metres plus radians


@dataclass
class PoseTrack:
    """Poses at ascending stamps."""

    stamps_ns: list[int] = field(default_factory=list)
    poses: list[Array] = field(default_factory=list)

    def log(self, stamp_ns: int, pose: Array, exact: bool = False) -> None:
        """Append at a bounded rate, or in any case if `exact`. When the clock jumps back, the track starts anew."""
        if self.stamps_ns and stamp_ns < self.stamps_ns[-1] - CLOCK_JUMP_NS:
            self.stamps_ns, self.poses = [], []
        index = bisect_left(self.stamps_ns, stamp_ns)
        known = self.stamps_ns[index : index + 1] == [stamp_ns]
        if not known and (exact or not self.stamps_ns or stamp_ns >= self.stamps_ns[-1] + _LOG_STEP_NS):
            self.stamps_ns.insert(index, stamp_ns)
            self.poses.insert(index, pose)
        if len(self.poses) > _LOG_LENGTH:
            del self.stamps_ns[: _LOG_LENGTH // 2 : 2], self.poses[: _LOG_LENGTH // 2 : 2]

    def around(self, stamp_ns: int) -> tuple[int, int, float] | None:
        """The poses before and after the stamp, and how far it lies from one to the other."""
        after = bisect_left(stamps := self.stamps_ns, stamp_ns)
        if after < len(stamps) and stamps[after] == stamp_ns:
            return after, after, 0.0
        if 0 < after < len(stamps):
            return after - 1, after, (stamp_ns - stamps[after - 1]) / (stamps[after] - stamps[after - 1])
        return None

    def at(self, stamp_ns: int, max_gap_ns: float) -> Array | None:
        if not (span := self.around(stamp_ns)) or self.stamps_ns[span[1]] - self.stamps_ns[span[0]] > max_gap_ns:
            return None
        before, after, fraction = span
        return interpolate(self.poses[before], self.poses[after], fraction) if fraction else self.poses[before]


def corrected_pose(stamp_ns: int, path: PoseTrack, live: PoseTrack) -> Array | None:
    """The pose at the stamp by `path`, or None if it does not tell.

    A SLAM's path is often a pose a second, too sparse to show how the robot turned in between. That is taken from
    the `live` poses where they are known, so what is interpolated is the correction alone.
    """
    if not (span := path.around(stamp_ns)):
        return None
    *ends, fraction = span
    anchors = [path.poses[end] for end in ends]
    if not fraction:
        return anchors[0]
    plain, own = interpolate(anchors[0], anchors[1], fraction), live.at(stamp_ns, _MAX_LOG_GAP_NS)
    then = [live.at(path.stamps_ns[end], _MAX_LOG_GAP_NS) for end in ends]
    carried = [
        a @ np.linalg.inv(b) @ own for a, b in zip(anchors, then, strict=True) if b is not None and own is not None
    ]
    if len(carried) < 2:
        return plain if path.stamps_ns[ends[1]] - path.stamps_ns[ends[0]] <= _MAX_PATH_GAP_NS else None
    distance_m, angle_rad = motion(*carried)
    if distance_m < _JUMP_M and angle_rad < _JUMP_RAD:
        return interpolate(carried[0], carried[1], fraction)
    return min(carried, key=lambda pose: sum(motion(pose, plain)))  # the live poses jumped on one side of it


def latest_run(stamps_ns: Sequence[int] | Array) -> int:
    """Where the stamps last jumped back. Those before are on another clock."""
    return int(max(np.flatnonzero(np.diff(stamps_ns) < -5 * CLOCK_JUMP_NS) + 1, default=0))


def infer_path_frame(path: PoseTrack, live: PoseTrack, base_T_frames: Sequence[Array]) -> Array | None:
    """`base_T_frame` for the frame whose poses `path` holds, where `live` has the base's. None if none fits.

    A SLAM leaves its first pose and its newest as they were given, so in the right frame some pose agrees.
    The choice is the base, the other frames, and a footprint: a frame straight below or above the base.
    """
    ends = sorted({*range(len(path.poses))[:8], *range(len(path.poses))[-8:]})
    pairs = [(live.at(path.stamps_ns[index], _MAX_LOG_GAP_NS), path.poses[index]) for index in ends]
    if not (offsets := [np.linalg.inv(given) @ pose for given, pose in pairs if given is not None]):
        return None
    footprint = np.eye(4)
    footprint[2, 3] = offsets[0][2, 3]
    for choices in ([np.eye(4)], base_T_frames, [footprint]):
        misfits = [min(sum(motion(choice, offset)) for offset in offsets) for choice in choices]
        if min(misfits, default=math.inf) < _SAME_FRAME:
            return choices[int(np.argmin(misfits))]
    return None
