"""The map: views and masks in, objects out. It loads no model."""

from __future__ import annotations

import logging
import math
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
from group3d.geometry.camera import checked_depth, checked_rgb
from group3d.geometry.cloud import colored_cloud
from group3d.geometry.mask_depth import fit_to_masks
from group3d.geometry.transforms import motion
from group3d.memory.crops import Crops
from group3d.memory.fragments import Fragments
from group3d.memory.keyframes import Keyframes, OutOfReachError, confidence_image
from group3d.memory.records import CropRecord, FragmentRecord, KeyframeRecord
from group3d.memory.thumbnail_view import thumbnail_view
from group3d.query.ground import Grid
from group3d.query.meaning import Encoder
from group3d.query.search import Hit, search
from group3d.snapshot import Snapshot, confirmed
from group3d.store.contents import Summary
from group3d.store.map_file import open_map
from group3d.store.writer import MapState, MapWriter, SavedState
from group3d.types import Array, Crop, LazyView, Mask, Opinion, SceneObject, View, new_run
from group3d.vocabulary.scene_vocabulary import Vocabulary

MAX_MASKS = 1_000
_MAX_STRAYS = 8
_WORTH_M, _WORTH_RAD = 0.02, math.radians(0.5)  # a correction costs a whole merge
logger = logging.getLogger(__name__)


