"""Corners tracked into the neighbours, and the small corrections to their poses that make the tracks agree.

A SLAM's poses are good to a few pixels, and a plane sweep needs them good to one.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import cv2
import numpy as np
from scipy.linalg import block_diag
from scipy.spatial.transform import Rotation

from group3d.depth.stereo.matching_image import MatchingImage
from group3d.types import Array

CORNERS = 200
MIN_TRACKS = 12
MIN_AGREEMENT = 0.3
ROTATION_SIGMA_RAD = 0.002
SHIFT_SIGMA_M = 0.01
TRACK_SIGMA_PX = 1.0
MAX_ROTATION_RAD = 0.08
MAX_SHIFT_SHARE = 0.5  # of the baseline; a pose that is further off gives no scale
_GUESS_PER_M = 0.45
_STEPS = 8
_GIVE = 1.5
_MAX_SIGMAS = (0.03, 0.03)
_WINDOW = 16
_TRACK_UNTIL = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 0.03)


def _track(key: MatchingImage, other: MatchingImage, corners: Array) -> Array:
    """Where the corners are in the other picture, or NaN. It is first warped as if they lay at one depth."""
    projection = other.projection_from(key)
    homography = projection[:, :3] + np.outer(projection[:, 3], (0, 0, _GUESS_PER_M))
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    warped = cv2.warpPerspective(other.levelled, homography, key.levelled.shape[::-1], None, flags, borderValue=128)  # type: ignore[call-overload]
    options: dict[str, Any] = {"winSize": (_WINDOW, _WINDOW), "maxLevel": 3, "criteria": _TRACK_UNTIL}
    there, found, _ = cv2.calcOpticalFlowPyrLK(key.levelled, warped, corners, None, **options)  # type: ignore[call-overload]
    back, returned, _ = cv2.calcOpticalFlowPyrLK(warped, key.levelled, there, None, **options)  # type: ignore[call-overload]
    pixels = cv2.perspectiveTransform(there, homography)[:, 0].astype(float)
    good = np.logical_and(found, returned).ravel() & (np.abs(back - corners).max((1, 2)) < 0.7)
    pixels[~good | (pixels < 2).any(1) | (pixels > np.subtract(other.levelled.shape[::-1], 3)).any(1)] = np.nan
    return pixels


def _residuals(poses: Array, rays: Array, inverse_depths: Array, seen: Array) -> tuple[Array, Array, Array]:
    """On the unit image plane (others x corners x 2), with derivatives by pose (... x 6) and by inverse depth."""
    points = rays @ poses[:, :3, :3].swapaxes(1, 2) + inverse_depths[:, None] * poses[:, None, :3, 3]
    z = np.maximum(points[..., 2:], 0.1)
    image = points[..., :2] / z
    by_point = np.concatenate([np.broadcast_to(np.eye(2), (*image.shape, 2)), -image[..., None]], -1) / z[..., None]
    by_pose = np.concatenate([np.cross(points[:, :, None], by_point), by_point * inverse_depths[:, None, None]], -1)
    return np.nan_to_num(seen - image, nan=1e3), by_pose, (by_point * poses[:, None, None, :3, 3]).sum(-1)


def _prior(moved: Array) -> Array:
    """How firmly the given poses hold: less, the more they have had to give (others x turn, shift x 3)."""
    sigmas = np.clip(_GIVE * np.sqrt((moved**2).mean((0, 2))), (ROTATION_SIGMA_RAD, SHIFT_SIGMA_M), _MAX_SIGMAS)
    return np.tile(np.repeat(sigmas**-2, 3), len(moved))


def _adjust(poses: Array, rays: Array, seen: Array, focal_px: float) -> tuple[Array, Array, Array]:
    """Robust Gauss-Newton on `other_T_key` and the corners' inverse depths. Also returns the errors in pixels."""
    count, tracked = len(poses), np.isfinite(seen[..., 0])
    inverse_depths, moved = np.full(len(rays), _GUESS_PER_M), np.zeros(6 * count)
    for step, scale_px in enumerate([30, 8, *np.geomspace(5, 0.7, _STEPS)]):
        errors, by_pose, by_depth = _residuals(poses, rays, inverse_depths, seen)
        squares = (errors**2).sum(-1, keepdims=True) * (focal_px / scale_px) ** 2
        weights = tracked[..., None] * (focal_px / TRACK_SIGMA_PX) ** 2 / (1 + squares) ** 2
        stiffness, pull = (weights * by_depth**2).sum((0, 2)) + 1, (weights * by_depth * errors).sum((0, 2))
        if step >= 2:  # the depths settle first
            prior = _prior(moved.reshape(count, 2, 3))
            weighted = (weights[..., None] * by_pose).reshape(count, -1, 6).swapaxes(1, 2)
            coupling = np.einsum("ocai,oca->oic", by_pose, weights * by_depth).reshape(6 * count, -1)
            normal = np.diag(prior) + block_diag(*weighted @ by_pose.reshape(count, -1, 6))
            gradient = (weighted @ errors.reshape(count, -1, 1)).ravel() - prior * moved
            reduced = coupling / stiffness
            change = np.linalg.solve(normal - reduced @ coupling.T, gradient - reduced @ pull)
            moved = moved + change
            pull = pull - change @ coupling
            twists = change.reshape(count, 6)
            poses = Rotation.from_rotvec(twists[:, :3]).as_matrix() @ poses
            poses[:, :, 3] += twists[:, 3:]
        inverse_depths = inverse_depths + pull / stiffness
    return poses, inverse_depths, focal_px * np.linalg.norm(_residuals(poses, rays, inverse_depths, seen)[0], axis=-1)


