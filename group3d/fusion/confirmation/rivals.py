"""One object for each thing: a cluster gives way to a likelier one that is the same thing, or that it is a part of."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from group3d.fusion.objects import Cluster
from group3d.fusion.shapes import Shape
from group3d.geometry.boxes import aligned_overlap
from group3d.types import Array, SceneObject
from group3d.vocabulary.catalogue import is_usual_part
from group3d.vocabulary.words import word_group

# Each is the overlap at which two clusters begin to be one thing, and that at which they surely are.
MUTUAL = 0.5, 0.8
WITHIN = 0.4, 0.7
GROUP_IOU = 0.15, 0.4
NEVER_TOGETHER = 0.1, 0.35
TOGETHER_SHARE = 0.25
RIVAL_NAME_SAMENESS = 0.5
_PAD_M, _PAD_SHARE = 0.04, 0.15
_POINT_STEP = 4
Rival = tuple[SceneObject, float]
"""With its sameness."""


class Contender(NamedTuple):
    cluster: Cluster
    draft: SceneObject
    """The object that it would be if it had no rival."""
    gate: int

    @property
    def rank(self) -> tuple[object, ...]:
        return self.draft.score, self.draft.views, self.draft.label, self.draft.center


def _shares_within(inner: Sequence[Shape], outer: Sequence[Shape]) -> Array:
    """For each pair, the share of the inner's points that lie in the outer's box."""
    points_m = np.array([shape.points_m[:, ::_POINT_STEP] for shape in inner])
    shift_m = np.array([a.anchor_m - b.anchor_m for a, b in zip(inner, outer, strict=True)])
    x, y, z = (points_m + shift_m[..., None]).swapaxes(0, 1)
    yaw, box_m = np.array([[shape.yaw] for shape in outer]), np.array([shape.box_m for shape in outer])
    points_m = np.stack([np.cos(yaw) * x + np.sin(yaw) * y, np.cos(yaw) * y - np.sin(yaw) * x, z], 1)
    low_m, high_m = box_m[..., None].swapaxes(0, 1)
    pad_m = np.minimum(_PAD_M, _PAD_SHARE * (high_m - low_m).max(1, keepdims=True))
    return ((points_m >= low_m - pad_m) & (points_m <= high_m + pad_m)).all(1).mean(1)


def _traits(weaker: Contender, likelier: Contender) -> tuple[bool, bool, bool]:
    """Whether their names are compatible, the weaker's is a part's, and views seldom detected both."""
    labels, views = (weaker.draft.label, likelier.draft.label), (weaker.cluster.views, likelier.cluster.views)
    is_compatible = weaker.gate == likelier.gate or word_group(labels[0]) == word_group(labels[1])
    return is_compatible, is_usual_part(*labels), len(views[0] & views[1]) < TOGETHER_SHARE * min(map(len, views))


def sameness(pairs: Sequence[tuple[Contender, Contender]]) -> Array:
    """For each weaker and likelier one, from 0 for two things to 1 for one.

    Mere containment is not enough between other kinds of thing, as a book lies within its shelf.
    """
    weaker, likelier = ([each.cluster.shape for each in side] for side in zip(*pairs, strict=True))
    within = np.array([_shares_within(weaker, likelier), _shares_within(likelier, weaker)])
    extents_m = np.array([[(each.draft.min, each.draft.max) for each in pair] for pair in pairs])
    iou, of_smaller = aligned_overlap(extents_m[:, 0], extents_m[:, 1])
    is_compatible, is_part, never_together = np.transpose([_traits(*pair) for pair in pairs])
    reasons = [
        np.interp(within.min(0), MUTUAL, (0, 1)),
        np.interp(within[0], WITHIN, (0, 1)) * is_part,
        np.interp(within.max(0), WITHIN, (0, 1)) * is_compatible,
        np.interp(iou, GROUP_IOU, (0, 1)) * is_compatible,
        np.interp(of_smaller, NEVER_TOGETHER, (0, 1)) * (is_compatible & never_together),
    ]
    return np.sqrt(np.max(reasons, 0))  # half an overlap is a double more often than not


def against_rivals(draft: SceneObject, likelier: Iterable[Rival], weaker: Iterable[Rival]) -> SceneObject:
    """It is wrong as far as a likelier one, with its final score, is right. It takes the weaker ones' names."""
    doubt = max((rival.score * same for rival, same in likelier), default=0.0)
    labels = dict(draft.labels)
    for rival, same in weaker:
        if same > RIVAL_NAME_SAMENESS:
            labels[rival.label] = max(rival.score * (1 - draft.score * same), labels.get(rival.label, 0))
    ranked = sorted(labels, key=lambda name: (name != draft.label, -labels[name], name))
    labels = {name: round(labels[name] * (1 - doubt), 4) for name in ranked}
    return replace(draft, score=labels[draft.label], labels=labels)
