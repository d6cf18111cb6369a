"""Rigid transforms as 4 x 4 matrices. `a_T_b` takes points from frame b to frame a."""

from __future__ import annotations

import math
from collections.abc import Sequence

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from group3d.errors import ViewError
from group3d.types import Array

MAX_COORDINATE_M = 1e8  # beyond UTM and Earth-centred coordinates
_TOLERANCE = 0.02  # admits matrices that were printed with two decimals


def check_rigid(pose: Array | None) -> Array:
    """The pose as floats, or ViewError unless it is a rotation and a translation."""
    if pose is None:
        raise ViewError("it has no pose; give one, or estimate it with group3d.reconstruct")
    pose = np.asarray(pose, float)
    if pose.shape != (4, 4):
        problem = f"it has shape {pose.shape}"
    elif not np.isfinite(pose).all():
        problem = "it holds NaN or infinity"
    elif np.abs(pose[3] - (0, 0, 0, 1)).max() > _TOLERANCE:
        problem = "its last row is not 0 0 0 1 (is it transposed?)"
    elif np.abs(pose[:3, :3].T @ pose[:3, :3] - np.eye(3)).max() > _TOLERANCE:
        problem = "it scales or shears"
    elif np.linalg.det(pose[:3, :3]) < 0:
        problem = "it mirrors"
    else:
        return pose
    raise ViewError(f"the pose is no rigid transform: {problem}; give a 4 x 4 camera-to-world matrix")


def pose_from_quaternion(position_m: Sequence[float], xyzw: Sequence[float]) -> Array:
    if not abs(math.hypot(*xyzw) - 1) < _TOLERANCE:
        raise ViewError("the pose is no rigid transform: its quaternion does not have length 1; normalise it")
    if not all(abs(coordinate) < MAX_COORDINATE_M for coordinate in position_m):
        raise ViewError("the pose is no rigid transform: it holds NaN, infinity or a vast number; fix its source")
    pose = np.eye(4)
    pose[:3, :3] = Rotation.from_quat(xyzw).as_matrix()
    pose[:3, 3] = position_m
    return pose


def quaternion_of(pose: Array) -> Array:
    """The rotation as x, y, z, w."""
    return np.asarray(Rotation.from_matrix(pose[:3, :3]).as_quat())


def interpolate(start: Array, end: Array, fraction: float) -> Array:
    """The pose `fraction` of the way along the straight line and the shortest arc."""
    rotation = cv2.Rodrigues(start[:3, :3].T @ end[:3, :3])[0]  # far faster than SciPy, and every image needs it
    pose = start + fraction * (end - start)
    pose[:3, :3] = start[:3, :3] @ cv2.Rodrigues(fraction * rotation)[0]
    return pose


def camera_place_m(world_T_camera: Array) -> Array:
    """Each pose's direction and position as six numbers: a radian turned changes a view about as much as a metre."""
    return world_T_camera[..., :3, 2:].reshape(*world_T_camera.shape[:-2], 6)


def motion(start: Array, end: Array) -> tuple[float, float]:
    """The distance in metres and the angle in radians between two poses."""
    cosine = (float((start[:3, :3] * end[:3, :3]).sum()) - 1) / 2
    return math.dist(start[:3, 3], end[:3, 3]), math.acos(min(1.0, max(-1.0, cosine)))
