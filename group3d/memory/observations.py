"""What a map has observed: keyframes, their fragments and their crops. All else is derived from these."""

from __future__ import annotations

import logging
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
import torch

from group3d.config import Config
from group3d.errors import ViewError
from group3d.geometry.camera import checked_depth, checked_rgb
from group3d.geometry.transforms import motion
from group3d.memory.crops import Crops
from group3d.memory.fragments import Fragments, Sampler
from group3d.memory.keyframes import Keyframes
from group3d.memory.records import FragmentRecord, KeyframeRecord
from group3d.types import Array, LazyView, Mask, View, new_run

MAX_MASKS = 1_000
_MAX_STRAYS = 8
_WORTH_M, _WORTH_RAD = 0.02, math.radians(0.5)  # a correction costs a whole merge
logger = logging.getLogger(__name__)

HeldView = tuple[View, Sequence[Mask], bool]
"""With its masks, and whether it is searched."""


def check_view(view: View, masks: Sequence[Mask]) -> None:
    if len(masks) > MAX_MASKS:
        raise ViewError(f"it has {len(masks)} masks; keep the best {MAX_MASKS} at most")
    height, width = checked_rgb(view).shape[:2]
    checked_depth(view)
    if any((rows - columns) * (height - width) < 0 for rows, columns in {mask.shape for mask in masks}):
        raise ViewError(f"a mask lies on its side against the {width} x {height} image; turn the masks to match")


class Observations:
    def __init__(self, config: Config, device: torch.device) -> None:
        self._device = device
        self.keyframes = Keyframes(config, device)
        self.fragments = Fragments(config, self.keyframes, device)
        self.clear(config)

    @property
    def memories(self) -> tuple[Keyframes, Fragments, Crops]:
        return self.keyframes, self.fragments, self.crops

    def clear(self, config: Config) -> None:
        self.crops, self.views_added = Crops(), 0
        self.masks_without_depth: Counter[str] = Counter()
        self._own_run, self._out_of_reach = new_run(), list[HeldView]()
        self.replace(config, (), ())

    def replace(
        self, config: Config, keyframe_records: Iterable[KeyframeRecord], fragment_records: Iterable[FragmentRecord]
    ) -> None:
        """The origin stays, and the ids go on counting."""
        keyframes = Keyframes(config, self._device)
        fragments = Fragments(config, keyframes, self._device)
        keyframes.origin_m, keyframes.next_id = self.keyframes.origin_m, self.keyframes.next_id
        fragments.next_id = self.fragments.next_id
        for record in keyframe_records:
            keyframes.append(record)
        fragments.extend(fragment_records)
        self.keyframes, self.fragments = keyframes, fragments
        self.latest = {name: index for index, name in enumerate(keyframes.names)}
        """Each name's latest keyframe."""

    def add_keyframe(self, view: View, is_searched: bool) -> int:
        keyframe = self.latest[view.name] = self.keyframes.add(view, view.run or self._own_run, is_searched)
        self.views_added, self._out_of_reach = self.views_added + 1, []
        return keyframe

    def add_masks(
        self,
        keyframe: int,
        masks: Sequence[Mask],
        confidence: Array | None,
        index: Callable[[str], int],
        ignores: Callable[[str], bool],
        sample: Sampler,
    ) -> None:
        """`index` gives a label's number."""
        masks = [mask for mask in masks if not ignores(mask.label)]
        if new := [mask for mask in masks if not mask.replaces or ignores(mask.replaces.label)]:
            labels = [index(mask.label) for mask in new]
            ids = self.fragments.add(keyframe, new, labels, confidence, sample)
            self.masks_without_depth.update(mask.label for mask in new if mask not in ids and mask.crop.size)
            for mask, fragment_id in ids.items():
                if mask.photo:
                    self.crops.add(fragment_id, mask.photo)
        for mask in masks:
            if (old := mask.replaces) and not ignores(old.label):
                self.fragments.rename(keyframe, (index(old.label), old.score), (index(mask.label), mask.score))

    def outvote_first_views(self, far: HeldView) -> list[HeldView]:
        """A localisation may start with a wild pose. Once more views agree on another place, returns those."""
        if not len(self.keyframes) == self.views_added <= _MAX_STRAYS:
            return []
        here, reach_m = np.asarray(far[0].world_T_camera), self.keyframes.reach_m
        agreeing = [held for held in self._out_of_reach if np.abs(held[0].world_T_camera - here).max() < reach_m / 2]
        self._out_of_reach = agreeing = [*agreeing, far]
        if len(agreeing) <= len(self.keyframes):
            return []
        strays = ", ".join(self.keyframes.names)
        logger.warning("skipped view %s after all, as the next ones agree on a place far away. They are mapped", strays)
        self.views_added = 0
        return agreeing

    def take_up(self, view: LazyView) -> bool:
        if (keyframe := self.latest.get(view.name)) is None or view.world_T_camera is None:
            return False
        same_pose = np.allclose(self.keyframes.world_T_camera(keyframe), view.world_T_camera, 0, 1e-3)
        # A clock's stamp tells a view by itself, and a loop closure may have moved it.
        if is_same := self.keyframes.stamp_ns.array[keyframe] == view.stamp_ns and (same_pose or view.run != 0):
            self.keyframes.run.array[keyframe] = view.run or self._own_run
        return bool(is_same)

    def corrected_poses(self, run: int, world_T_camera: Callable[[str, int], Array | None]) -> dict[int, Array]:
        """Of a run's keyframes, or none unless one would move enough to matter."""
        keyframes, indices = self.keyframes, np.flatnonzero(self.keyframes.run.array == run).tolist()
        poses = {i: world_T_camera(keyframes.cameras[i], int(keyframes.stamp_ns.array[i])) for i in indices}
        known = {index: pose for index, pose in poses.items() if pose is not None}
        steps = (motion(keyframes.world_T_camera(index), pose) for index, pose in known.items())
        return known if any(distance_m > _WORTH_M or angle_rad > _WORTH_RAD for distance_m, angle_rad in steps) else {}

    def move(self, world_T_camera: Mapping[int, Array]) -> bool:
        """Returns whether a pose changed."""
        poses = np.reshape([self.keyframes.in_map(pose) for pose in world_T_camera.values()], (-1, 4, 4))
        if is_changed := not np.array_equal(poses, self.keyframes.map_T_camera.array[list(world_T_camera)]):
            self.keyframes.map_T_camera.array[list(world_T_camera)] = poses
        return is_changed
