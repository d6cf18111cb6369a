"""The one place that sees the clock jump back, as when a bag loops or a simulation restarts, and issues runs."""

from __future__ import annotations

from collections.abc import Callable

from group3d.types import new_run

_JUMP_NS = 1_000_000_000
Clear = Callable[[], None]


def _is_jump(newest_ns: int, stamp_ns: int) -> bool:
    return stamp_ns < newest_ns - _JUMP_NS


class Clock:
    """A jump reaches the topics one by one, so each is followed by itself. Only images start a run."""

    def __init__(self) -> None:
        self.run = new_run()
        self._buffers: dict[Clear, dict[str, int]] = {}
        self._cameras: dict[str, tuple[int, int]] = {}
        self._paths: dict[str, tuple[int, int]] = {}
        """These two have each topic's run and newest stamp."""

    def before_buffering(self, stamp_ns: int, clear: Clear, stream: str = "") -> None:
        """Empties a buffer, which is known by its `clear`, when one of its streams or a camera jumps back."""
        newest_ns = self._buffers.setdefault(clear, {})
        if _is_jump(newest_ns.get(stream, stamp_ns), stamp_ns):
            clear()
            newest_ns.clear()
        newest_ns[stream] = max(stamp_ns, newest_ns.get(stream, stamp_ns))

    def run_of_image(self, camera: str, stamp_ns: int, finish_run: Callable[[], None]) -> int:
        """At a jump, `finish_run` is called while the buffers still hold what the waiting images need."""
        run, last_ns = self._cameras.get(camera, (self.run, stamp_ns))
        if _is_jump(last_ns, stamp_ns):
            finish_run()
            self._clear_buffers_ahead_of(stamp_ns)
            run = self.run = new_run() if run == self.run else self.run
        elif run != self.run and not _is_jump(self._newest_image_ns(), stamp_ns) and not self._is_ahead(stamp_ns):
            run = self.run  # this camera paused across the jump
        self._cameras[camera] = run, stamp_ns
        return run

    def is_of_this_run(self, topic: str, stamp_ns: int) -> bool:
        """False for a SLAM's path that has jumped before the images have, or has yet to follow them."""
        run, newest_ns = self._paths.get(topic, (self.run, stamp_ns))
        if _is_jump(newest_ns, stamp_ns) if run == self.run else stamp_ns >= newest_ns and self._is_ahead(stamp_ns):
            return False
        self._paths[topic] = self.run, stamp_ns
        return True

    def _newest_image_ns(self) -> int:
        return max(stamp_ns for run, stamp_ns in self._cameras.values() if run == self.run)

    def _is_ahead(self, stamp_ns: int) -> bool:
        return _is_jump(stamp_ns, self._newest_image_ns())

    def _clear_buffers_ahead_of(self, stamp_ns: int) -> None:
        for clear, newest_ns in self._buffers.items():
            if _is_jump(max(newest_ns.values(), default=stamp_ns), stamp_ns):
                clear()
                newest_ns.clear()
