"""A scene folder played as a camera, and a listener for what the node makes of it."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
from builtin_interfaces.msg import Time
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import Point, Pose, PoseStamped, Quaternion
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from sensor_msgs.msg import CameraInfo, Image
from std_msgs.msg import Header

from group3d.geometry.transforms import quaternion_of
from group3d.types import SceneObject, Vector3, View
from group3d_ros.msg import Object, ObjectArray
from group3d_ros.outputs.messages import image_message
from group3d_ros.outputs.publishers import MAP_QOS

TOPICS = {"camera_info": CameraInfo, "camera_pose": PoseStamped, "depth": Image, "image": Image}


def view_messages(view: View, stamp: Time) -> dict[str, Any]:
    """One message for each of TOPICS, but for the depth or the pose of a view that has none."""
    header, (height, width) = Header(stamp=stamp, frame_id="camera_optical"), view.rgb.shape[:2]
    messages = {
        "camera_info": CameraInfo(header=header, height=height, width=width, k=view.intrinsics.ravel().tolist())
    }
    if view.world_T_camera is not None:
        position = Point(**dict(zip("xyz", view.world_T_camera[:3, 3].tolist(), strict=True)))
        orientation = Quaternion(**dict(zip("xyzw", quaternion_of(view.world_T_camera).tolist(), strict=True)))
        messages["camera_pose"] = PoseStamped(
            header=Header(stamp=stamp, frame_id="map"), pose=Pose(position=position, orientation=orientation)
        )
    if view.depth_m is not None:
        depth_mm = np.where((view.depth_m > 0) & (view.depth_m < 65.5), view.depth_m * 1000, 0).round().astype("<u2")
        messages["depth"] = image_message(depth_mm, "16UC1", header)
    return messages | {"image": image_message(view.rgb, "rgb8", header)}


def _number(text: str) -> float:
    return int(text) if text.isdigit() else float(text)


def _xyz(value: Any) -> Vector3:
    return value.x, value.y, value.z


def scene_object(message: Object) -> SceneObject:
    labels = dict(zip(message.labels, message.label_scores, strict=True))
    yaw = round(2 * float(np.arctan2(message.pose.orientation.z, message.pose.orientation.w)), 4)
    box = _xyz(message.pose.position), _xyz(message.size), yaw, _xyz(message.min), _xyz(message.max)
    first, last = (stamp.sec * 10**9 + stamp.nanosec for stamp in (message.first_seen, message.last_seen))
    return SceneObject(message.id, message.label, message.score, labels, *box, message.views, first, last)


class Player(Node):  # type: ignore[misc]
    """Publishes `topics` only. The node takes a topic without a publisher as one that the camera lacks."""

    def __init__(self, qos: Any = 10, topics: Collection[str] = tuple(TOPICS), **options: Any) -> None:
        super().__init__("group3d_player", **options)
        self.camera = {topic: self.create_publisher(TOPICS[topic], topic, qos) for topic in topics}
        self.map = ObjectArray()
        self.counts: dict[str, float] = {}
        self.problem = ""
        self._reports = 0
        self.create_subscription(ObjectArray, "group3d/objects", lambda message: setattr(self, "map", message), MAP_QOS)
        self.create_subscription(DiagnosticArray, "/diagnostics", self._on_diagnostics, 10)
        self._spinner = SingleThreadedExecutor(context=self.context)
        self._spinner.add_node(self)

    def _on_diagnostics(self, message: DiagnosticArray) -> None:
        for status in (status for status in message.status if status.name.endswith("/group3d")):
            self.counts, self.problem = {entry.key: _number(entry.value) for entry in status.values}, status.message
            self._reports += 1

    def spin_until(self, done: Callable[[], object], timeout_s: float) -> bool:
        deadline = time.monotonic() + timeout_s
        while not done():
            if (left_s := deadline - time.monotonic()) <= 0:
                return False
            self._spinner.spin_once(min(left_s, 0.05))
        return True

    def connected(self) -> bool:
        return bool(self.counts) and all(publisher.get_subscription_count() for publisher in self.camera.values())

    def send(self, messages: dict[str, Any], pause_s: float) -> None:
        for topic, message in messages.items():
            if topic in self.camera:
                self.camera[topic].publish(message)
        self.spin_until(lambda: False, pause_s)

    def play(self, view: View, pause_s: float) -> None:
        self.send(view_messages(view, self.get_clock().now().to_msg()), pause_s)

    def caught_up(self) -> Callable[[], bool]:
        """A test of whether the node has mapped all that was sent until now."""
        fresh = self._reports + 2
        return lambda: self._reports >= fresh and self.counts["backlog"] == self.counts["unjudged_crops"] == 0
