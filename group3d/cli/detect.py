"""`group3d detect`: a recording to a table, `objects.json`, `map.g3d` and `map.png`."""

from __future__ import annotations

import logging
import sys
import time
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from rich.console import Console
from rich.progress import track

from group3d.camera.correction import PoseCorrection
from group3d.config import Config
from group3d.detector import Detector
from group3d.device import describe_device
from group3d.errors import InputError, ModelError, kind_of
from group3d.output.floor_plan import floor_plan
from group3d.output.results import print_objects, write_file, write_objects
from group3d.recordings.documents import read_groups
from group3d.recordings.formats import Recording, open_recording
from group3d.recordings.masks import read_masks
from group3d.scene_map import SceneMap
from group3d.signals import deferred_stop
from group3d.store.writer import MapWriter
from group3d.types import LazyView, SkippedView

_MAX_WARNINGS = 10
_SAVE_PERIOD_S = 20.0
_GIVE_UP_AFTER = 5  # a model that fails on each of the first views will fail on all
logger = logging.getLogger(__name__)


class _SkipCounts:
    def __init__(self) -> None:
        self.total, self._kinds = 0, Counter[str]()
        self._first: dict[str, str] = {}
        """The first view with each kind of cause."""

    def add(self, name: str, cause: object) -> None:
        self.total += 1
        if (kind := kind_of(str(cause).replace(name, ""))) in self._first or len(self._first) < _MAX_WARNINGS:
            self._first.setdefault(kind, f"view {name}: {cause}")
            self._kinds[kind] += 1

    @property
    def causes(self) -> list[str]:
        return [self._first[kind] + f" (and {n - 1} more like it)" * (n > 1) for kind, n in self._kinds.most_common()]


class _Job:
    """One recording into one map, which is saved as it grows."""

    def __init__(self, recording: Recording, detector: Detector, writer: MapWriter) -> None:
        self._recording, self._detector, self._scene, self._writer = recording, detector, detector.map, writer
        self.used, self.skipped, self.names = 0, _SkipCounts(), set[str]()
        self._saved_s = time.monotonic()

    def map_views(self, only: Collection[str] | None, signals: list[int]) -> None:
        """Until a signal comes."""
        stream = self._stream(only, resuming=self._scene.unfinished, continuing=len(self._scene) > 0)
        self._scene.unfinished = True
        for name, error in self._detector.run(stream):
            self.names.add(name)
            self.used += error is None
            if error:
                self.skipped.add(name, error)
            if isinstance(error, ModelError) and self.skipped.total == _GIVE_UP_AFTER and not self.used:
                raise error
            if signals:
                return
            if time.monotonic() - self._saved_s > _SAVE_PERIOD_S:
                self._save_progress()
        self._scene.unfinished = False
        self._detector.finish()
        if (perception := self._detector.perception).problems and not perception.names:
            raise ModelError(next(iter(perception.problems.values())))

    @contextmanager
    def saving_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self._save_progress()
            raise

    def _save_progress(self) -> None:
        if self._scene.views_added and self._scene.vocabulary.names:
            self._save()

    def write_results(self, out: Path) -> None:
        scene, objects = self._scene, self._detector.update()
        self._save()
        write_objects(out / "objects.json", scene.snapshot())
        plan = floor_plan(scene.thumbnail_views(), objects, scene.snapshot().groups, self._recording.title)
        write_file(out / "map.png", plan)
        for cause in self.skipped.causes:
            logger.warning("skipped %s", cause)
        if unplaced := scene.masks_without_depth:
            counts = ", ".join(f"{label} {count}" for label, count in unplaced.most_common(_MAX_WARNINGS))
            logger.info("%d masks had too little depth to be placed, most of them: %s", unplaced.total(), counts)
        if not objects:
            logger.warning("no object was found; check the labels, min_score, and that map.png shows a sound room")
        print_objects(objects)
        redundant = f", {count} that showed nothing new" if (count := self.used - scene.views_added) else ""
        print(f"{len(objects)} objects from {scene.views_added} views ({self.skipped.total} skipped{redundant})")
        print(f"{len(scene.candidates())} candidates score under min_score, {scene.config.least_score:g}")
        print(f"Wrote {out / 'objects.json'}, {out / 'map.g3d'} and {out / 'map.png'}")

    def _save(self) -> None:
        if backup := self._scene.save(self._writer, back_up=True):
            logger.info("the earlier map is kept as %s", backup)
        self._saved_s = time.monotonic()

    def _stream(
        self, only: Collection[str] | None, resuming: bool, continuing: bool
    ) -> Iterator[LazyView | SkippedView | PoseCorrection]:
        console = Console(stderr=True)
        total, hidden = self._recording.count if console.is_terminal else None, not console.is_terminal
        for item in track(
            self._recording.stream(only), "Mapping", total, console=console, transient=True, disable=hidden
        ):
            if isinstance(item, LazyView) and continuing and item.world_T_camera is None:
                raise InputError("a recording without poses has no place in a saved map; leave out --map")
            if isinstance(item, LazyView) and resuming and self._scene.take_up(item):
                self.names.add(item.name)
                self.used += 1
            else:
                yield item


def _count_absent_views(job: _Job, listed: Collection[str], masks_file: Path, title: str) -> None:
    if job.names.isdisjoint(listed):
        raise InputError(
            f"{masks_file} lists none of the views in {title}; a view's name is its image file's stem, "
            "or in a bag its stamp in nanoseconds"
        )
    for name in sorted(set(listed) - job.names):
        job.skipped.add(name, f"{title} has no such view; remove it from the masks")


def detect(
    source: str, out: Path, masks_file: Path | None, groups_file: Path | None, map_file: Path | None, config: Config
) -> None:
    recording, groups = open_recording(source, config), read_groups(groups_file) if groups_file else None
    with closing(MapWriter(out / "map.g3d")) as writer:
        scene = SceneMap.load(map_file, config) if map_file else SceneMap(config)
        writer.holds_keyframes()  # so that a damaged map in the way is refused before the work
        masks = read_masks(masks_file) if masks_file else None
        job = _Job(recording, Detector(groups=groups, scene=scene, masks=masks), writer)
        logger.info(describe_device(config.device))
        with deferred_stop() as signals, job.saving_on_failure():
            job.map_views(masks, signals)
            if masks_file and not scene.unfinished:
                _count_absent_views(job, masks or (), masks_file, recording.title)
            if job.used:
                job.write_results(out)
    if scene.unfinished:
        if job.used:
            logger.warning("stopped early; to go on, repeat the command with --map %s", out / "map.g3d")
        sys.exit(128 + signals[0])
    if not job.used:
        cause = f"Skipped {job.skipped.causes[0]}" if job.skipped.causes else "Check the recording"
        raise InputError(f"none of the {job.skipped.total} views is usable. {cause}")
