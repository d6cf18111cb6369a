"""What the two threads before the map share."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections import deque
from typing import Protocol

from group3d.detector import Detector
from group3d.types import LazyView, SkippedView
from group3d_ros.status import Status
from group3d_ros.threads.commands import Command


class NextStage(Protocol):
    def send(self, command: Command) -> None: ...


class StageThread(ABC):
    """Takes commands first, then views, and does its idle work when neither has come for `idle_s`."""

    idle_s: float

    def __init__(self, detector: Detector, status: Status, next_stage: NextStage) -> None:
        self._detector, self._status, self._next = detector, status, next_stage
        self._changed = threading.Condition()  # guards the fields below
        self._commands: deque[Command] = deque()
        self._views: list[LazyView | SkippedView] = []
        self._in_hand = self._stopped = False
        self._thread = threading.Thread(target=self._run, daemon=True)

    @abstractmethod
    def _obey(self, command: Command) -> None: ...

    @abstractmethod
    def _work(self, view: LazyView | SkippedView | None) -> None: ...

    def start(self) -> None:
        self._thread.start()

    def send(self, command: Command) -> None:
        with self._changed:
            self._commands.append(command)
            self._changed.notify_all()

    def stop(self, wait: bool) -> list[Command]:
        """Returns the commands that it did not get to."""
        with self._changed:
            self._stopped, left = True, list(self._commands)
            self._commands.clear()
            self._changed.notify_all()
        if wait:
            self._thread.join()
        return left

    def drop_views(self) -> None:
        with self._changed:
            self._views.clear()

    def _run(self) -> None:
        while True:
            with self._changed:
                self._in_hand = False
                self._changed.wait_for(lambda: self._commands or self._views or self._stopped, self.idle_s)
                if self._stopped:
                    return
                command = self._commands.popleft() if self._commands else None
                view = self._views.pop(0) if self._views and not command else None
                self._in_hand = view is not None
            if command:
                self._pass_on(command)
            else:
                self._work(view)

    def _pass_on(self, command: Command) -> None:
        try:
            self._obey(command)
        except Exception as error:
            command.done.set_exception(error)
        else:
            self._next.send(command)
