"""A subscription that follows its publishers, in their choice of topic and in their QoS."""

from __future__ import annotations

import time
from bisect import bisect
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

from group3d.camera.packets import Packet
from group3d_ros.qos import overriding

_RATE_WINDOW_NS = 2_000_000_000


def type_name(kind: Any) -> str:
    return f"{kind.__module__.partition('.')[0]}/msg/{kind.__name__}"


class Topic:
    """Of `choices`, each a name and a type, it reads the first that has a publisher.

    Reliable QoS loses fewer large images, but gets none from a best-effort driver. `latched` also asks for the past.
    The callback gets a Packet, or without `raw` the message.
    """

    def __init__(
        self,
        node: Node,
        choices: Sequence[tuple[str, Any]],
        callback: Callable[[Any], None],
        depth: int,
        latched: bool = False,
        raw: bool = True,
    ) -> None:
        self._node, self._callback, self._depth, self._latched, self._raw = node, callback, depth, latched, raw
        self._choices = [(node.resolve_topic_name(name), name, kind) for name, kind in choices]
        self.name, self.published, self.heard = self._choices[0][0], False, False
        self._subscriptions: dict[tuple[str, Any, bool, bool], Any] = {}
        self._arrivals_ns = deque([time.monotonic_ns()], maxlen=2_000)
        self._subscribe({(*self._choices[0][1:], True, False)})
        self.follow_publishers()

    @property
    def silence_s(self) -> float:
        return (time.monotonic_ns() - self._arrivals_ns[-1]) / 1e9

    @property
    def rate_hz(self) -> float:
        older = bisect(self._arrivals_ns, time.monotonic_ns() - _RATE_WINDOW_NS)
        return self.heard * (len(self._arrivals_ns) - older) * 1e9 / _RATE_WINDOW_NS

    def close(self) -> None:
        self._subscribe(set())

    def follow_publishers(self) -> None:
        self.published = False
        for resolved, name, kind in self._choices:
            publishers = self._node.get_publishers_info_by_topic(resolved)
            offers = {
                (
                    qos.reliability == ReliabilityPolicy.RELIABLE,
                    self._latched and qos.durability == DurabilityPolicy.TRANSIENT_LOCAL,
                )
                for qos in (each.qos_profile for each in publishers if each.topic_type == type_name(kind))
            }
            if offers:
                # Hearing a latched topic twice does no harm, so each of its publishers is met on its own terms.
                self.name, self.published = resolved, True
                self._subscribe({(name, kind, *offer) for offer in (offers if self._latched else [min(offers)])})
                return

    def _subscribe(self, wanted: set[tuple[str, Any, bool, bool]]) -> None:
        for key in self._subscriptions.keys() - wanted:
            self._node.destroy_subscription(self._subscriptions.pop(key))
        for key in wanted - self._subscriptions.keys():
            name, kind, reliable, latched = key
            qos = QoSProfile(
                depth=self._depth,
                reliability=ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT,
                durability=DurabilityPolicy.TRANSIENT_LOCAL if latched else DurabilityPolicy.VOLATILE,
            )
            receive = partial(self._receive, self.name, type_name(kind))
            self._subscriptions[key] = self._node.create_subscription(
                kind,
                name,
                receive,
                qos,
                raw=self._raw,
                qos_overriding_options=overriding(self._node, name, "subscription"),
            )

    def _receive(self, name: str, kind: str, message: Any) -> None:
        self.heard = self.published = True
        self._arrivals_ns.append(time.monotonic_ns())
        self._callback(Packet(name, kind, message, self._arrivals_ns[-1]) if self._raw else message)
