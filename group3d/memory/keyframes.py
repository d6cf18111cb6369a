"""The keyframe memory: a pose, a small depth image and a thumbnail for each view, oldest first."""

from __future__ import annotations

import math

import cv2
import numpy as np
import torch

from group3d.config import Config
from group3d.errors import ViewError
from group3d.geometry.camera import checked_depth, nearest_pixels, no_depth_error, resized_intrinsics
from group3d.geometry.transforms import check_rigid, pose_from_quaternion, quaternion_of
from group3d.geometry.voxels import GRID_REACH
from group3d.memory.append_only import AppendOnlyTensor
from group3d.memory.records import KeyframeRecord
from group3d.types import Array, View

DEPTH_PIXELS = 80_000  # finer depth adds nothing at the size of a voxel
THUMBNAIL_SIDE = 128
EDGE_SHARE = 0.045
_GRAIN = 2.0**-20
_NEIGHBOURS = np.ones((3, 3), np.uint8)


def _depth_image(depth_m: Array, max_depth_m: float) -> Array:
    """Int16 millimetres: 0 where missing or out of range, negated on the far side of depth edges.

    Masks spill onto the far side, and sensors blend into it. The near side stays, or thin legs would vanish.
    """
    depth_m = depth_m.astype(np.float32, copy=False)
    if (step := math.ceil(math.sqrt(depth_m.size / DEPTH_PIXELS))) > 1:
        size = max(2, depth_m.shape[1] // step), max(2, depth_m.shape[0] // step)
        depth_m = cv2.resize(depth_m, size, interpolation=cv2.INTER_NEAREST_EXACT)
    valid = ((depth_m > 0) & (depth_m <= max_depth_m)).view(np.uint8)
    if not cv2.countNonZero(valid):
        raise no_depth_error(max_depth_m)
    depth_mm = (cv2.copyTo(depth_m, valid) * np.float32(1000) + np.float32(0.5)).astype(np.uint16)
    # Subtracting one wraps missing pixels round to the far end, so that a hole is no edge.
    behind_mm = depth_mm - cv2.erode(depth_mm - np.uint16(1), _NEIGHBOURS)
    signed = depth_mm.view(np.int16)
    return np.negative(signed, out=signed, where=behind_mm > depth_mm // round(1 / EDGE_SHARE))


def _resampled(image: Array, shape: tuple[int, ...]) -> Array:
    return image.take(nearest_pixels(image.shape[0], shape[0]), 0).take(nearest_pixels(image.shape[1], shape[1]), 1)


def _thumbnail(rgb: Array) -> Array:
    scale = min(1, THUMBNAIL_SIDE / max(rgb.shape[:2]))
    return _resampled(rgb, tuple(max(2, round(scale * side)) for side in rgb.shape[:2]))


def confidence_image(view: View, shape: tuple[int, ...]) -> Array | None:
    """The view's confidence on a keyframe's depth grid."""
    if view.confidence is None:
        return None
    return np.nan_to_num(_resampled(view.confidence, shape).astype(np.float32)).clip(0, 1)


class OutOfReachError(ViewError):
    """A pose lies too far from the map's origin."""


class Keyframes:
    """Poses are relative to `origin_m`, the first camera's voxel, so that far-off maps lose no precision."""

    def __init__(self, config: Config, device: torch.device) -> None:
        self._config = config
        self.origin_m, self.reach_m = np.zeros(3), 0.95 * GRID_REACH * config.voxel_size_m
        self.names: list[str] = []
        self.cameras: list[str] = []
        self.thumbnails: list[Array] = []
        self.id, self.next_id = AppendOnlyTensor(torch.int64), 0
        """Ascending. Unlike its index, a keyframe's id stays when others are dropped."""
        self.run = AppendOnlyTensor(torch.int64)
        self.stamp_ns = AppendOnlyTensor(torch.int64)
        self.confidence = AppendOnlyTensor(torch.float64)
        """The mean over its depth; 1 for a sensor's."""
        self.map_T_camera = AppendOnlyTensor(torch.float64, 4, 4)
        self.intrinsics = AppendOnlyTensor(torch.float64, 3, 3)
        self.layout = AppendOnlyTensor(torch.int64, 3)
        """Offset into `depth_mm`, height, width."""
        self.depth_mm = AppendOnlyTensor(torch.int16, device=device)
        self.unsearched: set[int] = set()
        """Those that no segmenter has seen. They have missed nothing."""
        self._searched_since: list[int] = []

    def __len__(self) -> int:
        return len(self.layout)

    def add(self, view: View, run: int, is_searched: bool) -> int:
        """Store the view and return its index, or raise ViewError and store nothing."""
        depth_mm = _depth_image(checked_depth(view), self._config.max_depth_m)
        confidence, voxel_m = confidence_image(view, depth_mm.shape), self._config.voxel_size_m
        if not isinstance(view.stamp_ns, int | np.integer) or abs(int(view.stamp_ns)) >= 2**63:
            raise ViewError(f"the stamp is {view.stamp_ns!r}; give whole nanoseconds")
        if not len(self):
            self.origin_m = np.round(check_rigid(view.world_T_camera)[:3, 3] / voxel_m) * voxel_m
        record = KeyframeRecord(
            id=self.next_id,
            run=run,
            name=str(view.name),
            camera=view.camera,
            stamp_ns=view.stamp_ns,
            confidence=1.0 if confidence is None else float(confidence[depth_mm != 0].mean()),
            map_T_camera=self.in_map(view.world_T_camera),
            intrinsics=resized_intrinsics(view.intrinsics, view.rgb.shape, depth_mm.shape),
            depth_mm=depth_mm,
            thumbnail=_thumbnail(view.rgb),
            is_searched=is_searched,
        )
        return self.append(record)

    def append(self, record: KeyframeRecord) -> int:
        offset = self.depth_mm.extend(record.depth_mm.ravel())  # first, as only the device's memory can run out
        if not record.is_searched:
            self.unsearched.add(len(self))
        self.names.append(record.name)
        self.cameras.append(record.camera)
        self.thumbnails.append(record.thumbnail)
        for column in ("id", "run", "stamp_ns", "confidence", "map_T_camera", "intrinsics"):
            getattr(self, column).extend(np.array([getattr(record, column)]))
        self.next_id = max(self.next_id, record.id + 1)
        return self.layout.extend(np.array([[offset, *record.depth_mm.shape]]))

    def mark_searched(self, keyframe: int) -> None:
        if keyframe in self.unsearched:
            self.unsearched.remove(keyframe)
            self._searched_since.append(keyframe)

    def take_searched(self) -> Array:
        """Those that were marked since the last call."""
        searched, self._searched_since = self._searched_since, []
        return np.array(searched, int)

    def in_map(self, world_T_camera: Array | None) -> Array:
        """The pose as it is stored, or ViewError."""
        pose = check_rigid(world_T_camera)
        # Rounded, the pose is the same numbers wherever the world's origin lies, and as a matrix or a quaternion.
        position_m, xyzw = (np.round(v / _GRAIN) * _GRAIN for v in (pose[:3, 3] - self.origin_m, quaternion_of(pose)))
        pose = pose_from_quaternion(position_m.tolist(), xyzw.tolist())
        if np.abs(pose[:3, 3]).max() > self.reach_m:
            raise OutOfReachError(
                f"the pose is over {self.reach_m / 1000:.0f} km from the first one; check both, and their unit"
            )
        return pose

    def world_T_camera(self, keyframes: int | slice = slice(None)) -> Array:
        poses = self.map_T_camera.array[keyframes].copy()
        poses[..., :3, 3] += self.origin_m
        return poses

    def depth_image(self, keyframe: int) -> Array:
        offset, height, width = self.layout.array[keyframe].tolist()
        return self.depth_mm.rows(offset, height * width).reshape(height, width)

    def map_R_pixel(self, keyframes: Array) -> Array:
        """N x 3 x 3 matrices from (u z, v z, z) to the vector from the camera to that point."""
        return np.asarray(self.map_T_camera.array[keyframes, :3, :3] @ np.linalg.inv(self.intrinsics.array[keyframes]))

    def record(self, keyframe: int) -> KeyframeRecord:
        return KeyframeRecord(
            id=int(self.id.array[keyframe]),
            run=int(self.run.array[keyframe]),
            name=self.names[keyframe],
            camera=self.cameras[keyframe],
            stamp_ns=int(self.stamp_ns.array[keyframe]),
            confidence=float(self.confidence.array[keyframe]),
            map_T_camera=self.map_T_camera.array[keyframe],
            intrinsics=self.intrinsics.array[keyframe],
            depth_mm=self.depth_image(keyframe),
            thumbnail=self.thumbnails[keyframe],
            is_searched=keyframe not in self.unsearched,
        )

    def mutable_state(self) -> Array:
        """A row for each keyframe: its id, and all that can change of it."""
        return np.c_[self.id.array, self.run.array, self.map_T_camera.array.reshape(-1, 16).view(np.int64)]