class SceneMap:
    """Not thread-safe: give it to one thread, and share the immutable results of `update` and `snapshot`."""

    def __init__(self, config: Config | None = None, groups: Iterable[Iterable[str]] = (), frame: str = "map") -> None:
        self.config, self.frame = config or Config(), frame
        limit_threads(self.config.threads)
        self._device, self._identities = resolve_device(self.config.device), Identities()
        self._snapshot: Snapshot | None = None
        """The objects, while nothing has changed. A map that was just loaded has them before any merge."""
        self._merged: tuple[SceneObject, ...] | None = None
        """What fusion gave last, while nothing has changed."""
        self.keyframes = Keyframes(self.config, self._device)
        self._fragments = Fragments(self.config, self.keyframes, self._device)
        self.clear()
        self.set_groups(groups)

    def clear(self) -> None:
        """Forget all views, names and groups. Ids go on counting."""
        self.vocabulary = Vocabulary()
        self.views_added, self.unfinished = 0, False
        """Since it was loaded or cleared; whether the recording that was mapped last broke off."""
        self._saved: dict[Path, SavedState] = {}
        """The files that this map goes on from."""
        self._out_of_reach: list[tuple[View, Sequence[Mask], bool]] = []
        self._own_run, self._crops = new_run(), Crops()
        self.masks_without_depth: Counter[str] = Counter()
        """By label, since it was loaded or cleared: masks that could not be placed."""
        self._remember((), ())
        self.set_groups(())

    def __len__(self) -> int:
        """The number of keyframes."""
        return len(self.keyframes)

    def __contains__(self, view_name: str) -> bool:
        return view_name in self._latest

    def add(self, view: View, masks: Sequence[Mask], is_searched: bool = True) -> None:
        """Remember a view, as newer than all before, and its masks. A bad view raises ViewError and is left out.

        Of a view that is not searched yet, only the depth counts until `add_masks`.
        """
        if len(masks) > MAX_MASKS:
            raise ViewError(f"it has {len(masks)} masks; keep the best {MAX_MASKS} at most")
        height, width = checked_rgb(view).shape[:2]
        checked_depth(view)  # before any keyframe is dropped to make room for it
        if any((rows - columns) * (height - width) < 0 for rows, columns in {mask.shape for mask in masks}):
            raise ViewError(f"a mask lies on its side against the {width} x {height} image; turn the masks to match")
        if view.confidence is not None:
            view = fit_to_masks(view, masks)
        self._make_room()
        try:
            self._add_keyframe(view, masks, is_searched)
        except OutOfReachError:
            if not self._outvote_first_views(view, masks, is_searched):
                raise

    def take_up(self, view: LazyView) -> bool:
        """Whether this very view is a keyframe already, of a recording that broke off. It then joins the view's run."""
        if (keyframe := self._latest.get(view.name)) is None or view.world_T_camera is None:
            return False
        same_pose = np.allclose(self.keyframes.world_T_camera(keyframe), view.world_T_camera, 0, 1e-3)
        # A clock's stamp tells a view by itself, and a loop closure may have moved it.
        if is_same := self.keyframes.stamp_ns.array[keyframe] == view.stamp_ns and (same_pose or view.run != 0):
            self.keyframes.run.array[keyframe] = view.run or self._own_run
        return bool(is_same)

    def _outvote_first_views(self, view: View, masks: Sequence[Mask], is_searched: bool) -> bool:
        """A localisation may start with a wild pose. If more views agree on another place, the map starts there."""
        if not len(self) == self.views_added <= _MAX_STRAYS:
            return False
        here, reach_m = np.asarray(view.world_T_camera), self.keyframes.reach_m
        agreeing = [held for held in self._out_of_reach if np.abs(held[0].world_T_camera - here).max() < reach_m / 2]
        self._out_of_reach = agreeing = [*agreeing, (view, masks, is_searched)]
        if len(agreeing) <= len(self):
            return False
        strays = ", ".join(self.keyframes.names)
        logger.warning("skipped view %s after all, as the next ones agree on a place far away. They are mapped", strays)
        self.views_added = 0
        self._remember((), ())
        for held in agreeing:
            self._add_keyframe(*held)
        return True

    def _add_keyframe(self, view: View, masks: Sequence[Mask], is_searched: bool) -> None:
        keyframe = self._latest[view.name] = self.keyframes.add(view, view.run or self._own_run, is_searched)
        self.views_added, self._out_of_reach = self.views_added + 1, []
        self._add_masks(keyframe, masks, confidence_image(view, tuple(self.keyframes.layout.array[keyframe, 1:])))

    def add_masks(self, view_name: str, masks: Sequence[Mask]) -> None:
        """Add further masks to the latest view of this name."""
        if view_name not in self:
            raise ViewError(f"the map has no view named {view_name!r}; add it first")
        self.keyframes.mark_searched(self._latest[view_name])
        self._add_masks(self._latest[view_name], masks, None)

    def _add_masks(self, keyframe: int, masks: Sequence[Mask], confidence: Array | None) -> None:
        self._snapshot, self._merged = None, None
        index, ignores = self.vocabulary.add, self.config.ignores
        masks = [mask for mask in masks if not ignores(mask.label)]
        if new := [mask for mask in masks if not mask.replaces or ignores(mask.replaces.label)]:
            labels = [index(mask.label) for mask in new]
            ids = self._fragments.add(keyframe, new, labels, confidence, self._fusion.method.sample)
            self.masks_without_depth.update(mask.label for mask in new if mask not in ids and mask.crop.size)
            for mask, fragment_id in ids.items():
                if mask.photo:
                    self._crops.add(fragment_id, mask.photo)
        for mask in masks:
            if (old := mask.replaces) and not ignores(old.label):
                self._fragments.rename(keyframe, (index(old.label), old.score), (index(mask.label), mask.score))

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
            self._crops.judge(crop, opinion)
            self._snapshot, self._merged = None, None

    def crops_to_judge(self, effort: Effort = "all") -> list[CropRecord]:
        """Those whose opinions the objects go by, or would. The most needed come first."""
        if not self._crops:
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
        known = {self._latest[name]: pose for name, pose in world_T_camera.items() if name in self}
        if world_T_camera and not known:
            raise InputError(
                f"the map has none of these views, such as {next(iter(world_T_camera))!r}; check the names"
            )
        self.move_keyframes(known)

    def correct_run(self, run: int, world_T_camera: Callable[[str, int], Array | None]) -> bool:
        """Move a run's keyframes to the poses for their cameras and stamps, if one would move enough to matter."""
        keyframes, indices = self.keyframes, np.flatnonzero(self.keyframes.run.array == run).tolist()
        poses = {i: world_T_camera(keyframes.cameras[i], int(keyframes.stamp_ns.array[i])) for i in indices}
        known = {index: pose for index, pose in poses.items() if pose is not None}
        steps = (motion(keyframes.world_T_camera(index), pose) for index, pose in known.items())
        if matters := any(distance_m > _WORTH_M or angle_rad > _WORTH_RAD for distance_m, angle_rad in steps):
            self.move_keyframes(known)
        return matters

    def move_keyframes(self, world_T_camera: Mapping[int, Array]) -> None:
        """`correct_poses` by position in `keyframes`. One bad pose raises ViewError and changes nothing."""
        poses = np.reshape([self.keyframes.in_map(pose) for pose in world_T_camera.values()], (-1, 4, 4))
        if not np.array_equal(poses, self.keyframes.map_T_camera.array[list(world_T_camera)]):
            self.keyframes.map_T_camera.array[list(world_T_camera)] = poses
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
        state, path = MapState(summary, self.keyframes, self._fragments, self._crops, objects), file.path.resolve()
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
            scene._crops = Crops(contents.crops)
            scene._restart_fusion()
        scene._identities.next_id, scene.unfinished = summary.next_id, summary.unfinished
        scene._identities.confirmed = set(summary.confirmed_ids)
        scene._snapshot = contents.snapshot(config)
        # A map that is about to lose much of what the file holds does not go on from it.
        is_whole = not ignored and len(scene) <= scene.config.max_keyframes
        states = scene.keyframes.mutable_state(), scene._fragments.mutable_state(), scene._crops.mutable_state()
        objects = None if contents.objects is None else {pair[0].id: pair for pair in contents.objects}
        scene._saved[path.resolve()] = SavedState(summary.revision, *states, objects) if is_whole else SavedState()
        return scene

    def _make_room(self) -> None:
        """Drop the keyframes that add least, when the map or the latest keyframe's place has too many."""
        crowd, count = budget.surplus(self.keyframes.map_T_camera.array[:, :3, 3], self.config.max_keyframes)
        if count:
            self._merge()
            keyframes, fragments, index = self.keyframes, self._fragments, self._fusion.cluster_index
            # To spare a candidate's sightings while its misses go would make it look ever better.
            sightings = [cluster.views for cluster in index.published(self.config.least_score)]
            needed = self._fusion.method.kept_sightings
            poses = keyframes.map_T_camera.array
            if dropped := budget.redundant_keyframes(poses, crowd, count, sightings, needed, keyframes.unsearched):
                kept = budget.survivors(dropped, index.clusters.values(), keyframes, fragments, self._crops)
                self._remember(map(keyframes.record, kept[0]), map(fragments.record, kept[1]))
        if len(self) >= self.config.max_keyframes:
            raise ViewError(f"the map is full: its objects need all {len(self)} keyframes; raise max_keyframes")

    def _remember(self, keyframe_records: Iterable[KeyframeRecord], fragment_records: Iterable[FragmentRecord]) -> None:
        """Replace the memories. Their origin stays, and their ids go on counting."""
        keyframes = Keyframes(self.config, self._device)
        fragments = Fragments(self.config, keyframes, self._device)
        keyframes.origin_m, keyframes.next_id = self.keyframes.origin_m, self.keyframes.next_id
        fragments.next_id = self._fragments.next_id
        for record in keyframe_records:
            keyframes.append(record)
        fragments.extend(fragment_records)
        self.keyframes, self._fragments = keyframes, fragments
        self._latest = {name: index for index, name in enumerate(keyframes.names)}
        self._restart_fusion()

    def _restart_fusion(self) -> None:
        self._crops.retain(self._fragments.id)
        memories = self.keyframes, self._fragments, self._crops
        self._fusion = Fusion(self.config, self.vocabulary, *memories, self._identities)
        self._snapshot, self._merged = None, None
