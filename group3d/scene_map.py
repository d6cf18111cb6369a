"""The map: views and masks in, objects out. It loads no model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np

from group3d.config import Config
from group3d.config.mapping import MapSettings
from group3d.device import limit_threads, resolve_device
from group3d.errors import InputError, ViewError
from group3d.fusion import budget
from group3d.fusion.cluster_index import Identities
from group3d.fusion.confirmation.best_crops import Effort, crops_to_judge
from group3d.fusion.engine import Fusion
from group3d.geometry.cloud import colored_cloud
from group3d.geometry.mask_depth import fit_to_masks
from group3d.memory.crops import Crops
from group3d.memory.keyframes import Keyframes, OutOfReachError, confidence_image
from group3d.memory.observations import Observations, check_view
from group3d.memory.records import CropRecord, FragmentRecord, KeyframeRecord
from group3d.memory.thumbnail_view import thumbnail_view
from group3d.query.ground import Grid
from group3d.query.meaning import Encoder
from group3d.query.search import Hit, search
from group3d.snapshot import Snapshot, confirmed
from group3d.store.contents import Summary
from group3d.store.map_file import open_map
from group3d.store.writer import MapState, MapWriter, SavedState
from group3d.types import Array, Crop, LazyView, Mask, Opinion, SceneObject, View
from group3d.vocabulary.scene_vocabulary import Vocabulary


class SceneMap:
    """Not thread-safe: give it to one thread, and share the immutable results of `update` and `snapshot`."""

    def __init__(self, config: Config | None = None, groups: Iterable[Iterable[str]] = (), frame: str = "map") -> None:
        self.config, self.frame = config or Config(), frame
        limit_threads(self.config.threads)
        self._observed, self._identities = Observations(self.config, resolve_device(self.config.device)), Identities()
        self._snapshot: Snapshot | None = None
        """The objects, while nothing has changed. A map that was just loaded has them before any merge."""
        self._merged: tuple[SceneObject, ...] | None = None
        """What fusion gave last, while nothing has changed."""
        self.clear()
        self.set_groups(groups)

    def clear(self) -> None:
        """Forget all views, names and groups. Ids go on counting."""
        self.vocabulary = Vocabulary()
        self.unfinished = False
        """Whether the recording that was mapped last broke off."""
        self._saved: dict[Path, SavedState] = {}
        """The files that this map goes on from."""
        self._observed.clear(self.config)
        self._restart_fusion()
        self.set_groups(())

    @property
    def keyframes(self) -> Keyframes:
        return self._observed.keyframes

    @property
    def views_added(self) -> int:
        """Since it was loaded or cleared."""
        return self._observed.views_added

    @property
    def masks_without_depth(self) -> Counter[str]:
        """By label, since it was loaded or cleared: masks that could not be placed."""
        return self._observed.masks_without_depth

    def __len__(self) -> int:
        """The number of keyframes."""
        return len(self.keyframes)

    def __contains__(self, view_name: str) -> bool:
        return view_name in self._observed.latest

    def add(self, view: View, masks: Sequence[Mask], is_searched: bool = True) -> None:
        """Remember a view, as newer than all before, and its masks. A bad view raises ViewError and is left out.

        Of a view that is not searched yet, only the depth counts until `add_masks`.
        """
        check_view(view, masks)  # before any keyframe is dropped to make room for it
        if view.confidence is not None:
            view = fit_to_masks(view, masks)
        self._make_room()
        try:
            self._add_keyframe(view, masks, is_searched)
        except OutOfReachError:
            if not (agreeing := self._observed.outvote_first_views((view, masks, is_searched))):
                raise
            self._remember((), ())
            for held in agreeing:
                self._add_keyframe(*held)

    def take_up(self, view: LazyView) -> bool:
        """Whether this very view is a keyframe already, of a recording that broke off. It then joins the view's run."""
        return self._observed.take_up(view)

    def _add_keyframe(self, view: View, masks: Sequence[Mask], is_searched: bool) -> None:
        keyframe = self._observed.add_keyframe(view, is_searched)
        self._add_masks(keyframe, masks, confidence_image(view, tuple(self.keyframes.layout.array[keyframe, 1:])))

    def add_masks(self, view_name: str, masks: Sequence[Mask]) -> None:
        """Add further masks to the latest view of this name."""
        if view_name not in self:
            raise ViewError(f"the map has no view named {view_name!r}; add it first")
        self.keyframes.mark_searched(self._observed.latest[view_name])
        self._add_masks(self._observed.latest[view_name], masks, None)

    def _add_masks(self, keyframe: int, masks: Sequence[Mask], confidence: Array | None) -> None:
        self._snapshot, self._merged = None, None
        sample = self._fusion.method.sample
        self._observed.add_masks(keyframe, masks, confidence, self.vocabulary.add, self.config.ignores, sample)

    def set_groups(self, groups: Iterable[Iterable[str]]) -> None:
        """Say which names could denote one object. Pinned and forbidden pairs overrule them. Objects keep their ids."""
        self.vocabulary.set_groups(groups, self.config.pin_pairs, self.config.forbid_pairs)
        self._snapshot, self._merged = None, None

    def propose_groups(self, groups: list[list[str]]) -> None:
        """A grouper's groups, which place only the names that have come since `set_groups` or loading."""
        self.vocabulary.propose_groups(groups, self.config.pin_pairs, self.config.forbid_pairs)
        self._snapshot, self._merged = None, None

    def add_opinions(self, opinions: Iterable[tuple[Crop, Opinion]]) -> None:
        for crop, opinion in opinions:
            self._observed.crops.judge(crop, opinion)
            self._snapshot, self._merged = None, None

    def crops_to_judge(self, effort: Effort = "all") -> list[CropRecord]:
        """Those whose opinions the objects go by, or would. The most needed come first."""
        if not self._observed.crops:
            return []
        self._merge()
        return crops_to_judge(self._fusion.cluster_index.published(), effort, self.config.least_score)

    def update(self) -> tuple[SceneObject, ...]:
        """Merge what was added since the last call and return the confirmed objects, best first."""
        return tuple(self._snapshot.objects) if self._snapshot else confirmed(self._merge(), self.config.least_score)[0]

    def candidates(self) -> tuple[SceneObject, ...]:
        """All that `update` leaves out, best first."""
        return tuple(self.snapshot().candidates)

    def _merge(self) -> tuple[SceneObject, ...]:
        try:
            if self._merged is None:
                self._merged = self._fusion.update()
            return self._merged
        except BaseException:  # out of memory, say: the memories are whole, so the next call starts over from them
            self._restart_fusion()
            raise

    def snapshot(self) -> Snapshot:
        """The objects after an update, with what queries and displays need of them."""
        if not self._snapshot:
            found, groups = self._merge(), self.vocabulary.group_names()
            self._snapshot = Snapshot.of(found, self.config.least_score, groups, self._fusion.geometry())
        return replace(self._snapshot, frame=self.frame)

    def query(
        self,
        text: str,
        encoder: Encoder | None = None,
        near: Sequence[float] | None = None,
        occupancy: Grid | None = None,
        limit: int = 10,
    ) -> list[Hit]:
        """The objects that answer to a name or, given an encoder, to any phrase. `near` puts the nearest first."""
        return search(self.snapshot(), text, self.config, encoder, near, occupancy, limit)

    def reconfigure(self, **settings: object) -> None:
        """Change settings that concern merging alone, such as `min_score`, `gate` or `pin_pairs`."""
        config = type(self.config)(**self.config.model_dump(exclude_unset=True) | settings)
        self.vocabulary.constrain(self.vocabulary.given_groups, config.pin_pairs, config.forbid_pairs)
        self.config = config
        self._restart_fusion()

    def correct_poses(self, world_T_camera: Mapping[str, Array]) -> None:
        """Move each named view, with all that it saw, to its new pose. Views that were not kept are passed over."""
        known = {self._observed.latest[name]: pose for name, pose in world_T_camera.items() if name in self}
        if world_T_camera and not known:
            raise InputError(
                f"the map has none of these views, such as {next(iter(world_T_camera))!r}; check the names"
            )
        self.move_keyframes(known)

    def correct_run(self, run: int, world_T_camera: Callable[[str, int], Array | None]) -> bool:
        """Move a run's keyframes to the poses for their cameras and stamps, if one would move enough to matter."""
        if poses := self._observed.corrected_poses(run, world_T_camera):
            self.move_keyframes(poses)
        return bool(poses)

    def move_keyframes(self, world_T_camera: Mapping[int, Array]) -> None:
        """`correct_poses` by position in `keyframes`. One bad pose raises ViewError and changes nothing."""
        if self._observed.move(world_T_camera):
            self._restart_fusion()

    def thumbnail_views(self) -> Iterator[View]:
        """The keyframes as small views, oldest first."""
        return (thumbnail_view(self.keyframes.record(index), self.keyframes.origin_m) for index in range(len(self)))

    def cloud(self, spacing_m: float = 0.03) -> tuple[Array, Array]:
        """The whole scene as N x 3 points and their N x 3 uint8 colours."""
        return colored_cloud(self.thumbnail_views(), spacing_m)

    def camera_path(self) -> Array:
        """Each keyframe's world_T_camera, oldest first."""
        return self.keyframes.world_T_camera()

    def save(self, file: str | PathLike[str] | MapWriter, back_up: bool = False) -> Path | None:
        """Write all that is needed to go on. Whatever happens meanwhile, the file holds the old map or the new one.

        With `back_up`, a map there that this one does not go on from is copied first, and the copy is returned.
        """
        if not isinstance(file, MapWriter):
            with closing(MapWriter(Path(file))) as writer:
                return self.save(writer, back_up)
        summary = Summary(
            frame=self.frame,
            settings=self.config.model_dump(include=set(MapSettings.model_fields)),
            next_id=self._identities.next_id,
            names=self.vocabulary.names,
            wanted=self.vocabulary.wanted,
            groups=self.vocabulary.given_groups,
            origin_m=self.keyframes.origin_m.tolist(),
            unfinished=self.unfinished,
            confirmed_ids=sorted(self._identities.confirmed),
            unsearched_ids=self.keyframes.id.array[sorted(self.keyframes.unsearched)].tolist(),
        )
        snapshot = self.snapshot() if self._snapshot or self._merged is not None else None  # saving merges nothing
        objects = snapshot.by_id() if snapshot else None
        state, path = MapState(summary, *self._observed.memories, objects), file.path.resolve()
        self._saved[path], backup = file.write(state, self._saved.get(path), back_up)
        return backup

    @classmethod
    def load(cls, path: str | PathLike[str], config: Config | None = None) -> SceneMap:
        """A saved map, with its own settings but for those that were set in `config`."""
        path, config = Path(path), config or Config()
        with open_map(path) as contents:
            summary, ignored = contents.summary, contents.ignored_labels(config)
            scene = cls(contents.config(config), frame=summary.frame)
            scene.vocabulary, scene.keyframes.origin_m = contents.vocabulary(scene.config), np.array(summary.origin_m)
            scene._remember(contents.keyframes, (each for each in contents.fragments if each.label not in ignored))
            scene._observed.crops = Crops(contents.crops)
            scene._restart_fusion()
        scene._identities.next_id, scene.unfinished = summary.next_id, summary.unfinished
        scene._identities.confirmed = set(summary.confirmed_ids)
        scene._snapshot = contents.snapshot(config)
        # A map that is about to lose much of what the file holds does not go on from it.
        is_whole = not ignored and len(scene) <= scene.config.max_keyframes
        keyframes, fragments, crops = (memory.mutable_state() for memory in scene._observed.memories)
        objects = None if contents.objects is None else {pair[0].id: pair for pair in contents.objects}
        saved = SavedState(summary.revision, keyframes, fragments, crops, objects)
        scene._saved[path.resolve()] = saved if is_whole else SavedState()
        return scene

    def _make_room(self) -> None:
        """Drop the keyframes that add least, when the map or the latest keyframe's place has too many."""
        crowd, count = budget.surplus(self.keyframes.map_T_camera.array[:, :3, 3], self.config.max_keyframes)
        if count:
            self._merge()
            (keyframes, fragments, crops), index = self._observed.memories, self._fusion.cluster_index
            # To spare a candidate's sightings while its misses go would make it look ever better.
            sightings = [cluster.views for cluster in index.published(self.config.least_score)]
            needed = self._fusion.method.kept_sightings
            poses = keyframes.map_T_camera.array
            if dropped := budget.redundant_keyframes(poses, crowd, count, sightings, needed, keyframes.unsearched):
                kept = budget.survivors(dropped, index.clusters.values(), keyframes, fragments, crops)
                self._remember(map(keyframes.record, kept[0]), map(fragments.record, kept[1]))
        if len(self) >= self.config.max_keyframes:
            raise ViewError(f"the map is full: its objects need all {len(self)} keyframes; raise max_keyframes")

    def _remember(self, keyframe_records: Iterable[KeyframeRecord], fragment_records: Iterable[FragmentRecord]) -> None:
        self._observed.replace(self.config, keyframe_records, fragment_records)
        self._restart_fusion()

    def _restart_fusion(self) -> None:
        self._observed.crops.retain(self._observed.fragments.id)
        self._fusion = Fusion(self.config, self.vocabulary, *self._observed.memories, self._identities)
        self._snapshot, self._merged = None, None
