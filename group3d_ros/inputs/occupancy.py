"""Nav2's occupancy map, if one is published."""

from __future__ import annotations

from nav_msgs.msg import OccupancyGrid
from rclpy.node import Node

from group3d.camera.packets import frame_name
from group3d.errors import InputError
from group3d.query.ground import Grid
from group3d_ros.inputs.topics import Topic
from group3d_ros.outputs.messages import grid_of
from group3d_ros.status import Status


class Occupancy:
    def __init__(self, node: Node, status: Status) -> None:
        self._status = status
        self._latest: tuple[str, Grid] | None = None
        self.topic = Topic(
            node, [("map", OccupancyGrid), ("rtabmap/map", OccupancyGrid)], self._receive, 1, latched=True, raw=False
        )

    def _receive(self, message: OccupancyGrid) -> None:
        try:
            self._latest = frame_name(message.header.frame_id), grid_of(message)
        except InputError as error:
            self._status.warn(f"ignored a message: {error}")

    def in_frame(self, frame: str) -> Grid | None:
        latest = self._latest
        if latest and latest[0] not in ("", frame):
            self._status.warn(
                f"the occupancy map is in {latest[0]!r}, the objects in {frame!r}; set map_frame to match"
            )
            return None
        return latest[1] if latest else None
