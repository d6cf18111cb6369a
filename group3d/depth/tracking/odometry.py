"""Poses for views with depth, by Open3D's RGB-D odometry. A pose that the images do not confirm is never given."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import cv2
import numpy as np

from group3d.depth.scale import resampled
from group3d.depth.stereo.matching_image import levelled
from group3d.depth.tracking.unposed import Tracked
from group3d.errors import ModelError, ViewError, first_line
from group3d.geometry.camera import checked_depth, no_depth_error, resized_intrinsics, shrunk
from group3d.geometry.transforms import motion
from group3d.types import Array, LazyView, View

LONG_SIDE_PX = 320
REFERENCES = 96
REFERENCE_SPACING = 0.3  # metres, with a radian counting as 1.5
MIN_MATCHES = 8
SURE_MATCHES = 30
MIN_OVERLAP = 0.2
MIN_AGREEMENT = 0.7
MIN_CORRELATION = 0.5
Stages = Sequence[tuple[str, tuple[int, ...]]]
"""Open3D's methods in turn, with their iterations from coarse to fine."""
_TEXTURED: Stages = [("Hybrid", (10, 6, 3))]
_PLAIN: Stages = [("PointToPlane", (10, 6, 3)), ("Hybrid", (3,))]  # among plain faces, brightness alone stops short
_SEARCHED = 4  # older references tried for each view while tracking is lost
LOST = (
    "tracking is lost, so it has no pose; go back to a place that was mapped and move more slowly, "
    "past things with shape and texture"
)


def load_open3d() -> Any:
    try:
        import open3d
    except (ImportError, OSError) as error:
        fix = "run: pip install open3d && sudo apt install libgl1 libegl1 libgomp1 libusb-1.0-0"
        raise ModelError(f"views without poses need Open3D ({first_line(error)}); {fix}") from None
    return open3d


class _Image:
    def __init__(self, view: View, max_depth_m: float) -> None:
        depth_m = checked_depth(replace(view, world_T_camera=np.eye(4)))
        self.grey = cv2.cvtColor(shrunk(view.rgb, LONG_SIDE_PX), cv2.COLOR_RGB2GRAY)
        self.levelled = levelled(self.grey.astype(np.float32))
        self.intrinsics = resized_intrinsics(view.intrinsics, view.rgb.shape, self.grey.shape)
        depth_m = resampled(depth_m, self.grey.shape)
        self.depth_m = np.where((depth_m > 0) & (depth_m <= max_depth_m), depth_m, np.float32(0))
        if np.count_nonzero(self.depth_m[::4, ::4]) < 0.05 * depth_m[::4, ::4].size:
            raise no_depth_error(max_depth_m)
        detector = cv2.SIFT.create(600, contrastThreshold=0.02)
        corners, self.descriptors = detector.detectAndCompute(self.levelled, None)  # type: ignore[call-overload]
        self.corners = np.array([corner.pt for corner in corners]).reshape(-1, 2)
        self.world_T_camera = np.eye(4)

    def points_m(self, pixels: Array) -> Array:
        u, v = pixels.astype(int).T
        return np.c_[pixels, np.ones(len(pixels))] @ np.linalg.inv(self.intrinsics).T * self.depth_m[v, u, None]


def _matched_pose(image: _Image, reference: _Image) -> tuple[Array | None, int]:
    """`reference_T_image` from matched corners, which reach further than the odometry's gradients, and their number."""
    if min(len(image.corners), len(reference.corners)) < MIN_MATCHES:
        return None, 0
    candidates = cv2.BFMatcher().knnMatch(image.descriptors, reference.descriptors, 2)
    matches = [best for best, second in candidates if best.distance < 0.85 * second.distance]
    points_m = image.points_m(image.corners[[match.queryIdx for match in matches]])
    pixels, known = reference.corners[[match.trainIdx for match in matches]], points_m[:, 2] > 0
    if known.sum() < MIN_MATCHES:
        return None, 0
    found, rotation, shift_m, inliers = cv2.solvePnPRansac(  # type: ignore[call-overload]
        points_m[known], pixels[known], reference.intrinsics, None,
        iterationsCount=500, reprojectionError=3, flags=cv2.SOLVEPNP_AP3P,
    )  # fmt: skip
    if not found or len(inliers) < MIN_MATCHES:
        return None, 0
    return np.vstack([np.c_[cv2.Rodrigues(rotation)[0], shift_m], (0, 0, 0, 1)]), len(inliers)