def _is_small_correction(given: Array, poses: Array) -> Array:
    rotations_rad = Rotation.from_matrix(poses[:, :, :3] @ given[:, :, :3].swapaxes(1, 2)).magnitude()
    shifts_m, baselines_m = np.linalg.norm([poses[:, :, 3] - given[:, :, 3], given[:, :, 3]], axis=2)
    return (rotations_rad < MAX_ROTATION_RAD) & (shifts_m < MAX_SHIFT_SHARE * baselines_m)


def adjusted(key: MatchingImage, others: Sequence[MatchingImage]) -> tuple[list[MatchingImage], Array]:
    """The others with corrected poses, and the corners' inverse depths per metre.

    Those that the corners confirm come first, and those that they contradict are left out.
    """
    corners = cv2.goodFeaturesToTrack(key.levelled, CORNERS, 0.02, 8)
    if corners is None:
        return list(others), np.zeros(0)
    seen = np.array([other.rays(_track(key, other, corners))[:, :2] for other in others])
    given = np.array([(np.linalg.inv(other.world_T_camera) @ key.world_T_camera)[:3] for other in others])
    poses, inverse_depths, errors_px = _adjust(given, key.rays(corners[:, 0]), seen, key.intrinsics[0, 0])
    plausible = _is_small_correction(given, poses)
    confirmed = (errors_px < 1) & (inverse_depths > 0) & plausible[:, None]
    counts, tracks = confirmed.sum(1), np.isfinite(seen[..., 0]).sum(1)
    if counts.sum() < MIN_AGREEMENT * (tracks.sum() - MIN_TRACKS):
        return [], np.zeros(0)
    kept = [
        replace(others[i], world_T_camera=key.world_T_camera @ np.linalg.inv(np.vstack([poses[i], (0, 0, 0, 1)])))
        for i in np.argsort(counts < MIN_TRACKS, kind="stable")
        if plausible[i] and counts[i] >= MIN_AGREEMENT * (tracks[i] - MIN_TRACKS)
    ]
    return kept, inverse_depths[confirmed.sum(0) >= min(2, len(others))]
