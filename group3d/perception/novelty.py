"""How much of a view has been looked at before."""

from __future__ import annotations

import math
from collections import Counter

import numpy as np

from group3d.types import Array

CELL_M = 0.4
Cell = tuple[int, ...]


def surface_cells(points_m: Array, camera_m: Array, directions: int) -> list[Cell]:
    """For each valid point its place, the direction that it is seen from, and whether from close by."""
    points_m = points_m[np.isfinite(points_m[..., 0])]
    rays_m = points_m - camera_m
    direction = np.round(np.arctan2(rays_m[:, 1], rays_m[:, 0]) / math.tau * directions) % directions
    near = np.linalg.norm(rays_m, axis=1) < 2
    return list(map(tuple, np.c_[np.floor(points_m / CELL_M), direction, near].astype(int).tolist()))


class Coverage:
    """Each look at a cell makes it `fading` times less new."""

    def __init__(self, fading: float) -> None:
        self._fading = fading
        self._looks: Counter[Cell] = Counter()

    def novelty(self, cells: list[Cell]) -> float:
        """From 1, for a view of unseen surface alone, towards 0."""
        return sum(self._fading ** self._looks[cell] for cell in cells) / len(cells)

    def add(self, cells: list[Cell]) -> None:
        self._looks.update(set(cells))
