"""`group3d detect`: a recording to a table, `objects.json`, `map.g3d` and `map.png`."""

from __future__ import annotations

import logging
import re
import sys
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from rich.console import Console
from rich.progress import track

from group3d.config import Config
from group3d.depth.reconstructor import Reconstructor
from group3d.detector import Detector
from group3d.device import describe_device
from group3d.errors import InputError, ModelError, ViewError
from group3d.files import prepare_file
from group3d.output.floor_plan import floor_plan
from group3d.output.results import print_objects, write_file, write_objects
from group3d.recordings.documents import read_groups
from group3d.recordings.formats import Recording, open_recording
from group3d.recordings.masks import read_masks
from group3d.scene_map import SceneMap
from group3d.signals import deferred_stop
from group3d.store.map_file import check_replaceable
from group3d.types import LazyView, Mask, View
from group3d.vocabulary.table import with_newcomers

_MAX_WARNINGS = 10
_SAVE_PERIOD_S = 60.0
_GIVE_UP_AFTER = 5  # a model that fails on each of the first views will fail on all
logger = logging.getLogger(__name__)


@dataclass
class _SkipCounts:
    used: int = 0
    skipped: int = 0
    first: dict[str, str] = field(default_factory=dict)
    """The first view with each kind of cause."""
    kinds: Counter[str] = field(default_factory=Counter)

    def skip(self, name: str, cause: object) -> None:
        self.skipped += 1
        kind = re.sub(r"\d+", "", str(cause))
        if kind in self.first or len(self.first) < _MAX_WARNINGS:
            self.first.setdefault(kind, f"view {name}: {cause}")
            self.kinds[kind] += 1

    @property
    def causes(self) -> list[str]:
        return [self.first[kind] + f" (and {n - 1} more like it)" * (n > 1) for kind, n in self.kinds.most_common()]


class _Run:
    """One recording into one map, which is saved as it grows and when the work ends, however that comes about."""

    def __init__(self, recording: Recording, scene: SceneMap, map_path: Path) -> None:
        self.recording, self.scene, self.map_path = recording, scene, map_path
        self.tally, self.names = _SkipCounts(), set[str]()
        self.signals: list[int] = []
        self._resuming, self._saved_s = scene.unfinished, time.monotonic()

    def feed(self, only: Collection[str] | None, process: Callable[[View], object]) -> None:
        """Process each usable view, until a signal comes."""
        self.scene.unfinished = True
        for lazy_view, future in _read_ahead(self._keyframes(only)):
            if self.signals:
                return
            self.names.add(lazy_view.name)
            if self._resuming and self.scene.holds(lazy_view.name, lazy_view.stamp_ns, lazy_view.world_T_camera):
                self.tally.used += 1
            else:
                self._map(lazy_view, future, process)
            if time.monotonic() - self._saved_s > _SAVE_PERIOD_S:
                self.save_progress()
        self.scene.unfinished = False

    def save_progress(self) -> None:
        if self.scene.views_added and self.scene.vocabulary.names:
            self.save()

    def save(self) -> None:
        if backup := self.scene.save(self.map_path, back_up=True):
            logger.info("the earlier %s is kept as %s", self.map_path.name, backup)
        self._saved_s = time.monotonic()

    def _keyframes(self, only: Collection[str] | None) -> Iterator[LazyView]:
        """The recording's keyframes, with the depth and poses that they lack."""
        reconstructor, console, continued = Reconstructor(self.scene.config), Console(stderr=True), len(self.scene) > 0
        hidden = not console.is_terminal
        total = None if hidden else self.recording.count

        def placeable(lazy_view: LazyView) -> LazyView:
            if continued and lazy_view.world_T_camera is None:
                raise InputError("a recording without poses has no place in a saved map; leave out --map")
            return lazy_view

        lazy_views = track(
            self.recording.lazy_views(only), "Mapping", total, console=console, transient=True, disable=hidden
        )
        return reconstructor.keyframes(map(placeable, lazy_views))

    def _map(self, lazy_view: LazyView, future: Future[View], process: Callable[[View], object]) -> None:
        scene, tally = self.scene, self.tally
        try:
            view = future.result()
            if len(scene) and lazy_view.frame != scene.frame:
                raise ViewError(
                    f"its pose is in {lazy_view.frame!r}, the map in {scene.frame!r}; give poses in that frame"
                )
            scene.frame = lazy_view.frame
            process(view)
            tally.used += 1
        except (ViewError, ModelError) as error:
            tally.skip(lazy_view.name, error)
            if tally.skipped == _GIVE_UP_AFTER and not tally.used and isinstance(error, ModelError):
                raise


