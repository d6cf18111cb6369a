"""Images in order, each with the depth image that is nearest in time. Both stay serialised."""

from __future__ import annotations

import statistics
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

from group3d.camera.clock import Clock
from group3d.camera.packets import Packet, frame_name, stamp_ns

WAITING_IMAGES = 64
WAITING_BYTES = 200_000_000
_DEPTHS = 30
_OTHER_CLOCK_NS = 10_000_000_000
_STAMP_END = 12  # bytes into a message with a header, in ROS 1 and ROS 2 alike
_SAME_FRAME_NS = 10_000_000  # depth this little before an image is not bettered by the next


class Stamped(NamedTuple):
    packet: Packet
    stamp_ns: int
    frame: str

    @classmethod
    def of(cls, packet: Packet, offset_s: float = 0) -> Stamped:
        header = packet.open().header
        return cls(packet, stamp_ns(header) + round(offset_s * 1e9), frame_name(header.frame_id))


class CameraInfos:
    """A camera's recent CameraInfo messages that differ by more than their stamps."""

    def __init__(self) -> None:
        self._changes: deque[Stamped] = deque(maxlen=2 * WAITING_IMAGES)

    def add(self, packet: Packet) -> None:
        if self._changes and self._changes[-1].packet.data[_STAMP_END:] == packet.data[_STAMP_END:]:
            return
        info = Stamped.of(packet)
        while self._changes and self._changes[-1].stamp_ns >= info.stamp_ns:
            self._changes.pop()
        self._changes.append(info)

    def at(self, stamp: int) -> Stamped | None:
        """The one in force at the stamp. One that is stamped by another clock is always in force."""
        changes = self._changes
        if not changes or changes[-1].stamp_ns > stamp + _OTHER_CLOCK_NS:
            return changes[-1] if changes else None
        return next((info for info in reversed(changes) if info.stamp_ns <= stamp + _SAME_FRAME_NS), changes[0])


@dataclass(eq=False)
class Pair:
    image: Stamped
    wanted: bool = False
    """Asked for by name, so never thinned out."""
    depth: Stamped | None = None
    settled: bool = False
    """No nearer depth can come."""

    @property
    def skew_ns(self) -> int:
        return abs(self.depth.stamp_ns - self.image.stamp_ns) if self.depth else 0

    @property
    def size(self) -> int:
        return len(self.image.packet.data) + (len(self.depth.packet.data) if self.depth else 0)


class Pairing:
    """Its owner takes pairs from the front of `waiting`. When that is full, it is thinned where it is densest."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.waiting: deque[Pair] = deque()
        self._depths: deque[Stamped] = deque(maxlen=_DEPTHS)
        self._newest: tuple[int, int] | None = None  # when the last image came, and its stamp
        self._leads: deque[tuple[int, int]] = deque(maxlen=40)

    def add_image(self, image: Stamped, wanted: bool) -> None:
        self._newest = image.packet.received_ns, image.stamp_ns
        self._note_lead()
        self.waiting.append(pair := Pair(image, wanted))
        self._match(pair)
        while self.full and (spare := [i for i in range(1, len(self.waiting) - 1) if not self.waiting[i].wanted]):
            stamps = [each.image.stamp_ns for each in self.waiting]
            del self.waiting[min(spare, key=lambda i: stamps[i + 1] - stamps[i - 1])]

    def add_depth(self, depth: Stamped) -> None:
        self._clock.before_buffering(depth.stamp_ns, self._depths.clear)
        self._depths.append(depth)
        self._note_lead()
        for pair in self.waiting:
            if not pair.settled:
                self._match(pair)

    @property
    def full(self) -> bool:
        count = len(self.waiting)
        return count > WAITING_IMAGES or (count > 4 and sum(pair.size for pair in self.waiting) > WAITING_BYTES)

    @property
    def lead_ns(self) -> int:
        """How far depth's stamps are ahead of those of the images that arrive with them.

        A constant offset of whole frames still finds each image a depth with its stamp, so only this can show it.
        """
        closest = sorted(self._leads)[: len(self._leads) // 2]
        return statistics.median_low(lead for _, lead in closest) if len(closest) >= 5 else 0

    def _note_lead(self) -> None:
        if self._newest and self._depths:
            (received_ns, stamp), depth = self._newest, self._depths[-1]
            self._leads.append((abs(depth.packet.received_ns - received_ns), depth.stamp_ns - stamp))

    def _match(self, pair: Pair) -> None:
        if self._depths:
            stamp = pair.image.stamp_ns
            candidates = [pair.depth, *self._depths] if pair.depth else self._depths
            pair.depth = min(candidates, key=lambda depth: abs(depth.stamp_ns - stamp))
            pair.settled = self._depths[-1].stamp_ns + _SAME_FRAME_NS >= stamp
            while pair.settled and self._depths[0].stamp_ns < pair.depth.stamp_ns <= self._depths[-1].stamp_ns:
                self._depths.popleft()
