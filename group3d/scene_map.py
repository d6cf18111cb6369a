"""The map: views and masks in, objects out. It loads no model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from group3d.config import Config
from group3d.device import resolve_device
from group3d.errors import ViewError
from group3d.fusion.engine import Fusion
from group3d.fusion.identity import Identities
from group3d.geometry.transforms import check_rigid
from group3d.memory.fragments import Fragments
from group3d.memory.groups import constrain, partition
from group3d.memory.keyframes import Keyframes
from group3d.memory.vocabulary import Vocabulary
from group3d.types import Mask, SceneObject, View

MAX_KEYFRAMES = 20_000
MAX_KEYFRAMES_PER_PLACE = 2_000  # comparing the sightings of one object costs their number squared
PLACE_M = 4.0
MAX_MASKS = 1_000


class SceneMap:
    """Not thread-safe: give it to one thread, and share the immutable results of `update`."""

    def __init__(self, config: Config | None = None, groups: Iterable[Iterable[str]] = ()) -> None:
        self.config = config or Config()
        self._device, self._identities = resolve_device(self.config.device), Identities()
        self.clear()
        self.set_groups(groups)

    def clear(self) -> None:
        """Forget all views, names and groups. Ids go on counting."""
        self.vocabulary = Vocabulary()
        self._keyframes = Keyframes(self.config, self._device)
        self._fragments = Fragments(self.config, self._keyframes, self._device)
        self._restart_fusion()
        self._visits: Counter[tuple[float, ...]] = Counter()
        self._latest: dict[str, int] = {}
        self.set_groups(())

    def __len__(self) -> int:
        """The number of keyframes."""
        return len(self._keyframes)

    def __contains__(self, view_name: str) -> bool:
        return view_name in self._latest

    def add(self, view: View, masks: Sequence[Mask]) -> None:
        """Remember a view and its masks. A bad view raises ViewError and changes nothing."""
        if len(self) >= MAX_KEYFRAMES:
            raise ViewError(f"the map is full at {MAX_KEYFRAMES} keyframes; start a new one or use fewer views")
        if len(masks) > MAX_MASKS:
            raise ViewError(f"it has {len(masks)} masks; keep the best {MAX_MASKS} at most")
        check_rigid(view.world_T_camera)
        place = tuple(np.floor(np.asarray(view.world_T_camera)[:3, 3] / PLACE_M).tolist())
        if self._visits[place] >= MAX_KEYFRAMES_PER_PLACE:
            raise ViewError(f"the map has {MAX_KEYFRAMES_PER_PLACE} views from this place; thin the recording out")
        self._latest[view.name] = self._keyframes.add(view)
        self._visits[place] += 1
        self.add_masks(view.name, masks)

    def add_masks(self, view_name: str, masks: Sequence[Mask]) -> None:
        """Add further masks to the latest view of this name."""
        if view_name not in self:
            raise ViewError(f"the map has no view named {view_name!r}; add it first")
        keyframe, index = self._latest[view_name], self.vocabulary.add
        masks = [mask for mask in masks if mask.label not in self.config.ignored_labels]
        if new := [mask for mask in masks if not mask.replaces]:
            self._fragments.add(keyframe, new, [index(mask.label) for mask in new])
        for mask in masks:
            if old := mask.replaces:
                self._fragments.rename(keyframe, (index(old.label), old.score), (index(mask.label), mask.score))

    def set_groups(self, groups: Iterable[Iterable[str]]) -> None:
        """Say which names could denote one object. Pinned and forbidden pairs overrule them. Objects keep their ids."""
        self.vocabulary.set_groups(constrain(partition(groups), self.config.pin_pairs, self.config.forbid_pairs))

    def update(self) -> tuple[SceneObject, ...]:
        """Merge what was added since the last call and return all objects, best first."""
        try:
            return self._fusion.update()
        except BaseException:  # out of memory, say: the memories are whole, so the next call starts over from them
            self._restart_fusion()
            raise

    def _restart_fusion(self) -> None:
        self._fusion = Fusion(self.config, self.vocabulary, self._keyframes, self._fragments, self._identities)
