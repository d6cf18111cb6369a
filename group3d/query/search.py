"""Objects for a query, best first, each with a place to stand."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from group3d.config import Config, NodeConfig
from group3d.errors import InputError
from group3d.query.ground import Approaches, Grid, Keepout, Pose2D
from group3d.query.meaning import Encoder, relevance
from group3d.snapshot import Snapshot
from group3d.types import SceneObject
from group3d.vocabulary.words import denotes

MAX_HITS = 100
SECOND_LABEL_SHARE = 0.5  # of the first label's score; weaker names are a detector's slips
STRONG_SHARE = 0.4


@dataclass(frozen=True)
class Hit:
    object: SceneObject
    score: float
    """How well the name fits, times the object's score for that name."""
    approach: Pose2D | None
    """None if there is no free place near it."""


def goes_by(item: SceneObject, name: str) -> bool:
    """Stricter than a query, for which any lamp is a floor lamp: the name is its own, or a strong rival."""
    return item.label.endswith(f" {name}") or item.labels.get(name, -1) >= SECOND_LABEL_SHARE * item.score


def keepout(snapshot: Snapshot, config: NodeConfig) -> Keepout:
    """Nav2 does not inflate what its filters mark, so the clearance includes the robot's radius."""
    labels = {label for label in snapshot.groups for name in config.keepout_labels if denotes(name, label)}
    objects = [item for item in snapshot.objects if item.label in labels]
    return Keepout(objects, config.robot_radius_m + config.keepout_margin_m)


def search(
    snapshot: Snapshot,
    text: str,
    config: Config,
    encoder: Encoder | None = None,
    near: Sequence[float] | None = None,
    occupancy: Grid | None = None,
    limit: int = 10,
    zones: Keepout | None = None,
) -> list[Hit]:
    """With `near` (x, y), the nearest of the good answers comes first. For a thing that is not there: nothing."""
    if not 1 <= limit <= MAX_HITS:
        raise InputError(f"{limit} hits were asked for; ask for 1 to {MAX_HITS}")
    if near is not None and not (len(near) in (2, 3) and all(map(math.isfinite, near))):
        raise InputError(f"the position {tuple(near)} is unusable; give x and y in metres")
    fit = relevance(text, {label: None for item in snapshot.objects for label in item.labels}, encoder)
    scored = []
    for item in snapshot.objects:
        named = (name for name in fit.keys() & item.labels if item.labels[name] >= SECOND_LABEL_SHARE * item.score)
        if scores := [fit[name] * item.labels[name] * (1 if name == item.label else 0.5) for name in named]:
            scored.append((max(scores), item))
    scored.sort(key=lambda pair: -pair[0])
    if near is not None and scored:
        bar, xy = STRONG_SHARE * scored[0][0], near[:2]
        scored.sort(key=lambda pair: math.dist(pair[1].center[:2], xy) if pair[0] >= bar else math.inf)
    approaches = Approaches(snapshot, config.robot_radius_m, config.approach_gap_m, occupancy, zones or Keepout())
    return [Hit(item, round(score, 4), approaches.to(item, near)) for score, item in scored[:limit]]
