"""`group3d detect`: a recording to a table, `objects.json` and `map.png`."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, pairwise
from pathlib import Path

from rich.console import Console
from rich.progress import track

from group3d.config import Config
from group3d.detector import Detector
from group3d.errors import InputError, ModelError, ViewError
from group3d.io.documents import read_groups
from group3d.io.floor_plan import FloorPlan
from group3d.io.folder import SceneFolder
from group3d.io.masks import read_masks
from group3d.io.results import object_table, prepare_folder, write_file, write_objects
from group3d.models.table import TableGrouper
from group3d.scene_map import SceneMap
from group3d.types import View

_MAX_WARNINGS = 10
_GIVE_UP_AFTER = 5  # a model that fails on each of the first views will fail on all
logger = logging.getLogger(__name__)


def _read_ahead(folder: SceneFolder, names: Sequence[str]) -> Iterator[Future[View]]:
    """The next view is decoded while this one is worked on."""
    with ThreadPoolExecutor(1) as pool:
        futures = chain((pool.submit(folder.read, name) for name in names), [Future()])
        yield from (current for current, _ in pairwise(futures))


def _feed(folder: SceneFolder, names: Sequence[str], process: Callable[[View], object], plan: FloorPlan) -> int:
    """Process each usable view, and return how many were not."""
    errors: list[tuple[str, str]] = []
    console, views = Console(stderr=True), zip(names, _read_ahead(folder, names), strict=True)
    for index, (name, future) in track(
        enumerate(views), "Mapping", len(names), console=console, transient=True, disable=not console.is_terminal
    ):
        try:
            process(view := future.result())
            plan.add(view)
        except (ViewError, ModelError) as error:
            errors.append((name, str(error)))
            if len(errors) == index + 1 == _GIVE_UP_AFTER and isinstance(error, ModelError):
                raise
    if len(errors) == len(names):
        raise InputError(f"none of the {len(names)} views is usable. View {errors[0][0]}: {errors[0][1]}")
    for name, cause in errors[:_MAX_WARNINGS]:
        logger.warning("skipped view %s: %s", name, cause)
    return len(errors)


def run(source: str, out: Path, masks_file: Path | None, groups_file: Path | None, config: Config) -> None:
    folder, plan = SceneFolder(source), FloorPlan(config.max_depth_m)
    groups = read_groups(groups_file) if groups_file else None
    masks = read_masks(masks_file) if masks_file else None
    prepare_folder(out)
    if masks is None:
        detector, names = Detector(config, groups=groups), folder.names
        skipped = _feed(folder, names, detector.process, plan)
        scene, objects = detector.map, detector.finish()
        if detector.perception.problems and not detector.perception.names:
            raise ModelError(next(iter(detector.perception.problems.values())))
    else:
        names = [name for name in folder.names if name in masks]
        if not names:
            raise InputError(
                f"{masks_file} lists none of the views in {source}; a view's name is its image file's stem"
            )
        names += sorted(masks.keys() - names)  # to be counted as missing
        if groups is None:
            groups = TableGrouper().group(sorted({mask.label for found in masks.values() for mask in found}))
        scene = SceneMap(config, groups)
        skipped = _feed(folder, names, lambda view: scene.add(view, masks[view.name]), plan)
        objects = scene.update()

    write_objects(out / "objects.json", objects)
    write_file(out / "map.png", plan.png(objects, scene.vocabulary.group_names(), folder.path.resolve().name))
    Console().print(object_table(objects))
    redundant = f", {count} that showed nothing new" if (count := len(names) - skipped - len(scene)) else ""
    print(f"{len(objects)} objects from {len(scene)} views ({skipped} skipped{redundant})")
    print(f"Wrote {out / 'objects.json'} and {out / 'map.png'}")
