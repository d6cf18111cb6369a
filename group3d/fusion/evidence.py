"""The paper's evidence for a label."""

from __future__ import annotations

import math
from typing import NamedTuple

from group3d.types import Array

SUPPORT_SCALE = 3.0


class Evidence(NamedTuple):
    strength: float
    """Mean score x (1 - exp(-N / 3)) over the N fragments with the label."""
    views: int


def label_evidence(labels: Array, scores: Array, keyframes: Array) -> dict[int, Evidence]:
    """The evidence for each label among one cluster's fragments."""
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