def _confirmation(image: _Image, reference: _Image, reference_T_image: Array) -> float:
    """How closely the two agree under this pose; 0 unless both depth and brightness do."""
    v, u = (4 * index for index in np.nonzero(image.depth_m[::4, ::4]))
    x, y, z_m = reference.intrinsics @ reference_T_image[:3] @ np.c_[image.points_m(np.c_[u, v]), np.ones(len(u))].T
    column, row = np.nan_to_num(np.array([x, y]) / np.maximum(z_m, 1e-3)).clip(-1, 1e4).round().astype(int)
    inside = (column >= 0) & (row >= 0) & (column < reference.grey.shape[1]) & (row < len(reference.grey))
    beyond = reference.depth_m[row * inside, column * inside] * inside / np.maximum(z_m, 1e-3) - 1
    agrees, seen_through = np.abs(beyond) < 0.03, beyond >= 0.03
    if agrees.mean() < MIN_OVERLAP or agrees.sum() < MIN_AGREEMENT * (agrees | seen_through).sum():
        return 0.0
    ours, theirs = image.levelled[v[agrees], u[agrees]], reference.levelled[row[agrees], column[agrees]]
    # A plain wall agrees with itself wherever the camera has slid to.
    if min(ours.std(), theirs.std()) < 3 or (correlation := np.corrcoef(ours, theirs)[0, 1]) < MIN_CORRELATION:
        return 0.0
    return float(correlation * np.mean(1 - np.abs(beyond[agrees | seen_through]).clip(0, 0.01) / 0.011))


def _apart(one: Array, other: Array) -> float:
    distance_m, angle_rad = motion(one, other)
    return distance_m + 1.5 * angle_rad


class Odometry:
    """Each view is aligned with the nearest of a bounded set of earlier ones, so a camera that stays does not drift."""

    is_metric = True

    def __init__(self, max_depth_m: float) -> None:
        self._open3d, self._max_depth_m = load_open3d(), max_depth_m
        self._references: deque[_Image] = deque(maxlen=REFERENCES)
        self._last: _Image | None = None
        self._step, self._searched = np.eye(4), 0

    def push(self, lazy_view: LazyView, view: View) -> list[Tracked]:
        try:
            if view.depth_m is None:
                raise ViewError("it has neither a pose nor depth to track it by; give it depth")
            return [(lazy_view, replace(view, world_T_camera=self._track(_Image(view, self._max_depth_m))))]
        except ViewError as error:
            return [(lazy_view, str(error))]

    def flush(self) -> list[Tracked]:
        return []

    def _track(self, image: _Image) -> Array:
        if self._last is None:
            if not _confirmation(image, image, np.eye(4)):
                raise ViewError("it is too plain to start tracking from; point the camera at things with texture")
        else:
            image.world_T_camera = self._locate(image, self._last)
            step = np.linalg.inv(self._last.world_T_camera) @ image.world_T_camera
            self._step = step if _apart(step, np.eye(4)) < 2 * REFERENCE_SPACING else np.eye(4)
        if all(_apart(old.world_T_camera, image.world_T_camera) > REFERENCE_SPACING for old in self._references):
            self._references.append(image)
        self._last = image
        return image.world_T_camera

    def _locate(self, image: _Image, last: _Image) -> Array:
        expected = last.world_T_camera @ self._step
        nearest = sorted(self._references, key=lambda old: _apart(old.world_T_camera, expected))
        for reference in dict.fromkeys([nearest[0], last]):
            if (pose := self._aligned(image, reference, expected)) is not None:
                return pose
        self._step, self._searched = np.eye(4), self._searched + _SEARCHED
        others = [nearest[(self._searched + i) % len(nearest)] for i in range(_SEARCHED)]
        for reference in dict.fromkeys(nearest[1:3] + others):
            if (pose := self._aligned(image, reference)) is not None:
                return pose
        raise ViewError(LOST)

    def _aligned(self, image: _Image, reference: _Image, expected: Array | None = None) -> Array | None:
        """`world_T_image`, if a confirmed one follows from matched corners or from where it is expected."""
        if image.grey.shape != reference.grey.shape:
            return None
        matched, matches = _matched_pose(image, reference)
        guesses = [] if matched is None else [matched]
        if expected is not None:
            guesses.append(np.linalg.inv(reference.world_T_camera) @ expected)
        best, best_fit = None, 0.0
        for guess, stages in product(guesses, (_TEXTURED, _PLAIN)):
            pose = self._refined(image, reference, guess, stages)
            if pose is not None and (fit := _confirmation(image, reference, pose)) > best_fit:
                best, best_fit = reference.world_T_camera @ pose, fit
                if matches >= SURE_MATCHES:
                    break
        return best

    def _refined(self, image: _Image, reference: _Image, pose: Array, stages: Stages) -> Array | None:
        tensor = self._open3d.core.Tensor
        geometry = self._open3d.t.geometry
        odometry = self._open3d.t.pipelines.odometry
        source, target = (
            geometry.RGBDImage(
                geometry.Image(tensor(np.dstack([each.levelled] * 3))), geometry.Image(tensor(each.depth_m))
            )
            for each in (image, reference)
        )
        for method, iterations in stages:
            steps = [odometry.OdometryConvergenceCriteria(count) for count in iterations]
            options = 1.0, self._max_depth_m, steps, getattr(odometry.Method, method)
            try:
                result = odometry.rgbd_odometry_multi_scale(
                    source, target, tensor(image.intrinsics), tensor(pose), *options
                )
            except RuntimeError:  # its equations are singular when the two do not overlap
                return None
            pose = result.transformation.numpy()
        return pose if np.isfinite(pose).all() else None
