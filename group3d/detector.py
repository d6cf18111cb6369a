"""The whole method: view -> names -> masks -> map."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable
from functools import cached_property

from group3d.config import Config
from group3d.depth.reconstructor import Reconstructor
from group3d.errors import ViewError
from group3d.models.stack import Models, load_models
from group3d.perception.pipeline import Perception, PerceptionResult
from group3d.scene_map import SceneMap
from group3d.types import LazyView, Mask, SceneObject, View

_VIEWS_BETWEEN_UPDATES = 4
logger = logging.getLogger(__name__)


class Detector:
    """Models and a SceneMap, which is `scene` if given. `groups`, if given, stand in place of the grouper's."""

    def __init__(
        self,
        config: Config | None = None,
        models: Models | None = None,
        groups: Iterable[Iterable[str]] | None = None,
        scene: SceneMap | None = None,
    ) -> None:
        self._config = config = config or (scene.config if scene is not None else Config())
        self.map = scene if scene is not None else SceneMap(config)
        if groups is not None:
            self.map.set_groups(groups)
        self.perception = Perception(config, models or load_models(config), regroup=groups is None)
        self.perception.resume(self.map.vocabulary)
        self._objects: tuple[SceneObject, ...] = ()
        self._groups = self.map.vocabulary.given_groups

    @cached_property
    def _reconstructor(self) -> Reconstructor:
        return Reconstructor(self._config)

    def process(self, view: View) -> list[Mask]:
        """Add a view and return its masks. A ViewError or ModelError leaves it out, and the map whole.

        A view without depth or pose waits for its neighbours. The masks are then those of the views that were ready.
        """
        usable_depth = view.confidence is not None or self._config.depth in ("auto", "sensor")
        if view.world_T_camera is not None and view.depth_m is not None and usable_depth:
            return self._map(view)
        return self._map_ready(self._reconstructor.push(LazyView.of(view)))

    def add_labels(self, labels: Iterable[str]) -> None:
        """Look for these names too, also in recent views."""
        self.map.vocabulary.want(self.perception.add_labels(labels))

    def finish(self) -> tuple[SceneObject, ...]:
        """Map the views that wait, take in the LLM's open answers, search earlier views, and return the objects."""
        if "_reconstructor" in vars(self):
            self._map_ready(self._reconstructor.flush())
        self._integrate(lambda: self.perception.catch_up(finish=True))
        return self.map.update()

    def _map(self, view: View) -> list[Mask]:
        result = self._integrate(lambda: self.perception.process(view, self._objects))
        if result.view and len(self.map) % _VIEWS_BETWEEN_UPDATES == 0:
            self._objects = self.map.update()  # tells the proposer what is unexplained or contested
        return result.masks

    def _integrate(self, perceive: Callable[[], PerceptionResult]) -> PerceptionResult:
        if self.map.vocabulary.given_groups != self._groups:  # the user has regrouped the map
            self.perception.keep_groups(self.map.vocabulary)
        try:
            result = perceive()
            result.apply(self.map)
        finally:
            self._groups = self.map.vocabulary.given_groups
        return result

    def _map_ready(self, lazy_views: list[LazyView]) -> list[Mask]:
        masks = []
        for lazy_view in lazy_views:
            try:
                masks += self._map(lazy_view.read())
            except ViewError as error:  # it is an earlier view's, so raising would blame the wrong one
                logger.warning("skipped view %s: %s", lazy_view.name, error)
        return masks
