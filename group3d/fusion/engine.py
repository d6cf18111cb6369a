"""One update: from the memories to objects, recomputing only what new evidence touches."""

from __future__ import annotations

import numpy as np

from group3d.config import Config
from group3d.fusion.changes import Changes
from group3d.fusion.cluster_index import ClusterIndex, Identities, inherit_ids
from group3d.fusion.confirmation.best_crops import choose_crops
from group3d.fusion.confirmation.sightings import Detection
from group3d.fusion.confirmation.viewpoints import Viewpoints
from group3d.fusion.floor_and_walls import FloorAndWalls
from group3d.fusion.lifting import LiftedFragments
from group3d.fusion.method import fusion_method
from group3d.fusion.objects import Cluster
from group3d.fusion.overlap import Component, OverlapGraph
from group3d.fusion.shapes import apparent_size
from group3d.fusion.visibility import views_of
from group3d.fusion.visibility_evidence import observe
from group3d.memory.crops import Crops
from group3d.memory.fragments import Fragments
from group3d.memory.keyframes import Keyframes
from group3d.snapshot import ObjectGeometry, confirmed
from group3d.types import Array, SceneObject
from group3d.vocabulary.scene_vocabulary import Vocabulary

_BATCH_CLUSTERS = 256  # bounds the working memory of a large update


