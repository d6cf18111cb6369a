"""The memories as plain arrays: what a map file holds, and what is carried over when keyframes are dropped."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from group3d.types import Array


def _array(dtype: str, *shape: int | str) -> Any:
    """A letter stands for a length that all arrays with that letter share."""
    return field(metadata={"dtype": dtype, "shape": shape})


@dataclass(frozen=True, eq=False)
class KeyframeRecords:
    names: list[str]
    cameras: list[str]
    origin_m: Array = _array("float64", 3)
    stamp_ns: Array = _array("int64", "K")
    confidence: Array = _array("float64", "K")
    map_T_camera: Array = _array("float64", "K", 4, 4)
    intrinsics: Array = _array("float64", "K", 3, 3)
    depth_shape: Array = _array("int64", "K", 2)
    depth_mm: Array = _array("int16", "D")
    thumbnail_shape: Array = _array("int64", "K", 2)
    thumbnail_rgb: Array = _array("uint8", "T", 3)


@dataclass(frozen=True, eq=False)
class FragmentRecords:
    keyframe: Array = _array("int64", "F")
    label: Array = _array("int64", "F")
    score: Array = _array("float64", "F")
    confidence: Array = _array("float64", "F")
    object_id: Array = _array("int64", "F")
    first_seen_ns: Array = _array("int64", "F")
    sample_count: Array = _array("int64", "F")
    samples: Array = _array("int16", "S", 3)
    mask_address: Array = _array("int64", "F", 2)
    mask_bits: Array = _array("uint8", "M")
