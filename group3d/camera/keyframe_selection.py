"""Which of one camera's frames are worth decoding."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from group3d.config.inputs import InputSettings
from group3d.errors import ViewError
from group3d.geometry.motion import MotionGate
from group3d.types import LazyView

_WINDOW_NS = 250_000_000  # about as long as the blur from a bump or a step lasts
_HELD = 16
_BETTER = 1.08  # a later frame must beat the best by more than noise does
_SUPPORT_M, _SUPPORT_DEG = 0.015, 3.0


class Candidate(NamedTuple):
    lazy_view: LazyView
    quality: Callable[[], float]
    """Higher is better. Raises ViewError for a frame that cannot be used."""


class KeyframeChooser:
    """When the camera has moved far enough, the best frame of the next moment becomes the keyframe.

    Frames without a pose are thinned to the best in each period. Views leave in the order they came.
    """

    def __init__(
        self, config: InputSettings, emit: Callable[[LazyView], None], skip: Callable[[str, str], None]
    ) -> None:
        self._emit, self._skip = emit, skip
        self._held: list[Candidate] = []
        self._keyframe: LazyView | None = None
        self._emitted: LazyView | None = None
        self._support_gate = MotionGate(_SUPPORT_M, _SUPPORT_DEG)
        self.configure(config)

    def configure(self, config: InputSettings) -> None:
        self._gate = MotionGate(config.keyframe_distance_m, config.keyframe_angle_deg, config.keyframe_period_s)
        self._period_ns = round(0.9e9 / config.support_rate_hz)  # leaves room for jitter at exactly that rate

    def reopen(self) -> None:
        """Take the next frame wherever it is."""
        self._keyframe = None

    def offer(self, candidate: Candidate) -> None:
        lazy_view = candidate.lazy_view
        while self._held and not self._in_window(lazy_view):
            self._close_window()
        if self._held or self._due(lazy_view):
            self._held.append(candidate)
        else:
            self.support(candidate)

    def flush(self) -> None:
        while self._held:
            self._close_window()

    def pass_on(self, lazy_view: LazyView) -> None:
        self._emitted = lazy_view
        self._emit(lazy_view)

    def support(self, candidate: Candidate) -> None:
        """Pass on a frame that is no keyframe if it helps to estimate depth or poses, at a bounded rate."""
        lazy_view, last = candidate.lazy_view, self._emitted
        if lazy_view.has_depth and lazy_view.world_T_camera is not None:
            return
        if last and 0 <= lazy_view.stamp_ns - last.stamp_ns < self._period_ns:
            return
        if last and self._moved(self._support_gate, last, lazy_view) is False:
            return
        if not isinstance(_judged(candidate), ViewError):
            self.pass_on(replace(lazy_view, role="support"))

    @staticmethod
    def _moved(gate: MotionGate, one: LazyView, other: LazyView) -> bool | None:
        if one.world_T_camera is None or other.world_T_camera is None:
            return None
        return gate.apart(one.world_T_camera, other.world_T_camera)

    def _due(self, lazy_view: LazyView) -> bool:
        if (last := self._keyframe) is None or lazy_view.world_T_camera is None:
            return True
        return self._apart(last, lazy_view) or (
            lazy_view.has_depth and self._gate.overdue(last.stamp_ns, lazy_view.stamp_ns)
        )

    def _apart(self, one: LazyView, other: LazyView) -> bool:
        return (one.frame, one.has_depth) != (other.frame, other.has_depth) or bool(self._moved(self._gate, one, other))

    def _in_window(self, lazy_view: LazyView) -> bool:
        first, window_ns = self._held[0].lazy_view, self._period_ns if lazy_view.world_T_camera is None else _WINDOW_NS
        soon = 0 <= lazy_view.stamp_ns - first.stamp_ns < window_ns
        return soon and len(self._held) < _HELD and not self._apart(first, lazy_view)

    def _close_window(self) -> None:
        held, self._held = self._held, []
        verdicts, best, best_quality = [_judged(candidate) for candidate in held], None, -1.0
        for index, verdict in enumerate(verdicts):
            if not isinstance(verdict, ViewError) and verdict > _BETTER * best_quality:
                best, best_quality = index, verdict
        if best is None:
            self._skip(held[0].lazy_view.name, str(verdicts[0]))
        elif held[best].lazy_view.world_T_camera is None:
            self.pass_on(replace(held[best].lazy_view, role="undecided"))
        else:
            for candidate in held[:best]:
                self.support(candidate)
            self._keyframe = held[best].lazy_view
            self.pass_on(held[best].lazy_view)
            for candidate in held[best + 1 :]:
                self.offer(candidate)


def _judged(candidate: Candidate) -> float | ViewError:
    try:
        return candidate.quality()
    except ViewError as error:
        return error.with_traceback(None)  # which would keep the images alive until the next garbage collection
