"""The steps in which fusion methods differ, and our own."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from group3d.config import Config
from group3d.fusion.confirmation.best_crops import opinions_of
from group3d.fusion.confirmation.completion import completed_boxes
from group3d.fusion.confirmation.confidence import cues_of, probability
from group3d.fusion.confirmation.naming import choose_name
from group3d.fusion.confirmation.sightings import count_sightings, has_vanished
from group3d.fusion.confirmation.viewpoints import Viewpoints
from group3d.fusion.floor_and_walls import FloorAndWalls
from group3d.fusion.lifting import LiftedFragments
from group3d.fusion.linkage import linkage_clusters, with_rows_apart
from group3d.fusion.objects import Cluster, describe
from group3d.fusion.overlap import Component
from group3d.fusion.paper import PaperMethod, greedy_clusters
from group3d.fusion.shapes import Shape, voted_shapes
from group3d.fusion.visibility_evidence import VisibilityEvidence, observe, place_probes
from group3d.memory.fragments import sample_depth, without_smears
from group3d.types import Array, SceneObject
from group3d.vocabulary.catalogue import usual_size
from group3d.vocabulary.scene_vocabulary import Vocabulary

FLAT_M = 0.05


class FusionMethod(Protocol):
    kept_sightings: int
    """Those that an object needs to stay when keyframes are dropped."""

    def sample(self, mask: Array, depth_mm: Array, voxel_px_mm: float) -> Array | None:
        """The column, row and depth (3 x N) of the pixels that make a mask's fragment. None if they are too few."""

    def partition(self, components: list[Component], lifted: LiftedFragments) -> list[list[Array]]:
        """Each component's clusters of fragments."""

    def measure(
        self, clusters: list[Array], lifted: LiftedFragments, floor_and_walls: FloorAndWalls
    ) -> Sequence[tuple[Shape, VisibilityEvidence | None]]: ...

    def describe(self, cluster: Cluster, viewpoints: Viewpoints, lifted: LiftedFragments) -> SceneObject | None:
        """The cluster as an object with no id yet, or None if it was seen too seldom."""


class DefaultMethod:
    def __init__(self, config: Config, vocabulary: Vocabulary) -> None:
        self._config, self._vocabulary, self.kept_sightings = config, vocabulary, max(config.min_views, 3)

    def sample(self, mask: Array, depth_mm: Array, voxel_px_mm: float) -> Array | None:
        samples = sample_depth(mask, depth_mm, voxel_px_mm)
        if samples is None or not self._config.uses("smears"):
            return samples
        focal_px = voxel_px_mm / (1000 * self._config.voxel_size_m)
        return without_smears(samples, math.hypot(*mask.shape) / focal_px)

    def partition(self, components: list[Component], lifted: LiftedFragments) -> list[list[Array]]:
        if not self._config.uses("linkage"):
            return greedy_clusters(components, lifted)
        if self._config.uses("rows"):
            components = [with_rows_apart(component, lifted, self._vocabulary.names) for component in components]
        return [linkage_clusters(component, lifted, self._config.uses("veto")) for component in components]

    def measure(
        self, clusters: list[Array], lifted: LiftedFragments, floor_and_walls: FloorAndWalls
    ) -> Sequence[tuple[Shape, VisibilityEvidence | None]]:
        shapes = voted_shapes(clusters, lifted, floor_and_walls, self._config.ablate)
        cameras_m = lifted.keyframes.map_T_camera.array[:, :3, 3]
        viewpoints_m = np.array([cameras_m[lifted.fragments.keyframe[cluster]].mean(0) for cluster in clusters])
        visibility = place_probes(shapes, viewpoints_m)
        observe(visibility, np.arange(len(lifted.keyframes)), lifted.keyframes, self._config.max_depth_m)
        return list(zip(shapes, visibility, strict=True))

    def describe(self, cluster: Cluster, viewpoints: Viewpoints, lifted: LiftedFragments) -> SceneObject | None:
        assert cluster.visibility
        config, seen = self._config, cluster.seen_size
        unoccluded = cluster.visibility.unoccluded_since_arrival(min(cluster.views)) | cluster.views
        vacant_share = len(cluster.visibility.vacant & unoccluded) / len(unoccluded)
        unoccluded = (unoccluded - lifted.keyframes.unsearched) | cluster.views
        if cluster.gone or viewpoints.count(cluster.views) < min(config.min_views, viewpoints.count(unoccluded)):
            return None
        chances = unoccluded if config.uses("sightings") else cluster.views
        sightings = count_sightings(cluster.detections, chances, viewpoints, lifted.fragments.best_score)
        naming = choose_name(sightings.votes, opinions_of(cluster), seen, config.ignores)
        can_vanish = config.uses("changes") and _is_flat(cluster, naming.label)
        cluster.vanished = can_vanish and has_vanished(cluster.views, unoccluded, viewpoints)
        if cluster.vanished:
            return None
        cluster.cues = cues_of(sightings, naming, seen, vacant_share)
        score = probability(cluster.cues, has_crops=bool(cluster.crops))
        scores = {name: score * share for name, share in naming.shares.items()}
        boxes_m = completed_boxes(cluster, naming.label, cluster.visibility, config)
        return describe(cluster, scores, lifted.keyframes.origin_m, *boxes_m)


def _is_flat(cluster: Cluster, label: str) -> bool:
    usual, (low_m, high_m) = usual_size(label), cluster.shape.box_m
    return usual.is_flat if usual else bool((high_m - low_m).min() < FLAT_M)


def fusion_method(config: Config, vocabulary: Vocabulary) -> FusionMethod:
    return PaperMethod(config) if config.method == "paper" else DefaultMethod(config, vocabulary)
