"""The map as messages. Every number goes through `float`: rclpy serialises other types as garbage, silently."""

from __future__ import annotations

import math
from collections import deque
from itertools import combinations, product

from geometry_msgs.msg import Point, Pose, Quaternion, Vector3
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from std_msgs.msg import ColorRGBA, Header
from visualization_msgs.msg import Marker, MarkerArray

from group3d.io.results import group_color
from group3d.types import SceneObject
from group3d_ros.msg import Object, ObjectArray
from group3d_ros.workers import Snapshot

MAP_QOS = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
_CORNERS = list(product((-0.5, 0.5), repeat=3))
_EDGE_ENDS = [end for edge in combinations(_CORNERS, 2) if math.dist(*edge) == 1 for end in edge]
_NAMESPACES = ("boxes", "labels")


def _point(x: float, y: float, z: float) -> Point:
    return Point(x=float(x), y=float(y), z=float(z))


def _pose(item: SceneObject) -> Pose:
    return Pose(
        position=_point(*item.center), orientation=Quaternion(z=math.sin(item.yaw / 2), w=math.cos(item.yaw / 2))
    )


def _object(item: SceneObject, group: str) -> Object:
    x, y, z = map(float, item.size)
    return Object(
        id=item.id,
        label=item.label,
        score=float(item.score),
        pose=_pose(item),
        size=Vector3(x=x, y=y, z=z),
        min=_point(*item.min),
        max=_point(*item.max),
        labels=list(item.labels),
        label_scores=list(map(float, item.labels.values())),
        group=group,
        views=item.views,
    )


def _markers(item: SceneObject, group: str, frame: str) -> list[Marker]:
    """Unstamped, so that RViz draws them with the latest transform however old they are."""
    r, g, b = group_color(group)
    color = ColorRGBA(r=r, g=g, b=b, a=min(1.0, 0.2 + 0.2 * item.views))
    common = {"header": Header(frame_id=frame), "id": item.id, "color": color, "frame_locked": True}
    edges = [_point(*(side * length for side, length in zip(end, item.size, strict=True))) for end in _EDGE_ENDS]
    above = Pose(position=_point(*item.center[:2], item.center[2] + item.size[2] / 2 + 0.08))
    return [
        Marker(ns="boxes", type=Marker.LINE_LIST, pose=_pose(item), scale=Vector3(x=0.015), points=edges, **common),
        Marker(ns="labels", type=Marker.TEXT_VIEW_FACING, pose=above, scale=Vector3(z=0.12), text=item.label, **common),
    ]


class Outputs:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._objects = node.create_publisher(ObjectArray, "~/objects", MAP_QOS)
        self._markers = node.create_publisher(MarkerArray, "~/markers", MAP_QOS)
        self._built: dict[int, tuple[object, Object, list[Marker]]] = {}
        # Deletions are repeated, so that a viewer that missed a message keeps no ghost.
        self._gone: deque[set[int]] = deque(maxlen=10)

    def close(self) -> None:
        self._node.destroy_publisher(self._objects)
        self._node.destroy_publisher(self._markers)

    def publish(self, snapshot: Snapshot) -> None:
        before, self._built = self._built, {}
        for item in snapshot.objects:
            group = snapshot.groups[item.label]
            key, built = (item, group, snapshot.frame), before.get(item.id)
            if not built or built[0] != key:
                built = key, _object(item, group), _markers(item, group, snapshot.frame)
            self._built[item.id] = built
        self._gone.append(before.keys() - self._built.keys())
        header = Header(stamp=self._node.get_clock().now().to_msg(), frame_id=snapshot.frame)
        gone = sorted(set().union(*self._gone) - self._built.keys())
        markers = [Marker(header=header, ns=ns, id=old, action=Marker.DELETE) for old in gone for ns in _NAMESPACES]
        markers += [marker for _, _, pair in self._built.values() for marker in pair]
        # With nothing to draw, clear what an earlier run of the node left in the viewer too.
        self._markers.publish(MarkerArray(markers=markers or [Marker(header=header, action=Marker.DELETEALL)]))
        self._objects.publish(ObjectArray(header=header, objects=[message for _, message, _ in self._built.values()]))