class Fusion:
    def __init__(
        self,
        config: Config,
        vocabulary: Vocabulary,
        keyframes: Keyframes,
        fragments: Fragments,
        crops: Crops,
        identities: Identities,
    ) -> None:
        self._config, self._vocabulary, self._keyframes, self._fragments = config, vocabulary, keyframes, fragments
        self._crops, self._viewpoints = crops, Viewpoints(keyframes)
        self.method = fusion_method(config, vocabulary)
        self._floor_and_walls = FloorAndWalls(keyframes)
        self._lifted = LiftedFragments(fragments, keyframes, config.voxel_size_m)
        self._graph = OverlapGraph(self._lifted, keyframes.depth_mm.tensor.device)
        self._changes = Changes(fragments, keyframes, self._lifted, config.max_depth_m)
        self._detects_changes, self._identities = config.uses("changes"), identities
        self.cluster_index = ClusterIndex(weighs_rivals=config.uses("duplicates"))
        self._clusters: dict[Component, list[Cluster]] = {}
        self._gates = np.zeros(0, int)

    def update(self) -> tuple[SceneObject, ...]:
        new_views = self._floor_and_walls.catch_up()
        self._viewpoints.catch_up()
        faced = self._observe(new_views) + self._faced_by(self._keyframes.take_searched())
        renamed = self._fragments.take_renamed()
        dirty = self._dirty_fragments(renamed)
        ended, merged = self._merge(dirty, renamed)
        self.cluster_index.remove(ended)
        self._describe([cluster for cluster in faced if cluster not in ended] + merged + self._judged())
        found = self.cluster_index.publish(self._identify, self._identities.confirmed, self._config.least_score)
        self._identities.confirmed = {item.id for item in confirmed(found, self._config.least_score)[0]}
        return found

    def geometry(self) -> dict[int, ObjectGeometry]:
        """Of each published object, by id."""
        origin_m, cameras_m = self._keyframes.origin_m, self._keyframes.map_T_camera.array[:, :3, 3]
        for cluster in self.cluster_index.published():
            cluster.geometry = cluster.geometry or ObjectGeometry(
                cluster.shape.points_m.T + (origin_m + cluster.shape.anchor_m),
                cameras_m[sorted(cluster.views)] + origin_m,
                cluster.floor_m + origin_m[2],
            )
        return {cluster.id: cluster.geometry for cluster in self.cluster_index.published() if cluster.geometry}

    def _judged(self) -> list[Cluster]:
        """Those with a crop that has a new opinion."""
        if not len(judged := self._crops.take_judged()):
            return []
        fragments = np.flatnonzero(np.isin(self._fragments.id, judged))
        components = dict.fromkeys(self._graph.component_of[fragment] for fragment in fragments.tolist())
        return [cluster for component in components for cluster in self._clusters[component]]

    def _identify(self, cluster: Cluster) -> int:
        cluster.id = self._fragments.object_id[cluster.fragments] = cluster.id or self._identities.fresh()
        return cluster.id

    def _current(self, fragments: Array) -> Array:
        return self._changes.current(fragments) if self._detects_changes else fragments

    def _is_current(self, cluster: Cluster) -> bool:
        return len(self._current(cluster.fragments)) == (0 if cluster.gone else len(cluster.current))

    def _outdated(self, judged: Array, dirty: Array) -> Array:
        """A fragment of each cluster that the latest verdicts show to have changed."""
        components = {self._graph.component_of[fragment] for fragment in np.setdiff1d(judged, dirty).tolist()}
        clusters = (cluster for component in components for cluster in self._clusters[component])
        return np.array([cluster.fragments[0] for cluster in clusters if not self._is_current(cluster)], int)

    def _faced_by(self, views: Array) -> list[Cluster]:
        slots, _ = views_of(self._keyframes, views, self.cluster_index.spheres_m.array, self._config.max_depth_m)
        return [self.cluster_index.clusters[slot] for slot in np.unique(slots).tolist()]

    def _observe(self, new_views: Array) -> list[Cluster]:
        """Show the new keyframes to the known clusters that they face, and return those."""
        faced, max_depth_m = self._faced_by(new_views), self._config.max_depth_m
        visibility = [cluster.visibility for cluster in faced if cluster.visibility]
        for start in range(0, len(visibility), _BATCH_CLUSTERS):
            observe(visibility[start : start + _BATCH_CLUSTERS], new_views, self._keyframes, max_depth_m)
        return faced

    def _dirty_fragments(self, renamed: Array) -> Array:
        """Those to be clustered anew: the new, the regrouped, and those of objects that have changed."""
        regrouped = self._regated(renamed)
        dirty = np.concatenate([regrouped, self._lifted.catch_up()])
        if not self._detects_changes:
            return dirty
        outdated = self._outdated(self._changes.catch_up(), dirty)
        return np.union1d(dirty, self._whole_components(outdated)) if len(outdated) else dirty

    def _describe(self, clusters: list[Cluster]) -> None:
        for cluster in dict.fromkeys(clusters):
            facing_views = cluster.views.union(cluster.visibility.facing_views if cluster.visibility else ())
            cluster.floor_m = self._floor_and_walls.floor_m(np.fromiter(facing_views, int))
            cluster.geometry = None
            if self._crops and self._config.method == "default":
                cluster.crops = choose_crops(cluster, self._fragments, self._crops)
            draft = self.method.describe(cluster, self._viewpoints, self._lifted)
            self.cluster_index.put(cluster, draft, self._gates[self._fragments.label[cluster.fragments[0]]])

    def _regated(self, renamed: Array) -> Array:
        """The fragments of every component that holds a renamed fragment, or a name whose group has changed."""
        before, self._gates = self._gates, np.array(self._vocabulary.gate_classes(self._config.gate), int)
        fragments = renamed[renamed < len(self._lifted)]
        if len(moved := np.flatnonzero(before != self._gates[: len(before)])):
            fragments = np.union1d(
                fragments, np.flatnonzero(np.isin(self._fragments.label[: len(self._lifted)], moved))
            )
        return self._whole_components(fragments)

    def _whole_components(self, fragments: Array) -> Array:
        components = {self._graph.component_of[fragment] for fragment in fragments.tolist()}
        return np.unique(np.concatenate([fragments, *(component.fragments for component in components)]))

    def _merge(self, dirty: Array, renamed: Array) -> tuple[set[Cluster], list[Cluster]]:
        """Cluster the components that the dirty fragments reach. Returns the ended and the present clusters."""
        if not len(dirty):
            return set(), []
        ended, components = self._graph.link(dirty, self._gates[self._fragments.label])
        before = {c.fragments.tobytes(): c for component in ended for c in self._clusters.pop(component)}
        parts = self.method.partition(components, self._lifted)
        known = {key: c for key, c in before.items() if not len(renamed) or not np.isin(c.fragments, renamed).any()}
        known = {key: cluster for key, cluster in known.items() if self._is_current(cluster)}
        fresh = [part for group in parts for part in group if part.tobytes() not in known]
        for start in range(0, len(fresh), _BATCH_CLUSTERS):
            known |= {c.fragments.tobytes(): c for c in self._measure(fresh[start : start + _BATCH_CLUSTERS])}
        for component, group in zip(components, parts, strict=True):
            self._clusters[component] = [known[part.tobytes()] for part in group]
        after = [cluster for component in components for cluster in self._clusters[component]]
        ids = inherit_ids(self._fragments.object_id, [cluster.fragments for cluster in after])
        for cluster, inherited in zip(after, ids, strict=True):
            cluster.id = inherited
        return set(before.values()) - set(after), after

    def _measure(self, wholes: list[Array]) -> list[Cluster]:
        present = list(map(self._current, wholes))
        parts = [part if len(part) else whole for part, whole in zip(present, wholes, strict=True)]
        measured = self.method.measure(parts, self._lifted, self._floor_and_walls)
        fragments, clusters = self._fragments, []
        for whole, now, part, (shape, visibility) in zip(wholes, present, parts, measured, strict=True):
            views = fragments.keyframe[part]
            first_ns = int(fragments.first_seen_ns[whole[fragments.keyframe[whole].argmin()]])
            last_ns = int(self._keyframes.stamp_ns.array[views.max()])
            labels = map(self._vocabulary.names.__getitem__, fragments.label[part].tolist())
            detections = list(map(Detection, views.tolist(), labels, fragments.score.array[part].tolist()))
            seen_in, gone = frozenset(views.tolist()), not len(now)
            measures = shape, apparent_size(part, shape, self._lifted), visibility
            clusters.append(Cluster(whole, part, gone, seen_in, (first_ns, last_ns), detections, *measures))
        return clusters
