"""Choosing a keyframe's stereo partners from a short ring of recent frames, by their poses alone."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterable
from functools import cached_property

import numpy as np

from group3d.depth.stereo.matching_image import MatchingImage
from group3d.errors import ViewError
from group3d.geometry.motion import MotionGate
from group3d.geometry.transforms import check_rigid
from group3d.types import Array, LazyView

RING_FRAMES = 32
MAX_RINGS = 16
WAIT_VIEWS = 20
WAIT_BASELINE_M = 0.5
MIN_BASELINE_M = 0.04
BEST_BASELINE_M = 0.25
CANDIDATES = 6
_SPACING_M, _SPACING_DEG = 0.04, 5.0  # a camera at rest must not push the useful frames out of the ring
_TYPICAL_DEPTH_M = 2.5
_HALF_OVERLAP_RAD = math.radians(30)


class PosedView:
    """A posed view, decoded at most once for all the keyframes that it serves."""

    def __init__(self, lazy_view: LazyView) -> None:
        self.lazy_view, self.world_T_camera = lazy_view, check_rigid(lazy_view.world_T_camera)

    @cached_property
    def matching_image(self) -> MatchingImage | None:
        try:
            return MatchingImage.of(self.lazy_view.read(), self.world_T_camera)
        except ViewError:
            return None


class Ring:
    """One camera's recent frames."""

    def __init__(self) -> None:
        self.frames: deque[PosedView] = deque(maxlen=RING_FRAMES)
        self._gate = MotionGate(_SPACING_M, _SPACING_DEG)

    def add(self, frame: PosedView) -> None:
        if self._gate.admits(frame.world_T_camera):
            self.frames.append(frame)


class Rings:
    """A ring for each camera and world frame, of which the longest unused is forgotten."""

    def __init__(self) -> None:
        self._rings: dict[tuple[str, str], Ring] = {}

    def __len__(self) -> int:
        return len(self._rings)

    def add(self, frame: PosedView) -> Ring:
        key = frame.lazy_view.camera, frame.lazy_view.frame
        ring = self._rings[key] = self._rings.pop(key) if key in self._rings else Ring()
        if len(self._rings) > MAX_RINGS:
            del self._rings[next(iter(self._rings))]
        ring.add(frame)
        return ring


def choose(world_T_camera: Array, frames: Iterable[PosedView]) -> list[PosedView]:
    """The frames that see the same things from far enough away, and from different sides. Best first."""
    frames = list(frames)
    if not frames:
        return []
    poses = np.linalg.inv(world_T_camera) @ np.array([frame.world_T_camera for frame in frames])
    places_m = poses[:, :3, 3]
    baselines_m = np.linalg.norm(places_m * (1, 1, 0.4), axis=1)  # moving forward gives less parallax
    to_scene = (0, 0, _TYPICAL_DEPTH_M) - places_m
    cosines = (to_scene * poses[:, :3, 2]).sum(1) / (np.linalg.norm(to_scene, axis=1) + 1e-9)
    overlap = 1 - np.arccos(cosines.clip(-1, 1)) / (2 * _HALF_OVERLAP_RAD)
    worth = overlap * np.exp(-0.5 * np.log(np.maximum(baselines_m, 1e-3) / BEST_BASELINE_M) ** 2 / 0.8**2)
    worth[(baselines_m < MIN_BASELINE_M) | (overlap < 0.2) | (np.linalg.norm(places_m, axis=1) > 1.5)] = 0
    chosen: list[PosedView] = []
    while len(chosen) < CANDIDATES and worth[best := int(worth.argmax())] > 0:
        chosen.append(frames[best])
        apart = np.linalg.norm(places_m - places_m[best], axis=1) / np.linalg.norm(places_m[best])
        worth *= np.minimum(1, 0.2 + 0.5 * apart)
        worth[best] = 0
    return chosen
