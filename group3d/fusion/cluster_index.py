"""The map's clusters by place, which of them are published, and under which ids."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace

import numpy as np
import torch

from group3d.fusion.objects import Cluster
from group3d.geometry.boxes import aligned_overlap
from group3d.memory.append_only import AppendOnlyTensor
from group3d.types import Array, SceneObject

SAME_GROUP_IOU = 0.3
PART_WITHIN = 0.7
PART_VIEWS = 1 / 3
OTHER_GROUP_IOU = 0.5
OTHER_GROUP_SCORE = 0.2


def _repeats(these: Array, others: Array) -> Array:
    """Which of `these` are a weaker copy of one of `others`. Rows hold min, max, score, views and gate."""
    iou, within = aligned_overlap(these[:, :6].reshape(-1, 2, 3), others[:, :6].reshape(-1, 2, 3))
    (score, views, gate), (their_score, their_views, their_gate) = these.T[6:, :, None], others.T[6:]
    part = (within > PART_WITHIN) & (views < PART_VIEWS * their_views)
    in_group = (gate == their_gate) & (score < their_score) & ((iou > SAME_GROUP_IOU) | part)
    # Across groups the weaker name is often the right one, so only a far weaker one gives way.
    return np.asarray((in_group | (iou > OTHER_GROUP_IOU) & (score < OTHER_GROUP_SCORE * their_score)).any(1))


class ClusterIndex:
    """Each cluster has a slot in two tables, so that finding those near a change takes no Python loop."""

    def __init__(self, drop_repeats: bool) -> None:
        self._drop_repeats = drop_repeats
        self.clusters: dict[int, Cluster] = {}
        self.spheres_m = AppendOnlyTensor(torch.float64, 4)
        self._rows = AppendOnlyTensor(torch.float64, 9)
        self._slots: dict[Cluster, int] = {}
        self._free: list[int] = []
        self._drafts: dict[int, SceneObject] = {}
        self._published: dict[int, SceneObject] = {}
        self._disturbed: list[Array] = []

    def remove(self, clusters: Iterable[Cluster]) -> None:
        for cluster in clusters:
            slot = self._slots.pop(cluster)
            self._withdraw(slot)
            self.spheres_m.array[slot] = np.nan
            del self.clusters[slot]
            self._free.append(slot)

    def put(self, cluster: Cluster, draft: SceneObject | None, gate: int) -> None:
        """Enter a new or changed cluster with the object that it would be published as."""
        if cluster not in self._slots:
            if not self._free:
                self._rows.extend(np.full((1, 9), np.nan))
                self._free.append(self.spheres_m.extend(np.full((1, 4), np.nan)))
            self._slots[cluster] = self._free.pop()
        slot = self._slots[cluster]
        self.clusters[slot] = cluster
        self._withdraw(slot)
        if cluster.visibility:
            self.spheres_m.array[slot] = cluster.visibility.sphere_m
        if draft:
            self._drafts[slot] = draft
            self._rows.array[slot] = *draft.min, *draft.max, draft.score, draft.views, gate
            self._disturbed.append(np.array([draft.min, draft.max]))

    def _withdraw(self, slot: int) -> None:
        if draft := self._drafts.pop(slot, None):
            self._disturbed.append(np.array([draft.min, draft.max]))
            self._published.pop(slot, None)
            self._rows.array[slot] = np.nan

    def publish(self, identify: Callable[[Cluster], int]) -> tuple[SceneObject, ...]:
        """Judge the objects near a change anew, and return all objects, best first."""
        slots = self._touching(self._disturbed)
        self._disturbed, due = [], []
        for batch in np.split(slots, range(256, len(slots), 256)):
            rows = self._rows.array[batch]
            rivals = self._rows.array[self._touching(rows[:, :6].reshape(-1, 2, 3))]
            for slot, repeat in zip(batch.tolist(), _repeats(rows, rivals) & self._drop_repeats, strict=True):
                if repeat:
                    self._published.pop(slot, None)
                elif slot not in self._published:
                    due.append(slot)
        for slot in sorted(due, key=lambda slot: self.clusters[slot].fragments[0]):  # the first seen gets the older id
            self._published[slot] = replace(self._drafts[slot], id=identify(self.clusters[slot]))
        return tuple(sorted(self._published.values(), key=lambda item: (-item.score, item.id)))

    def published(self) -> list[Cluster]:
        return [self.clusters[slot] for slot in self._published]

    def _touching(self, boxes: Collection[Array]) -> Array:
        """The slots of the objects within the bounds of all `boxes`."""
        if not len(boxes):
            return np.zeros(0, int)
        corners, rows = np.asarray(boxes), self._rows.array
        return np.flatnonzero(((rows[:, :3] <= corners[:, 1].max(0)) & (rows[:, 3:6] >= corners[:, 0].min(0))).all(1))


class Identities:
    """An id follows most of its fragments. On a merge the older id survives, and no id is given twice."""

    def __init__(self) -> None:
        self.next_id = 1

    def fresh(self) -> int:
        self.next_id += 1
        return self.next_id - 1


def inherit_ids(object_id: Array, clusters: Sequence[Array]) -> list[int]:
    """The id that each cluster takes over from its fragments, or 0. Writes it back to the column `object_id`."""
    members, sizes = np.concatenate(clusters), [len(cluster) for cluster in clusters]
    home, oldest = np.repeat(np.arange(len(clusters)), sizes), np.array([cluster[0] for cluster in clusters])
    pairs, counts = np.unique(object_id[members] * len(clusters) + home, return_counts=True)
    old_id, heir = np.divmod(pairs, len(clusters))
    order = np.lexsort((oldest[heir], -counts, old_id))
    best = order[np.unique(old_id[order], return_index=True)[1]]
    ids = np.zeros(len(clusters), int)
    for index in best[old_id[best] > 0][::-1].tolist():
        ids[heir[index]] = old_id[index]
    object_id[members] = ids[home]
    return list(ids.tolist())
