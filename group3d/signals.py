"""The signals that ask a program to stop."""

from __future__ import annotations

import contextlib
import signal
from collections.abc import Callable, Iterator
from typing import Any


def on_stop_signals(handler: Callable[[int, Any], None] | signal.Handlers) -> dict[int, Any]:
    """Handle Ctrl-C, a kill and a closed terminal, which `nohup` has waived. Returns the earlier handlers."""
    numbers = [signal.SIGINT, signal.SIGTERM]
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        numbers.append(signal.SIGHUP)
    return {number: signal.signal(number, handler) for number in numbers}


def interrupt_once(number: int, frame: object) -> None:
    """Ctrl-C under `ros2 launch` arrives twice, and the second must not break into the clean-up."""
    on_stop_signals(signal.SIG_IGN)
    raise KeyboardInterrupt


@contextlib.contextmanager
def deferred_stop() -> Iterator[list[int]]:
    """Within it, a signal is only added to the list, so that the work can stop where the map is whole."""
    received: list[int] = []
    earlier = on_stop_signals(lambda number, frame: received.append(number))
    try:
        yield received
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
