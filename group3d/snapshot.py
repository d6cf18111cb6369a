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
    """The confirmed ones, best first."""
    groups: Mapping[str, str] = field(default_factory=dict)
    """Each label's group."""
    geometry: Mapping[int, ObjectGeometry] = field(default_factory=dict)
    """By id."""
    frame: str = "map"
    candidates: Sequence[SceneObject] = ()

    @classmethod
    def of(
        cls,
        found: Sequence[SceneObject],
        min_score: float,
        groups: Mapping[str, str],
        geometry: Mapping[int, ObjectGeometry],
    ) -> Snapshot:
        """`found` comes best first. A label that only the appearance model gave is a group of its own."""
        objects, candidates = confirmed(found, min_score)
        own_groups = {item.label: item.label for item in found}
        return cls(objects, own_groups | dict(groups), geometry, candidates=candidates)

    def by_id(self) -> dict[int, tuple[SceneObject, ObjectGeometry]]:
        return {item.id: (item, self.geometry[item.id]) for item in (*self.objects, *self.candidates)}


def confirmed(
    found: Sequence[SceneObject], min_score: float
) -> tuple[tuple[SceneObject, ...], tuple[SceneObject, ...]]:
    """The objects and the candidates among `found`, which comes best first. Every output goes by this rule."""
    count = sum(item.score >= min_score for item in found)
    return tuple(found[:count]), tuple(found[count:])
