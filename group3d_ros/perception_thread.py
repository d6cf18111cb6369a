"""The threads before the map: one completes views with depth and poses, the other owns the models."""

from __future__ import annotations

import copy
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from itertools import filterfalse

from group3d.depth.reconstructor import Reconstructor
from group3d.errors import first_line
from group3d.geometry.transforms import motion
from group3d.models.stack import Models
from group3d.perception.pipeline import Perception, PerceptionResult, checked_labels
from group3d.query.meaning import Encoder, warm_up
from group3d.types import LazyView
from group3d_ros.map_thread import MapThread
from group3d_ros.status import Status

_IDLE_S = 0.2
_PAUSE_S = 2.0  # after this long without a view, no neighbour is waited for
_ARRIVING = 16


def least_useful(lazy_views: Sequence[LazyView]) -> int:
    """The keyframe whose loss leaves the smallest gap in its camera's path. Never a camera's newest."""
    gaps = {}
    for camera in {lazy_view.camera for lazy_view in lazy_views}:
        own = [
            (i, s.world_T_camera)
            for i, s in enumerate(lazy_views)
            if s.camera == camera and s.world_T_camera is not None
        ]
        for (_, before), (index, _), (_, after) in zip(own, own[1:], own[2:], strict=False):
            gaps[index] = sum(motion(before, after))  # a metre moved changes the view about as much as a radian turned
    return min(gaps, key=gaps.__getitem__, default=0)


class PerceptionThread:
    def __init__(
        self,
        map_thread: MapThread,
        models: Models,
        reconstructor: Reconstructor,
        status: Status,
        lost: Callable[[], None],
    ) -> None:
        self._map_thread, self._models, self._reconstructor = map_thread, models, reconstructor
        self._status, self._lost = status, lost
        self.stage_s = {"decode": 0.0, "models": 0.0}
        self.encoder: Encoder | None = None
        """Set once it answers quickly."""
        self._changed = threading.Condition()  # guards the fields below
        self._arriving: deque[LazyView] = deque()
        self._waiting: list[LazyView] = []
        self._holding = self._in_hand = self._stopped = False
        self._frame, self._scene_config, self._labels = "", map_thread.scene.config, dict[str, None]()
        self._restart()
        self._perception = self._new_perception()
        map_thread.on_new_map = self._restart
        self._threads = [threading.Thread(target=run, daemon=True) for run in (self._complete, self._perceive)]
        for thread in self._threads:
            thread.start()

    @property
    def backlog(self) -> int:
        """Keyframes that are not in the published map yet."""
        with self._changed:
            own = len(self._waiting) + (self._holding or bool(self._arriving)) + self._in_hand
            return own + self._map_thread.submitted - self._map_thread.merged

    def submit(self, lazy_view: LazyView) -> None:
        with self._changed:
            self._frame = self._frame or lazy_view.frame
            if lazy_view.frame == self._frame:
                self._arriving.append(lazy_view)
            elif lazy_view.role != "support":
                self._status.skip(
                    f"its pose is in {lazy_view.frame!r}, the map in {self._frame!r}; call ~/reset to start anew"
                )
            if len(self._arriving) > _ARRIVING:  # tracking cannot keep up, so it gets a lower rate
                del self._arriving[min(range(_ARRIVING), key=self._spacing)]
            self._changed.notify_all()

    def add_labels(self, labels: Sequence[str]) -> None:
        """Raises InputError for an unusable name. The names outlast a reset."""
        with self._changed:
            names = checked_labels(labels, len(self._perception.names | self._labels), self._scene_config)
            self._labels = self._labels | dict.fromkeys(names)
        if names:
            self._map_thread.call(lambda: self._map_thread.want(names))

    def stop(self, wait: bool) -> None:
        with self._changed:
            self._stopped = True
            self._changed.notify_all()
        for thread in self._threads * wait:
            thread.join()

    def _spacing(self, index: int) -> tuple[bool, int]:
        lazy_views = self._arriving
        return lazy_views[index].role == "keyframe", abs(
            lazy_views[index + 1].stamp_ns - lazy_views[index - 1].stamp_ns
        )

    def _restart(self) -> None:
        """Take up the keeper's present map. It calls this on its own thread."""
        with self._changed:
            scene, self._epoch = self._map_thread.scene, self._map_thread.epoch
            self._frame, self._scene_config = scene.frame if len(scene) else "", scene.config
            self._vocabulary = copy.deepcopy(scene.vocabulary)
            self._labels = dict.fromkeys(filterfalse(scene.config.ignores, scene.vocabulary.wanted))
            self._arriving.clear()
            self._waiting.clear()
        self._lost()

    def _new_perception(self) -> Perception:
        perception = Perception(self._scene_config, self._models)
        perception.resume(self._vocabulary)
        return perception

    def _complete(self) -> None:
        own_epoch = self._epoch
        while not self._stopped:
            with self._changed:
                self._changed.wait_for(lambda: self._arriving or self._stopped, _PAUSE_S)
                lazy_view, epoch = self._arriving.popleft() if self._arriving else None, self._epoch
                self._holding |= lazy_view is not None
            if epoch != own_epoch:
                own_epoch = epoch
                self._reconstructor.reset()
            try:
                ready = self._reconstructor.push(lazy_view) if lazy_view else self._reconstructor.flush()
            except Exception as error:
                self._status.skip(first_line(error, 600))
                ready = []
            with self._changed:
                self._holding = lazy_view is not None and ready[-1:] != [lazy_view]
                for keyframe in ready if epoch == self._epoch else ():
                    self._enqueue(keyframe)

    def _enqueue(self, keyframe: LazyView) -> None:
        self._status.count("keyframes")
        self._waiting.append(keyframe)
        while len(self._waiting) > self._map_thread.config.queue_size:
            del self._waiting[least_useful(self._waiting)]
            self._status.count("dropped")
        self._changed.notify_all()

    def _perceive(self) -> None:
        own_epoch = self._epoch
        self._prepare_queries()
        while not self._stopped:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._stopped, _IDLE_S)
                lazy_view, epoch = self._waiting.pop(0) if self._waiting else None, self._epoch
                self._in_hand = lazy_view is not None
                if epoch != own_epoch:
                    self._perception, own_epoch = self._new_perception(), epoch
            result = self._look_at(lazy_view)
            with self._changed:
                if result.view or result.late or result.groups is not None:
                    self._map_thread.submit(epoch, lazy_view, result)
                self._in_hand = False
            for role, cause in self._perception.problems.items():
                self._status.warn(f"going on without the {role}: {cause}")
            if blindness := self._perception.blindness:
                self._status.warn(blindness)

    def _prepare_queries(self) -> None:
        try:
            if self._models.encoder:
                warm_up(self._models.encoder)
        except Exception as error:
            self._status.warn(f"queries understand names only: {first_line(error, 600)}")
        else:
            self.encoder = self._models.encoder

    def _look_at(self, lazy_view: LazyView | None) -> PerceptionResult:
        try:
            self._perception.add_labels(self._labels.keys() - self._perception.names.keys())
            if lazy_view is None:
                return self._perception.catch_up()
            start_s = time.monotonic()
            view = lazy_view.read()
            read_s = time.monotonic()
            result = self._perception.process(view, self._map_thread.snapshot.objects)
        except Exception as error:  # whatever one view does, the map goes on
            self._status.skip(first_line(error, 600))
            self._lost()
            return PerceptionResult()
        if result.view is None:
            self._status.count("redundant")
        else:
            self.stage_s = {"decode": read_s - start_s, "models": time.monotonic() - read_s}
        return result
