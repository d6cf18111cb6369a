"""A SLAM's optimised path, from nav_msgs/Path or from RTAB-Map's graph, as corrections. Live or in a bag."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from group3d.camera.clock import Clock
from group3d.camera.correction import PoseCorrection, PoseLog, infer_path_frame
from group3d.camera.packets import PATH, RTABMAP_INFO, Packet, frame_name, stamp_ns
from group3d.camera.transform_tree import MessagePose, TransformSource
from group3d.config import Config
from group3d.errors import ViewError
from group3d.geometry.trajectory import StampedPose, Trajectory
from group3d.types import Array, LazyView


class LoopClosure:
    """One thread feeds it. The corrections that it gives may be read on another."""

    def __init__(self, config: Config, clock: Clock, warn: Callable[[str], object]) -> None:
        self._clock, self._warn, self.frame = clock, warn, config.path_frame or config.base_frame
        self.transforms: TransformSource | None = None
        self._base_T_path: Array | None = np.eye(4) if config.path_frame else None
        """Where the path's own frame lies in `frame`, once that is known."""
        self._run, self._world, self._has_path = clock.run, "", False
        self._logs: dict[str, PoseLog] = {}
        self._node_stamps_ns: dict[int, int] = {}

    def add_pose(self, image: LazyView, base_T_camera: Array | None) -> None:
        """For every image, keyframe or not. `base_T_camera` is its mount in `frame`."""
        self._follow_clock()
        if image.run == self._run and image.world_T_camera is not None:
            log, self._world = self._logs.get(image.camera) or PoseLog(), image.frame
            self._logs[image.camera] = log
            if base_T_camera is not None:
                log.add(image.stamp_ns, image.world_T_camera, base_T_camera)

    def add_keyframe(self, keyframe: LazyView) -> None:
        if keyframe.run == self._run and keyframe.world_T_camera is not None:
            self._logs[keyframe.camera].keyframes[keyframe.stamp_ns] = keyframe.world_T_camera

    def receive(self, packet: Packet) -> PoseCorrection | None:
        """Takes a path, or RTAB-Map's graph or its `info`, which alone gives the graph's nodes their stamps."""
        self._follow_clock()
        self._has_path |= packet.kind == PATH
        try:
            header = packet.header()
            if packet.kind == RTABMAP_INFO:
                self._node_stamps_ns[packet.open().ref_id] = stamp_ns(header)
                return None
        except ViewError as error:
            self._warn(str(error))
            return None
        if (self._has_path and packet.kind != PATH) or not self._clock.is_of_this_run(packet.topic, stamp_ns(header)):
            return None
        return PoseCorrection(self._run, self._logs, partial(self._read, packet, self._logs, self._node_stamps_ns))

    def _follow_clock(self) -> None:
        if self._run != self._clock.run:
            self._run, self._logs, self._node_stamps_ns = self._clock.run, {}, {}

    def _read(self, packet: Packet, logs: dict[str, PoseLog], node_stamps_ns: dict[int, int]) -> Trajectory | None:
        try:
            message = packet.open()
            if (world := frame_name(message.header.frame_id)) and self._world not in ("", world):
                raise ViewError(f"it is in {world!r}, the map in {self._world!r}; set map_frame to the SLAM's")
            if camera := next((name for name, log in list(logs.items()) if log.base_T_camera is None), None):
                raise ViewError(
                    f"the camera's place in {self.frame!r} is unknown; publish it in TF, set camera_mount, "
                    f"or set path_frame to {camera!r} if the path is the camera's own"
                )
            return self._of_base(_path_of(message, node_stamps_ns), list(logs.values()))
        except ViewError as error:
            self._warn(f"ignored the corrected path: {error}")
            return None

    def _of_base(self, path: Trajectory, logs: list[PoseLog]) -> Trajectory:
        """A SLAM does not say which of the robot's frames its poses are of."""
        if self._base_T_path is None:
            others = list(self.transforms.fixed_to(self.frame).values()) if self.transforms else []
            fits = (infer_path_frame(path, log, others) for log in logs)
            self._base_T_path = next((fit for fit in fits if fit is not None), None)
        path_T_base = np.eye(4) if self._base_T_path is None else np.linalg.inv(self._base_T_path)
        poses = [StampedPose(pose.stamp_ns, partial(np.matmul, pose.matrix, path_T_base)) for pose in path.poses]
        return Trajectory(path.name, np.inf, poses)


def _path_of(message: Any, node_stamps_ns: dict[int, int]) -> Trajectory:
    if hasattr(message, "poses_id"):
        nodes = zip(message.poses_id.tolist(), message.poses, strict=False)
        stamped = [(node_stamps_ns[node], pose) for node, pose in nodes if node in node_stamps_ns]
    else:
        stamped = [(stamp_ns(entry.header), entry.pose) for entry in message.poses]
    by_stamp = dict(stamped)
    if len(stamped) > 2 * len(by_stamp) or len(stamped) > len(by_stamp) == 1:
        raise ViewError("its poses share their stamps; give each the time at which the robot was there")
    poses = [MessagePose(stamp, pose.position, pose.orientation) for stamp, pose in by_stamp.items()]
    return Trajectory("the corrected path", np.inf, poses)
