"""Loop closures: the SLAM's optimised trajectory, from `corrected_path` or RTAB-Map, as new keyframe poses."""

from __future__ import annotations

import contextlib
import math
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from nav_msgs.msg import Path
from rclpy.node import Node
from rclpy.serialization import deserialize_message

from group3d.config import NodeConfig
from group3d.errors import ViewError
from group3d.geometry.correction import PoseTrack, corrected_pose, latest_run
from group3d.geometry.transforms import motion
from group3d.io.packets import Packet, frame_name, stamp_ns
from group3d.io.trajectory import Sample
from group3d.scene_map import SceneMap
from group3d.types import Array, View
from group3d_ros.status import Status
from group3d_ros.topics import Topic

_WORTH_M, _WORTH_RAD = 0.02, math.radians(0.5)  # a correction costs a whole merge
_Poses = tuple[str, Iterable[tuple[int, Any]]]


def _of_path(cdr: bytes) -> _Poses:
    path = deserialize_message(cdr, Path)
    return path.header.frame_id, [(stamp_ns(entry.header), entry.pose) for entry in path.poses]


class Corrections:
    """Messages arrive on the executor and are only kept. The map's thread opens the latest."""

    def __init__(self, node: Node, config: NodeConfig, status: Status) -> None:
        self._frame, self._status = config.path_frame or config.base_frame, status
        self.find_mount: Callable[[str, str], Array | None] = lambda frame, camera: None
        self._lock = threading.Lock()
        self._live: defaultdict[str, PoseTrack] = defaultdict(PoseTrack)
        self._latest: Callable[[], _Poses] | None = None
        self._path, self._due = PoseTrack(), False
        self.topics = [Topic(node, [("corrected_path", Path)], self._on_path, 1, latched=True)]
        with contextlib.suppress(ImportError):  # without its messages there is no RTAB-Map either
            self._listen_to_rtabmap(node)

    def _on_path(self, packet: Packet) -> None:
        self._latest = lambda: _of_path(packet.data)

    def _listen_to_rtabmap(self, node: Node) -> None:
        """Its graph has poses by node id, and only `info` has each id's stamp."""
        from rtabmap_msgs.msg import Info, MapGraph

        stamps: dict[int, int] = {}

        def of_graph(cdr: bytes) -> _Poses:
            graph = deserialize_message(cdr, MapGraph)
            pairs = zip(graph.poses_id, graph.poses, strict=False)
            return graph.header.frame_id, [(stamps[key], pose) for key, pose in pairs if key in stamps]

        def on_graph(packet: Packet) -> None:
            if not self.topics[0].published:
                self._latest = lambda: of_graph(packet.data)

        def on_info(info: Any) -> None:
            stamps[info.ref_id] = stamp_ns(info.header)

        self.topics += [
            Topic(node, [("rtabmap/mapGraph", MapGraph), ("mapGraph", MapGraph)], on_graph, 1, latched=True),
            Topic(node, [("rtabmap/info", Info), ("info", Info)], on_info, 100, raw=False),
        ]

    def track(self, camera: str, stamp: int, world_T_camera: Array, keyframe: bool = False) -> None:
        with self._lock:
            self._live[camera].log(stamp, world_T_camera, keyframe)

    def forget(self) -> None:
        self._path, self._due = PoseTrack(), False

    def apply(self, scene: SceneMap) -> bool:
        """Move the keyframes by the latest path. Returns whether any moved."""
        if self._latest and len(scene):
            latest, self._latest = self._latest, None
            self._open(*latest(), scene.frame)
        if not self._due:
            return False
        keyframes, stamps = scene.keyframes, scene.keyframes.stamp_ns.array.tolist()
        cameras = {index: keyframes.cameras[index] for index in range(latest_run(stamps), len(stamps))}
        # An earlier recording's keyframes, of a camera that this robot does not have, stay where they are.
        mounts = {camera: self._mount(camera) for camera in set(cameras.values())}
        self._due = any(mount is None and camera in self._live for camera, mount in mounts.items())
        poses = {index: self._pose(stamps[index], camera, mounts[camera]) for index, camera in cameras.items()}
        moved = {index: pose for index, pose in poses.items() if pose is not None}
        steps = (motion(keyframes.world_T_camera(index), pose) for index, pose in moved.items())
        if not any(distance_m > _WORTH_M or angle_rad > _WORTH_RAD for distance_m, angle_rad in steps):
            return False
        scene.move_keyframes(moved)
        self._status.count("corrections")
        return True

    def corrected(self, view: View, camera: str) -> View:
        """A keyframe that waited for the models while the loop closed still has its old pose."""
        pose = self._pose(view.stamp_ns, camera, self._mount(camera)) if self._path.poses else None
        return view if pose is None else replace(view, world_T_camera=pose)

    def _open(self, frame: str, poses: Iterable[tuple[int, Any]], map_frame: str) -> None:
        samples = [Sample(stamp, pose.position, pose.orientation) for stamp, pose in poses]
        by_stamp = dict(sorted({sample.stamp_ns: sample for sample in samples}.items()))
        try:
            if (frame_name(frame) or map_frame) != map_frame:
                raise ViewError(f"it is in {frame!r}, the map in {map_frame!r}; set map_frame to the SLAM's")
            if len(samples) > 2 * len(by_stamp) or (len(samples) > 1 and len(by_stamp) == 1):
                raise ViewError("its poses share their stamps; give each the time at which the robot was there")
            self._path, self._due = PoseTrack(list(by_stamp), [each.matrix for each in by_stamp.values()]), True
        except ViewError as error:
            self._status.warn(f"ignored the corrected path: {error}")

    def _mount(self, camera: str) -> Array | None:
        if (mount := self.find_mount(self._frame, camera)) is None and camera in self._live:
            self._status.warn(
                f"the corrected path waits: the camera's place in {self._frame!r} is unknown; publish it in TF, "
                f"set camera_mount, or set path_frame to {camera!r} if the path is the camera's own"
            )
        return mount

    def _pose(self, stamp: int, camera: str, mount: Array | None) -> Array | None:
        with self._lock:
            live = self._live.get(camera, PoseTrack())
            return None if mount is None else corrected_pose(stamp, self._path, mount, live)
