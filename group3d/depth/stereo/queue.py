"""Posed keyframes, each held back until the neighbours that give it depth have come."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from group3d.depth.stereo.neighbours import WAIT_BASELINE_M, WAIT_VIEWS, PosedView, Ring, Rings, choose
from group3d.errors import ViewError
from group3d.types import LazyView, SkippedView, View

Estimator = Callable[[PosedView, Sequence[PosedView]], View]


@dataclass
class _Waiting:
    lazy_view: LazyView | SkippedView
    number: int
    frame: PosedView | None = None
    """None if it needs no neighbours, and waits only to keep the order."""
    ring: Ring | None = None


class StereoQueue:
    """Looks at poses only. The work is done when a view that it returned is read."""

    def __init__(self, estimate: Estimator, use_sensor: bool) -> None:
        self._estimate, self._use_sensor = estimate, use_sensor
        self._rings = Rings()
        self._waiting: deque[_Waiting] = deque()
        self._count = 0

    def push(self, lazy_view: LazyView) -> list[LazyView | SkippedView]:
        self._count += 1
        waiting = _Waiting(lazy_view, self._count)
        if not (lazy_view.has_depth and self._use_sensor):
            try:
                waiting.frame = PosedView(lazy_view)
                waiting.ring = self._rings.add(waiting.frame)
            except ViewError as error:
                waiting.lazy_view = SkippedView(lazy_view.name, str(error))
        if lazy_view.role == "keyframe":
            self._waiting.append(waiting)
        ready: list[LazyView | SkippedView] = []
        while self._waiting and self._is_ready(self._waiting[0]):
            ready.append(self._release())
        return ready

    def flush(self) -> list[LazyView | SkippedView]:
        return [self._release() for _ in range(len(self._waiting))]

    def _is_ready(self, waiting: _Waiting) -> bool:
        if not waiting.frame or not waiting.ring or self._count - waiting.number >= WAIT_VIEWS * len(self._rings):
            return True
        here, there = waiting.frame.world_T_camera, waiting.ring.frames[-1].world_T_camera
        return math.dist(here[:3, 3], there[:3, 3]) > WAIT_BASELINE_M

    def _release(self) -> LazyView | SkippedView:
        waiting = self._waiting.popleft()
        if not waiting.frame or not waiting.ring:
            return waiting.lazy_view
        neighbours = choose(waiting.frame.world_T_camera, waiting.ring.frames)
        return replace(waiting.frame.lazy_view, has_depth=True, read=partial(self._estimate, waiting.frame, neighbours))
