"""Perception that was done beforehand: masks from a file."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from copy import copy

from group3d.config import Config
from group3d.errors import InputError
from group3d.geometry.camera import checked_rgb
from group3d.memory.records import CropRecord
from group3d.models.protocols import AppearanceModel
from group3d.perception.async_calls import AsyncCalls
from group3d.perception.crops import attach_crops, people_among
from group3d.perception.pipeline import PerceptionResult
from group3d.perception.second_opinion import SecondOpinion
from group3d.types import Crop, Mask, Opinion, SceneObject, View
from group3d.vocabulary.grouper import TableGrouper


class RecordedMasks:
    """Has the methods of Perception. `known` are the names of the map that the masks go into."""

    blindness = ""

    def __init__(
        self, config: Config, masks: Mapping[str, list[Mask]], known: Sequence[str], model: AppearanceModel | None
    ) -> None:
        self._masks, self._calls, self.uses_objects = masks, AsyncCalls(1, is_remote=False), bool(model)
        self.second_opinion = SecondOpinion(config, model, None, self._calls, Counter())
        self.names = dict.fromkeys([*known, *sorted({mask.label for found in masks.values() for mask in found})])
        self._groups: list[list[str]] | None = TableGrouper().group(list(self.names))

    @property
    def problems(self) -> dict[str, str]:
        return dict(self._calls.problems)

    def add_labels(self, labels: Iterable[str]) -> list[str]:
        raise InputError("recorded masks cannot be searched for further names; use the models")

    def process(self, view: View, objects: Sequence[SceneObject], is_busy: bool = False) -> PerceptionResult:
        masks = self._masks.get(view.name, [])
        if self.uses_objects:
            masks = list(map(copy, masks))  # else each would keep its photo to the end
            attach_crops(checked_rgb(view), masks, people_among(masks))
        return PerceptionResult(view, view, masks, groups=self.catch_up().groups)

    def judge(self, records: Sequence[CropRecord], budget: int | None) -> list[tuple[Crop, Opinion]]:
        return self.second_opinion.judge(records, self.names, (), budget)

    def ask_overdue(self) -> bool:
        return False

    def catch_up(self, finish: bool = False) -> PerceptionResult:
        groups, self._groups = self._groups, None
        return PerceptionResult(groups=groups)
