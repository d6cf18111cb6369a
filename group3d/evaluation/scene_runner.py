"""One scan of a benchmark: from its files to boxes in the truth's frame."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from group3d.config import Config
from group3d.depth.reconstructor import Reconstructor
from group3d.detector import Detector
from group3d.errors import InputError, ModelError, ViewError
from group3d.evaluation.alignment import aligned_boxes, as_box
from group3d.evaluation.scans import Scan
from group3d.evaluation.scoring import Box
from group3d.geometry.camera import rotated_lazy_view
from group3d.models.stack import Models, load_models
from group3d.recordings.indexed import IndexedRecording
from group3d.recordings.masks import read_masks
from group3d.types import Array, LazyView, Mask

_WITH_POSES = {"pose_source": "auto"}


class Result(BaseModel):
    truth: list[Box] | None
    """Under the data set's own names. None if it has no truth for this scan."""
    objects: list[Box] = []
    views: int = 0
    skipped_views: int = 0
    scale: float = 1.0


@dataclass(frozen=True)
class BenchmarkOptions:
    views: int = 128
    support: bool = False
    """Whether the frames between the views may help to estimate depth and poses."""
    masks: Path | None = None
    groups: list[list[str]] | None = None


def evenly_spaced(names: list[str], count: int) -> list[str]:
    return [names[i] for i in np.linspace(0, len(names) - 1, min(count, len(names))).round().astype(int)]


def _moved(lazy_view: LazyView, truth_T_world: Array) -> LazyView:
    if lazy_view.world_T_camera is None:
        return lazy_view
    pose = truth_T_world @ lazy_view.world_T_camera
    return replace(lazy_view, world_T_camera=pose, read=lambda: replace(lazy_view.read(), world_T_camera=pose))


def _posed_names(recording: IndexedRecording, names: Iterable[str]) -> list[str]:
    """Those of the frames that the data set could track."""
    posed = []
    for name in names:
        with suppress(ViewError):
            if name in recording.stamps_ns and recording.pose(name) is not None:
                posed.append(name)
    if not posed:
        raise InputError(f"none of the views in {recording.path} has a pose; check its files and the masks' names")
    return posed


def _upright_masks(path: Path, quarter_turns: int) -> dict[str, list[Mask]]:
    masks = read_masks(path)
    for found in masks.values() if quarter_turns else ():
        found[:] = [Mask(mask.label, mask.score, np.rot90(mask.pixels, quarter_turns)) for mask in found]
    return masks


class SceneRunner:
    """Runs scans one after another, with one set of models."""

    def __init__(self, config: Config, run_options: BenchmarkOptions, models: Models | None = None) -> None:
        self._config, self._run_options, self._reconstructor = config, run_options, Reconstructor(config)
        self._models = None if run_options.masks else models or load_models(config)

    def run(self, scan: Scan) -> Result:
        if (truth := scan.truth()) is None:
            return Result(truth=None)
        recording, folder = scan.recording(self._config), self._run_options.masks
        posed = recording if recording.has_poses else scan.recording(self._config.model_copy(update=_WITH_POSES))
        masks = _upright_masks(folder / f"{scan.path.name}.json", recording.quarter_turns) if folder else {}
        names = _posed_names(posed, masks if folder else posed.names)
        names = names if folder else evenly_spaced(names, self._run_options.views)
        self._reconstructor.reset()
        groups, recorded = self._run_options.groups, masks if folder else None
        detector = Detector(self._config, self._models, groups, masks=recorded, reconstructor=self._reconstructor)
        used, scene = _map_views(detector, self._lazy_views(scan, recording, names)), detector.map
        if recording.has_poses:
            objects, scale = list(map(as_box, scene.update() + scene.candidates())), 1.0
        else:
            objects, scale = aligned_boxes(
                scene, {s.name: s.world_T_camera for s in self._lazy_views(scan, posed, names)}
            )
        return Result(truth=truth, objects=objects, views=used, skipped_views=len(masks or names) - used, scale=scale)

    def _lazy_views(self, scan: Scan, recording: IndexedRecording, names: list[str]) -> Iterator[LazyView]:
        """Upright, and in the truth's frame if they have poses."""
        truth_T_world = scan.truth_T_world()
        for lazy_view in recording.lazy_views(set(names)):
            upright = rotated_lazy_view(lazy_view, recording.quarter_turns)
            if isinstance(upright, LazyView) and (upright.role == "keyframe" or self._run_options.support):
                yield _moved(upright, truth_T_world)


def _map_views(detector: Detector, lazy_views: Iterable[LazyView]) -> int:
    """Returns how many were usable."""
    used, causes = 0, []
    for name, error in detector.run(lazy_views):
        if isinstance(error, ModelError):
            raise error
        used += error is None
        causes += [f"view {name}: {error}"] if error else []
    if not used:
        raise InputError(f"no view is usable, such as {causes[0]}" if causes else "no view got a depth and a pose")
    detector.finish()
    for problem in detector.perception.problems.values():  # a score without one of the models would mislead
        raise ModelError(problem)
    return used
