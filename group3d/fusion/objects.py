"""A cluster's label, score and final box."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from group3d.config import Config
from group3d.fusion.shapes import Shape
from group3d.fusion.visibility_evidence import VisibilityEvidence
from group3d.snapshot import ObjectGeometry
from group3d.types import Array, SceneObject, Vector3

SUPPORT_SCALE = 3.0
MIN_SIZE_M = 0.04
SIGHTING_POWER = 0.5
CORNER_SHARE = 0.3


class Evidence(NamedTuple):
    strength: float
    """Mean score x (1 - exp(-N / 3)) over the N fragments with the label."""
    views: int


def label_evidence(labels: Array, scores: Array, keyframes: Array) -> dict[int, Evidence]:
    """The paper's evidence for each label among one cluster's fragments."""
    votes: dict[int, list[tuple[float, int]]] = {}
    for label, score, keyframe in zip(labels.tolist(), scores.tolist(), keyframes.tolist(), strict=True):
        votes.setdefault(label, []).append((score, keyframe))
    return {
        label: Evidence(
            sum(score for score, _ in cast) / len(cast) * (1 - math.exp(-len(cast) / SUPPORT_SCALE)),
            len({keyframe for _, keyframe in cast}),
        )
        for label, cast in votes.items()
    }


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
    evidence: dict[int, Evidence]
    shape: Shape
    visibility: VisibilityEvidence | None
    """None under the paper's method."""
    id: int = 0
    """0 until it is first published."""
    floor_m: float = math.nan
    """The height of the floor around it."""
    geometry: ObjectGeometry | None = None


def _scores(cluster: Cluster, unoccluded_views: int) -> dict[int, float]:
    """Each label's evidence, discounted by the views that could have given that label and did not. Best first."""
    scores = {
        label: evidence.strength * ((evidence.views / unoccluded_views) ** SIGHTING_POWER if unoccluded_views else 1)
        for label, evidence in cluster.evidence.items()
    }
    return dict(sorted(scores.items(), key=lambda item: -item[1]))


def _stands_on(floor_m: float, box_m: Array) -> bool:
    """Legs and plinths are often hidden or too thin to be masked, so a gap may grow with the object's height."""
    gap_m, height_m = box_m[0, 2] - floor_m, box_m[1, 2] - box_m[0, 2]
    return bool(-min(0.15, height_m) < gap_m < min(0.6, 0.1 + 0.5 * height_m))


def completed_boxes(cluster: Cluster, visibility: VisibilityEvidence, config: Config) -> tuple[Array, Array]:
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
    xs, ys = zip(*(_rotate(x, y, shape.yaw) for x, y in product(*box_m.T[:2].tolist())), strict=True)
    extent_m[:, :2] += towards_hull * (((min(xs), min(ys)), (max(xs), max(ys))) - extent_m[:, :2])
    return box_m, extent_m


def _rotate(x: float, y: float, yaw: float) -> tuple[float, float]:
    return math.cos(yaw) * x - math.sin(yaw) * y, math.sin(yaw) * x + math.cos(yaw) * y


def _vector(values: Array) -> Vector3:
    x, y, z = values.tolist()
    return round(x, 4), round(y, 4), round(z, 4)


def describe(
    cluster: Cluster, names: Sequence[str], origin_m: Array, box_m: Array, extent_m: Array, unoccluded_views: int
) -> SceneObject:
    """The cluster as an object with no id yet. With `unoccluded_views` at 0, its scores are the paper's."""
    shape, scores = cluster.shape, _scores(cluster, unoccluded_views)
    labels = {names[label]: round(score, 4) for label, score in scores.items()}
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
