"""Which of one camera's frames are worth decoding."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from group3d.config.inputs import InputSettings
from group3d.errors import ViewError
from group3d.geometry.motion import MotionGate
from group3d.types import Shot

_WINDOW_NS = 250_000_000  # about as long as the blur from a bump or a step lasts
_HELD = 16
_BETTER = 1.08  # a later frame must beat the best by more than noise does
_SUPPORT_M, _SUPPORT_DEG = 0.015, 3.0


class Candidate(NamedTuple):
    shot: Shot
    quality: Callable[[], float]
    """Higher is better. Raises ViewError for a frame that cannot be used."""


class KeyframeChooser:
    """When the camera has moved far enough, the best frame of the next moment becomes the keyframe.

    Frames without a pose are thinned to the best in each period. Shots leave in the order they came.
    """

    def __init__(self, config: InputSettings, emit: Callable[[Shot], None], skip: Callable[[str, str], None]) -> None:
        self._emit, self._skip = emit, skip
        self._held: list[Candidate] = []
        self._keyframe: Shot | None = None
        self._emitted: Shot | None = None
        self._support_gate = MotionGate(_SUPPORT_M, _SUPPORT_DEG)
        self.configure(config)

    def configure(self, config: InputSettings) -> None:
        self._gate = MotionGate(config.keyframe_distance_m, config.keyframe_angle_deg, config.keyframe_period_s)
        self._period_ns = round(0.9e9 / config.support_rate_hz)  # leaves room for jitter at exactly that rate

    def reopen(self) -> None:
        """Take the next frame wherever it is. Any thread may call this."""
        self._keyframe = None

    def offer(self, candidate: Candidate) -> None:
        shot = candidate.shot
        while self._held and not self._in_window(shot):
            self._close_window()
        if self._held or self._due(shot):
            self._held.append(candidate)
        else:
            self.support(candidate)

    def flush(self) -> None:
        while self._held:
            self._close_window()

    def pass_on(self, shot: Shot) -> None:
        self._emitted = shot
        self._emit(shot)

    def support(self, candidate: Candidate) -> None:
        """Pass on a frame that is no keyframe if it helps to estimate depth or poses, at a bounded rate."""
        shot, last = candidate.shot, self._emitted
        if shot.has_depth and shot.world_T_camera is not None:
            return
        if last and 0 <= shot.stamp_ns - last.stamp_ns < self._period_ns:
            return
        if last and self._moved(self._support_gate, last, shot) is False:
            return
        if not isinstance(_judged(candidate), ViewError):
            self.pass_on(replace(shot, role="support"))

    @staticmethod
    def _moved(gate: MotionGate, one: Shot, other: Shot) -> bool | None:
        if one.world_T_camera is None or other.world_T_camera is None:
            return None
        return gate.apart(one.world_T_camera, other.world_T_camera)

    def _due(self, shot: Shot) -> bool:
        if (last := self._keyframe) is None or shot.world_T_camera is None:
            return True
        return self._apart(last, shot) or (shot.has_depth and self._gate.overdue(last.stamp_ns, shot.stamp_ns))

    def _apart(self, one: Shot, other: Shot) -> bool:
        return (one.frame, one.has_depth) != (other.frame, other.has_depth) or bool(self._moved(self._gate, one, other))

    def _in_window(self, shot: Shot) -> bool:
        first, window_ns = self._held[0].shot, self._period_ns if shot.world_T_camera is None else _WINDOW_NS
        soon = 0 <= shot.stamp_ns - first.stamp_ns < window_ns
        return soon and len(self._held) < _HELD and not self._apart(first, shot)

    def _close_window(self) -> None:
        held, self._held = self._held, []
        verdicts, best, best_quality = [_judged(candidate) for candidate in held], None, -1.0
        for index, verdict in enumerate(verdicts):
            if not isinstance(verdict, ViewError) and verdict > _BETTER * best_quality:
                best, best_quality = index, verdict
        if best is None:
            self._skip(held[0].shot.name, str(verdicts[0]))
        elif held[best].shot.world_T_camera is None:
            self.pass_on(replace(held[best].shot, role="undecided"))
        else:
            for candidate in held[:best]:
                self.support(candidate)
            self._keyframe = held[best].shot
            self.pass_on(held[best].shot)
            for candidate in held[best + 1 :]:
                self.offer(candidate)


def _judged(candidate: Candidate) -> float | ViewError:
    try:
        return candidate.quality()
    except ViewError as error:
        return error.with_traceback(None)  # which would keep the images alive until the next garbage collection
