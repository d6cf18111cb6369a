"""The steps in which fusion methods differ, and our own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from group3d.config import Config
from group3d.fusion.floor_and_walls import FloorAndWalls
from group3d.fusion.lifting import LiftedFragments
from group3d.fusion.linkage import linkage_clusters
from group3d.fusion.objects import Cluster, completed_boxes, describe
from group3d.fusion.overlap import Component
from group3d.fusion.paper import PaperMethod, greedy_clusters
from group3d.fusion.shapes import Shape, voted_shapes
from group3d.fusion.visibility_evidence import VisibilityEvidence, observe, place_probes
from group3d.memory.fragments import sample_depth
from group3d.types import Array, SceneObject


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

    def describe(self, cluster: Cluster, names: Sequence[str], origin_m: Array) -> SceneObject | None:
        """The cluster as an object with no id yet, or None if it was seen too seldom."""


class DefaultMethod:
    sample = staticmethod(sample_depth)

    def __init__(self, config: Config) -> None:
        self._config, self.kept_sightings = config, max(config.min_views, 3)

    def partition(self, components: list[Component], lifted: LiftedFragments) -> list[list[Array]]:
        if not self._config.uses("linkage"):
            return greedy_clusters(components, lifted)
        keyframe, veto = lifted.fragments.keyframe, self._config.uses("veto")
        return [linkage_clusters(component, lifted.voxel_counts, keyframe, veto) for component in components]

    def measure(
        self, clusters: list[Array], lifted: LiftedFragments, floor_and_walls: FloorAndWalls
    ) -> Sequence[tuple[Shape, VisibilityEvidence | None]]:
        shapes = voted_shapes(clusters, lifted, floor_and_walls, self._config.ablate)
        cameras_m = lifted.keyframes.map_T_camera.array[:, :3, 3]
        viewpoints_m = np.array([cameras_m[lifted.fragments.keyframe[cluster]].mean(0) for cluster in clusters])
        visibility = place_probes(shapes, viewpoints_m)
        observe(visibility, np.arange(len(lifted.keyframes)), lifted.keyframes, self._config.max_depth_m)
        return list(zip(shapes, visibility, strict=True))

    def describe(self, cluster: Cluster, names: Sequence[str], origin_m: Array) -> SceneObject | None:
        assert cluster.visibility
        unoccluded = len(cluster.visibility.unoccluded_since_arrival(min(cluster.views)) | cluster.views)
        if cluster.gone or len(cluster.views) < min(self._config.min_views, unoccluded):
            return None
        box_m, extent_m = completed_boxes(cluster, cluster.visibility, self._config)
        return describe(cluster, names, origin_m, box_m, extent_m, unoccluded * self._config.uses("sightings"))


def fusion_method(config: Config) -> FusionMethod:
    return PaperMethod(config) if config.method == "paper" else DefaultMethod(config)
