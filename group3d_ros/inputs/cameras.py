"""The subscriptions. Their callbacks only pair messages and choose keyframes; images stay serialised."""

from __future__ import annotations

import re
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from geometry_msgs.msg import PoseStamped
from nav_msgs.msg import Odometry
from rclpy.node import Node
from sensor_msgs.msg import CameraInfo, CompressedImage, Image

from group3d.camera.clock import Clock
from group3d.camera.feed import CameraFeed, Listener
from group3d.camera.loop_closure import LoopClosure
from group3d.camera.packets import COMPRESSED, IMAGE, Packet, typestore
from group3d.camera.transform_tree import TransformSource
from group3d.config import NodeConfig
from group3d.types import LazyView
from group3d_ros.inputs.topics import Topic
from group3d_ros.status import Status

_SILENCE_S = 5.0


def _transports(node: Node, name: str, transport: str, usual: str) -> list[tuple[str, Any]]:
    """Where to look for an image topic. A remapping of `name` carries its compressed forms along."""
    suffix = usual if transport == "auto" else transport
    own = f"{name}/{suffix}"
    remapped = node.resolve_topic_name(own) != node.resolve_topic_name(own, only_expand=True)
    packed = [
        (own if remapped else f"{node.resolve_topic_name(name)}/{suffix}", CompressedImage),
        (name, CompressedImage),
    ]
    return [(name, Image)] * (transport in ("auto", "raw")) + packed * (transport != "raw")


def _depth_infos(node: Node, prefix: str) -> list[str]:
    """Its own name, else the CameraInfo beside the depth image, unless that is the colour camera's."""
    depth = re.sub(r"/compressed(Depth)?$", "", node.resolve_topic_name(f"{prefix}depth"))
    beside = f"{depth.rpartition('/')[0]}/camera_info"
    is_own = beside != node.resolve_topic_name(f"{prefix}camera_info")
    return [f"{prefix}depth_camera_info", *[beside] * is_own]


class _Camera:
    """The topics of one camera, under `prefix`."""

    def __init__(
        self,
        node: Node,
        config: NodeConfig,
        status: Status,
        new_feed: Callable[[str, int], CameraFeed],
        before_image: Callable[[], None],
        index: int,
    ) -> None:
        self.prefix = prefix = f"{config.extra_cameras[index - 1]}/" if index else ""
        self._config, self._status, self._before_image = config, status, before_image
        if config.pose_source == "odometry":
            pose = "odom", Odometry
        else:  # the pose of another frame than the camera's serves all cameras
            pose = "camera_pose" if config.pose_frame else f"{prefix}camera_pose", PoseStamped
        self.feed = new_feed(node.resolve_topic_name(pose[0]), index)
        depths = [
            _transports(node, prefix + name, config.depth_transport, "compressedDepth")
            for name in ("depth", "unaligned_depth")
        ]
        choices = {
            "image": _transports(node, f"{prefix}image", config.image_transport, "compressed"),
            "depth": [*depths[0], *depths[1]],
            "camera_info": [(f"{prefix}camera_info", CameraInfo)],
            "depth_camera_info": [(name, CameraInfo) for name in _depth_infos(node, prefix)],
        }
        if config.pose_source not in ("tf", "none"):
            choices["pose"] = [pose]
        self.topics = {
            role: Topic(node, names, partial(self._receive, role), 100 if role == "pose" else 10, role.endswith("info"))
            for role, names in choices.items()
        }

    def _receive(self, role: str, packet: Packet) -> None:
        if role == "image":
            self._status.count("images")
            self._before_image()
            if not self.feed.camera:  # a camera's topics appear together, perhaps since the last look
                self.follow_publishers("depth", "pose")
        self.feed.add(role, packet)
        self.advance()

    def follow_publishers(self, *roles: str) -> None:
        for role, topic in self.topics.items():
            if role in roles or not roles:
                topic.follow_publishers()

    def advance(self) -> None:
        self.feed.depth_published = self.topics["depth"].published
        self.feed.pose_source.published = "pose" in self.topics and self.topics["pose"].published
        self.feed.advance(time.monotonic_ns())

    def missed(self) -> dict[str, Topic]:
        """The topics that it needs and does not hear, by the names under which they are remapped."""
        config, topics = self._config, self.topics
        needed = {
            "image": True,
            "camera_info": not topics["camera_info"].heard and not (config.camera_intrinsics and not self.prefix),
            "depth": config.depth == "sensor" or (config.depth == "auto" and topics["depth"].published),
            "pose": "pose" in topics and (config.pose_source != "auto" or topics["pose"].published),
        }
        names = {"pose": "odom" if config.pose_source == "odometry" else "camera_pose"}
        silent = [role for role in needed if needed[role] and topics[role].silence_s > _SILENCE_S]
        if "image" in silent and all(topics[role].heard for role in silent):  # the camera has stopped: one line will do
            silent = ["image"]
        return {self.prefix + names.get(role, role): topics[role] for role in silent}


