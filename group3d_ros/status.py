"""What the node has done and what is wrong, for the log and `/diagnostics`. Any thread may report."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from cachetools import TTLCache

from group3d.errors import kind_of

_REMIND_S = 10.0
_COUNTS = ("images", "keyframes", "dropped", "skipped", "redundant", "mapped")
_KINDS = 30  # of problems and of causes; a broken source can give endless different ones


class Report(NamedTuple):
    problems: Sequence[str]
    notes: Sequence[str]
    values: Mapping[str, float]


class Status:
    def __init__(self, log: Callable[[str], object], inform: Callable[[str], object] | None = None) -> None:
        self._log, self.inform, self._lock = log, inform or log, threading.Lock()
        self._counts = Counter(dict.fromkeys(_COUNTS, 0))
        self._causes: Counter[str] = Counter()
        self._problems: TTLCache[str, str] = TTLCache(_KINDS, _REMIND_S)
        self._inputs: Mapping[str, float] = {}
        self._notes: Sequence[str] = ()

    def count(self, what: str) -> None:
        with self._lock:
            self._counts[what] += 1

    def skip(self, cause: str) -> None:
        key = f"skipped: {kind_of(cause.partition(';')[0])[:120]}"
        with self._lock:
            self._counts["skipped"] += 1
            self._causes[key if key in self._causes or len(self._causes) < _KINDS else "skipped: other causes"] += 1
        self.warn(f"skipped a view: {cause}")

    def warn(self, text: str) -> None:
        """Logged when it first happens, and again every ten seconds while it lasts."""
        with self._lock:
            if kind_of(text) in self._problems or len(self._problems) >= _KINDS:
                return
            self._problems[kind_of(text)] = text
        self._log(text)

    def observe(self, inputs: Mapping[str, float], notes: Sequence[str]) -> None:
        """The inputs' rates and skew, and what is worth knowing of them though it is no problem."""
        self._inputs, self._notes = inputs, notes

    def report(self, gauges: Mapping[str, float]) -> Report:
        with self._lock:
            problems = list(self._problems.values())
            return Report(problems, self._notes, {**self._counts, **gauges, **self._inputs, **self._causes})
