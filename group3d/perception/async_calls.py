"""Calls to the LLM, which may be slow and may fail without stopping the map."""

from __future__ import annotations

import logging
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

from group3d.errors import first_line

T = TypeVar("T")
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Call:
    role: str
    future: Future[Any]
    then: Callable[[Any], None]


class AsyncCalls:
    """With `threads` at 0 a call runs at once: a local model would only fight the segmenter for the same cores."""

    def __init__(self, threads: int) -> None:
        self._pool = ThreadPoolExecutor(threads + 1, "group3d-llm") if threads else None  # one more for the grouper
        self._open: list[_Call] = []
        self.problems: dict[str, str] = {}
        """For each role whose latest call failed, why."""

    def pending(self, role: str) -> int:
        return sum(pending_call.role == role for pending_call in self._open)

    def start(self, role: str, call: Callable[[], T], then: Callable[[T], None]) -> None:
        future: Future[T] = self._pool.submit(call) if self._pool else Future()
        if not self._pool:
            try:
                future.set_result(call())
            except Exception as error:
                future.set_exception(error)
        self._open.append(_Call(role, future, then))

    def collect(self, wait: bool, role: str) -> None:
        """Hand over, on this thread, the results that are there."""
        for pending_call in [
            pending_call
            for pending_call in self._open
            if pending_call.role == role and (wait or pending_call.future.done())
        ]:
            self._open.remove(pending_call)
            try:
                pending_call.then(pending_call.future.result())
                self.problems.pop(pending_call.role, None)
            except Exception as error:
                self.report(pending_call.role, error)

    def report(self, role: str, error: Exception) -> None:
        if role not in self.problems:
            logger.warning("going on without the %s: %s", role, first_line(error, 600))
        self.problems[role] = first_line(error, 600)
