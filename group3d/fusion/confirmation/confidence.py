"""The probability that a cluster is a real thing and rightly named, before its rivals are looked at."""

from __future__ import annotations

import math
from typing import NamedTuple

from group3d.fusion.confirmation.naming import Naming, SeenSize, size_misfit
from group3d.fusion.confirmation.sightings import Sightings
from group3d.vocabulary.catalogue import BACKGROUND
from group3d.vocabulary.words import word_group


class Cues(NamedTuple):
    bias: float
    hit_rate: float
    hits: float
    mask_score: float
    seen_through: float
    too_large: float
    too_small: float
    sliver: float
    tiny: float
    has_opinion: float = 0.0
    """It picks the weights. Without one, the rest are 0 too."""
    name_support: float = 0.0
    group_support: float = 0.0
    background: float = 0.0
    renamed: float = 0.0
    rare: float = 0.0


WEIGHTS = {
    "with an opinion": Cues(0.5, 1.0, 0.5, 1.6, -1.5, -1.6, -1.2, -1.8, -1.1, 0.0, 1.9, 1.9, -1.9, -0.8, -2.6),
    "without": Cues(2.5, 1.7, 0.5, 2.9, -1.9, -3.5, -4.4, -2.1, -2.9),
}
"""Of two logistic regressions. bench/calibration.py fits and checks them."""
AWAITING_LOGIT = 2.0  # so that little is confirmed only to be taken back when its crop is judged
SLIVER_RATIO = 1.35
TINY_RAD = 0.15


def cues_of(sightings: Sightings, naming: Naming, seen: SeenSize, vacant_share: float) -> Cues:
    too_large, too_small = size_misfit(naming.label, seen._replace(lacking_m=0))  # the box has to be right too
    cues = Cues(
        bias=1.0,
        hit_rate=math.log((sightings.hits + 0.3) / (sightings.chances + 1)),
        hits=math.log(min(sightings.hits, 20)),
        mask_score=math.log(max(sightings.mean_score, 0.1)),
        seen_through=vacant_share,
        too_large=too_large,
        too_small=too_small,
        sliver=math.log(max(1, (1 + seen.lacking_m / math.hypot(seen.width_m, seen.height_m, 0.02)) / SLIVER_RATIO)),
        tiny=math.log(max(1, TINY_RAD / seen.largest_rad)),
    )
    if not (probabilities := naming.probabilities):
        return cues
    group = word_group(naming.label)
    return cues._replace(
        has_opinion=1.0,
        name_support=probabilities.get(naming.label, 0.0),
        group_support=sum(share for name, share in probabilities.items() if word_group(name) == group),
        background=sum(share for name, share in probabilities.items() if name in BACKGROUND),
        renamed=float(naming.is_renamed),
        rare=float(naming.is_rare),
    )


def at_best(cues: Cues) -> Cues:
    """With the best opinion that it could get, which may give it a name that fits its size."""
    return cues._replace(has_opinion=1.0, name_support=1.0, group_support=1.0, too_large=0.0, too_small=0.0)


def probability(cues: Cues, has_crops: bool = False) -> float:
    weights = WEIGHTS["with an opinion" if cues.has_opinion else "without"]
    logit = sum(weight * cue for weight, cue in zip(weights, cues, strict=True))
    if has_crops and not cues.has_opinion:
        logit -= AWAITING_LOGIT
    return 0.5 + 0.5 * math.tanh(logit / 2)
