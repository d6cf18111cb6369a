"""The pipeline: reconstruct, perceive, integrate. Nowhere else are these stages joined."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

from group3d.camera.correction import PoseCorrection
from group3d.config import Config
from group3d.depth.reconstructor import Reconstructor
from group3d.errors import ModelError, ViewError
from group3d.fusion.confirmation.best_crops import JUDGED_CROPS
from group3d.memory.records import CropRecord
from group3d.models.protocols import AppearanceModel
from group3d.models.stack import Models, load_appearance_model, load_models
from group3d.perception.pipeline import Perception, PerceptionResult
from group3d.perception.recorded import RecordedMasks
from group3d.query.search import goes_by
from group3d.scene_map import SceneMap
from group3d.types import LazyView, Mask, SceneObject, SkippedView, View

_VIEWS_BETWEEN_UPDATES = 4
_SPARING_VIEWS_BETWEEN_UPDATES = 32  # in a recording: fewer crops are judged only to be outdone
_CROPS_PER_VIEW = 2
_MIN_SEARCHES = 32
logger = logging.getLogger(__name__)


class Detector:
    """Models, or recorded `masks`, and a SceneMap, which is `scene` if given. `groups` stand in for the grouper's.

    `process` and `run` call the stages in turn. The node gives each a thread, as no two share what they change.
    """

    def __init__(
        self,
        config: Config | None = None,
        models: Models | None = None,
        groups: Iterable[Iterable[str]] | None = None,
        scene: SceneMap | None = None,
        masks: Mapping[str, list[Mask]] | None = None,
        reconstructor: Reconstructor | None = None,
    ) -> None:
        self._config = config = config or (scene.config if scene is not None else Config())
        self.map = scene if scene is not None else SceneMap(config)
        self._regroups = groups is None
        if groups is not None:
            self.map.set_groups(groups)
        self.reconstructor = reconstructor or Reconstructor(config)
        self.perception: Perception | RecordedMasks
        self._is_sparing = False
        if masks is None:
            self.models = models or load_models(config)
            self._is_sparing = self.models.is_slow
            self.restart_perception(config, self.map.vocabulary.wanted, self.map.vocabulary.names)
        else:
            appearance = _named_appearance_model(config, models)
            self.perception = RecordedMasks(config, masks, self.map.vocabulary.names, appearance)
        self._objects: tuple[SceneObject, ...] = ()
        """As of the last update. They tell the proposer what is unexplained or contested."""
        self._crops: Sequence[CropRecord] = ()
        self._urgent_crops: Sequence[CropRecord] = ()
        """As of the last update: those that perception is to judge, and those of them that go before a view."""
        self._new_corrections: dict[int, PoseCorrection] = {}
        self._corrections: dict[int, PoseCorrection] = {}
        """The latest of each run: one that waits for the next update, and one that is in force."""

    # The first stage is `reconstructor.push`. The second:

    def perceive(self, view: View, is_busy: bool = False) -> PerceptionResult:
        """With `is_busy`, further views wait, so slow models leave this one to `use_spare_time`."""
        return self._with_urgent_opinions(self.perception.process(view, self._objects, is_busy))

    def _with_urgent_opinions(self, result: PerceptionResult) -> PerceptionResult:
        if result.searched or not result.view:
            result.opinions = self.perception.judge(self._urgent_crops, _CROPS_PER_VIEW)
        return result

    def use_spare_time(self, is_parked: bool) -> PerceptionResult:
        """The most useful piece of the work that waits, or an empty result. Poor views wait until it `is_parked`."""
        perception = self.perception
        assert isinstance(perception, Perception)
        result = perception.search_deferred(self._objects, even_poor=False) or perception.catch_up()
        if not self._with_urgent_opinions(result):
            result.opinions = perception.judge(self._crops, _CROPS_PER_VIEW)
        return result or perception.search_deferred(self._objects, even_poor=is_parked)

    def catch_up(self) -> PerceptionResult:
        """All of perception's work between views, but for the deferred ones."""
        result = self.perception.catch_up(finish=True)
        result.opinions = self.perception.judge(self._crops, None)
        return result

    def use_pause(self) -> bool:
        """Put a question that waits for a pause in the views, or else free the proposer. Returns whether it did."""
        assert isinstance(self.perception, Perception)
        return self.perception.ask_proposer() or bool(self.models.free_proposer and self.models.free_proposer())

    def restart_perception(self, config: Config, wanted: Iterable[str], known: Iterable[str]) -> None:
        """For another map, which has these settings, names that users added, and names that it holds."""
        self._config, self._wanted = config, list(wanted)
        self.perception = Perception(config, self.models, self._wanted, list(known), self._regroups)

    def look_for(self, labels: Iterable[str]) -> list[str]:
        """Perception's part of `add_labels`. Returns them normalised."""
        names = self.perception.add_labels(labels)
        self._wanted = list(dict.fromkeys(self._wanted + names))
        return names

    def reset_perception(self) -> None:
        self.restart_perception(self._config, self._wanted, ())

    # The third:

    def integrate(self, result: PerceptionResult) -> None:
        """Put the result into the map. A ViewError leaves out only its view."""
        try:
            if result.view:
                self._add_view(result.view, result.masks, is_searched=result.searched is not None)
            elif result.searched and result.searched.name in self.map:
                self.map.add_masks(result.searched.name, result.masks)
        finally:
            for name, masks in result.late:
                if name in self.map:
                    self.map.add_masks(name, masks)
            self.map.add_opinions(result.opinions)
            if result.groups is not None and self._regroups:
                self.map.propose_groups(result.groups)

    def correct(self, correction: PoseCorrection) -> None:
        self._new_corrections[correction.run] = correction

    def apply_corrections(self) -> bool:
        """Returns whether keyframes moved. It costs a merge of the whole map, so it is done only before an update."""
        new, self._new_corrections = self._new_corrections, {}
        usable = {run: correction for run, correction in new.items() if correction.path}
        self._corrections |= usable
        return any([self.map.correct_run(run, correction.world_T_camera) for run, correction in usable.items()])  # noqa: C419

    def update(self) -> tuple[SceneObject, ...]:
        self.apply_corrections()
        self._objects = self.map.update()
        self._crops = self.map.crops_to_judge("useful" if self._is_sparing else "all")
        self._urgent_crops = self.map.crops_to_judge("urgent") if self._is_sparing else self._crops
        return self._objects

    @property
    def unjudged_crops(self) -> int:
        """Those that the last update had to do without, and that will be judged."""
        is_judging = self.perception.second_opinion.is_judging
        return sum(record.opinion is None for record in self._crops) if is_judging else 0

    def answering_to(self, names: Iterable[str]) -> dict[str, tuple[SceneObject, ...]]:
        objects = self.update()
        return {name: tuple(item for item in objects if goes_by(item, name)) for name in names}

    def _add_view(self, view: View, masks: list[Mask], is_searched: bool) -> None:
        if len(self.map) and view.frame != self.map.frame:
            raise ViewError(f"its pose is in {view.frame!r}, the map in {self.map.frame!r}; start a new map for it")
        self.map.frame = view.frame
        if correction := self._corrections.get(view.run):  # the loop closed while the view waited for the models
            pose = correction.world_T_camera(view.camera, view.stamp_ns)
            view = view if pose is None else replace(view, world_T_camera=pose)
        self.map.add(view, masks, is_searched)

    # All three in turn:

    def process(self, view: View) -> list[Mask]:
        """Add a view and return its masks. A ViewError or ModelError leaves it out, and the map whole.

        A view without depth or pose waits for its neighbours. The masks are then those of the views that were ready.
        """
        view = replace(view, frame=self.map.frame)
        usable_depth = view.confidence is not None or self._config.depth in ("auto", "sensor")
        if view.world_T_camera is not None and view.depth_m is not None and usable_depth:
            return self._map_view(view)
        return self._map_ready(self.reconstructor.push(LazyView.of(view)))

    def run(self, stream: Iterable[LazyView | SkippedView | PoseCorrection]) -> Iterator[tuple[str, Exception | None]]:
        """Map a recording. Yields each keyframe's name, with the ViewError or ModelError that left it out."""
        period = _SPARING_VIEWS_BETWEEN_UPDATES if self._is_sparing else _VIEWS_BETWEEN_UPDATES
        for name, view in _decoded_ahead(self.reconstructor.keyframes(self._views_of(stream))):
            try:
                self._map_view(view.result(), period)
            except (ViewError, ModelError) as error:
                yield name, error
            else:
                yield name, None

    def add_labels(self, labels: Iterable[str]) -> dict[str, tuple[SceneObject, ...]]:
        """Look for these names too, also in recent views and among all objects. Returns the objects for each."""
        self.map.vocabulary.want(names := self.look_for(labels))
        self._complete()
        return self.answering_to(names)

    def finish(self) -> tuple[SceneObject, ...]:
        """Map the views that wait, take in the LLM's open answers, search earlier views, and return the objects."""
        self._map_ready(self.reconstructor.flush())
        self._top_up()
        self._complete()
        return self.update()

    def _top_up(self) -> None:
        """A short recording, or one of a small place, can afford views that add little."""
        perception = self.perception
        while isinstance(perception, Perception) and perception.views.deferred and perception.searches < _MIN_SEARCHES:
            try:
                self.integrate(perception.search_deferred(self._objects, even_poor=True))
            except ModelError as error:
                logger.warning("skipped a view: %s", error)

    def _complete(self) -> None:
        """The crops last, as late masks bring new ones."""
        self.integrate(self.perception.catch_up(finish=True))
        for _ in range(JUDGED_CROPS):  # the first opinion tells whether a second is needed
            self.update()
            self.map.add_opinions(self.perception.judge(self._crops, None))

    def _views_of(self, stream: Iterable[LazyView | SkippedView | PoseCorrection]) -> Iterator[LazyView | SkippedView]:
        for item in stream:
            if isinstance(item, PoseCorrection):
                self.correct(item)
            else:
                yield item

    def _map_view(self, view: View, views_between_updates: int = _VIEWS_BETWEEN_UPDATES) -> list[Mask]:
        result = self.perceive(view)
        self.integrate(result)
        if result.searched and self.perception.ask_overdue():
            self.integrate(self.perception.catch_up())
        if result.view and self.perception.uses_objects and len(self.map) % views_between_updates == 0:
            self.update()
        return result.masks

    def _map_ready(self, keyframes: Iterable[LazyView | SkippedView]) -> list[Mask]:
        masks = []
        for keyframe in keyframes:
            try:
                masks += self._map_view(keyframe.decode())
            except ViewError as error:  # it is an earlier view's, so raising would blame the wrong one
                logger.warning("skipped view %s: %s", keyframe.name, error)
        return masks


def _named_appearance_model(config: Config, models: Models | None) -> AppearanceModel | None:
    """Recorded masks load no model unless one is named."""
    if models:
        return models.appearance
    return None if config.appearance_model == "auto" else load_appearance_model(config)


def _decoded_ahead(keyframes: Iterable[LazyView | SkippedView]) -> Iterator[tuple[str, Future[View]]]:
    """The next view is decoded while this one is worked on."""
    with ThreadPoolExecutor(1) as pool:
        waiting: list[tuple[str, Future[View]]] = []
        for keyframe in keyframes:
            waiting.append((keyframe.name, pool.submit(keyframe.decode)))
            if len(waiting) > 1:
                yield waiting.pop(0)
        yield from waiting
