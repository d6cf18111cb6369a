"""The memories as plain arrays: what a map file holds, and what is carried over when keyframes are dropped."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from group3d.snapshot import ObjectGeometry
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


@dataclass(frozen=True, eq=False)
class ObjectRecords:
    """Derived, and saved only so that a map can be used without merging it anew."""

    points_m: Array = _array("float64", "O", "P", 3)
    floor_m: Array = _array("float64", "O")
    viewpoint_count: Array = _array("int64", "O")
    viewpoints_m: Array = _array("float64", "V", 3)

    @classmethod
    def of(cls, places: Sequence[ObjectGeometry]) -> ObjectRecords:
        return cls(
            np.array([place.points_m for place in places], float) if places else np.zeros((0, 0, 3)),
            np.array([place.floor_m for place in places], float),
            np.array([len(place.viewpoints_m) for place in places], np.int64),
            np.concatenate([np.zeros((0, 3)), *(place.viewpoints_m for place in places)]),
        )

    def geometry(self) -> list[ObjectGeometry]:
        viewpoints_m = np.split(self.viewpoints_m, self.viewpoint_count.cumsum())
        return list(map(ObjectGeometry, self.points_m, viewpoints_m, self.floor_m.tolist()))