def _read_ahead(lazy_views: Iterable[LazyView]) -> Iterator[tuple[LazyView, Future[View]]]:
    """The next view is decoded while this one is worked on."""
    with ThreadPoolExecutor(1) as pool:
        waiting: list[tuple[LazyView, Future[View]]] = []
        for lazy_view in lazy_views:
            waiting.append((lazy_view, pool.submit(lazy_view.read)))
            if len(waiting) > 1:
                yield waiting.pop(0)
        yield from waiting


def _with_models(run: _Run, detector: Detector) -> None:
    run.feed(None, detector.process)
    if not run.signals:
        detector.finish()
    if detector.perception.problems and not detector.perception.names:
        raise ModelError(next(iter(detector.perception.problems.values())))


def _with_masks(run: _Run, masks: dict[str, list[Mask]], groups: list[list[str]] | None, masks_file: Path) -> None:
    scene, title, known = run.scene, run.recording.title, run.scene.vocabulary
    labels = sorted({mask.label for found in masks.values() for mask in found}.difference(known.names))
    scene.set_groups(with_newcomers(known.given_groups, known.names, labels) if groups is None else groups)
    run.feed(masks.keys(), lambda view: scene.add(view, masks.get(view.name, [])))
    if run.signals:
        return
    if run.names.isdisjoint(masks):
        raise InputError(
            f"{masks_file} lists none of the views in {title}; a view's name is its image file's stem, "
            "or in a bag its stamp in nanoseconds"
        )
    for name in sorted(masks.keys() - run.names):
        run.tally.skip(name, f"{title} has no such view; remove it from the masks")


def _write_results(run: _Run, out: Path) -> None:
    scene, tally = run.scene, run.tally
    snapshot = scene.snapshot()
    run.save()
    write_objects(out / "objects.json", snapshot.objects, scene.frame)
    write_file(
        out / "map.png", floor_plan(scene.thumbnail_views(), snapshot.objects, snapshot.groups, run.recording.title)
    )
    for cause in tally.causes:
        logger.warning("skipped %s", cause)
    if not snapshot.objects:
        logger.warning("no object was found; check the labels, and that map.png shows a sound room")
    print_objects(snapshot.objects)
    redundant = f", {count} that showed nothing new" if (count := tally.used - scene.views_added) else ""
    print(f"{len(snapshot.objects)} objects from {scene.views_added} views ({tally.skipped} skipped{redundant})")
    print(f"Wrote {out / 'objects.json'}, {run.map_path} and {out / 'map.png'}")


def detect(
    source: str, out: Path, masks_file: Path | None, groups_file: Path | None, map_file: Path | None, config: Config
) -> None:
    recording, groups = open_recording(source, config), read_groups(groups_file) if groups_file else None
    scene = SceneMap.load(map_file, config) if map_file else SceneMap(config)
    run = _Run(recording, scene, out / "map.g3d")
    prepare_file(run.map_path)
    check_replaceable(run.map_path)
    if masks_file:
        work = partial(_with_masks, run, read_masks(masks_file), groups, masks_file)
    else:
        work = partial(_with_models, run, Detector(groups=groups, scene=scene))
    logger.info(describe_device(config.device))
    with deferred_stop() as run.signals:
        try:
            work()
            if run.tally.used:
                _write_results(run, out)
        except BaseException:
            run.save_progress()
            raise
    if run.signals and scene.unfinished:
        if run.tally.used:
            logger.warning("stopped early; to go on, repeat the command with --map %s", run.map_path)
        sys.exit(128 + run.signals[0])
    if not run.tally.used:
        cause = f"Skipped {run.tally.causes[0]}" if run.tally.causes else "Check the recording"
        raise InputError(f"none of the {run.tally.skipped} views is usable. {cause}")
