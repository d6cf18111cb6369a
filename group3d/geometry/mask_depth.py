"""Masks bound and fill the estimated depth of their objects.

Stereo gives an object's rim and gaps the depth of what is behind them, and finds none on its plain faces.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from group3d.errors import ViewError
from group3d.geometry.camera import checked_depth, nearest_pixels
from group3d.types import Array, Mask, View

MIN_PIXELS = 8
MIN_SHARE = 0.15  # of a mask must have depth before the rest is filled from it
DEPTH_PER_WIDTH = 1.0  # how far an object may reach from its middle, for its size in the image
SPREADS = 8.0
FILLED_CONFIDENCE = 0.5
COARSE_PIXELS = 20_000  # depth this coarse is doubled, to follow the masks' outlines


def fit_to_masks(view: View, masks: Sequence[Mask]) -> View:
    """The view with each mask's stray depth dropped and its holes filled, at a lower confidence."""
    depth_m = checked_depth(view).astype(np.float32)
    if (given := np.asarray(view.confidence)).shape != depth_m.shape:
        raise ViewError(f"the confidence has shape {given.shape}; give it the shape of the depth")
    valid = np.isfinite(depth_m) & (depth_m > 0)
    weights = np.where(valid, np.nan_to_num(given).clip(0.01, 1), 0).astype(np.float32)
    if depth_m.size <= COARSE_PIXELS:
        depth_m, weights = (image.repeat(2, 0).repeat(2, 1) for image in (depth_m, weights))
    inverse = np.divide(1, depth_m, out=np.zeros_like(depth_m), where=weights > 0)
    confidence, focal_px = weights.copy(), view.intrinsics[0][0] * depth_m.shape[1] / view.rgb.shape[1]
    # The smallest goes last, so that a cup keeps its own depth inside its table's mask.
    for mask in sorted(masks, key=lambda mask: -np.count_nonzero(mask.crop) / np.prod(mask.shape)):
        inside, window = crop_on_grid(mask, *map(nearest_pixels, mask.shape, depth_m.shape))
        known = weights[window] * inside
        if np.count_nonzero(known) < MIN_PIXELS:
            continue
        known *= _plausible(inverse[window], known, np.hypot(*inside.shape) / focal_px)
        filled_m: Array = np.full(known.shape, np.nan)
        trust = 0.0
        if np.count_nonzero(known) >= MIN_SHARE * np.count_nonzero(inside):
            filled_m, trust = 1 / _spread(inverse[window] * known, known), FILLED_CONFIDENCE * known[inside].mean()
        depth_m[window][inside] = filled_m[inside]
        confidence[window][inside] = np.where(known > 0, known, trust)[inside]
    return replace(view, depth_m=depth_m, confidence=confidence)


def crop_on_grid(mask: Mask, rows: Array, columns: Array) -> tuple[Array, tuple[slice, slice]]:
    """The mask's crop on the grid of these of its rows and columns, and where it lies there."""
    crop = mask.crop
    top, bottom = rows.searchsorted((mask.top, mask.top + crop.shape[0])).tolist()
    left, right = columns.searchsorted((mask.left, mask.left + crop.shape[1])).tolist()
    crop = crop.take(rows[top:bottom] - mask.top, 0).take(columns[left:right] - mask.left, 1)
    return crop, (slice(top, bottom), slice(left, right))


def _median(values: Array, weights: Array) -> float:
    order = values.argsort()
    totals = weights[order].cumsum()
    return float(values[order[totals.searchsorted(totals[-1] / 2)]])


def _plausible(inverse: Array, weights: Array, diagonal_rad: float) -> Array:
    """Which pixels are near enough in depth to the bulk of the object."""
    logs, known = np.log(np.maximum(inverse, 1e-6)), weights > 0
    offsets = np.abs(logs - _median(logs[known], weights[known]))
    reach = min(SPREADS * _median(offsets[known], weights[known]), DEPTH_PER_WIDTH * diagonal_rad)
    return offsets <= reach + 0.03


def _spread(sums: Array, weights: Array) -> Array:
    """`sums / weights`, with the holes filled from ever coarser copies."""
    if weights.all():
        return sums / weights
    size = [(side + 1) // 2 for side in weights.shape[::-1]]
    coarse = _spread(*(cv2.resize(image, size, interpolation=cv2.INTER_AREA) for image in (sums, weights)))
    return np.divide(sums, weights, out=cv2.resize(coarse, weights.shape[::-1]), where=weights > 0)
