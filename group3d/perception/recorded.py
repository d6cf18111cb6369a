"""Perception that was done beforehand: masks from a file."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from copy import copy

from group3d.errors import InputError
from group3d.geometry.camera import checked_rgb
from group3d.memory.records import CropRecord
from group3d.models.protocols import AppearanceModel
from group3d.perception.appearance import LISTED_PRIOR, Appearance
from group3d.perception.crops import attach_crops, people_among
from group3d.perception.pipeline import PerceptionResult
from group3d.types import Crop, Mask, Opinion, SceneObject, View
from group3d.vocabulary.grouper import TableGrouper


class RecordedMasks:
    """Has the methods of Perception. `known` are the names of the map that the masks go into."""

    blindness = ""

    def __init__(self, masks: Mapping[str, list[Mask]], known: Sequence[str], model: AppearanceModel | None) -> None:
        self._appearance = model and Appearance(model, may_rename=True)
        self.uses_objects = self.is_judging = bool(model)
        self._masks, self.problems = masks, dict[str, str]()
        self.names = dict.fromkeys([*known, *sorted({mask.label for found in masks.values() for mask in found})])
        self._groups: list[list[str]] | None = TableGrouper().group(list(self.names))

    def add_labels(self, labels: Iterable[str]) -> list[str]:
        raise InputError("recorded masks cannot be searched for further names; use the models")

    def process(self, view: View, objects: Sequence[SceneObject]) -> PerceptionResult:
        masks = self._masks.get(view.name, [])
        if self._appearance:
            masks = list(map(copy, masks))  # else each would keep its photo to the end
            attach_crops(checked_rgb(view), masks, people_among(masks))
        return PerceptionResult(view, masks, groups=self.catch_up().groups)

    def judge(self, records: Sequence[CropRecord], budget: int | None) -> list[tuple[Crop, Opinion]]:
        priors = dict.fromkeys(self.names, LISTED_PRIOR)
        return self._appearance.judge(records, priors, budget) if self._appearance else []

    def ask_proposer(self) -> bool:
        return False

    def catch_up(self, finish: bool = False) -> PerceptionResult:
        groups, self._groups = self._groups, None
        return PerceptionResult(groups=groups)
