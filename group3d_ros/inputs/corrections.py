"""Loop closures: the SLAM's optimised trajectory, from `corrected_path` or RTAB-Map, as new keyframe poses."""

from __future__ import annotations

import contextlib
import math
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from nav_msgs.msg import Path
from rclpy.node import Node
from rclpy.serialization import deserialize_message

from group3d.camera.packets import Packet, frame_name, stamp_ns
from group3d.camera.transform_tree import StampedPose
from group3d.config import NodeConfig
from group3d.errors import ViewError
from group3d.geometry.correction import PoseTrack, corrected_pose, infer_path_frame, latest_run
from group3d.geometry.transforms import motion
from group3d.scene_map import SceneMap
from group3d.types import Array, View
from group3d_ros.inputs.topics import Topic
from group3d_ros.status import Status

_WORTH_M, _WORTH_RAD = 0.02, math.radians(0.5)  # a correction costs a whole merge
_RECENT = 512
_Poses = tuple[str, Iterable[tuple[int, Any]]]


def _of_path(cdr: bytes) -> _Poses:
    path = deserialize_message(cdr, Path)
    return path.header.frame_id, [(stamp_ns(entry.header), entry.pose) for entry in path.poses]


class Corrections:
    """Messages arrive on the executor and are only kept. The map's thread opens the latest."""

    def __init__(
        self, node: Node, config: NodeConfig, status: Status, fixed_frames: Callable[[str], Sequence[Array]]
    ) -> None:
        self.frame, self._status, self._fixed_frames = config.path_frame or config.base_frame, status, fixed_frames
        self._base_T_path: Array | None = np.eye(4) if config.path_frame else None
        """Where the path's own frame lies in `frame`, once that is known."""
        self._lock = threading.Lock()  # guards the two below
        self._live: defaultdict[str, PoseTrack] = defaultdict(PoseTrack)
        """By camera, the poses of the path's frame as they were first given."""
        self._mounts: defaultdict[str, PoseTrack] = defaultdict(PoseTrack)
        """By camera, its place in that frame at each keyframe: it may be on an arm."""
        self._recent: dict[tuple[str, int], tuple[Array, Array]] = {}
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

    def track(self, camera: str, stamp: int, world_T_camera: Array, frame_T_camera: Array | None) -> None:
        """For each image with a pose."""
        with self._lock:
            live = self._live[camera]
            if frame_T_camera is not None:
                live.log(stamp, pose := world_T_camera @ np.linalg.inv(frame_T_camera))
                self._recent[camera, stamp] = pose, frame_T_camera
                if len(self._recent) > _RECENT:
                    del self._recent[next(iter(self._recent))]

    def mark_keyframe(self, camera: str, stamp: int) -> None:
        if tracked := self._recent.get((camera, stamp)):
            with self._lock:
                self._live[camera].log(stamp, tracked[0], exact=True)
                self._mounts[camera].log(stamp, tracked[1], exact=True)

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
        poses = {i: self._pose(stamps[i], keyframes.cameras[i]) for i in range(latest_run(stamps), len(stamps))}
        self._due = False
        moved = {index: pose for index, pose in poses.items() if pose is not None}
        steps = (motion(keyframes.world_T_camera(index), pose) for index, pose in moved.items())
        if not any(distance_m > _WORTH_M or angle_rad > _WORTH_RAD for distance_m, angle_rad in steps):
            return False
        scene.move_keyframes(moved)
        self._status.count("corrections")
        return True

    def corrected(self, view: View, camera: str) -> View:
        """A keyframe that waited for the models while the loop closed still has its old pose."""
        pose = self._pose(view.stamp_ns, camera) if self._path.poses else None
        return view if pose is None else replace(view, world_T_camera=pose)

    def _open(self, frame: str, poses: Iterable[tuple[int, Any]], map_frame: str) -> None:
        samples = [StampedPose(stamp, pose.position, pose.orientation) for stamp, pose in poses]
        by_stamp = dict(sorted({sample.stamp_ns: sample for sample in samples}.items()))
        try:
            if (frame_name(frame) or map_frame) != map_frame:
                raise ViewError(f"it is in {frame!r}, the map in {map_frame!r}; set map_frame to the SLAM's")
            if len(samples) > 2 * len(by_stamp) or (len(samples) > 1 and len(by_stamp) == 1):
                raise ViewError("its poses share their stamps; give each the time at which the robot was there")
            path = PoseTrack(list(by_stamp), [each.matrix for each in by_stamp.values()])
            self._path, self._due = self._of_base(path), True
        except ViewError as error:
            self._status.warn(f"ignored the corrected path: {error}")

    def _of_base(self, path: PoseTrack) -> PoseTrack:
        """A SLAM does not say which of the robot's frames its poses are of."""
        if self._base_T_path is None:
            others = self._fixed_frames(self.frame)
            with self._lock:
                fits = [infer_path_frame(path, live, others) for live in self._live.values()]
            self._base_T_path = next((fit for fit in fits if fit is not None), None)
        if self._base_T_path is None:
            return path
        return PoseTrack(path.stamps_ns, list(np.reshape(path.poses, (-1, 4, 4)) @ np.linalg.inv(self._base_T_path)))

    def _pose(self, stamp: int, camera: str) -> Array | None:
        """None also for an earlier recording's keyframe, of a camera that this robot does not have."""
        with self._lock:
            live, mounts = self._live.get(camera), self._mounts.get(camera)
            if live and mounts:
                pose, mount = corrected_pose(stamp, self._path, live), mounts.at(stamp, 0)
                return None if pose is None else pose @ (mounts.poses[-1] if mount is None else mount)
        if live:
            self._status.warn(
                f"ignored the corrected path: the camera's place in {self.frame!r} is unknown; publish it in TF, "
                f"set camera_mount, or set path_frame to {camera!r} if the path is the camera's own"
            )
        return None
