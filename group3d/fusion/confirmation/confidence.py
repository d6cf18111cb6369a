"""The probability that a cluster is a real thing and rightly named, before its rivals are looked at."""

from __future__ import annotations

import math
from typing import NamedTuple

from group3d.fusion.confirmation.naming import Naming, SeenSize, size_misfit
from group3d.fusion.confirmation.sightings import Sightings


class Cues(NamedTuple):
    bias: float
    hit_rate: float
    hits: float
    one_viewpoint: float
    mask_score: float
    too_large: float
    too_small: float
    support: float = 0.0
    log_support: float = 0.0
    renamed: float = 0.0
    rare: float = 0.0
    """These four are 0 without an opinion."""


WEIGHTS = {
    "with an opinion": Cues(0.97, 0.76, 0.85, -0.75, 1.72, -0.76, -0.5, 1.17, 0.8, -0.32, -2.6),
    "without": Cues(2.53, 1.85, 0.4, -0.34, 2.73, -3.22, -4.46),
}
"""Of two logistic regressions. bench/calibration.py fits and checks them."""
AWAITING_LOGIT = 2.0  # so that little is confirmed only to be taken back when its crop is judged


def cues_of(sightings: Sightings, naming: Naming, seen: SeenSize) -> Cues:
    too_large, too_small = size_misfit(naming.label, seen)
    cues = Cues(
        bias=1.0,
        hit_rate=math.log((sightings.hits + 0.3) / (sightings.chances + 1)),
        hits=math.log(min(sightings.hits, 20)),
        one_viewpoint=float(sightings.hits < 1.001),
        mask_score=math.log(max(sightings.mean_score, 0.1)),
        too_large=too_large,
        too_small=too_small,
    )
    if naming.support is None:
        return cues
    return cues._replace(
        support=naming.support,
        log_support=math.log(naming.support + 0.02),
        renamed=float(naming.is_renamed),
        rare=float(naming.is_rare),
    )


def probability(cues: Cues, awaits_opinion: bool = False) -> float:
    weights = WEIGHTS["with an opinion" if cues.log_support else "without"]
    logit = sum(weight * cue for weight, cue in zip(weights, cues, strict=True)) - AWAITING_LOGIT * awaits_opinion
    return 0.5 + 0.5 * math.tanh(logit / 2)
