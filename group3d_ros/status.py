"""What the node has done and what is wrong, for the log and `/diagnostics`. Any thread may report."""

from __future__ import annotations

import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from diagnostic_msgs.msg import DiagnosticStatus, KeyValue

_REMIND_S = 10.0
_COUNTS = ("images", "keyframes", "dropped", "skipped", "redundant", "mapped")
_KINDS = 30  # of problems and of causes; a broken source can give endless different ones


def _kind(text: str) -> str:
    """The text without its measurements."""
    return re.sub(r"(?<![\w/])-?\d[\d.]*", "#", text)


class Status:
    def __init__(self, log: Callable[[str], object], inform: Callable[[str], object] | None = None) -> None:
        self._log, self.inform, self._lock = log, inform or log, threading.Lock()
        self._counts = Counter(dict.fromkeys(_COUNTS, 0))
        self._causes: Counter[str] = Counter()
        self._problems: dict[str, tuple[float, str]] = {}
        self._inputs: Mapping[str, float] = {}
        self._notes: Sequence[str] = ()

    def count(self, what: str) -> None:
        with self._lock:
            self._counts[what] += 1

    def skip(self, cause: str) -> None:
        key = f"skipped: {_kind(cause.partition(';')[0])[:120]}"
        with self._lock:
            self._counts["skipped"] += 1
            self._causes[key if key in self._causes or len(self._causes) < _KINDS else "skipped: other causes"] += 1
        self.warn(f"skipped a view: {cause}")

    def warn(self, text: str) -> None:
        """Logged when it first happens, and again every ten seconds while it lasts."""
        with self._lock:
            self._forget_old()
            if _kind(text) in self._problems or len(self._problems) >= _KINDS:
                return
            self._problems[_kind(text)] = time.monotonic(), text
        self._log(text)

    def observe(self, inputs: Mapping[str, float], notes: Sequence[str]) -> None:
        """The inputs' rates and skew, and what is worth knowing of them though it is no problem."""
        self._inputs, self._notes = inputs, notes

    def _forget_old(self) -> None:
        self._problems = {kind: p for kind, p in self._problems.items() if time.monotonic() - p[0] < _REMIND_S}

    def message(self, name: str, gauges: Mapping[str, float]) -> DiagnosticStatus:
        with self._lock:
            self._forget_old()
            problems = [text for _, text in self._problems.values()]
            values = {**self._counts, **gauges, **self._inputs, **self._causes}
        return DiagnosticStatus(
            name=name,
            level=DiagnosticStatus.WARN if problems else DiagnosticStatus.OK,
            message=" | ".join([*(problems or ["mapping"]), *self._notes]),
            values=[KeyValue(key=key, value=str(round(value, 3))) for key, value in values.items()],
        )
