"""Which of a cluster's crops are kept, and which of them the appearance model is shown."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import Literal

from group3d.fusion.confirmation.confidence import at_best, probability
from group3d.fusion.objects import Cluster
from group3d.memory.crops import Crops
from group3d.memory.fragments import Fragments
from group3d.memory.records import CropRecord
from group3d.types import Opinion

KEPT_CROPS = 3  # for each label, so that a regrouping leaves every part some
JUDGED_CROPS = 2
URGENT_SIGHTINGS = 2
HOPE = 0.4  # of the way from the score that confirms to 1, which the best of opinions must be able to bring
DOUBT = 0.25  # on either side of that score
Effort = Literal["urgent", "useful", "all"]
"""The first crop of what may be confirmed now; also more of what is in doubt; two of everything."""


def choose_crops(cluster: Cluster, fragments: Fragments, crops: Crops) -> list[CropRecord]:
    """The cluster's crops, best first. The others are dropped, but for those whose opinion is still in use."""
    by_label: defaultdict[int, list[CropRecord]] = defaultdict(list)
    for fragment_id, label in zip(
        fragments.id[cluster.current].tolist(), fragments.label[cluster.current].tolist(), strict=True
    ):
        by_label[label] += crops.of(fragment_id)
    kept = []
    for records in by_label.values():
        records.sort(key=_order)
        in_use = [record.id for record in judged_crops(records)]
        for rank, record in enumerate(records):
            if rank < KEPT_CROPS or record.id in in_use:
                kept.append(record)
            else:
                crops.drop(record)
    return sorted(kept, key=_order)


def _order(record: CropRecord) -> tuple[int, int]:
    return -record.crop.quality, record.id


def judged_crops(records: list[CropRecord]) -> list[CropRecord]:
    return [record for record in records if record.opinion][:JUDGED_CROPS]


def opinions_of(cluster: Cluster) -> list[Opinion]:
    return [record.opinion for record in judged_crops(cluster.crops) if record.opinion]


def crops_to_judge(clusters: Iterable[Cluster], effort: Effort, min_score: float) -> list[CropRecord]:
    """Each cluster's best before any second, and of the most seen first. Then those whose opinions are in use."""
    ranked = sorted(clusters, key=lambda cluster: -len(cluster.views))
    needed = [cluster.crops[: _crops_needed(cluster, effort, min_score)] for cluster in ranked]
    best = [record for rank in range(JUDGED_CROPS) for records in needed for record in records[rank:][:1]]
    in_use = [record for cluster in ranked for record in judged_crops(cluster.crops)]
    return list({record.id: record for record in best + in_use}.values())


def _crops_needed(cluster: Cluster, effort: Effort, min_score: float) -> int:
    if effort == "all" or not (cues := cluster.cues):
        return JUDGED_CROPS
    if cues.has_opinion:
        return JUDGED_CROPS * (effort == "useful" and abs(probability(cues) - min_score) < DOUBT)
    is_due = effort == "useful" or len(cluster.views) >= URGENT_SIGHTINGS
    return int(is_due and probability(at_best(cues)) > min_score + HOPE * (1 - min_score))
