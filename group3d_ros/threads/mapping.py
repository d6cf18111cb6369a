"""The thread that owns the map. It integrates what comes, in order, and merges, publishes and saves periodically."""

from __future__ import annotations

import contextlib
import queue
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Protocol

from group3d.camera.correction import PoseCorrection
from group3d.config import NodeConfig
from group3d.config.mapping import MapSettings
from group3d.detector import Detector
from group3d.errors import ViewError, first_line
from group3d.perception.pipeline import PerceptionResult
from group3d.scene_map import SceneMap
from group3d.snapshot import Snapshot
from group3d.types import Mask, View
from group3d_ros.status import Status
from group3d_ros.storage import Storage
from group3d_ros.threads.commands import Command
from group3d_ros.threads.hysteresis import Hysteresis


class Publisher(Protocol):
    def show(self, view: View, masks: Sequence[Mask]) -> None: ...

    def publish(self, snapshot: Snapshot, config: NodeConfig) -> None: ...


class MapThread:
    def __init__(
        self, detector: Detector, config: NodeConfig, status: Status, storage: Storage, publisher: Publisher
    ) -> None:
        self.detector, self.config, self._status = detector, config, status
        self.storage, self._publisher = storage, publisher
        self.snapshot, self.merge_s = Snapshot(frame=self.scene.frame), 0.0
        self._merged, self._hysteresis = self.snapshot, Hysteresis()
        self._submitted = self._integrated = self._published = self.unjudged_crops = 0
        self._queue: queue.SimpleQueue[PerceptionResult | PoseCorrection | Command | None] = queue.SimpleQueue()
        self._stale, self._ended = True, threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    @property
    def scene(self) -> SceneMap:
        return self.detector.map

    @property
    def settings(self) -> NodeConfig:
        """The node's, with those that its map brought along."""
        return self.config.model_copy(update=self.scene.config.model_dump(include=set(MapSettings.model_fields)))

    @property
    def backlog(self) -> int:
        return self._submitted - self._published

    def start(self) -> None:
        self._thread.start()

    def submit(self, result: PerceptionResult) -> None:
        self._submitted += bool(result.view or result.searched)
        self._queue.put(result)

    def send(self, command: Command | PoseCorrection) -> None:
        self._queue.put(command)

    def stop(self) -> None:
        """Waits for the last save, also when called again after a signal broke into it."""
        self._queue.put(None)
        self._ended.wait()  # a join that was interrupted once would not wait again
        self._thread.join()

    # For commands:

    def touch(self) -> None:
        self._stale = self.storage.unsaved = True

    def replace_map(self, scene: SceneMap | None) -> str:
        """By another, or by an empty one with the same added labels. Returns a remark on where the earlier one is."""
        remark = self.storage.set_aside(self.scene)
        if scene is None:
            wanted = self.scene.vocabulary.wanted
            self.scene.clear()
            self.scene.vocabulary.want(wanted)
        else:
            self.detector.map = scene
        self.touch()
        with self._surviving("saving"):
            return self.storage.save_if_due(self.scene, 0) or remark
        return remark

    def _run(self) -> None:
        try:
            while self._take_until(time.monotonic() + self.config.update_period_s):
                self._publish()
            self._publish()
            with self._surviving("the last save"):
                self.storage.save_if_due(self.scene, 0)
        finally:
            self._ended.set()

    def _take_until(self, deadline_s: float) -> bool:
        """Takes at least what waits now. Returns False when it is told to stop."""
        waiting = self._queue.qsize()
        with contextlib.suppress(queue.Empty):
            while (left_s := deadline_s - time.monotonic()) > 0 or waiting > 0:
                item, waiting = self._queue.get(timeout=max(0, left_s)), waiting - 1
                if item is None:
                    return False
                if isinstance(item, Command):
                    self._obey(item)
                elif isinstance(item, PoseCorrection):
                    self.detector.correct(item)
                else:
                    self.integrate(item)
        return True

    def integrate(self, result: PerceptionResult) -> None:
        self.touch()
        self._integrated += bool(result.view or result.searched)
        reported = set(self.scene.masks_without_depth)
        with self._surviving("adding a view"):
            try:
                self.detector.integrate(result)
            except ViewError as error:
                self._status.skip(str(error))
                return
            for label in self.scene.masks_without_depth.keys() - reported:
                self._status.inform(f"a mask of {label!r} had too little depth to be placed; further ones are counted")
            if result.view:
                self._status.count("mapped")
            if result.searched:
                self._publisher.show(result.searched, result.masks)

    def _obey(self, command: Command) -> None:
        self._correct()
        try:
            answer = command.in_map(self)
        except Exception as error:
            command.done.set_exception(error)
        else:
            if command.changes_objects:
                self._hysteresis = Hysteresis()
            self._publish()
            command.done.set_result(answer)

    def _correct(self) -> None:
        with self._surviving("a correction"):
            if self.detector.apply_corrections():
                self._status.count("corrections")
                self.touch()

    def _publish(self) -> None:
        start_s = time.monotonic()
        self._correct()
        with self._surviving("a merge"):  # out of GPU memory, say; the last good map stays published
            if self._stale:
                self.detector.update()
                self._merged, self._stale = self.scene.snapshot(), False
                self.merge_s = time.monotonic() - start_s
            self.snapshot = self._hysteresis.steadied(self._merged, self.scene.config.least_score, start_s)
            self._publisher.publish(self.snapshot, self.settings)
        with self._surviving("saving"):
            self.storage.save_if_due(self.scene, self.config.save_period_s)
        self.unjudged_crops, self._published = self.detector.unjudged_crops, self._integrated

    @contextlib.contextmanager
    def _surviving(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._status.warn(f"{what} failed: {first_line(error)}")
