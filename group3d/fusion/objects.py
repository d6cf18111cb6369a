"""A cluster, its final box, and the object that it becomes."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import product

import numpy as np

from group3d.config import Config
from group3d.fusion.confirmation.confidence import Cues
from group3d.fusion.confirmation.naming import SeenSize
from group3d.fusion.confirmation.sightings import Detection
from group3d.fusion.shapes import Shape
from group3d.fusion.visibility_evidence import VisibilityEvidence
from group3d.memory.records import CropRecord
from group3d.snapshot import ObjectGeometry
from group3d.types import Array, SceneObject, Vector3
from group3d.vocabulary.catalogue import UsualSize, usual_size

MIN_SIZE_M = 0.04
CORNER_SHARE = 0.3
STANDING_HEIGHTS = 0.8, 1.15  # of the least and the most usual
STANDING_DEPTH_M = 0.45


@dataclass(eq=False)
class Cluster:
    """Fragments that are one object, and all that was derived from them."""

    fragments: Array
    current: Array
    """Those since it last changed, from which the rest is derived. All of them if it is gone."""
    gone: bool
    views: frozenset[int]
    seen_ns: tuple[int, int]
    """The first and the last sighting."""
    detections: list[Detection]
    shape: Shape
    visibility: VisibilityEvidence | None
    """None under the paper's method."""
    id: int = 0
    """0 until it is first published."""
    floor_m: float = math.nan
    """The height of the floor around it."""
    geometry: ObjectGeometry | None = None
    crops: list[CropRecord] = field(default_factory=list)
    """Best first."""
    vanished: bool = False
    """It is flat, so depth cannot tell, but the detector no longer finds it."""
    cues: Cues | None = None

    @property
    def seen_size(self) -> SeenSize:
        low_m, high_m = self.shape.box_m
        length_m, width_m, height_m = (high_m - low_m).tolist()
        return SeenSize(max(length_m, width_m), height_m, float(high_m[2] + self.shape.anchor_m[2] - self.floor_m))


def _stands_on(floor_m: float, box_m: Array) -> bool:
    """Legs and plinths are often hidden or too thin to be masked, so a gap may grow with the object's height."""
    gap_m, height_m = box_m[0, 2] - floor_m, box_m[1, 2] - box_m[0, 2]
    return bool(-min(0.15, height_m) < gap_m < min(0.6, 0.1 + 0.5 * height_m))


def _usually_stands(usual: UsualSize, top_m: float) -> bool:
    least_m, most_m = np.multiply(usual.height_m, STANDING_HEIGHTS)
    return usual.stands_on_floor and least_m < top_m < most_m


def completed_boxes(
    cluster: Cluster, label: str, visibility: VisibilityEvidence, config: Config
) -> tuple[Array, Array]:
    """The box and the aligned extent, carried down to the floor and back to the wall."""
    shape = cluster.shape
    box_m, extent_m = shape.box_m.copy(), shape.extent_m.copy()
    floor_m = cluster.floor_m - shape.anchor_m[2]
    if "floor" not in config.ablate and _stands_on(floor_m, box_m):
        box_m[0, 2] = extent_m[0, 2] = floor_m
    # Corners are often unseen, so the truth lies between the seen points' extent and the hull of their box.
    towards_hull = 0.0 if "corners" in config.ablate else CORNER_SHARE
    if "hidden" not in config.ablate and (hidden_m := visibility.hidden_depth_m(shape)):
        box_m[visibility.back_side, visibility.back_axis] += hidden_m if visibility.back_side else -hidden_m
        towards_hull = 1.0
    if config.uses("legs") and (usual := usual_size(label)) and _usually_stands(usual, cluster.seen_size.top_m):
        # Of a chair at a table only the back may show. On which side the rest lies is unknown.
        box_m[0, 2] = extent_m[0, 2] = floor_m
        lack_m = np.maximum(0, min(usual.width_m[0], STANDING_DEPTH_M) - (box_m[1, :2] - box_m[0, :2]))
        box_m[:, :2] += [-lack_m / 2, lack_m / 2]
        towards_hull = max(towards_hull, lack_m.max() / STANDING_DEPTH_M)
    xs, ys = zip(*(_rotate(x, y, shape.yaw) for x, y in product(*box_m.T[:2].tolist())), strict=True)
    extent_m[:, :2] += towards_hull * (((min(xs), min(ys)), (max(xs), max(ys))) - extent_m[:, :2])
    return box_m, extent_m


def _rotate(x: float, y: float, yaw: float) -> tuple[float, float]:
    return math.cos(yaw) * x - math.sin(yaw) * y, math.sin(yaw) * x + math.cos(yaw) * y


def _vector(values: Array) -> Vector3:
    x, y, z = values.tolist()
    return round(x, 4), round(y, 4), round(z, 4)


def describe(
    cluster: Cluster, scores: Mapping[str, float], origin_m: Array, box_m: Array, extent_m: Array
) -> SceneObject:
    """The cluster as an object with no id yet. `scores` are its names', best first."""
    shape, labels = cluster.shape, {label: round(score, 4) for label, score in scores.items()}
    label, anchor_m = next(iter(labels)), origin_m + shape.anchor_m
    x, y, z = (box_m[0] + box_m[1]) / 2
    padding_m = np.maximum(0, MIN_SIZE_M - (extent_m[1] - extent_m[0])) / 2
    return SceneObject(
        id=0,
        label=label,
        score=labels[label],
        labels=labels,
        center=_vector(anchor_m + (*_rotate(x, y, shape.yaw), z)),
        size=_vector(np.maximum(MIN_SIZE_M, box_m[1] - box_m[0])),
        yaw=round(shape.yaw, 4),
        min=_vector(anchor_m + extent_m[0] - padding_m),
        max=_vector(anchor_m + extent_m[1] + padding_m),
        views=len(cluster.views),
        first_seen_ns=cluster.seen_ns[0],
        last_seen_ns=cluster.seen_ns[1],
    )
