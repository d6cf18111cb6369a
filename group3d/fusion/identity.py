"""Ids that stay with their objects from one update to the next."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from group3d.types import Array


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
