"""A cluster, and the object that it becomes."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from group3d.fusion.confirmation.confidence import Cues
from group3d.fusion.confirmation.naming import SeenSize
from group3d.fusion.confirmation.sightings import Detection
from group3d.fusion.shapes import ApparentSize, Shape
from group3d.fusion.visibility_evidence import VisibilityEvidence
from group3d.geometry.boxes import rotated_point
from group3d.memory.records import CropRecord
from group3d.snapshot import ObjectGeometry
from group3d.types import Array, SceneObject, Vector3

MIN_SIZE_M = 0.04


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
    apparent_size: ApparentSize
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
        top_m = float(high_m[2] + self.shape.anchor_m[2] - self.floor_m)
        lacking_m = max(0, self.apparent_size.median_m - math.hypot(length_m, width_m, height_m))
        return SeenSize(max(length_m, width_m), height_m, top_m, lacking_m, self.apparent_size.largest_rad)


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
        center=_vector(anchor_m + (*rotated_point(x, y, shape.yaw), z)),
        size=_vector(np.maximum(MIN_SIZE_M, box_m[1] - box_m[0])),
        yaw=round(shape.yaw, 4),
        min=_vector(anchor_m + extent_m[0] - padding_m),
        max=_vector(anchor_m + extent_m[1] + padding_m),
        views=len(cluster.views),
        first_seen_ns=cluster.seen_ns[0],
        last_seen_ns=cluster.seen_ns[1],
    )
