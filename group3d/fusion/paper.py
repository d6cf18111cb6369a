"""The method as published: its filters, its group-gated merging (Algorithm 1) and its boxes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import fmean

import cv2
import numpy as np
import torch

from group3d.config import Config
from group3d.fusion.confirmation.viewpoints import Viewpoints
from group3d.fusion.floor_and_walls import FloorAndWalls
from group3d.fusion.lifting import LiftedFragments
from group3d.fusion.objects import Cluster, describe
from group3d.fusion.overlap import Component
from group3d.fusion.shapes import Shape, candidate_voxels, fit_shapes, kept_points
from group3d.geometry.voxels import voxel_keys
from group3d.memory.fragments import MIN_SAMPLES, sample_depth
from group3d.types import Array, SceneObject

MIN_IOU = 0.01
MIN_CONTAINMENT = 0.10
MIN_VIEWS = 4
SUPPORT_SCALE = 3.0
OUTLIER_NEIGHBOURS = 20
OUTLIER_DEVIATIONS = 2.0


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


def greedy_clusters(components: list[Component], lifted: LiftedFragments) -> list[list[Array]]:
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


def _aligned_shapes(clusters: list[Array], lifted: LiftedFragments) -> list[Shape]:
    """The minimum and maximum of the points, after statistical outlier removal."""
    anchors_m, points_m = candidate_voxels(clusters, lifted, 1.0)
    keep = []
    for points in points_m.mT.split(16):
        distances = torch.cdist(points, points, compute_mode="donot_use_mm_for_euclid_dist")
        spacing = distances.topk(OUTLIER_NEIGHBOURS + 1, largest=False).values.double().mean(2)
        keep.append(spacing <= spacing.mean(1, keepdim=True) + OUTLIER_DEVIATIONS * spacing.std(1, keepdim=True))
    return fit_shapes(anchors_m, kept_points(points_m, torch.cat(keep)), points_m.new_zeros(len(clusters)), 0)


def label_evidence(cluster: Cluster) -> dict[str, float]:
    """Mean score x (1 - exp(-N / 3)) over the N fragments with each label, best first."""
    scores: dict[str, list[float]] = {}
    for _, label, score in cluster.detections:
        scores.setdefault(label, []).append(score)
    evidence = {label: fmean(own) * (1 - math.exp(-len(own) / SUPPORT_SCALE)) for label, own in scores.items()}
    return dict(sorted(evidence.items(), key=lambda item: -item[1]))


class PaperMethod:
    def __init__(self, config: Config) -> None:
        self.kept_sightings = max(config.min_views, MIN_VIEWS)

    def sample(self, mask: Array, depth_mm: Array, voxel_px_mm: float) -> Array | None:
        eroded = cv2.erode(mask, np.ones((3, 3), np.uint8), borderValue=(0,))
        if (samples := sample_depth(eroded, depth_mm, voxel_px_mm)) is None:
            return None
        low, high = np.percentile(samples[2], (5, 95))
        samples = samples[:, (samples[2] >= low) & (samples[2] <= high)]
        return samples if samples.shape[1] >= MIN_SAMPLES else None

    def partition(self, components: list[Component], lifted: LiftedFragments) -> list[list[Array]]:
        return greedy_clusters(components, lifted)

    def measure(
        self, clusters: list[Array], lifted: LiftedFragments, floor_and_walls: FloorAndWalls
    ) -> Sequence[tuple[Shape, None]]:
        return [(shape, None) for shape in _aligned_shapes(clusters, lifted)]

    def describe(self, cluster: Cluster, viewpoints: Viewpoints, lifted: LiftedFragments) -> SceneObject | None:
        if len(cluster.views) < self.kept_sightings:
            return None
        boxes_m = cluster.shape.box_m, cluster.shape.extent_m
        return describe(cluster, label_evidence(cluster), lifted.keyframes.origin_m, *boxes_m)
