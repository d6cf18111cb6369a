"""The paper's group-gated merging (its Algorithm 1)."""

from __future__ import annotations

import numpy as np
import torch

from group3d.fusion.lifting import LiftedFragments
from group3d.fusion.overlap import Component
from group3d.geometry.voxels import voxel_keys
from group3d.types import Array

MIN_IOU = 0.01
MIN_CONTAINMENT = 0.10


def merge_greedily(voxel_sets: list[Array], extents: Array) -> list[Array]:
    """By descending extent, put each set into the first cluster that it overlaps. Voxels are numbered from zero."""
    occupied = np.zeros((max(int(voxels.max()) for voxels in voxel_sets) + 1, 8), bool)
    sizes = np.zeros(len(voxel_sets), int)
    clusters: list[list[int]] = []
    for index in np.argsort(-extents, kind="stable").tolist():
        voxels = voxel_sets[index]
        shared = occupied[voxels].sum(0)
        union = sizes[: len(clusters)] + len(voxels) - shared[: len(clusters)]
        overlaps = (shared[: len(clusters)] / union >= MIN_IOU) | (
            shared[: len(clusters)] / len(voxels) >= MIN_CONTAINMENT
        )
        target = int(overlaps.argmax()) if overlaps.any() else len(clusters)
        if target == len(clusters):
            clusters.append([])
            if len(clusters) == occupied.shape[1]:
                occupied = np.concatenate([occupied, np.zeros_like(occupied)], 1)
        clusters[target].append(index)
        sizes[target] += len(voxels) - shared[target]
        occupied[voxels, target] = True
    return [np.sort(cluster) for cluster in clusters]


def paper_clusters(components: list[Component], lifted: LiftedFragments) -> list[list[Array]]:
    """The clusters of each component. A fragment's extent is the volume of its bounding box."""
    fragments = np.concatenate([component.fragments for component in components])
    voxel_ids = torch.unique(voxel_keys(lifted.ticks(fragments)[0]), return_inverse=True)[1].cpu().numpy()
    clusters, start = [], 0
    for component in components:
        counts, bounds = lifted.voxel_counts[component.fragments], lifted.bounds.array[component.fragments]
        ids = np.unique(voxel_ids[start : start + counts.sum()], return_inverse=True)[1]
        start += counts.sum()
        extents = (bounds[:, 1] - bounds[:, 0] + 1).prod(1, dtype=np.int64)
        clusters.append([component.fragments[c] for c in merge_greedily(np.split(ids, counts.cumsum()[:-1]), extents)])
    return clusters
