"""Where one camera was: from its pose topic, from TF, or from odometry and its mount."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from group3d.camera.clock import Clock
from group3d.camera.packets import frame_name, stamp_ns
from group3d.camera.transform_tree import Link, MessagePose, TransformSource
from group3d.config.inputs import InputSettings
from group3d.errors import ViewError
from group3d.geometry.trajectory import NotYet
from group3d.types import Array

BODY_T_OPTICAL = np.array([[0.0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1]])  # REP 103


class Location(NamedTuple):
    world_T_camera: Array
    world: str
    source: str


class PoseSource:
    """`transforms` is None where there is no TF. Its owner says whether the pose topic is `published`."""

    def __init__(self, config: InputSettings, transforms: TransformSource | None, topic: str, clock: Clock) -> None:
        self._config, self._transforms = config, transforms
        self._poses = Link(topic, config.max_pose_gap_s, clock)
        self._axes = BODY_T_OPTICAL if config.camera_axes == "body" else np.eye(4)
        self.published, self._optical = False, config.camera_axes != "auto"

    def add(self, message: Any) -> None:
        """A PoseStamped, PoseWithCovarianceStamped, Odometry or TransformStamped."""
        if hasattr(message, "transform"):
            position, rotation = message.transform.translation, message.transform.rotation
        else:
            pose = getattr(message.pose, "pose", message.pose)
            position, rotation = pose.position, pose.orientation
        child = self._config.pose_frame
        if not child and hasattr(message, "child_frame_id"):
            child = frame_name(message.child_frame_id) or self._config.base_frame
        world = frame_name(message.header.frame_id) or self._config.map_frame
        self._poses.receive(MessagePose(stamp_ns(message.header), position, rotation), world, child)

    def locate(self, camera: str, stamp: int) -> Location:
        """The optical frame's pose, or ViewError."""
        config, poses = self._config, self._poses
        if config.pose_source == "tf" or (config.pose_source == "auto" and not (self.published or poses.covers(stamp))):
            world, source = config.map_frame, "TF"
            if config.camera_mount:
                pose = self._lookup(world, config.base_frame, stamp) @ self._given_mount()
            else:
                pose = self._lookup(world, camera, stamp) @ self._axes
        else:
            world, source = poses.parent, poses.name
            pose = poses.at(stamp) @ self.mount(poses.child or camera, camera, stamp)
        self._check_axes(pose, camera, source)
        return Location(pose, world, source)

    def mount(self, frame: str, camera: str, stamp: int) -> Array:
        """The optical frame's pose in a frame of the robot."""
        if frame == camera:
            return self._axes
        if self._config.camera_mount:
            return self._given_mount()
        return self._lookup(frame, camera, stamp) @ self._axes

    def color_T_depth(self, color: str, depth: str, stamp: int) -> Array:
        depth_axes = np.eye(4) if "optical" in depth else self._axes
        return self._axes.T @ self._lookup(color, depth, stamp) @ depth_axes

    def _given_mount(self) -> Array:
        body = np.eye(4)
        body[:3, 3] = self._config.camera_mount[:3]
        body[:3, :3] = Rotation.from_euler("xyz", self._config.camera_mount[3:]).as_matrix()
        return body @ BODY_T_OPTICAL

    def _lookup(self, target: str, source: str, stamp: int) -> Array:
        if self._transforms is None:
            raise NotYet(
                f"it needs TF from {target!r} to {source!r}, but tf2_ros or tf_transformations is not installed; "
                "install them, or publish camera_pose and aligned depth"
            )
        if not source:
            raise ViewError("the image has no frame_id to look up in TF; set camera_frame")
        return self._transforms.lookup(target, source, stamp)

    def _check_axes(self, world_T_camera: Array, camera: str, source: str) -> None:
        """A body frame has z up and y level. One view that is upright or looks down shows that this is none."""
        _, y_up, z_up = world_T_camera[2, :3]
        self._optical = self._optical or y_up < -0.5 or z_up < -0.1
        if not self._optical and z_up > 0.35 and abs(y_up) < 0.25:
            raise ViewError(
                f"the pose of {camera!r} from {source} has z up, as a body frame (x forward) has and an optical frame "
                "has not; set camera_axes to body, or pose_frame to the frame that the pose is of "
                "(if the camera does look up, set camera_axes to optical)"
            )
