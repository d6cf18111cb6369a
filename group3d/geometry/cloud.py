"""Views as one coloured point cloud."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from group3d.geometry.camera import nearest_pixels, sample_points
from group3d.types import Array, View

_BATCH_POINTS = 1_000_000


def is_smooth(points_m: Array, max_step_m: float, axis: int) -> Array:
    """Where a grid of points has no edge along this axis. Edges smear through the air."""
    steps_m = np.gradient(points_m, axis=axis)
    return np.asarray(np.einsum("ijk,ijk->ij", steps_m, steps_m) < max_step_m**2)


def rows_where(keep: Array, grid: Array) -> Array:
    """As `grid[keep]`, in a third of the time."""
    return grid.reshape(keep.size, -1).compress(keep.ravel(), 0)


def colored_cloud(views: Iterable[View], spacing_m: float) -> tuple[Array, Array]:
    """N x 3 points and N x 3 uint8 colours: in each cube of this size, the one from the latest view."""
    parts = [(np.zeros((0, 3)), np.zeros((0, 3), np.uint8))]

    def merged() -> tuple[Array, Array]:
        points_m, colors = map(np.concatenate, zip(*reversed(parts), strict=True))
        x, y, z = np.floor(points_m / spacing_m).astype(np.int64).T & (1 << 21) - 1
        first = np.unique(x << 42 | y << 21 | z, return_index=True)[1]
        return points_m.take(first, 0), colors.take(first, 0)

    for view in views:
        points_m = sample_points(view, view.rgb.shape[1], np.inf)
        colors = view.rgb[nearest_pixels(len(view.rgb), len(points_m))]
        smooth = is_smooth(points_m, 0.15, axis=0) & is_smooth(points_m, 0.15, axis=1) & np.isfinite(points_m[..., 2])
        parts.append((rows_where(smooth, points_m), rows_where(smooth, colors)))
        if sum(len(points) for points, _ in parts) > 2 * len(parts[0][0]) + _BATCH_POINTS:
            parts = [merged()]
    return merged()
