"""Two threads off the executor: one owns the models, the other the map. So a slow model delays no merge."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from group3d.config import NodeConfig
from group3d.errors import ViewError, first_line
from group3d.geometry.transforms import motion
from group3d.models.stack import Models
from group3d.perception.pipeline import Findings, Perception, checked_labels
from group3d.scene_map import SceneMap
from group3d.types import SceneObject
from group3d_ros.inputs import Keyframe
from group3d_ros.status import Status

_IDLE_S = 0.2


@dataclass(frozen=True)
class Snapshot:
    """The map at one moment. Never changed, so any thread may read it."""

    objects: Sequence[SceneObject] = ()
    groups: Mapping[str, str] = field(default_factory=dict)
    frame: str = "map"


def least_useful(keyframes: Sequence[Keyframe]) -> int:
    """The keyframe whose loss leaves the smallest gap in the camera's path. Never the newest."""
    poses = [keyframe.capture.world_T_camera for keyframe in keyframes]
    # A metre moved changes the view about as much as a radian turned.
    return min(range(1, len(poses) - 1), key=lambda i: sum(motion(poses[i - 1], poses[i + 1])), default=0)


class Workers:
    """A reset starts a new epoch, and work from an earlier one is thrown away."""

    def __init__(
        self,
        config: NodeConfig,
        models: Models,
        status: Status,
        publish: Callable[[Snapshot], None],
        lost: Callable[[], None],
    ) -> None:
        self._config, self._models, self._status, self._publish, self._lost = config, models, status, publish, lost
        self._perception, self._scene = Perception(config, models), SceneMap(config)
        self.snapshot = Snapshot()
        self._changed = threading.Condition()  # guards the fields below
        self._waiting: list[Keyframe] = []
        self._labels: dict[str, None] = {}
        self._epoch, self._frame, self._in_hand, self._stopped = 0, "", 0, False
        self._findings: queue.SimpleQueue[tuple[int, Findings]] = queue.SimpleQueue()
        self._threads = [threading.Thread(target=run, daemon=True) for run in (self._perceive, self._merge)]
        for thread in self._threads:
            thread.start()

    @property
    def backlog(self) -> int:
        """Keyframes that are not in the published map yet."""
        with self._changed:
            return len(self._waiting) + self._in_hand

    def submit(self, keyframe: Keyframe) -> None:
        with self._changed:
            self._frame = self._frame or keyframe.frame
            if keyframe.frame != self._frame:
                self._status.skip(
                    f"its pose is in {keyframe.frame!r}, the map in {self._frame!r}; call ~/reset to start anew"
                )
                return
            self._status.count("keyframes")
            self._waiting.append(keyframe)
            if len(self._waiting) > self._config.queue_size:
                del self._waiting[least_useful(self._waiting)]
                self._status.count("dropped")
            self._changed.notify_all()

    def add_labels(self, labels: Sequence[str]) -> None:
        """Raises InputError for an unusable name. The names outlast a reset."""
        with self._changed:
            known = len(self._perception.names | self._labels)
            self._labels = self._labels | dict.fromkeys(checked_labels(labels, known, self._config))

    def reset(self) -> None:
        with self._changed:
            self._epoch, self._frame, self._waiting = self._epoch + 1, "", []
            self.snapshot = Snapshot(frame=self.snapshot.frame)
            self._publish(self.snapshot)

    def republish(self) -> None:
        with self._changed:
            self._publish(self.snapshot)

    def stop(self, wait: bool) -> None:
        with self._changed:
            self._stopped = True
            self._changed.notify_all()
        for thread in self._threads * wait:
            thread.join()

    def _perceive(self) -> None:
        own_epoch = 0
        while not self._stopped:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._stopped, _IDLE_S)
                keyframe, epoch = self._waiting.pop(0) if self._waiting else None, self._epoch
                self._in_hand += keyframe is not None
            if epoch != own_epoch:
                self._perception, own_epoch = Perception(self._config, self._models), epoch
            findings = self._look_at(keyframe)
            if findings.view or findings.late or findings.groups is not None:
                self._findings.put((epoch, findings))
            with self._changed:
                self._in_hand -= keyframe is not None and findings.view is None
            for role, cause in self._perception.problems.items():
                self._status.warn(f"going on without the {role}: {cause}")

    def _look_at(self, keyframe: Keyframe | None) -> Findings:
        try:
            self._perception.add_labels(self._labels.keys() - self._perception.names.keys())
            if keyframe is None:
                return self._perception.catch_up()
            findings = self._perception.process(keyframe.decode(self._config.rectified), self.snapshot.objects)
        except Exception as error:  # whatever one view does, the map goes on
            self._status.skip(first_line(error, 600))
            self._lost()
            return Findings()
        if findings.view is None:
            self._status.count("redundant")
        return findings

    def _merge(self) -> None:
        own_epoch = 0
        while True:
            with self._changed:
                if self._changed.wait_for(lambda: self._stopped, self._config.update_period_s):
                    return
                batch, epoch = [self._findings.get() for _ in range(self._findings.qsize())], self._epoch
            if epoch != own_epoch:
                own_epoch = epoch
                self._scene.clear()
            objects = self._fuse([findings for born, findings in batch if born == epoch])
            with self._changed:
                if objects is not None and epoch == self._epoch and not self._stopped:
                    self.snapshot = Snapshot(
                        objects, self._scene.vocabulary.group_names(), self._frame or self.snapshot.frame
                    )
                    self._publish(self.snapshot)
                self._in_hand -= sum(findings.view is not None for _, findings in batch)

    def _fuse(self, batch: list[Findings]) -> Sequence[SceneObject] | None:
        try:
            for findings in batch:
                try:
                    findings.apply(self._scene)
                    if findings.view:
                        self._status.count("mapped")
                except ViewError as error:
                    self._status.skip(str(error))
            return self._scene.update() if batch else None
        except Exception as error:  # out of GPU memory, say; the last good map stays published
            self._status.warn(f"a merge failed: {first_line(error)}")
            return None
