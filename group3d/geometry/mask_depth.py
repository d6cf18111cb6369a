"""Masks fill and bound the estimated depth of their objects."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from group3d.geometry.camera import checked_depth, nearest_pixels
from group3d.types import Mask, View


def fit_to_masks(view: View, masks: Sequence[Mask]) -> View:
    """The view without the depth that lies far from the rest of its mask's."""
    depth_m = checked_depth(view).copy()
    for mask in masks:
        inside = mask.pixels[np.ix_(*map(nearest_pixels, mask.shape, depth_m.shape))] & (depth_m > 0)
        if inside.any():
            depth_m[inside & (depth_m > 1.5 * np.median(depth_m[inside]))] = np.nan
    return replace(view, depth_m=depth_m)
