"""The subscriptions to a SLAM's optimised path."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

from nav_msgs.msg import Path
from rclpy.node import Node

from group3d.camera.packets import Packet
from group3d_ros.inputs.topics import Topic


def slam_topics(node: Node, receive: Callable[[Packet], None]) -> list[Topic]:
    topics = [Topic(node, [("corrected_path", Path)], receive, 1, latched=True)]
    with contextlib.suppress(ImportError):  # without its messages there is no RTAB-Map either
        from rtabmap_msgs.msg import Info, MapGraph

        topics.append(Topic(node, [("rtabmap/mapGraph", MapGraph), ("mapGraph", MapGraph)], receive, 1, latched=True))
        topics.append(Topic(node, [("rtabmap/info", Info), ("info", Info)], receive, 100))
    return topics
