"""Which of a cluster's crops are kept, and which of them the appearance model is shown."""

from __future__ import annotations

from collections import defaultdict

from group3d.fusion.objects import Cluster
from group3d.memory.crops import Crops
from group3d.memory.fragments import Fragments
from group3d.memory.records import CropRecord
from group3d.types import Opinion

KEPT_CROPS = 3  # for each label, so that a regrouping leaves every part some
JUDGED_CROPS = 2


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
