"""Average linkage with a same-view veto: one bad mask cannot bridge two objects."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

from group3d.fusion.lifting import LiftedFragments
from group3d.fusion.overlap import Component
from group3d.geometry.boxes import aligned_overlap
from group3d.geometry.voxels import TICKS_PER_VOXEL
from group3d.types import Array
from group3d.vocabulary.catalogue import usual_size

MIN_SIMILARITY = 0.07
CORE_SIMILARITIES = 0.2, 0.4, 0.6, 0.8  # each for the cores that the one before leaves in dispute
APART_OVERLAP = 0.3
VETO_SHARE = 0.1
DISPUTED_SHARE = 0.4
ROW_WIDTHS = 1.35
MEMBER_WITHIN, MEMBER_AREA = 0.85, 0.6


def with_rows_apart(component: Component, lifted: LiftedFragments, names: Sequence[str]) -> Component:
    """A mask of several things may not link them."""
    fragments = component.fragments
    if len(fragments) == 1:
        return component
    is_row = _is_too_wide(fragments, lifted, names) | _holds_better_mask(fragments, lifted)
    one, other = is_row[fragments.searchsorted(component.links[:, :2].T)]
    return Component(fragments, component.links[one == other])


def _is_too_wide(fragments: Array, lifted: LiftedFragments, names: Sequence[str]) -> Array:
    sizes = [usual_size(names[label]) for label in lifted.fragments.label[fragments].tolist()]
    widest_m = np.array([size.width_m[1] if size else np.inf for size in sizes])
    low, high = lifted.bounds.array[fragments, :, :2].swapaxes(0, 1)
    return np.asarray(((high - low).max(1) - 1) * lifted.tick_m * TICKS_PER_VOXEL > ROW_WIDTHS * widest_m)


def _holds_better_mask(fragments: Array, lifted: LiftedFragments) -> Array:
    """As a wall of cabinets holds one cabinet, of which the segmenter is surer."""
    views, scores = lifted.fragments.keyframe[fragments], lifted.fragments.score.array[fragments]
    outer, inner = np.nonzero((views[:, None] == views) & (scores[:, None] < scores))
    windows = lifted.fragments.mask_windows(fragments)
    areas = (windows[:, 1] - windows[:, 0]).prod(1)
    _, within = aligned_overlap(windows[outer], windows[inner])
    holds = (within > MEMBER_WITHIN) & (areas[inner] < MEMBER_AREA * areas[outer])
    return np.bincount(outer[holds], minlength=len(fragments)) > 0


def linkage_clusters(component: Component, lifted: LiftedFragments, veto: bool) -> list[Array]:
    """Split a component into objects."""
    fragments, count = component.fragments, len(component.fragments)
    if count == 1:
        return [fragments]
    sizes, views = lifted.voxel_counts[fragments], lifted.fragments.keyframe[fragments]
    a, b = fragments.searchsorted(component.links[:, :2].T)
    shared = np.zeros((count, count))
    shared[a, b] = shared[b, a] = component.links[:, 2]
    similarity = shared / np.sqrt(sizes[:, None] * sizes)
    tree = linkage(1 - squareform(similarity, checks=False), "average")
    cluster = fcluster(tree, 1 - MIN_SIMILARITY, "distance")

    # SciPy knows no veto, so a cluster that holds masks seen apart is merged anew from its tight cores.
    a, b = np.nonzero((views[:, None] == views) & (cluster[:, None] == cluster) & veto)
    a, b = a[a != b], b[a != b]
    windows = lifted.fragments.mask_windows(fragments)
    # Small things that stand close together share voxels, but no pixels.
    overlap = np.minimum(shared[a, b] / np.minimum(sizes[a], sizes[b]), aligned_overlap(windows[a], windows[b])[1])
    apart = overlap < APART_OVERLAP
    if not apart.any():
        return [fragments[cluster == index] for index in np.unique(cluster)]
    core = _cores(tree, a[apart], b[apart])
    conflicts = np.zeros((core.max() + 1,) * 2)
    np.add.at(conflicts, (core[a[apart]], core[b[apart]]), 1)
    for disputed in np.unique(cluster[a[apart]]):
        members = np.flatnonzero(cluster == disputed)
        cores, own = np.unique(core[members], return_inverse=True)
        totals = np.bincount((own[:, None] * len(cores) + own).ravel(), similarity[np.ix_(members, members)].ravel())
        merged = _agglomerate(totals.reshape(len(cores), -1), conflicts[np.ix_(cores, cores)], np.bincount(own))
        cluster[members] = cluster.max() + 1 + merged[own]
    return [fragments[cluster == index] for index in np.unique(cluster)]


def _cores(tree: Array, a: Array, b: Array) -> Array:
    """Each fragment's tight group, in which few pairs were seen apart, as `a` and `b` were."""
    core, disputed = np.zeros(len(tree) + 1, int), np.ones(len(tree) + 1, bool)
    for similarity in CORE_SIMILARITIES:
        finer = core.max() + fcluster(tree, 1 - similarity, "distance")
        core = np.unique(np.where(disputed, finer, core), return_inverse=True)[1]
        conflicts = np.bincount(core[a[core[a] == core[b]]], minlength=core.max() + 1)
        if not (disputed := (conflicts > DISPUTED_SHARE * np.bincount(core))[core]).any():
            break
    return core


def _agglomerate(totals: Array, conflicts: Array, counts: Array) -> Array:
    """Merge the most similar pair that is not vetoed until none is left. Returns the cluster of each core."""
    cluster = np.arange(len(counts))
    sizes = counts.astype(float)
    tables = np.stack([totals, conflicts])
    totals, conflicts = tables
    np.fill_diagonal(totals, 0)
    merits = totals / np.outer(sizes, sizes) * (conflicts <= VETO_SHARE * np.minimum.outer(sizes, sizes))
    while merits.flat[best := int(merits.argmax())] >= MIN_SIMILARITY:
        keep, drop = divmod(best, len(sizes))
        joined = tables[:, keep] + tables[:, drop]
        joined[:, keep] = joined[:, drop] = 0
        tables[:, keep] = tables[:, :, keep] = joined
        tables[:, :, drop] = merits[drop] = merits[:, drop] = 0
        sizes[keep] += sizes[drop]
        cluster[cluster == drop] = keep
        allowed = joined[1] <= VETO_SHARE * np.minimum(sizes[keep], sizes)
        merits[keep] = merits[:, keep] = joined[0] / (sizes[keep] * sizes) * allowed
    return cluster
