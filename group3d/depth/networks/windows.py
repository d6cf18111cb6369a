"""A window network on posed views: it gives the depth, and the known poses give the scale."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from group3d.depth.similarity import Similarity, depths_of, poses_of
from group3d.depth.stereo.matching import NO_PARALLAX
from group3d.depth.stereo.neighbours import PosedView, Ring, Rings
from group3d.errors import ViewError
from group3d.geometry.camera import check_intrinsics, checked_rgb
from group3d.types import LazyView, SkippedView, View

Predict = Callable[[Sequence[View]], list[View]]
"""Views to the same views with depth and poses, in any one frame and scale."""
WAIT_VIEWS = 100
MIN_SPREAD_M = 0.04
MAX_MISFIT = 0.35  # of the cameras' spread
MAX_MISFIT_RAD = math.radians(10)


def overlap_views(window_views: int) -> int:
    return max(2, window_views // 4)


def scaled_by_poses(views: Sequence[View], predict: Predict) -> list[View]:
    """The posed views with the network's depth in metres, or ViewError."""
    known = poses_of(views)
    if (spread_m := float(np.linalg.norm(known[:, :3, 3].std(0)))) < MIN_SPREAD_M:
        raise ViewError(NO_PARALLAX)
    predicted = predict(views)
    if np.isfinite(estimated := poses_of(predicted)).all():
        fit = Similarity.between(estimated, known)
        distance_m, angle_rad = fit.misfit(estimated, known)
        if fit.scale > 0 and distance_m < MAX_MISFIT * spread_m and angle_rad < MAX_MISFIT_RAD:
            return [
                replace(view, depth_m=depth * np.float32(fit.scale), confidence=guess.confidence)
                for view, guess, depth in zip(views, predicted, depths_of(predicted), strict=True)
            ]
    raise ViewError(
        "the network's camera path does not match the poses, so its depth has no scale; check the poses, or use stereo"
    )


class _Window:
    """Runs the network when the first of its views is read."""

    def __init__(self, frames: list[PosedView], predict: Predict) -> None:
        self._frames, self._predict, self._lock = frames, predict, threading.Lock()
        self._results: dict[int, View | str] = {}

    def read(self, index: int) -> View:
        with self._lock:
            self._results = self._results or self._run()
        if isinstance(result := self._results[index], str):
            raise ViewError(result)
        return result

    def _run(self) -> dict[int, View | str]:
        views: dict[int, View] = {}
        causes: dict[int, View | str] = {}
        for index, frame in enumerate(self._frames):
            try:
                view = replace(frame.lazy_view.read(), world_T_camera=frame.world_T_camera)
                check_intrinsics(view.intrinsics, checked_rgb(view).shape)
                views[index] = view
            except ViewError as error:
                causes[index] = str(error)
        try:
            scaled = scaled_by_poses(list(views.values()), self._predict) if views else []
        except ViewError as error:
            return causes | dict.fromkeys(views, str(error))
        return causes | dict(zip(views, scaled, strict=True))


@dataclass
class _Filling:
    ring: Ring
    number: int
    frames: list[PosedView] = field(default_factory=list)


class WindowQueue:
    """Looks at poses only. The work is done when a view that it returned is read."""

    def __init__(self, predict: Predict, window_views: int) -> None:
        self._predict, self._size = predict, window_views
        self._rings, self._count = Rings(), 0
        self._filling: dict[Ring, _Filling] = {}

    def push(self, lazy_view: LazyView) -> list[LazyView | SkippedView]:
        self._count += 1
        try:
            frame = PosedView(lazy_view)
        except ViewError as error:
            return [SkippedView(lazy_view.name, str(error))] if lazy_view.role == "keyframe" else []
        ring = self._rings.add(frame)
        if lazy_view.role == "keyframe":
            self._filling.setdefault(ring, _Filling(ring, self._count)).frames.append(frame)
        room = self._size - overlap_views(self._size)
        due = [f for f in self._filling.values() if len(f.frames) >= room or self._count - f.number >= WAIT_VIEWS]
        return [ready for filling in due for ready in self._release(filling)]

    def flush(self) -> list[LazyView | SkippedView]:
        return [ready for filling in list(self._filling.values()) for ready in self._release(filling)]

    def _release(self, filling: _Filling) -> list[LazyView | SkippedView]:
        """Other recent frames fill the window up, which widens the baseline that gives the scale."""
        keyframes = self._filling.pop(filling.ring).frames
        others = [frame for frame in filling.ring.frames if frame not in keyframes]
        room = self._size - len(keyframes)
        window = _Window(keyframes + others[::-2][:room][::-1], self._predict)
        return [replace(f.lazy_view, has_depth=True, read=partial(window.read, i)) for i, f in enumerate(keyframes)]
