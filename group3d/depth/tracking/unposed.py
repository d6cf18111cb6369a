"""Views without poses: tracked, held until the floor says which way is up, and thinned to keyframes."""

from __future__ import annotations

from collections import deque
from dataclasses import replace
from typing import Protocol

import numpy as np

from group3d.config import Config
from group3d.depth.similarity import Similarity, poses_of
from group3d.depth.tracking.floor import find_floor
from group3d.errors import ViewError
from group3d.geometry.camera import checked_rgb
from group3d.geometry.motion import MotionGate
from group3d.types import LazyView, SkippedView, View

Tracked = tuple[LazyView, View | str]
"""A lazy view with its decoded one in the tracker's frame, or with the reason why it has none."""
FLOOR_VIEWS = 12
MAX_HELD = 48
WAIT_VIEWS = 30
SCALE_WAIT_VIEWS = 200  # a table mistaken for the floor would spoil every size
REPORT_EVERY = 10  # of the failed views that might never have been keyframes
NO_FLOOR = "no floor is in sight to tell which way is up; hold the camera upright and tilt it down to show the floor"


class Tracker(Protocol):
    is_metric: bool

    def push(self, lazy_view: LazyView, view: View) -> list[Tracked]: ...

    def flush(self) -> list[Tracked]: ...


class Unposed:
    """The world has z up, and its origin on the floor under the first view."""

    def __init__(self, tracker: Tracker, camera: str, config: Config) -> None:
        self._tracker, self.camera, self._config = tracker, camera, config
        self._gate = MotionGate(config.keyframe_distance_m, config.keyframe_angle_deg, config.keyframe_period_s)
        self._held: deque[tuple[LazyView, View]] = deque()
        self._held_gate = MotionGate(config.keyframe_distance_m / 2 * tracker.is_metric, config.keyframe_angle_deg / 2)
        self._levelling: Similarity | None = None
        self._waited = self._failures = 0

    @property
    def has_mapped(self) -> bool:
        return self._levelling is not None

    def push(self, lazy_view: LazyView) -> list[LazyView | SkippedView]:
        try:
            view = lazy_view.read()
            checked_rgb(view)
        except ViewError as error:
            return self._failed(lazy_view, str(error))
        self._waited += bool(self._held)
        return self._take(self._tracker.push(lazy_view, view), last_chance=False)

    def flush(self) -> list[LazyView | SkippedView]:
        return self._take(self._tracker.flush(), last_chance=True)

    def abandon(self, cause: str) -> list[LazyView | SkippedView]:
        """Give up all that is held back."""
        return [SkippedView(lazy_view.name, cause) for lazy_view in self.flush()]

    def _take(self, tracked: list[Tracked], last_chance: bool) -> list[LazyView | SkippedView]:
        ready, held = [], len(self._held)
        for lazy_view, view in tracked:
            if isinstance(view, str):
                ready += self._failed(lazy_view, view)
                continue
            self._failures = 0
            if self._levelling:
                ready += self._keyframes(lazy_view, self._levelling.view(view))
            elif self._held_gate.admits(poses_of([view])[0]) or lazy_view.role == "keyframe" or not self._held:
                self._held.append((lazy_view, view))
        enough = len(self._held) > held and len(self._held) >= (FLOOR_VIEWS if self._tracker.is_metric else MAX_HELD)
        overdue = self._waited >= (WAIT_VIEWS if self._tracker.is_metric else SCALE_WAIT_VIEWS)
        if self._held and (enough or overdue or last_chance):
            # Giving up one view when overdue tells the user of a camera that stands still what is wrong.
            ready += self._level(0 if last_chance else min(MAX_HELD, len(self._held) - overdue))
            self._waited *= not overdue
        return ready

    def _level(self, keep: int) -> list[LazyView | SkippedView]:
        """Release the held views if they show a floor. If not, give up all but the newest `keep`."""
        floor = find_floor([view for _, view in self._held])
        # A desk tells which way is up, but the camera's height above it gives no scale.
        if floor is None or not (self._tracker.is_metric or floor.is_lowest):
            dropped = [self._held.popleft()[0] for _ in range(len(self._held) - keep)]
            return [SkippedView(lazy_view.name, NO_FLOOR) for lazy_view in dropped if lazy_view.role != "support"]
        scale = 1.0 if self._tracker.is_metric else self._config.camera_height_m / floor.camera_height
        level_T_scaled = floor.level_T_frame * np.c_[np.ones((4, 3)), (scale, scale, scale, 1)]
        self._levelling, held, self._held = Similarity(scale, level_T_scaled), self._held, deque()
        return [ready for lazy_view, view in held for ready in self._keyframes(lazy_view, self._levelling.view(view))]

    def _keyframes(self, lazy_view: LazyView, view: View) -> list[LazyView | SkippedView]:
        if lazy_view.role == "support":
            return []
        if not self._gate.admits(poses_of([view])[0], lazy_view.stamp_ns) and lazy_view.role != "keyframe":
            return []
        return [
            replace(lazy_view, world_T_camera=view.world_T_camera, has_depth=True, read=lambda: view, role="keyframe")
        ]

    def _failed(self, lazy_view: LazyView, cause: str) -> list[LazyView | SkippedView]:
        self._failures += 1
        reported = lazy_view.role == "keyframe" or (
            lazy_view.role == "undecided" and self._failures % REPORT_EVERY == 1
        )
        return [SkippedView(lazy_view.name, cause)] if reported else []
