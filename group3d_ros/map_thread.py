"""The thread that owns the map. It merges periodically, and does what others ask of the map in between."""

from __future__ import annotations

import contextlib
import queue
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from typing import Any

from group3d.config import NodeConfig
from group3d.config.mapping import MapSettings
from group3d.errors import ViewError, first_line
from group3d.perception.pipeline import PerceptionResult
from group3d.snapshot import Snapshot
from group3d.types import LazyView
from group3d_ros.inputs.corrections import Corrections
from group3d_ros.outputs.publishers import Outputs
from group3d_ros.status import Status
from group3d_ros.storage import Storage


class MapThread:
    """A reset or a load starts a new epoch, and findings from an earlier one are thrown away."""

    def __init__(self, config: NodeConfig, status: Status, corrections: Corrections, outputs: Outputs) -> None:
        self.config, self._status, self._corrections, self._outputs = config, status, corrections, outputs
        self.storage = Storage(config, status.inform)
        self.scene = self.storage.open(config)
        self.snapshot = Snapshot(frame=self.scene.frame)
        self.epoch, self.merge_s = 0, 0.0
        self.on_new_map: Callable[[], None] = lambda: None
        self.submitted = self.merged = 0
        self._results: queue.SimpleQueue[tuple[int, LazyView | None, PerceptionResult]] = queue.SimpleQueue()
        self._jobs: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = queue.SimpleQueue()
        self._stale, self._ended = True, threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    @property
    def settings(self) -> NodeConfig:
        """The node's, with those that its map brought along."""
        return self.config.model_copy(update=self.scene.config.model_dump(include=set(MapSettings.model_fields)))

    def submit(self, epoch: int, lazy_view: LazyView | None, result: PerceptionResult) -> None:
        self.submitted += result.view is not None
        self._results.put((epoch, lazy_view and replace(lazy_view, read=None), result))  # type: ignore[arg-type]

    def call(self, job: Callable[[], Any]) -> Future[Any]:
        """Run `job` on the map's thread. Its result is there once the map that follows from it is published."""
        future: Future[Any] = Future()
        self._jobs.put((job, future))
        return future

    def stop(self) -> None:
        """Waits for the last save, also when called again after a signal broke into it."""
        self._jobs.put(None)
        self._ended.wait()  # a join that was interrupted once would not wait again
        self._thread.join()

    # Jobs for `call`:

    def reset(self) -> str:
        remark = self.storage.set_aside(self.scene)
        wanted = self.scene.vocabulary.wanted
        self.scene.clear()
        self.scene.vocabulary.want(wanted)
        return "the map is empty" + (self._start_over() or remark)

    def load(self, path: Path) -> str:
        scene = self.storage.load(path, self.config)
        remark, self.scene = self.storage.set_aside(self.scene), scene
        return f"loaded {path.name}, with {len(scene)} keyframes" + (self._start_over() or remark)

    def save(self, path: Path) -> str:
        return f"saved {path.name}" + self.storage.save(self.scene, path)

    def want(self, names: list[str]) -> None:
        self.scene.vocabulary.want(names)
        self.storage.unsaved = True

    def reconfigure(self, settings: dict[str, Any]) -> None:
        self.scene.reconfigure(**settings)
        self._touch()

    def _start_over(self) -> str:
        """Returns a remark on where the earlier map is."""
        self.epoch += 1
        self._corrections.forget()
        self.on_new_map()
        self._touch()
        with self._surviving("saving"):
            return self.storage.save_if_due(self.scene, 0)
        return ""

    def _touch(self) -> None:
        self._stale = self.storage.unsaved = True

    def _run(self) -> None:
        try:
            self._serve()
        finally:
            self._ended.set()

    def _serve(self) -> None:
        self._step()
        while True:
            try:
                pending_call = self._jobs.get(timeout=self.config.update_period_s)
            except queue.Empty:
                self._step()
                continue
            self._step(publish=pending_call is not None)
            if pending_call is None:
                break
            self._do(*pending_call)
        with self._surviving("the last save"):
            self.storage.save_if_due(self.scene, 0)

    def _do(self, job: Callable[[], Any], future: Future[Any]) -> None:
        try:
            result = job()
        except Exception as error:
            future.set_exception(error)
        else:
            self._step()
            future.set_result(result)

    def _step(self, publish: bool = True) -> None:
        batch, start_s = [self._results.get() for _ in range(self._results.qsize())], time.monotonic()
        with self._surviving("a correction"):
            if self._corrections.apply(self.scene):
                self._touch()
        for epoch, lazy_view, result in batch:
            if epoch == self.epoch:
                with self._surviving("adding a view"):
                    self._take_in(lazy_view, result)
        if publish:
            with self._surviving("a merge"):  # out of GPU memory, say; the last good map stays published
                if self._stale:
                    self.snapshot, self._stale = self.scene.snapshot(), False
                    self.merge_s = time.monotonic() - start_s
                self._outputs.publish(self.snapshot, self.settings)
            with self._surviving("saving"):
                self.storage.save_if_due(self.scene, self.config.save_period_s)
        self.merged += sum(result.view is not None for *_, result in batch)

    def _take_in(self, lazy_view: LazyView | None, result: PerceptionResult) -> None:
        self._touch()
        if not (lazy_view and result.view):
            result.apply(self.scene)
            return
        result.view, self.scene.frame = self._corrections.corrected(result.view, lazy_view.camera), lazy_view.frame
        try:
            result.apply(self.scene, lazy_view.camera)
        except ViewError as error:
            self._status.skip(str(error))
            return
        self._status.count("mapped")
        self._outputs.show(result.view, result.masks, lazy_view.camera)

    @contextlib.contextmanager
    def _surviving(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._status.warn(f"{what} failed: {first_line(error)}")
