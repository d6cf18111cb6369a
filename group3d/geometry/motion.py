"""Choosing keyframes by the camera's motion."""

from __future__ import annotations

import math

from group3d.geometry.transforms import motion
from group3d.types import Array


class MotionGate:
    """A keyframe is a view from which the camera has moved or turned enough since the last.

    With `period_s`, one is due that often anyway, so that a camera that stands still notices changes.
    """

    def __init__(self, distance_m: float, angle_deg: float, period_s: float = 0) -> None:
        self._distance_m, self._angle_rad = distance_m, math.radians(angle_deg)
        self._period_ns = period_s * 1e9 or math.inf
        self._last: tuple[Array, int] | None = None

    def overdue(self, one_ns: int, other_ns: int) -> bool:
        return abs(one_ns - other_ns) >= self._period_ns

    def apart(self, one: Array, other: Array) -> bool:
        distance_m, angle_rad = motion(one, other)
        return not (distance_m < self._distance_m and angle_rad < self._angle_rad)

    def admits(self, world_T_camera: Array, stamp_ns: int = 0) -> bool:
        if self._last and not (self.overdue(self._last[1], stamp_ns) or self.apart(self._last[0], world_T_camera)):
            return False
        self._last = world_T_camera, stamp_ns
        return True
