"""Choosing keyframes by the camera's motion."""

from __future__ import annotations

import math

from group3d.geometry.transforms import motion
from group3d.types import Array


class MotionGate:
    """A keyframe is a view from which the camera has moved or turned enough since the last."""

    def __init__(self, distance_m: float, angle_deg: float) -> None:
        self._distance_m, self._angle_rad = distance_m, math.radians(angle_deg)
        self._last: Array | None = None

    def apart(self, one: Array, other: Array) -> bool:
        distance_m, angle_rad = motion(one, other)
        return not (distance_m < self._distance_m and angle_rad < self._angle_rad)

    def admits(self, world_T_camera: Array) -> bool:
        if self._last is not None and not self.apart(self._last, world_T_camera):
            return False
        self._last = world_T_camera
        return True

    def reopen(self) -> None:
        """Admit the next view wherever it is, because the last keyframe was lost."""
        self._last = None
