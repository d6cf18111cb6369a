"""The map's clusters by place, the objects that they are published as, and their ids."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace

import numpy as np
import torch

from group3d.fusion.confirmation.rivals import Contender, against_rivals, sameness
from group3d.fusion.objects import Cluster
from group3d.geometry.boxes import aligned_overlap
from group3d.memory.append_only import AppendOnlyTensor
from group3d.types import Array, SceneObject

_BATCH_CLUSTERS = 256


class ClusterIndex:
    """Each cluster has a slot in two tables, so that finding those near a change takes no Python loop."""

    def __init__(self, weighs_rivals: bool) -> None:
        self._weighs_rivals = weighs_rivals
        self.clusters: dict[int, Cluster] = {}
        self.spheres_m = AppendOnlyTensor(torch.float64, 4)
        self._extents_m = AppendOnlyTensor(torch.float64, 2, 3)
        self._slots: dict[Cluster, int] = {}
        self._free: list[int] = []
        self._contenders: dict[int, Contender] = {}
        self._published: dict[int, SceneObject] = {}
        self._rivals: defaultdict[int, dict[int, float]] = defaultdict(dict)
        """Each slot's, with their sameness."""
        self._disturbed: set[int] = set()

    def remove(self, clusters: Iterable[Cluster]) -> None:
        for cluster in clusters:
            slot = self._slots.pop(cluster)
            self._withdraw(slot)
            self.spheres_m.array[slot] = np.nan
            del self.clusters[slot]
            self._free.append(slot)

    def put(self, cluster: Cluster, draft: SceneObject | None, gate: int) -> None:
        """Enter a new or changed cluster with the object that it would be if it had no rival."""
        if cluster not in self._slots:
            if not self._free:
                self._extents_m.extend(np.full((1, 2, 3), np.nan))
                self._free.append(self.spheres_m.extend(np.full((1, 4), np.nan)))
            self._slots[cluster] = self._free.pop()
        slot = self._slots[cluster]
        self.clusters[slot] = cluster
        self._withdraw(slot)
        if cluster.visibility:
            self.spheres_m.array[slot] = cluster.visibility.sphere_m
        if draft:
            self._contenders[slot] = Contender(cluster, draft, gate)
            self._extents_m.array[slot] = draft.min, draft.max

    def _withdraw(self, slot: int) -> None:
        if self._contenders.pop(slot, None):
            self._published.pop(slot, None)
            self._extents_m.array[slot] = np.nan
            for other in self._rivals.pop(slot, ()):
                del self._rivals[other][slot]
                self._disturbed.add(other)

    def publish(
        self, identify: Callable[[Cluster], int], confirmed_ids: Collection[int], min_score: float
    ) -> tuple[SceneObject, ...]:
        """Weigh the changed clusters and their rivals anew, and return the objects and the candidates, best first."""
        new = np.array(sorted(self._contenders.keys() - self._published.keys()), int)
        for start in range(0, len(new) * self._weighs_rivals, _BATCH_CLUSTERS):
            for slot, other, same in self._rival_pairs(new[start : start + _BATCH_CLUSTERS]):
                self._rivals[slot][other] = self._rivals[other][slot] = same
        slots = self._with_all_rivals((self._disturbed & self._contenders.keys()).union(new.tolist()))
        self._disturbed, weighed = set(), dict[int, SceneObject]()
        for slot in sorted(slots, key=lambda slot: self._contenders[slot].rank, reverse=True):
            rivals = self._rivals[slot].items()
            likelier = [(weighed[other], same) for other, same in rivals if other in weighed]
            weaker = [(self._contenders[other].draft, same) for other, same in rivals if other not in weighed]
            weighed[slot] = against_rivals(self._contenders[slot].draft, likelier, weaker)
        for slot in (slot for slot, item in weighed.items() if item.score >= min_score):
            ousted = (other for other in self._rivals[slot] if weighed[other].score < min_score)
            self._take_over_id(slot, ousted, confirmed_ids)
        # The first seen gets the older id.
        for slot in sorted(slots, key=lambda slot: self.clusters[slot].fragments[0]):
            self._published[slot] = replace(weighed[slot], id=identify(self.clusters[slot]))
        return tuple(sorted(self._published.values(), key=lambda item: (-item.score, item.id)))

    def _take_over_id(self, slot: int, ousted: Iterable[int], confirmed_ids: Collection[int]) -> None:
        """When a rival takes a confirmed object's place, the thing keeps its id."""
        own, rivals = self.clusters[slot], self._rivals[slot]
        former = [other for other in ousted if self.clusters[other].id in confirmed_ids]
        if former and own.id not in confirmed_ids:
            rival = self.clusters[max(former, key=lambda other: (rivals[other], -self.clusters[other].id))]
            own.id, rival.id = rival.id, own.id

    def _with_all_rivals(self, slots: set[int]) -> set[int]:
        reached = set[int]()
        while slots:
            reached |= slots
            slots = {other for slot in slots for other in self._rivals[slot]} - reached
        return reached

    def published(self, min_score: float = 0.0) -> list[Cluster]:
        return [self.clusters[slot] for slot, item in self._published.items() if item.score >= min_score]

    def _rival_pairs(self, slots: Array) -> list[tuple[int, int, float]]:
        """Each of these with each cluster that may be the same thing, and their sameness."""
        extents_m, contenders = self._extents_m.array, self._contenders
        low_m, high_m = extents_m[slots, 0].min(0), extents_m[slots, 1].max(0)
        near = np.flatnonzero(((extents_m[:, 0] <= high_m) & (extents_m[:, 1] >= low_m)).all(1))
        iou, _ = aligned_overlap(extents_m[slots, None], extents_m[near])
        is_repeated = np.isin(near, slots) & (near <= slots[:, None])
        one, other = np.nonzero((iou > 0) & ~is_repeated)
        pairs = list(zip(slots[one].tolist(), near[other].tolist(), strict=True))
        if not pairs:
            return []
        ranked = [sorted((contenders[a], contenders[b]), key=lambda each: each.rank) for a, b in pairs]
        same = sameness([(weaker, likelier) for weaker, likelier in ranked]).tolist()
        return [(*pair, value) for pair, value in zip(pairs, same, strict=True) if value]


class Identities:
    """An id follows most of its fragments. On a merge the older id survives, and no id is given twice."""

    def __init__(self) -> None:
        self.next_id = 1
        self.confirmed: set[int] = set()
        """As of the last update."""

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
