"""`group3d detect`: a recording to a table, `objects.json`, `map.g3d` and `map.png`."""

from __future__ import annotations

import logging
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from rich.console import Console
from rich.progress import track

from group3d.config import Config
from group3d.depth.reconstructor import Reconstructor
from group3d.detector import Detector
from group3d.errors import InputError, ModelError, ViewError
from group3d.io.documents import read_groups
from group3d.io.floor_plan import floor_plan
from group3d.io.masks import read_masks
from group3d.io.recording import Recording, open_recording
from group3d.io.results import prepare_folder, print_objects, write_file, write_objects
from group3d.map_file import check_replaceable
from group3d.models.table import with_newcomers
from group3d.scene_map import SceneMap
from group3d.types import Shot, View

_MAX_WARNINGS = 10
_GIVE_UP_AFTER = 5  # a model that fails on each of the first views will fail on all
logger = logging.getLogger(__name__)


@dataclass
class _Tally:
    used: int = 0
    mapped: int = 0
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


def _keyframes(recording: Recording, only: Collection[str] | None, scene: SceneMap) -> Iterator[Shot]:
    """The recording's keyframes, with the depth and poses that they lack."""
    reconstructor, console, continued = Reconstructor(scene.config), Console(stderr=True), len(scene) > 0
    hidden = not console.is_terminal
    total = None if hidden else recording.count

    def placeable(shot: Shot) -> Shot:
        if continued and shot.world_T_camera is None:
            raise InputError("a recording without poses has no place in a saved map; leave out --map")
        return shot

    shots = track(recording.shots(only), "Mapping", total, console=console, transient=True, disable=hidden)
    return reconstructor.keyframes(map(placeable, shots))


def _read_ahead(shots: Iterable[Shot]) -> Iterator[tuple[Shot, Future[View]]]:
    """The next view is decoded while this one is worked on."""
    with ThreadPoolExecutor(1) as pool:
        waiting: list[tuple[Shot, Future[View]]] = []
        for shot in shots:
            waiting.append((shot, pool.submit(shot.read)))
            if len(waiting) > 1:
                yield waiting.pop(0)
        yield from waiting


def _feed(shots: Iterable[Shot], scene: SceneMap, process: Callable[[View], object]) -> tuple[_Tally, set[str]]:
    """Process each usable view. Returns the counts, and the names that came."""
    tally, names = _Tally(), set()
    for shot, future in _read_ahead(shots):
        names.add(shot.name)
        try:
            view = future.result()
            if len(scene) and shot.frame != scene.frame:
                raise ViewError(f"its pose is in {shot.frame!r}, the map in {scene.frame!r}; give poses in that frame")
            scene.frame, before = shot.frame, scene.views_added
            process(view)
            tally.used, tally.mapped = tally.used + 1, tally.mapped + scene.views_added - before
        except (ViewError, ModelError) as error:
            tally.skip(shot.name, error)
            if tally.skipped == _GIVE_UP_AFTER and not tally.used and isinstance(error, ModelError):
                raise
    return tally, names


def _with_models(recording: Recording, scene: SceneMap, groups: list[list[str]] | None) -> _Tally:
    detector = Detector(groups=groups, scene=scene)
    tally, _ = _feed(_keyframes(recording, None, scene), scene, detector.process)
    detector.finish()
    if detector.perception.problems and not detector.perception.names:
        raise ModelError(next(iter(detector.perception.problems.values())))
    return tally


def _with_masks(recording: Recording, scene: SceneMap, groups: list[list[str]] | None, masks_file: Path) -> _Tally:
    masks, known = read_masks(masks_file), scene.vocabulary
    labels = sorted({mask.label for found in masks.values() for mask in found}.difference(known.names))
    scene.set_groups(with_newcomers(known.given_groups, known.names, labels) if groups is None else groups)
    shots = _keyframes(recording, masks.keys(), scene)
    tally, names = _feed(shots, scene, lambda view: scene.add(view, masks.get(view.name, [])))
    if names.isdisjoint(masks):
        raise InputError(
            f"{masks_file} lists none of the views in {recording.title}; a view's name is its image file's stem, "
            "or in a bag its stamp in nanoseconds"
        )
    for name in sorted(masks.keys() - names):
        tally.skip(name, f"{recording.title} has no such view; remove it from the masks")
    return tally


def run(
    source: str, out: Path, masks_file: Path | None, groups_file: Path | None, map_file: Path | None, config: Config
) -> None:
    recording, groups = open_recording(source, config), read_groups(groups_file) if groups_file else None
    scene = SceneMap.load(map_file, config) if map_file else SceneMap(config)
    prepare_folder(out)
    check_replaceable(out / "map.g3d")
    tally = _with_masks(recording, scene, groups, masks_file) if masks_file else _with_models(recording, scene, groups)
    if not tally.used:
        cause = f"Skipped {tally.causes[0]}" if tally.causes else "Check the recording"
        raise InputError(f"none of the {tally.skipped} views is usable. {cause}")
    for cause in tally.causes:
        logger.warning("skipped %s", cause)

    snapshot = scene.snapshot()
    scene.save(out / "map.g3d")
    write_objects(out / "objects.json", snapshot.objects, scene.frame)
    write_file(out / "map.png", floor_plan(scene.sketches(), snapshot.objects, snapshot.groups, recording.title))
    print_objects(snapshot.objects)
    redundant = f", {count} that showed nothing new" if (count := tally.used - tally.mapped) else ""
    print(f"{len(snapshot.objects)} objects from {tally.mapped} views ({tally.skipped} skipped{redundant})")
    print(f"Wrote {out / 'objects.json'}, {out / 'map.g3d'} and {out / 'map.png'}")
