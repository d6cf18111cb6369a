"""Which name fits a cluster, by the detector's votes, the appearance model's opinion and its size."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from group3d.types import Opinion
from group3d.vocabulary.catalogue import BACKGROUND, usual_size
from group3d.vocabulary.words import synonyms_of, word_group

OPINION_VOTE = 0.4  # for its first choice, beside the detector's 1 in all
SYNONYM_VOTE = 0.5
UNLIKELY = 0.05  # so that the appearance model alone rules no name out
MISFIT_WEIGHT = 3.0
_SLACK_M = 0.03


class SeenSize(NamedTuple):
    width_m: float
    height_m: float
    top_m: float
    """Above the floor. NaN if none was seen."""
    lacking_m: float = 0.0
    """How much larger its masks look than their points, as when a sensor has depth for only a part of a dark chair."""
    largest_rad: float = 1.0
    """The diagonal of its largest mask."""


class Naming(NamedTuple):
    shares: dict[str, float]
    """Each rival name's merit as a share of the best's, best first."""
    probabilities: dict[str, float]
    """The appearance model's, by name. Empty without an opinion."""
    is_renamed: bool
    """No detection had a name like it."""
    is_rare: bool
    """Only the catalogue has it: it was not asked for, and is of no everyday kind."""

    @property
    def label(self) -> str:
        return next(iter(self.shares))


def size_misfit(name: str, seen: SeenSize) -> tuple[float, float]:
    """By how much it is too large, and too small, for that name: the sums of logarithms of ratios."""
    if not (usual := usual_size(name)):
        return 0.0, 0.0
    height_m = max(seen.height_m, seen.top_m) if usual.stands_on_floor and seen.top_m > 0 else seen.height_m
    sides = (seen.width_m, *usual.width_m), (height_m, *usual.height_m)
    too_large = sum(math.log(max(1, side_m / (most_m + _SLACK_M))) for side_m, _, most_m in sides)
    too_small = sum(math.log(max(1, least_m / (side_m + seen.lacking_m + _SLACK_M))) for side_m, least_m, _ in sides)
    return too_large, too_small


def _fit(name: str, seen: SeenSize) -> float:
    return math.exp(-MISFIT_WEIGHT * sum(size_misfit(name, seen)))


def _probabilities(opinions: Sequence[Opinion], seen: SeenSize) -> dict[str, float]:
    """The crops' mean. A photo has no scale, so names of another size give way."""
    weighed: defaultdict[str, float] = defaultdict(float)
    for opinion in opinions:
        for name, probability in opinion.names.items():
            weighed[name] += probability / len(opinions) * _fit(name, seen)
    total = sum(weighed.values()) + UNLIKELY
    return {name: weight / total for name, weight in weighed.items()}


def _pooled(votes: Mapping[str, float]) -> dict[str, float]:
    """The plainest of the synonyms that were detected gains from the others' votes."""
    pooled = dict(votes)
    for name, vote in votes.items():
        if (plainest := next(filter(votes.__contains__, synonyms_of(name)))) != name:
            pooled[plainest] += SYNONYM_VOTE * vote
    return pooled


def choose_name(
    votes: Mapping[str, float], opinions: Sequence[Opinion], seen: SeenSize, ignores: Callable[[str], bool]
) -> Naming:
    probabilities, all_votes = _probabilities(opinions, seen), _pooled(votes)
    if probabilities and all(opinion.may_rename for opinion in opinions):
        first = max(probabilities, key=probabilities.__getitem__)
        if first not in BACKGROUND and not ignores(first):
            all_votes[first] = max(votes.get(first, 0), OPINION_VOTE)
    merits = {
        name: vote * (probabilities.get(name, 0) + UNLIKELY) * max(_fit(name, seen), 1e-3)
        for name, vote in all_votes.items()
    }
    ranked = sorted(merits, key=lambda name: (-merits[name], name))
    group = word_group(ranked[0])
    shares = {name: merits[name] / merits[ranked[0]] for name in ranked}
    is_rare = isinstance(group, str) and not any(ranked[0] in opinion.asked for opinion in opinions)
    return Naming(shares, probabilities, group not in map(word_group, votes), is_rare)
