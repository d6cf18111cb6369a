"""Serialised ROS messages, from a subscription or a bag. Opening one needs no ROS and copies no pixels."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from functools import cache
from typing import Any

from group3d.errors import ViewError

IMAGE, COMPRESSED = "sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage"
INFO, ODOMETRY = "sensor_msgs/msg/CameraInfo", "nav_msgs/msg/Odometry"
POSE, POSE_WITH_COVARIANCE = "geometry_msgs/msg/PoseStamped", "geometry_msgs/msg/PoseWithCovarianceStamped"
TRANSFORM = "geometry_msgs/msg/TransformStamped"
TF_KINDS = ("tf2_msgs/msg/TFMessage", "tf/msg/tfMessage")
PATH, RTABMAP_GRAPH, RTABMAP_INFO = "nav_msgs/msg/Path", "rtabmap_msgs/msg/MapGraph", "rtabmap_msgs/msg/Info"
# Of RTAB-Map's messages only the first fields, which its releases share.
_DEFINITIONS = dict.fromkeys(TF_KINDS, "geometry_msgs/TransformStamped[] transforms") | {
    RTABMAP_GRAPH: "Header header\ngeometry_msgs/Transform map_to_odom\nint32[] poses_id\ngeometry_msgs/Pose[] poses",
    RTABMAP_INFO: "Header header\nint32 ref_id",
}


@cache
def typestore(ros1: bool) -> Any:
    """These messages are the same in every release of ROS 1, and in every release of ROS 2."""
    from rosbags.typesys import Stores, get_types_from_msg, get_typestore

    store = get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_HUMBLE)
    for kind, definition in _DEFINITIONS.items():
        if kind not in store.types:
            store.register(get_types_from_msg(definition, kind))
    return store


@dataclass(frozen=True, eq=False)
class Packet:
    topic: str
    kind: str
    data: bytes
    received_ns: int = 0
    ros1: bool = False

    def open(self) -> Any:
        """The message, or ViewError."""
        return self._first(self.kind)

    def header(self) -> Any:
        return self._first("std_msgs/msg/Header")

    def _first(self, kind: str) -> Any:
        """rosbags' own `deserialize_cdr` refuses bytes after the end, which is where padding and further fields lie."""
        store, data = typestore(self.ros1), memoryview(self.data)
        form = store.get_msgdef(kind)
        try:
            if self.ros1:
                return form.deserialize_ros1(data, 0, form.cls, store)[0]
            read = form.deserialize_cdr_le if data[1] & 1 else form.deserialize_cdr_be
            return read(data[4:], 0, form.cls, store)[0]
        except (struct.error, ValueError, IndexError, AssertionError, _serde_error()):
            raise ViewError(f"a message on {self.topic} is damaged or cut short; check its source") from None


def _serde_error() -> type[Exception]:
    from rosbags.serde import SerdeError

    return SerdeError


def stamp_ns(header: Any) -> int:
    return int(header.stamp.sec) * 10**9 + int(header.stamp.nanosec)


def frame_name(frame_id: str) -> str:
    return frame_id.strip("\0 ").lstrip("/")
