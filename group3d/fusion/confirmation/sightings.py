"""How often a cluster was detected and how often missed, counted in viewpoints."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from group3d.fusion.confirmation.viewpoints import Viewpoints

ESTABLISHED_VIEWPOINTS = 4  # from then on a view that finds nothing at all, as in the dark, is no miss
LIKE_POSE_M = 0.5
MIN_MISSES, MISSES_PER_VIEWPOINT = 3, 5
VANISHED_SURPRISE = 6.0  # in nats: misses that chance gives once in 400 times
_LEAST = 1e-6


class Detection(NamedTuple):
    view: int
    label: str
    score: float


class Sightings(NamedTuple):
    hits: float
    chances: int
    """The viewpoints from which it was not hidden. Each adds to `hits` the share of its views that detected it."""
    mean_score: float
    """Each as a share of its view's best, as segmenters have no common scale."""
    votes: dict[str, float]
    """Each label's share of the summed scores."""


def count_sightings(
    detections: Sequence[Detection],
    unoccluded: Collection[int],
    viewpoints: Viewpoints,
    best_score: Mapping[int, float],
) -> Sightings:
    """`unoccluded` includes the detections' views. `best_score` has each view in which anything was found."""
    viewpoint_of = viewpoints.of(unoccluded)
    if viewpoints.count(view for view, _, _ in detections) >= ESTABLISHED_VIEWPOINTS:
        viewpoint_of = {view: viewpoint for view, viewpoint in viewpoint_of.items() if view in best_score}
    crowd = Counter(viewpoint_of.values())
    best: dict[int, float] = {}
    votes: defaultdict[str, float] = defaultdict(float)
    for view, label, score in detections:
        best[view] = max(max(score, _LEAST) / max(best_score[view], _LEAST), best.get(view, 0.0))
        votes[label] += max(score, _LEAST) / crowd[viewpoint_of[view]]
    hits = sum(1 / crowd[viewpoint_of[view]] for view in best)
    mean_score = sum(score / crowd[viewpoint_of[view]] for view, score in best.items()) / hits
    total = sum(votes.values())
    return Sightings(hits, len(crowd), mean_score, {label: vote / total for label, vote in votes.items()})


def has_vanished(sighted: Collection[int], unoccluded: Collection[int], viewpoints: Viewpoints) -> bool:
    """Whether it is now missed, again and again, from poses like those from which it used to be detected."""
    last = max(sighted)
    later = sorted(view for view in unoccluded if view > last and viewpoints.is_lit[view])
    if len(later) < MIN_MISSES:
        return False
    earlier = sorted(view for view in unoccluded if view <= last)
    distances_m = cdist(viewpoints.places_m(later), viewpoints.places_m(earlier))
    likeness = np.exp(-0.5 * (distances_m / LIKE_POSE_M) ** 2)
    expected = likeness @ [view in sighted for view in earlier] / (likeness.sum(1) + 0.5)
    viewpoint = list(viewpoints.of(later).values())
    _, own, counts = np.unique(viewpoint, return_inverse=True, return_counts=True)
    weights = np.minimum(1, MISSES_PER_VIEWPOINT / counts[own])
    return bool(-weights @ np.log1p(-expected) > VANISHED_SURPRISE)
