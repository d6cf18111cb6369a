"""The whole method: view -> names -> masks -> map."""

from __future__ import annotations

from collections.abc import Iterable

from group3d.config import Config
from group3d.models.stack import Models, load_models
from group3d.perception.pipeline import Perception
from group3d.scene_map import SceneMap
from group3d.types import Mask, SceneObject, View

_VIEWS_BETWEEN_UPDATES = 4


class Detector:
    """Models and a SceneMap. `groups`, if given, stand in place of the grouper's."""

    def __init__(
        self, config: Config | None = None, models: Models | None = None, groups: Iterable[Iterable[str]] | None = None
    ) -> None:
        config = config or Config()
        self.map = SceneMap(config, groups or ())
        self.perception = Perception(config, models or load_models(config), regroup=groups is None)
        self._objects: tuple[SceneObject, ...] = ()

    def process(self, view: View) -> list[Mask]:
        """Add a view and return its masks. A ViewError or ModelError leaves it out, and the map whole."""
        findings = self.perception.process(view, self._objects)
        findings.apply(self.map)
        if findings.view and len(self.map) % _VIEWS_BETWEEN_UPDATES == 0:
            self._objects = self.map.update()  # tells the proposer what is unexplained or contested
        return findings.masks

    def add_labels(self, labels: Iterable[str]) -> None:
        """Look for these names too, also in recent views."""
        self.perception.add_labels(labels)

    def finish(self) -> tuple[SceneObject, ...]:
        """Wait for the LLM's open answers, look for the newest names in earlier views, and return the objects."""
        self.perception.catch_up(finish=True).apply(self.map)
        return self.map.update()
