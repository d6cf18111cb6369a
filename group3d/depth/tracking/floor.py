"""Which way is up, and where the floor lies, from depth images in any frame and scale."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from group3d.depth.similarity import poses_of
from group3d.geometry.camera import sample_points
from group3d.types import Array, View

MIN_LEVEL_SHARE = 0.02
MAX_SHARE_BELOW = 0.03
MAX_ROLL_RAD = math.radians(30)
_COLUMNS = 40
_LEVEL_COSINE = math.cos(math.radians(12))
_TRIALS = 200


class Floor(NamedTuple):
    level_T_frame: Array
    """To the frame with z up and its origin on the floor under the first camera, which looks along x."""
    camera_height: float
    is_lowest: bool
    """False if much lies below it, as for a desk."""


def _surface(view: View) -> tuple[Array, Array]:
    points = sample_points(view, _COLUMNS, np.inf)
    normals = np.cross(points[2:, 1:-1] - points[:-2, 1:-1], points[1:-1, 2:] - points[1:-1, :-2]).reshape(-1, 3)
    points, lengths = points[1:-1, 1:-1].reshape(-1, 3), np.linalg.norm(normals, axis=1)
    known = (lengths > 0) & np.isfinite(points[:, 0])
    return points[known], normals[known] / lengths[known, None]


def _up(normals: Array, poses: Array) -> Array | None:
    """The direction that most surfaces face or stand along, among those in which the cameras are roughly upright."""
    sideways, downwards, forwards = (normals @ poses[:, :3, axis].T for axis in range(3))
    pitches_rad = np.arctan2(-forwards, -downwards).mean(1)
    upright = (np.abs(sideways).mean(1) < math.sin(MAX_ROLL_RAD)) & (np.abs(pitches_rad - 0.45) < 0.9)
    if not upright.any():
        return None
    trials = normals[upright][:: -(-upright.sum() // _TRIALS)]
    cosines = trials @ normals.T
    level, standing = (cosines > _LEVEL_COSINE).mean(1), (np.abs(cosines) < 0.1).mean(1)
    up = trials[((level + standing / 2) * (level > MIN_LEVEL_SHARE)).argmax()]
    for _ in range(3):
        up = np.median(normals[normals @ up > _LEVEL_COSINE], 0)
        up /= np.linalg.norm(up)
    return up


def find_floor(views: Sequence[View]) -> Floor | None:
    """The lowest level surface under the cameras, or None if they show none."""
    poses = poses_of(views)
    points, normals = map(np.concatenate, zip(*map(_surface, views), strict=True))
    points, normals = (array[:: 1 + len(array) // 20_000] for array in (points, normals))
    if len(points) < 100 or (up := _up(normals, poses)) is None:
        return None
    eye = poses[:, :3, 3].mean(0)
    drops, level = (eye - points) @ up, normals @ up > _LEVEL_COSINE
    levels, needed = np.sort(drops[level & (drops > 0)]), max(10, MIN_LEVEL_SHARE * len(points))
    crowded = levels.searchsorted(1.04 * levels) - levels.searchsorted(0.96 * levels) >= needed
    if not crowded.any():
        return None
    drop = levels[crowded][-1]
    for band in (0.08, 0.04, 0.02):  # a plane through many points is truer than their normals
        if (on := level & (np.abs((eye - points) @ up / drop - 1) < band)).sum() < 10:
            break
        middle = points[on].mean(0)
        normal = np.linalg.eigh(np.cov(points[on].T))[1][:, 0]
        up = normal * np.sign(normal @ up) if abs(normal @ up) > _LEVEL_COSINE else up
        drop = (eye - middle) @ up
    forward = np.cross(up, poses[0, :3, 0])
    forward /= np.linalg.norm(forward)
    level_T_frame = np.eye(4)
    level_T_frame[:3, :3] = forward, np.cross(up, forward), up
    level_T_frame[:3, 3] = -forward @ poses[0, :3, 3], -level_T_frame[1, :3] @ poses[0, :3, 3], drop - up @ eye
    return Floor(level_T_frame, float(drop), bool(np.mean((eye - points) @ up > 1.15 * drop) < MAX_SHARE_BELOW))
