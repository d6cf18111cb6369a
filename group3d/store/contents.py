"""What a map file holds, in any format version, and the checks that it must pass whatever program wrote it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat

from group3d.config import Config
from group3d.config.mapping import MapSettings
from group3d.memory.records import CropRecord, FragmentRecord, KeyframeRecord
from group3d.snapshot import ObjectGeometry, Snapshot
from group3d.types import SceneObject
from group3d.vocabulary.scene_vocabulary import Vocabulary

_NOT_FOR_MERGING = {"min_score", "max_keyframes", "robot_radius_m", "approach_gap_m"}


class Summary(BaseModel):
    """All of a map that is no row."""

    frame: str
    settings: dict[str, Any]
    next_id: int = Field(ge=1, lt=2**32)
    names: list[str]
    wanted: list[str]
    groups: list[list[str]]
    origin_m: list[FiniteFloat] = Field(min_length=3, max_length=3)
    unfinished: bool = False
    confirmed_ids: list[int] = []
    unsearched_ids: list[int] = []
    revision: str = ""
    """New with every save, so that a writer can tell whether the file is still as it left it."""
    row_counts: dict[str, int] = {}
    """Without `objects` if the map had changed since its last update."""


class MapContents(NamedTuple):
    """The keyframes, then the fragments and then the crops can be read once, while the file is open."""

    summary: Summary
    objects: list[tuple[SceneObject, ObjectGeometry]] | None
    keyframes: Iterable[KeyframeRecord]
    fragments: Iterable[FragmentRecord]
    crops: Iterable[CropRecord] = ()

    def config(self, given: Config) -> Config:
        """The map's own settings, but for those that were set. A file can choose no model and no server."""
        saved = {name: value for name, value in self.summary.settings.items() if name in MapSettings.model_fields}
        return type(given)(**saved | given.model_dump(exclude_unset=True))

    def vocabulary(self, config: Config) -> Vocabulary:
        vocabulary = Vocabulary()
        for name in self.summary.names:
            vocabulary.add(name)
        vocabulary.want(self.summary.wanted)
        vocabulary.set_groups(self.summary.groups, config.pin_pairs, config.forbid_pairs)
        return vocabulary

    def ignored_labels(self, given: Config) -> set[int]:
        """Only if that was set anew: a map may have been made with `extra_labels` that overruled it."""
        is_set = "ignored_labels" in given.model_fields_set
        return {index for index, name in enumerate(self.summary.names) if is_set and given.ignores(name)}

    def snapshot(self, given: Config) -> Snapshot | None:
        """The saved objects, if merging with these settings would give the same."""
        config = self.config(given)
        as_saved = self.config(Config())
        merging = MapSettings.model_fields.keys() - _NOT_FOR_MERGING
        if (
            self.objects is None
            or self.ignored_labels(given)
            or config.model_dump(include=merging) != as_saved.model_dump(include=merging)
        ):
            return None
        found = sorted((item for item, _ in self.objects), key=lambda item: (-item.score, item.id))
        geometry = {item.id: geometry for item, geometry in self.objects}
        snapshot = Snapshot.of(found, config.least_score, self.vocabulary(config).group_names(), geometry)
        return replace(snapshot, frame=self.summary.frame)


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise ValueError(otherwise)


def checked(contents: MapContents) -> MapContents:
    """Every index must lead somewhere. Raises ValueError, for a keyframe or a fragment when it is read."""
    summary, names = contents.summary, set(contents.summary.names)
    require(len(names) == len(summary.names), "it has a name twice")
    for item, geometry in contents.objects or ():
        require(item.label in item.labels, "an object has no name")
        require(len(geometry.viewpoints_m) and np.isfinite(geometry.viewpoints_m).all(), "an object is malformed")
    shapes: dict[int, tuple[int, ...]] = {}
    unsearched = set(summary.unsearched_ids)

    def keyframes() -> Iterator[KeyframeRecord]:
        for keyframe in contents.keyframes:
            numbers = np.r_[keyframe.map_T_camera.ravel(), keyframe.intrinsics.ravel(), keyframe.confidence]
            sides = *keyframe.depth_mm.shape, *keyframe.thumbnail.shape[:2]
            require(np.isfinite(numbers).all() and np.linalg.det(keyframe.intrinsics), "a keyframe is malformed")
            require(min(sides) >= 2 and max(sides) < 2**15, "an image is malformed")
            shapes[keyframe.id] = keyframe.depth_mm.shape
            yield keyframe._replace(is_searched=keyframe.id not in unsearched)

    def fragments() -> Iterator[FragmentRecord]:
        for fragment in contents.fragments:
            is_linked = 0 <= fragment.label < len(names) and 0 <= fragment.object_id < summary.next_id
            require(is_linked and fragment.keyframe_id in shapes, "a fragment points nowhere")
            require(
                len(fragment.samples) and 0 <= fragment.score <= 1 and 0 <= fragment.confidence <= 1,
                "a fragment is malformed",
            )
            for start, length, side in zip(
                (fragment.top, fragment.left), fragment.mask.shape, shapes[fragment.keyframe_id], strict=True
            ):
                require(0 <= start <= side - length, "a mask lies outside its image")
            yield fragment

    return MapContents(summary, contents.objects, keyframes(), fragments(), contents.crops)
