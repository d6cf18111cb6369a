"""Average linkage with a same-view veto: one bad mask cannot bridge two objects."""

from __future__ import annotations

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

from group3d.fusion.overlap import Component
from group3d.types import Array

MIN_SIMILARITY = 0.07
CORE_SIMILARITY = 0.3
APART_OVERLAP = 0.3
VETO_SHARE = 0.1


def linkage_clusters(component: Component, voxel_counts: Array, keyframe: Array, veto: bool) -> list[Array]:
    """Split a component into objects. `voxel_counts` and `keyframe` are indexed by fragment."""
    fragments, count = component.fragments, len(component.fragments)
    if count == 1:
        return [fragments]
    sizes, views = voxel_counts[fragments], keyframe[fragments]
    a, b = fragments.searchsorted(component.links[:, :2].T)
    shared = np.zeros((count, count))
    shared[a, b] = shared[b, a] = component.links[:, 2]
    similarity = shared / np.sqrt(sizes[:, None] * sizes)

    # Fragments that overlap this well cannot be apart, so SciPy can take the first merges, which are most.
    tree = linkage(1 - squareform(similarity, checks=False), "average")
    core = fcluster(tree, 1 - CORE_SIMILARITY, "distance") - 1
    cores = int(core.max()) + 1
    if cores == 1:
        return [fragments]
    totals = np.bincount((core[:, None] * cores + core).ravel(), similarity.ravel()).reshape(cores, cores)
    a, b = np.nonzero((views[:, None] == views) & veto)
    apart = shared[a, b] < APART_OVERLAP * np.minimum(sizes[a], sizes[b])
    conflicts = np.bincount(core[a[apart]] * cores + core[b[apart]], minlength=cores**2).reshape(cores, cores)
    cluster = _agglomerate(totals, conflicts, np.bincount(core))[core]
    return [fragments[cluster == index] for index in np.unique(cluster)]


def _agglomerate(totals: Array, conflicts: Array, sizes: Array) -> Array:
    """Merge the most similar pair that is not vetoed until none is left. Returns the cluster of each core."""

    def merit(rows: Array) -> Array:
        allowed = conflicts[rows] <= VETO_SHARE * np.minimum(sizes[rows, None], sizes)
        return np.asarray(totals[rows] / (sizes[rows, None] * sizes) * allowed)

    cluster = np.arange(len(sizes))
    np.fill_diagonal(totals, 0)
    merits = merit(cluster)
    while merits.flat[best := int(merits.argmax())] >= MIN_SIMILARITY:
        keep, drop = divmod(best, len(sizes))
        for table in (totals, conflicts):
            table[keep] += table[drop]
            table[keep, keep] = table[keep, drop] = 0
            table[:, keep] = table[keep]
            table[drop] = table[:, drop] = 0
        sizes[keep] += sizes[drop]
        cluster[cluster == drop] = keep
        merits[drop] = merits[:, drop] = 0
        merits[keep] = merits[:, keep] = merit(np.array([keep]))[0]
    return cluster
