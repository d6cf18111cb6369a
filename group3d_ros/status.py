"""What the node has done and what is wrong, for the log and `/diagnostics`. Any thread may report."""

from __future__ import annotations

import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping

from diagnostic_msgs.msg import DiagnosticStatus, KeyValue

_REMIND_S = 10.0
_COUNTS = ("images", "keyframes", "dropped", "skipped", "redundant", "mapped")


class Status:
    def __init__(self, log: Callable[[str], object]) -> None:
        self._log, self._lock = log, threading.Lock()
        self._counts = Counter(dict.fromkeys(_COUNTS, 0))
        self._problems: dict[str, tuple[float, str]] = {}

    def count(self, what: str) -> None:
        with self._lock:
            self._counts[what] += 1

    def skip(self, cause: str) -> None:
        self.count("skipped")
        self.warn(f"skipped a view: {cause}")

    def warn(self, text: str) -> None:
        """Logged when it first happens, and again every ten seconds while it lasts."""
        kind = re.sub(r"[\d.]+", "", text)
        with self._lock:
            self._forget_old()
            if kind in self._problems:
                return
            self._problems[kind] = time.monotonic(), text
        self._log(text)

    def _forget_old(self) -> None:
        self._problems = {kind: p for kind, p in self._problems.items() if time.monotonic() - p[0] < _REMIND_S}

    def message(self, name: str, gauges: Mapping[str, float]) -> DiagnosticStatus:
        with self._lock:
            self._forget_old()
            problems, values = [text for _, text in self._problems.values()], {**self._counts, **gauges}
        return DiagnosticStatus(
            name=name,
            level=DiagnosticStatus.WARN if problems else DiagnosticStatus.OK,
            message=" | ".join(problems) or "mapping",
            values=[KeyValue(key=key, value=str(round(value, 3))) for key, value in values.items()],
        )
