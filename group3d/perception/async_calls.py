"""Calls to the LLM, which may be slow and may fail without stopping the map."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

from group3d.errors import first_line

T = TypeVar("T")
logger = logging.getLogger(__name__)


@dataclass(eq=False)
class _Call:
    role: str
    call: Callable[[], Any]
    then: Callable[[Any], None]
    future: Future[Any] | None = None
    """None while it is put off."""

    def run(self) -> Future[Any]:
        if not self.future:
            self.future = Future()
            try:
                self.future.set_result(self.call())
            except Exception as error:
                self.future.set_exception(error)
        return self.future


class AsyncCalls:
    """Unless it `is_remote`, a call runs at once: a local model would only fight the segmenter for the same cores.

    Calls of the roles `put_off` run only in `run_put_off`, or when they are waited for.
    """

    def __init__(self, requests: int, is_remote: bool, put_off: Collection[str] = ()) -> None:
        self._requests = requests
        self._pool = ThreadPoolExecutor(requests + 1, "group3d-llm") if is_remote else None  # one more for the grouper
        self._put_off, self._open = put_off, list[_Call]()
        self.problems: dict[str, str] = {}
        """For each role whose latest call failed, why."""

    def pending(self, role: str) -> int:
        return sum(each.role == role for each in self._open)

    def is_full(self, role: str) -> bool:
        """Of calls that are put off, one is enough: each costs as much as several views."""
        return self.pending(role) >= (1 if self.is_put_off(role) else self._requests)

    def is_put_off(self, role: str) -> bool:
        return role in self._put_off

    def start(self, role: str, call: Callable[[], T], then: Callable[[T], None]) -> None:
        self._open.append(new := _Call(role, call, then))
        if self.is_put_off(role):
            return
        new.future = self._pool.submit(call) if self._pool else new.run()

    def run_put_off(self) -> bool:
        """Runs the oldest. Returns whether there was one."""
        oldest = next((each for each in self._open if not each.future), None)
        return bool(oldest and oldest.run())

    def collect(self, wait: bool, role: str) -> None:
        """Hand over, on this thread, the results that are there."""
        own = [each for each in self._open if each.role == role]
        for each in [each for each in own if wait or (each.future and each.future.done())]:
            self._open.remove(each)
            try:
                each.then(each.run().result())
                self.problems.pop(role, None)
            except Exception as error:
                self.report(role, error)

    def report(self, role: str, error: Exception) -> None:
        if role not in self.problems:
            logger.warning("going on without the %s: %s", role, first_line(error, 600))
        self.problems[role] = first_line(error, 600)