class Cameras:
    """`emit` is called on the executor, and so must `watch` be, a few times a second."""

    def __init__(
        self,
        node: Node,
        config: NodeConfig,
        status: Status,
        clock: Clock,
        loop_closure: LoopClosure,
        emit: Callable[[LazyView], None],
        keyframe_lost: threading.Event,
    ) -> None:
        self._node, self._config, self._status, self._keyframe_lost = node, config, status, keyframe_lost
        typestore(False)  # now, and not while the first images pile up
        self._tf_topics: list[Topic] = []
        loop_closure.transforms = transforms = self._listen_to_tf(clock)
        listener = Listener(emit, lambda _, cause: status.skip(cause), status.warn, node.get_logger().info)
        new_feed = partial(CameraFeed, config, transforms, clock, loop_closure, listener)
        indices = range(1 + len(config.extra_cameras))
        self._cameras = [_Camera(node, config, status, new_feed, self._replace_lost_keyframe, i) for i in indices]

    def _listen_to_tf(self, clock: Clock) -> TransformSource | None:
        try:
            from group3d_ros.inputs.tf import LiveTransforms
        except ImportError as error:
            self._node.get_logger().info(f"TF is off, as {error.name} is not installed")
            return None
        transforms = LiveTransforms(self._node, self._config.max_pose_gap_s, clock)
        self._tf_topics = transforms.topics
        return transforms

    def close(self) -> None:
        for topic in (*self._tf_topics, *(topic for camera in self._cameras for topic in camera.topics.values())):
            topic.close()

    def _replace_lost_keyframe(self) -> None:
        if self._keyframe_lost.is_set():
            self._keyframe_lost.clear()
            for camera in self._cameras:
                camera.feed.chooser.reopen()

    def configure(self, config: NodeConfig) -> None:
        """Take over the three `keyframe_` settings, `support_rate_hz` and `max_skew_s`."""
        for camera in self._cameras:
            camera.feed.configure(config)

    def watch(self) -> None:
        for topic in self._tf_topics:
            topic.follow_publishers()
        gauges = {"tf_hz": self._tf_topics[0].rate_hz} if self._tf_topics else {}
        notes = []
        for camera in self._cameras:
            camera.follow_publishers()
            camera.advance()
            for name, topic in camera.missed().items():
                self._status.warn(f"nothing arrives on {topic.name}; {self._advice(name, topic)}")
            for role in camera.topics.keys() & {"image", "depth", "pose"}:
                gauges[f"{camera.prefix}{role}_hz"] = camera.topics[role].rate_hz
            gauges[f"{camera.prefix}skew_ms"] = camera.feed.pairing.lead_ns / 1e6
            if self._config.depth == "auto" and camera.topics["image"].published and not camera.feed.depth_published:
                notes.append(f"{camera.topics['depth'].name} has no publisher, so depth is estimated; or remap depth")
        self._status.observe(dict(sorted(gauges.items())), notes)

    def _advice(self, name: str, topic: Topic) -> str:
        if topic.published:
            return "it has a publisher, so check that its driver is running, and that large messages get through"
        if not name.endswith("image"):
            return f"publish it, or remap {name}"
        listed = self._node.get_topic_names_and_types()
        others = [
            other for other, kinds in listed if {IMAGE, COMPRESSED} & {*kinds} and self._node.count_publishers(other)
        ]
        others = [other for other in others if other.rpartition("/")[0] not in others and "group3d/" not in other]
        return f"start the camera, or remap {name}" + (f" to one of {', '.join(others[:8])}" if others else "")
