"""The map as messages. Every number goes through `float`: rclpy serialises other types as garbage, silently."""

from __future__ import annotations

import array
import math
from collections.abc import Sequence
from itertools import combinations, product

import numpy as np
from builtin_interfaces.msg import Time
from geometry_msgs.msg import Point, Pose, PoseStamped, Quaternion, Vector3
from nav_msgs.msg import MapMetaData, OccupancyGrid
from sensor_msgs.msg import Image
from std_msgs.msg import ColorRGBA, Header
from visualization_msgs.msg import Marker

from group3d.errors import InputError
from group3d.output.results import group_color
from group3d.query import search
from group3d.query.ground import Grid, Pose2D
from group3d.snapshot import Snapshot
from group3d.types import Array, SceneObject
from group3d_ros.msg import Hit, Object

_CORNERS = list(product((-0.5, 0.5), repeat=3))
_EDGE_ENDS = [end for edge in combinations(_CORNERS, 2) if math.dist(*edge) == 1 for end in edge]
MARKER_NAMESPACES = ("boxes", "labels")


def _point(x: float, y: float, z: float = 0) -> Point:
    return Point(x=float(x), y=float(y), z=float(z))


def _pose(position_m: Sequence[float], yaw: float) -> Pose:
    return Pose(position=_point(*position_m), orientation=Quaternion(z=math.sin(yaw / 2), w=math.cos(yaw / 2)))


def time_message(stamp_ns: int) -> Time:
    seconds, nanoseconds = divmod(stamp_ns, 10**9)
    return Time(sec=max(-(2**31), min(seconds, 2**31 - 1)), nanosec=nanoseconds)


def object_message(item: SceneObject, group: str) -> Object:
    x, y, z = map(float, item.size)
    return Object(
        id=item.id,
        label=item.label,
        score=float(item.score),
        pose=_pose(item.center, item.yaw),
        size=Vector3(x=x, y=y, z=z),
        min=_point(*item.min),
        max=_point(*item.max),
        labels=list(item.labels),
        label_scores=list(map(float, item.labels.values())),
        group=group,
        views=item.views,
        first_seen=time_message(item.first_seen_ns),
        last_seen=time_message(item.last_seen_ns),
    )


def marker_messages(item: SceneObject, group: str, frame: str) -> list[Marker]:
    """Unstamped, so that RViz draws them with the latest transform however old they are."""
    r, g, b = group_color(group)
    color = ColorRGBA(r=r, g=g, b=b, a=min(1.0, 0.2 + 0.2 * item.views))
    common = {"header": Header(frame_id=frame), "id": item.id, "color": color, "frame_locked": True}
    edges = [_point(*(side * length for side, length in zip(end, item.size, strict=True))) for end in _EDGE_ENDS]
    pose, above = _pose(item.center, item.yaw), _pose((*item.center[:2], item.center[2] + item.size[2] / 2 + 0.08), 0)
    letters = Vector3(x=0.06, z=0.12)  # RViz 2 takes x for the width of a space
    return [
        Marker(ns="boxes", type=Marker.LINE_LIST, pose=pose, scale=Vector3(x=0.015), points=edges, **common),
        Marker(ns="labels", type=Marker.TEXT_VIEW_FACING, pose=above, scale=letters, text=item.label, **common),
    ]


def hit_message(hit: search.Hit, snapshot: Snapshot) -> Hit:
    """The approach is unstamped, so that Nav2 takes it at any time. If there is none, it has no frame either."""
    message = Hit(object=object_message(hit.object, snapshot.groups[hit.object.label]), score=float(hit.score))
    if hit.approach:
        pose = _pose(hit.approach[:2], hit.approach.yaw)
        message.reachable, message.approach = True, PoseStamped(header=Header(frame_id=snapshot.frame), pose=pose)
    return message


def image_message(pixels: Array, encoding: str, header: Header) -> Image:
    height, width = pixels.shape[:2]
    data = array.array("B", pixels.tobytes())  # as bytes, rclpy would check each element in Python
    return Image(header=header, height=height, width=width, encoding=encoding, step=len(data) // height, data=data)


def grid_message(grid: Grid, header: Header) -> OccupancyGrid:
    (height, width), origin = grid.cells.shape, _pose(grid.origin[:2], grid.origin.yaw)
    info = MapMetaData(resolution=float(grid.resolution_m), width=width, height=height, origin=origin)
    return OccupancyGrid(header=header, info=info, data=array.array("b", grid.cells.tobytes()))


def grid_of(message: OccupancyGrid) -> Grid:
    info, (p, q) = message.info, (message.info.origin.position, message.info.origin.orientation)
    origin = Pose2D(p.x, p.y, 2 * math.atan2(q.z, q.w))
    whole = 0 < len(message.data) == info.height * info.width
    if not (whole and 1e-3 <= info.resolution <= 10 and math.isfinite(sum(origin))):
        raise InputError(
            f"the occupancy map has {len(message.data)} cells for {info.width} x {info.height} at "
            f"{info.resolution:g} m; fix its publisher"
        )
    return Grid(np.frombuffer(message.data, np.int8).reshape(info.height, info.width), info.resolution, origin)
