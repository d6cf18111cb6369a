"""Shots without poses: tracked, held until the floor says which way is up, and thinned to keyframes."""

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
from group3d.types import Shot, View

Tracked = tuple[Shot, View | str]
"""A shot with its view in the tracker's frame, or with the reason why it has none."""
FLOOR_VIEWS = 12
MAX_HELD = 48
WAIT_SHOTS = 30
SCALE_WAIT_SHOTS = 200  # a table mistaken for the floor would spoil every size
REPORT_EVERY = 10  # of the failed shots that might never have been keyframes
NO_FLOOR = "no floor is in sight to tell which way is up; hold the camera upright and tilt it down to show the floor"


class Tracker(Protocol):
    is_metric: bool

    def push(self, shot: Shot, view: View) -> list[Tracked]: ...

    def flush(self) -> list[Tracked]: ...


class Unposed:
    """The world has z up, and its origin on the floor under the first view."""

    def __init__(self, tracker: Tracker, camera: str, config: Config) -> None:
        self._tracker, self.camera, self._config = tracker, camera, config
        self._gate = MotionGate(config.keyframe_distance_m, config.keyframe_angle_deg, config.keyframe_period_s)
        self._held: deque[tuple[Shot, View]] = deque()
        self._held_gate = MotionGate(config.keyframe_distance_m / 2 * tracker.is_metric, config.keyframe_angle_deg / 2)
        self._levelling: Similarity | None = None
        self._waited = self._failures = 0

    @property
    def has_mapped(self) -> bool:
        return self._levelling is not None

    def push(self, shot: Shot) -> list[Shot]:
        try:
            view = shot.read()
            checked_rgb(view)
        except ViewError as error:
            return self._failed(shot, str(error))
        self._waited += bool(self._held)
        return self._take(self._tracker.push(shot, view), last_chance=False)

    def flush(self) -> list[Shot]:
        return self._take(self._tracker.flush(), last_chance=True)

    def abandon(self, cause: str) -> list[Shot]:
        """Give up all that is held back."""
        return [Shot.unusable(shot.name, cause) for shot in self.flush()]

    def _take(self, tracked: list[Tracked], last_chance: bool) -> list[Shot]:
        ready, held = [], len(self._held)
        for shot, view in tracked:
            if isinstance(view, str):
                ready += self._failed(shot, view)
                continue
            self._failures = 0
            if self._levelling:
                ready += self._keyframes(shot, self._levelling.view(view))
            elif self._held_gate.admits(poses_of([view])[0]) or shot.role == "keyframe" or not self._held:
                self._held.append((shot, view))
        enough = len(self._held) > held and len(self._held) >= (FLOOR_VIEWS if self._tracker.is_metric else MAX_HELD)
        overdue = self._waited >= (WAIT_SHOTS if self._tracker.is_metric else SCALE_WAIT_SHOTS)
        if self._held and (enough or overdue or last_chance):
            # Giving up one view when overdue tells the user of a camera that stands still what is wrong.
            ready += self._level(0 if last_chance else min(MAX_HELD, len(self._held) - overdue))
            self._waited *= not overdue
        return ready

    def _level(self, keep: int) -> list[Shot]:
        """Release the held views if they show a floor. If not, give up all but the newest `keep`."""
        floor = find_floor([view for _, view in self._held])
        # A desk tells which way is up, but the camera's height above it gives no scale.
        if floor is None or not (self._tracker.is_metric or floor.is_lowest):
            dropped = [self._held.popleft()[0] for _ in range(len(self._held) - keep)]
            return [Shot.unusable(shot.name, NO_FLOOR) for shot in dropped if shot.role != "support"]
        scale = 1.0 if self._tracker.is_metric else self._config.camera_height_m / floor.camera_height
        level_T_scaled = floor.level_T_frame * np.c_[np.ones((4, 3)), (scale, scale, scale, 1)]
        self._levelling, held, self._held = Similarity(scale, level_T_scaled), self._held, deque()
        return [ready for shot, view in held for ready in self._keyframes(shot, self._levelling.view(view))]

    def _keyframes(self, shot: Shot, view: View) -> list[Shot]:
        if shot.role == "support":
            return []
        if not self._gate.admits(poses_of([view])[0], shot.stamp_ns) and shot.role != "keyframe":
            return []
        return [replace(shot, world_T_camera=view.world_T_camera, has_depth=True, read=lambda: view, role="keyframe")]

    def _failed(self, shot: Shot, cause: str) -> list[Shot]:
        self._failures += 1
        reported = shot.role == "keyframe" or (shot.role == "undecided" and self._failures % REPORT_EVERY == 1)
        return [Shot.unusable(shot.name, cause)] if reported else []
