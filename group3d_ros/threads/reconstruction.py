"""The thread that gives views the depth and poses that they lack."""

from __future__ import annotations

from group3d.detector import Detector
from group3d.errors import first_line
from group3d.types import LazyView, SkippedView
from group3d_ros.status import Status
from group3d_ros.threads.commands import Command
from group3d_ros.threads.perception import PerceptionThread
from group3d_ros.threads.stage import StageThread

_MAX_VIEWS = 16


class ReconstructionThread(StageThread):
    idle_s = 2.0  # after this long without a view, no neighbour is waited for

    def __init__(self, detector: Detector, status: Status, perception: PerceptionThread) -> None:
        super().__init__(detector, status, perception)
        self._perception, self._holding = perception, False

    @property
    def backlog(self) -> int:
        """1 while it has keyframes. How many is known only once they leave."""
        with self._changed:
            return int(self._holding or self._in_hand or bool(self._views))

    def submit(self, view: LazyView) -> None:
        with self._changed:
            self._views.append(view)
            if len(self._views) > _MAX_VIEWS:  # tracking cannot keep up, so it gets a lower rate
                del self._views[min(range(_MAX_VIEWS), key=self._worth)]
            self._changed.notify_all()

    def _worth(self, index: int) -> tuple[bool, int]:
        before, after = self._views[index - 1], self._views[index + 1]
        assert isinstance(before, LazyView) and isinstance(after, LazyView)
        return self._views[index].role == "keyframe", abs(after.stamp_ns - before.stamp_ns)

    def _obey(self, command: Command) -> None:
        command.in_reconstruction(self._detector)
        if command.starts_anew:
            self.drop_views()
            self._perception.drop_views()
            self._holding = False

    def _work(self, view: LazyView | SkippedView | None) -> None:
        reconstructor = self._detector.reconstructor
        try:
            ready = reconstructor.push(view) if view else reconstructor.flush()
        except Exception as error:
            self._status.skip(first_line(error, 600))
            ready = []
        for keyframe in ready:
            self._perception.submit(keyframe)
        self._holding = view is not None and ready[-1:] != [view]
