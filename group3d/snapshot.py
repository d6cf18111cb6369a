"""The map at one moment. Never changed, so any thread may read it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from group3d.types import Array, SceneObject


@dataclass(frozen=True, eq=False)
class ObjectGeometry:
    """What lies behind an object's box, in the world's frame."""

    points_m: Array
    """N x 3, spread over its surface."""
    viewpoints_m: Array
    """N x 3: where the cameras that detected it were."""
    floor_m: float
    """The height of the floor around it. NaN if none was seen."""


@dataclass(frozen=True, eq=False)
class Snapshot:
    objects: Sequence[SceneObject] = ()
    groups: Mapping[str, str] = field(default_factory=dict)
    """Each label's group."""
    geometry: Mapping[int, ObjectGeometry] = field(default_factory=dict)
    """By id."""
    frame: str = "map"
