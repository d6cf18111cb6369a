"""Perception that was done beforehand: masks from a file."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from group3d.errors import InputError
from group3d.perception.pipeline import PerceptionResult
from group3d.types import Mask, SceneObject, View
from group3d.vocabulary.grouper import TableGrouper


class RecordedMasks:
    """Has the methods of Perception. `known` are the names of the map that the masks go into."""

    uses_objects, blindness = False, ""

    def __init__(self, masks: Mapping[str, list[Mask]], known: Sequence[str]) -> None:
        self._masks, self.problems = masks, dict[str, str]()
        self.names = dict.fromkeys([*known, *sorted({mask.label for found in masks.values() for mask in found})])
        self._groups: list[list[str]] | None = TableGrouper().group(list(self.names))

    def add_labels(self, labels: Iterable[str]) -> list[str]:
        raise InputError("recorded masks cannot be searched for further names; use the models")

    def process(self, view: View, objects: Sequence[SceneObject]) -> PerceptionResult:
        return PerceptionResult(view, self._masks.get(view.name, []), groups=self.catch_up().groups)

    def catch_up(self, finish: bool = False) -> PerceptionResult:
        groups, self._groups = self._groups, None
        return PerceptionResult(groups=groups)
