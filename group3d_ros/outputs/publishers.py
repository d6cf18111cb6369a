"""The publishers. Messages are built on the map's thread, and the large ones only for a subscriber."""

from __future__ import annotations

import importlib
from collections import deque
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from nav_msgs.msg import OccupancyGrid
from rclpy.node import Node
from rclpy.publisher import PublisherEventCallbacks  # its own module was renamed after Humble
from rclpy.qos import DurabilityPolicy, QoSProfile
from sensor_msgs.msg import Image
from std_msgs.msg import Header
from visualization_msgs.msg import Marker, MarkerArray

from group3d.config import NodeConfig
from group3d.output.overlay import overlay
from group3d.query.ground import Grid, keepout_grid
from group3d.query.search import keepout
from group3d.snapshot import Snapshot
from group3d.types import Mask, View
from group3d_ros.msg import Object, ObjectArray
from group3d_ros.outputs import messages
from group3d_ros.qos import overriding

MAP_QOS = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)


class Publishers:
    def __init__(self, node: Node, occupancy: Callable[[str], Grid | None]) -> None:
        self._node, self._occupancy = node, occupancy
        self.active = False
        self._detections = self._optional("group3d_ros.outputs.detections", "~/detections")
        self._cloud = self._optional("group3d_ros.outputs.cloud", "~/cloud")
        self._nav2 = self._optional("nav2_msgs.msg", "~/keepout_info")
        kinds = {"objects": ObjectArray, "candidates": ObjectArray, "markers": MarkerArray}
        kinds |= {"overlay": Image, "keepout": OccupancyGrid}
        kinds |= {"detections": self._detections and self._detections.TYPE, "cloud": self._cloud and self._cloud.TYPE}
        kinds["keepout_info"] = self._nav2 and self._nav2.CostmapFilterInfo
        self._publishers = {name: self._publisher(kind, f"~/{name}") for name, kind in kinds.items() if kind}
        self._sources: dict[str, object] = {}  # what each topic's latest message was made from
        self._view: tuple[View, Sequence[Mask]] | None = None
        self._built: dict[int, tuple[object, Object, list[Marker]]] = {}
        # Deletions are repeated, so that a viewer that missed a message keeps no ghost.
        self._gone: deque[set[int]] = deque(maxlen=10)

    def _publisher(self, kind: Any, topic: str) -> Any:
        qos = QoSProfile(depth=MAP_QOS.depth, durability=MAP_QOS.durability)  # overrides are written into it
        # The executor would poll each event at every image, and a subscriber reports a mismatch itself.
        events = PublisherEventCallbacks(use_default_callbacks=False)
        return self._node.create_publisher(
            kind, topic, qos, event_callbacks=events, qos_overriding_options=overriding(self._node, topic, "publisher")
        )

    def _optional(self, module: str, topic: str) -> ModuleType | None:
        try:
            return importlib.import_module(module)
        except ImportError as error:
            self._node.get_logger().info(f"{topic} is off, as {error.name} is not installed")
            return None

    def close(self) -> None:
        for publisher in self._publishers.values():
            self._node.destroy_publisher(publisher)

    def show(self, view: View, masks: Sequence[Mask]) -> None:
        self._view = view, masks

    def publish(self, snapshot: Snapshot, config: NodeConfig) -> None:
        """Bring each topic up to date."""
        if not self.active:
            return
        header = Header(stamp=self._node.get_clock().now().to_msg(), frame_id=snapshot.frame)
        self._send("markers", snapshot, lambda: self._markers(snapshot, header))
        objects = [message for _, message, _ in self._built.values()]
        self._send("objects", snapshot, lambda: ObjectArray(header=header, objects=objects))
        self._send("candidates", snapshot, lambda: _candidates(snapshot, header), lazily=True)
        if detections := self._detections:
            self._send("detections", snapshot, lambda: detections.message(objects, header), lazily=True)
        if cloud := self._cloud:
            self._send("cloud", snapshot, lambda: cloud.message(snapshot, header), lazily=True)
        if view := self._view:
            self._send("overlay", view[0], lambda: _overlay(*view, snapshot), lazily=True)
        self._keep_out(snapshot, config, header)

    def _send(self, name: str, source: object, build: Callable[[], Any], lazily: bool = False) -> None:
        publisher = self._publishers[name]
        if self._sources.get(name) != source and (not lazily or publisher.get_subscription_count()):
            publisher.publish(build())
            self._sources[name] = source

    def _markers(self, snapshot: Snapshot, header: Header) -> MarkerArray:
        before, self._built = self._built, {}
        for item in snapshot.objects:
            group = snapshot.groups[item.label]
            key, built = (item, group, snapshot.frame), before.get(item.id)
            if not built or built[0] != key:
                built = key, messages.object_message(item, group), messages.marker_messages(item, group, snapshot.frame)
            self._built[item.id] = built
        self._gone.append(before.keys() - self._built.keys())
        gone, spaces = sorted(set().union(*self._gone) - self._built.keys()), messages.MARKER_NAMESPACES
        markers = [Marker(header=header, ns=ns, id=old, action=Marker.DELETE) for old in gone for ns in spaces]
        markers += [marker for _, _, pair in self._built.values() for marker in pair]
        # With nothing to draw, clear what an earlier run of the node left in the viewer too.
        return MarkerArray(markers=markers or [Marker(header=header, action=Marker.DELETEALL)])

    def _keep_out(self, snapshot: Snapshot, config: NodeConfig, header: Header) -> None:
        objects, margin_m = keepout(snapshot, config)
        cover = self._occupancy(snapshot.frame) if config.keepout_labels else None
        boxes = sorted((item.center, item.size, item.yaw) for item in objects)
        source = boxes, margin_m, snapshot.frame, cover and (cover.origin, cover.cells.shape)
        self._send("keepout", source, lambda: messages.grid_message(keepout_grid(objects, margin_m, cover), header))
        if nav2 := self._nav2:
            fields = {"type": 0, "filter_mask_topic": self._publishers["keepout"].topic_name, "multiplier": 1.0}
            self._send("keepout_info", True, lambda: nav2.CostmapFilterInfo(header=header, **fields))


def _candidates(snapshot: Snapshot, header: Header) -> ObjectArray:
    candidates = [messages.object_message(item, snapshot.groups[item.label]) for item in snapshot.candidates]
    return ObjectArray(header=header, objects=candidates)


def _overlay(view: View, masks: Sequence[Mask], snapshot: Snapshot) -> Image:
    header = Header(stamp=messages.time_message(view.stamp_ns), frame_id=view.camera)
    return messages.image_message(overlay(view.rgb, masks, snapshot.groups), "rgb8", header)
