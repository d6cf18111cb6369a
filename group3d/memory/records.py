"""One keyframe, fragment or crop as plain values: what a map file holds, and what outlasts thinning."""

from __future__ import annotations

from typing import NamedTuple

from group3d.types import Array, Crop, Opinion


class KeyframeRecord(NamedTuple):
    id: int
    run: int
    name: str
    camera: str
    stamp_ns: int
    confidence: float
    map_T_camera: Array
    intrinsics: Array
    """Of the depth image."""
    depth_mm: Array
    thumbnail: Array
    is_searched: bool = True


class FragmentRecord(NamedTuple):
    id: int
    keyframe_id: int
    label: int
    score: float
    confidence: float
    object_id: int
    first_seen_ns: int
    top: int
    left: int
    mask: Array
    """0 or 1 for the pixels of the depth image from `top` and `left` on."""
    samples: Array
    """N x 3: column, row and depth in millimetres."""


class CropRecord(NamedTuple):
    id: int
    fragment_id: int
    crop: Crop
    opinion: Opinion | None
