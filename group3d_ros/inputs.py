"""The subscriptions. Their callbacks only pair messages and choose keyframes; images stay serialised."""

from __future__ import annotations

import struct
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from geometry_msgs.msg import PoseStamped
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.serialization import deserialize_message
from sensor_msgs.msg import CameraInfo, Image

from group3d.config import NodeConfig
from group3d.errors import ViewError
from group3d.geometry.motion import MotionGate
from group3d.geometry.transforms import pose_from_quaternion
from group3d.io.messages import decode_view, stamp_ns
from group3d.io.pairing import Capture, Pairing
from group3d.types import Array, Shot, View
from group3d_ros.status import Status

_SILENCE_S = 5.0


def _decode(capture: Capture[bytes], info: bytes, rectified: bool) -> View:
    image, depth = (deserialize_message(data, Image) for data in (capture.image, capture.depth))
    return decode_view(image, depth, deserialize_message(info, CameraInfo), capture.world_T_camera, rectified)


def _stamp_ns(cdr: bytes) -> int:
    """The stamp of a serialised message that starts with a header. It follows four bytes that give the byte order."""
    seconds, nanoseconds = struct.unpack_from("<iI" if cdr[1] & 1 else ">iI", cdr, 4)
    return int(seconds * 10**9 + nanoseconds)


class _Topic:
    """Its QoS follows the publishers: reliable loses fewer large images, but gets none from a best-effort driver."""

    def __init__(self, node: Node, kind: Any, name: str, callback: Callable[[Any], None], depth: int) -> None:
        self._node, self._kind, self._name, self._callback = node, kind, name, callback
        self.heard_s = time.monotonic()
        self._subscribe(
            QoSProfile(depth=depth, reliability=ReliabilityPolicy.RELIABLE, durability=DurabilityPolicy.VOLATILE)
        )

    def _subscribe(self, qos: QoSProfile) -> None:
        self._qos, raw = qos, self._kind is not PoseStamped
        self.subscription = self._node.create_subscription(self._kind, self._name, self._receive, qos, raw=raw)

    def _receive(self, message: Any) -> None:
        self.heard_s = time.monotonic()
        self._callback(message)

    def follow_publishers(self) -> None:
        offers = [info.qos_profile for info in self._node.get_publishers_info_by_topic(self.subscription.topic_name)]
        reliable = all(offer.reliability == ReliabilityPolicy.RELIABLE for offer in offers)
        latched = self._kind is CameraInfo and all(o.durability == DurabilityPolicy.TRANSIENT_LOCAL for o in offers)
        reliability = ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT
        durability = DurabilityPolicy.TRANSIENT_LOCAL if latched else DurabilityPolicy.VOLATILE
        if offers and (reliability, durability) != (self._qos.reliability, self._qos.durability):
            self._node.destroy_subscription(self.subscription)
            self._subscribe(QoSProfile(depth=self._qos.depth, reliability=reliability, durability=durability))


class Inputs:
    def __init__(self, node: Node, config: NodeConfig, status: Status, emit: Callable[[Shot], None]) -> None:
        self._config = config
        self._node, self._status, self._emit = node, status, emit
        self._pairing = Pairing[bytes](config.max_skew_s, status.skip)
        self.gate = MotionGate(config.keyframe_distance_m, config.keyframe_angle_deg)
        self._info: bytes | None = None
        self._frame = ""
        self._topics = {
            "image": _Topic(node, Image, "image", self._on_image, 10),
            "depth": _Topic(node, Image, "depth", self._on_depth, 10),
            "camera_info": _Topic(node, CameraInfo, "camera_info", self._on_info, 1),
            "camera_pose": _Topic(node, PoseStamped, "camera_pose", self._on_pose, 100),
        }

    def close(self) -> None:
        for topic in self._topics.values():
            self._node.destroy_subscription(topic.subscription)

    def reopen(self) -> None:
        self.gate.reopen()

    def configure(self, config: NodeConfig) -> None:
        self.gate = MotionGate(config.keyframe_distance_m, config.keyframe_angle_deg)
        self._pairing = Pairing[bytes](config.max_skew_s, self._status.skip)

    def frame_T_camera(self, frame: str, camera: str) -> Array | None:
        return np.eye(4) if frame == camera else None

    def watch(self) -> None:
        """Call a few times a second."""
        for name, topic in self._topics.items():
            topic.follow_publishers()
            if time.monotonic() - topic.heard_s > _SILENCE_S and not (name == "camera_info" and self._info):
                self._status.warn(f"nothing arrives on {topic.subscription.topic_name}; publish it, or remap {name}")

    def _on_image(self, cdr: bytes) -> None:
        self._status.count("images")
        self._pairing.add_image(_stamp_ns(cdr), cdr)
        self._pass_on()

    def _on_depth(self, cdr: bytes) -> None:
        self._pairing.add_depth(_stamp_ns(cdr), cdr)
        self._pass_on()

    def _on_info(self, cdr: bytes) -> None:
        self._info = cdr
        self._pass_on()

    def _on_pose(self, message: PoseStamped) -> None:
        p, q = message.pose.position, message.pose.orientation
        try:
            pose = pose_from_quaternion((p.x, p.y, p.z), (q.x, q.y, q.z, q.w))
        except ViewError as error:
            self._status.warn(f"ignored a camera_pose: {error}")
            return
        if (frame := message.header.frame_id.lstrip("/") or "map") != self._frame:
            self._frame = frame
            self._pairing.forget_poses()
        self._pairing.add_pose(stamp_ns(message.header), pose)
        self._pass_on()

    def _pass_on(self) -> None:
        if self._info is None and not self._pairing.overflows:
            return
        for capture in self._pairing.take():
            if self._info is None:
                self._status.skip("no camera_info has arrived; remap camera_info to the colour camera's")
            elif self.gate.admits(capture.world_T_camera):
                stamp, read = _stamp_ns(capture.image), partial(_decode, capture, self._info, self._config.rectified)
                camera = deserialize_message(self._info, CameraInfo).header.frame_id
                self._emit(Shot(str(stamp), stamp, capture.world_T_camera, True, read, "keyframe", self._frame, camera))
