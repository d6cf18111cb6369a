"""The thread that owns the models, behind a bounded queue of keyframes."""

from __future__ import annotations

import ctypes
import threading
import time
from collections.abc import Sequence

import numpy as np
from scipy.spatial.distance import pdist, squareform

from group3d.detector import Detector
from group3d.errors import first_line
from group3d.geometry.transforms import camera_place_m, check_rigid
from group3d.perception.pipeline import Perception, PerceptionResult
from group3d.query.meaning import Encoder, warm_up
from group3d.types import Array, LazyView, SkippedView, View
from group3d_ros.status import Status
from group3d_ros.threads.commands import Command
from group3d_ros.threads.mapping import MapThread
from group3d_ros.threads.stage import StageThread

_LIBC = ctypes.CDLL(None)  # it keeps hundreds of megabytes that the models have freed, until it is told to trim
PAUSE_S = 5.0  # without motion, before poor views may take the cores; also without a new view, before the proposer may
_MOTION_M = 0.1
_POLL_S = 0.2
_FIRST_VIEW_S = 1.0  # a camera that is running goes before the encoder for queries


def least_useful(keyframes: Sequence[LazyView | SkippedView]) -> int:
    """The keyframe that is closest to two others of its camera, wherever they are in the queue. Never the newest."""
    cameras: dict[str, dict[int, Array]] = {}
    for index, keyframe in enumerate(keyframes):
        if isinstance(keyframe, LazyView) and keyframe.world_T_camera is not None:
            cameras.setdefault(keyframe.camera, {})[index] = camera_place_m(keyframe.world_T_camera)
    gaps_m: dict[int, float] = {}
    for places_m in cameras.values():
        nearest_m = np.sort(squareform(pdist(list(places_m.values()))))[:, 1:3].sum(1)
        gaps_m.update(list(zip(places_m, nearest_m.tolist(), strict=True))[1:-1])
    return min(gaps_m, key=gaps_m.__getitem__, default=0)


class PerceptionThread(StageThread):
    idle_s = _POLL_S

    def __init__(self, detector: Detector, status: Status, map_thread: MapThread) -> None:
        super().__init__(detector, status, map_thread)
        self._map_thread, self.stage_s = map_thread, {"decode": 0.0, "models": 0.0}
        self._last_view_s = self._last_motion_s = time.monotonic()
        self._places_m: dict[str, Array] = {}
        self._deferred, self._is_warm = 0, False
        self.encoder: Encoder | None = None
        """Set once it answers quickly."""
        self.keyframe_lost = threading.Event()
        """Whoever chooses keyframes clears it, and takes the next view wherever it is."""

    @property
    def backlog(self) -> int:
        with self._changed:
            return len(self._views) + self._in_hand + self._deferred

    def submit(self, keyframe: LazyView | SkippedView) -> None:
        self._status.count("keyframes")
        with self._changed:
            self._views.append(keyframe)
            while len(self._views) > self._map_thread.config.queue_size:
                del self._views[least_useful(self._views)]
                self._status.count("dropped")
            self._changed.notify_all()

    def _warm_up_encoder(self) -> None:
        self._is_warm = True
        try:
            if encoder := self._detector.models.encoder:
                warm_up(encoder)
                self.encoder = encoder
        except Exception as error:
            self._status.warn(f"queries understand names only: {first_line(error, 600)}")

    def _obey(self, command: Command) -> None:
        command.in_perception(self._detector)
        if command.starts_anew:
            self.keyframe_lost.set()

    def _work(self, view: LazyView | SkippedView | None) -> None:
        perception = self._detector.perception
        assert isinstance(perception, Perception)
        try:
            result = self._perceive(view) if view else self._idle()
        except Exception as error:  # whatever one view does, the map goes on
            self._status.skip(first_line(error, 600))
            self.keyframe_lost.set()
            result = PerceptionResult()
        if result:
            self._map_thread.submit(result)
        if result.searched:
            _LIBC.malloc_trim(0)
        if not self._is_warm and (result.searched or time.monotonic() - self._last_view_s > _FIRST_VIEW_S):
            self._warm_up_encoder()
        self._deferred, self.idle_s = perception.views.deferred, 0 if result or view else _POLL_S
        for role, cause in perception.problems.items():
            self._status.warn(f"going on without the {role}: {cause}")
        if perception.blindness:
            self._status.warn(perception.blindness)

    def _idle(self) -> PerceptionResult:
        now_s = time.monotonic()
        is_parked = now_s - self._last_motion_s > PAUSE_S
        result = self._detector.use_spare_time(is_parked)
        if not result and is_parked and now_s - self._last_view_s > PAUSE_S and self._detector.use_pause():
            _LIBC.malloc_trim(0)
        return result

    def _perceive(self, keyframe: LazyView | SkippedView) -> PerceptionResult:
        start_s = time.monotonic()
        view = keyframe.decode()
        decoded_s = time.monotonic()
        result = self._detector.perceive(view, is_busy=bool(self._views))
        self._notice_motion(view)
        if result.view:
            self._last_view_s = time.monotonic()
        else:
            self._status.count("redundant")
        if result.searched:
            self.stage_s = {"decode": decoded_s - start_s, "models": self._last_view_s - decoded_s}
        return result

    def _notice_motion(self, view: View) -> None:
        place_m = camera_place_m(check_rigid(view.world_T_camera))
        if np.linalg.norm(place_m - self._places_m.get(view.camera, np.inf)) > _MOTION_M:
            self._places_m[view.camera], self._last_motion_s = place_m, time.monotonic()
