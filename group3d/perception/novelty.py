"""How much of a view has been looked at before."""

from __future__ import annotations

import math
from collections import Counter
from itertools import takewhile

import numpy as np

from group3d.geometry.transforms import check_rigid
from group3d.types import Array, View

CELL_M = 0.4
MEMORY_S = 60.0
MIN_STEP_S = 0.6  # so that time passes for views without real stamps
Cell = tuple[int, ...]
Cells = Counter[Cell]


def surface_cells(points_m: Array, view: View, directions: int) -> Cells:
    """The valid points by their place, the direction that they are seen from, and whether from close by."""
    points_m = points_m[np.isfinite(points_m[..., 0])]
    rays_m = points_m - check_rigid(view.world_T_camera)[:3, 3]
    direction = np.round(np.arctan2(rays_m[:, 1], rays_m[:, 0]) / math.tau * directions) % directions
    near = np.linalg.norm(rays_m, axis=1) < 2
    return Counter(map(tuple, np.c_[np.floor(points_m / CELL_M), direction, near].astype(int).tolist()))


class Coverage:
    """Each look at a cell makes it `fading` times less new."""

    def __init__(self, fading: float) -> None:
        self._fading = fading
        self._looks: Counter[Cell] = Counter()
        self._last_look_s: dict[Cell, float] = {}  # oldest first
        self._now_s, self._stamp_ns = 0.0, 0

    def age(self, stamp_ns: int) -> None:
        """Call for each view, and a cell that was not looked at for a while is new again: things change."""
        self._now_s += min(MEMORY_S + 1, max(MIN_STEP_S, (stamp_ns - self._stamp_ns) / 1e9))
        self._stamp_ns, limit_s = stamp_ns, self._now_s - MEMORY_S
        for cell in list(takewhile(lambda cell: self._last_look_s[cell] < limit_s, self._last_look_s)):
            del self._looks[cell], self._last_look_s[cell]

    def novelty(self, cells: Cells) -> float:
        """From 1, for a view of unseen surface alone, towards 0."""
        return sum(points * self._fading ** self._looks[cell] for cell, points in cells.items()) / cells.total()

    def add(self, cells: Cells) -> None:
        for cell in cells:
            self._looks[cell] += 1
            self._last_look_s.pop(cell, None)
            self._last_look_s[cell] = self._now_s
