"""Live TF. Only a full ROS 2 installation has what this imports."""

from __future__ import annotations

import math
from collections import deque
from functools import partial
from typing import Any

import tf2_ros
import tf_transformations
from rclpy.duration import Duration
from rclpy.node import Node
from rclpy.time import Time
from tf2_msgs.msg import TFMessage

from group3d.camera.clock import Clock
from group3d.camera.packets import stamp_ns
from group3d.camera.transform_tree import KEPT_S, MessagePose, TransformSource, link_of
from group3d.errors import ViewError, first_line
from group3d.geometry.trajectory import NotYet, check_gap, off_the_end
from group3d.types import Array
from group3d_ros.inputs.topics import Topic


def _choices(node: Node, name: str) -> list[tuple[str, Any]]:
    """A robot in a namespace may keep its TF there, as Nav2's do. A remapping of /tf overrules that."""
    remapped = node.resolve_topic_name(f"/{name}") != f"/{name}"
    return [(name, TFMessage), (f"/{name}", TFMessage)][remapped:]


class LiveTransforms(TransformSource):
    """tf2's buffer, with a record of where it must not interpolate. By itself it bridges any gap."""

    def __init__(self, node: Node, max_gap_s: float, clock: Clock) -> None:
        super().__init__()
        self._clock, self._moving = clock, set[str]()
        self._buffer, self._max_gap_s = tf2_ros.Buffer(Duration(seconds=KEPT_S)), max_gap_s
        self._newest: dict[str, MessagePose] = {}
        self._breaks: deque[tuple[str, int, int, str]] = deque(maxlen=200)  # a link's child, from, to, and why
        self.topics = [
            Topic(node, _choices(node, name), partial(self._receive, static), 100, latched=static, raw=False)
            for name, static in (("tf", False), ("tf_static", True))
        ]

    def _receive(self, static: bool, message: Any) -> None:
        for transform in message.transforms:
            sample, parent, child = link_of(transform)
            if not parent or not child or parent == child:
                continue
            if not static:
                self._note_moving(sample, parent, child)
            if sample.usable:
                rotation, length = transform.transform.rotation, math.hypot(*sample.xyzw)
                rotation.x, rotation.y, rotation.z, rotation.w = (part / length for part in sample.xyzw)
                transform.header.frame_id, transform.child_frame_id, self.parents[child] = parent, child, parent
                (self._buffer.set_transform_static if static else self._buffer.set_transform)(transform, "group3d")

    def _note_moving(self, sample: MessagePose, parent: str, child: str) -> None:
        self._clock.before_buffering(sample.stamp_ns, self._forget, child)
        self._moving.add(child)
        last, name = self._newest.get(child), f"TF's link from {parent!r} to {child!r}"
        if last and sample.stamp_ns <= last.stamp_ns:
            return
        if last:
            try:
                if not (last.usable and sample.usable):
                    raise ViewError(f"{name} is no rigid transform; fix its publisher")
                check_gap(name, last, sample, self._max_gap_s)
            except ViewError as error:
                self._breaks.append((child, last.stamp_ns + last.usable, sample.stamp_ns - sample.usable, str(error)))
        self._newest[child] = sample

    def _forget(self) -> None:
        self._buffer.clear()  # which keeps the static links
        self._newest.clear()
        self._breaks.clear()

    def is_moving(self, child: str) -> bool:
        return child in self._moving

    def lookup(self, target: str, source: str, stamp: int) -> Array:
        links = [child for side in self.path(target, source) for child in side]
        for child, start_ns, end_ns, cause in list(self._breaks):
            if start_ns <= stamp <= end_ns and child in links:
                raise ViewError(cause)
        if stamp <= 0 and any(map(self.is_moving, links)):  # tf2 takes 0 to mean "latest"
            raise ViewError("it has no stamp; make the driver stamp each image")
        try:
            found = self._buffer.lookup_transform_core(target, source, Time(nanoseconds=max(stamp, 0))).transform
        except tf2_ros.TransformException:
            raise self._why_not(target, source, stamp) from None
        pose = tf_transformations.quaternion_matrix([getattr(found.rotation, axis) for axis in "xyzw"])
        pose[:3, 3] = found.translation.x, found.translation.y, found.translation.z
        return pose

    def _why_not(self, target: str, source: str, stamp: int) -> ViewError:
        name = f"TF from {target!r} to {source!r}"
        try:
            newest = self._buffer.lookup_transform_core(target, source, Time())
        except tf2_ros.TransformException as error:
            return NotYet(f"{name} fails: {first_line(error)}; publish all its links on the camera's clock")
        return off_the_end(name, stamp - stamp_ns(newest.header))
