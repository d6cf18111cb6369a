"""Views as one coloured point cloud."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from group3d.geometry.camera import nearest_pixels, sample_points
from group3d.types import Array, View

_BATCH_POINTS = 1_000_000


def colored_cloud(views: Iterable[View], spacing_m: float) -> tuple[Array, Array]:
    """N x 3 points and N x 3 uint8 colours: in each cube of this size, the one from the latest view."""
    parts = [(np.zeros((0, 3)), np.zeros((0, 3), np.uint8))]

    def merged() -> tuple[Array, Array]:
        points_m, colors = map(np.concatenate, zip(*reversed(parts), strict=True))
        cells = np.floor(points_m / spacing_m).astype(np.int64) % (1 << 21)
        first = np.unique(cells @ (1 << 42, 1 << 21, 1), return_index=True)[1]
        return points_m[first], colors[first]

    for view in views:
        points_m = sample_points(view, view.rgb.shape[1], np.inf)
        colors = view.rgb[nearest_pixels(len(view.rgb), len(points_m))]
        steps_m = np.linalg.norm(np.gradient(points_m, axis=(0, 1)), axis=3).max(0)
        smooth = (steps_m < 0.15) & np.isfinite(points_m[..., 2])  # edges smear through the air
        parts.append((points_m[smooth], colors[smooth]))
        if sum(len(points) for points, _ in parts) > 2 * len(parts[0][0]) + _BATCH_POINTS:
            parts = [merged()]
    return merged()
