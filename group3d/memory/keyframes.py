"""The keyframe memory: a pose and a small depth image for each view."""

from __future__ import annotations

import math

import cv2
import numpy as np
import torch

from group3d.config import Config
from group3d.errors import ViewError
from group3d.geometry.camera import checked_depth, no_depth_error, resized_intrinsics
from group3d.geometry.voxels import GRID_REACH
from group3d.memory.growing import Growing
from group3d.types import Array, View

DEPTH_PIXELS = 80_000  # finer depth adds nothing at the size of a voxel
EDGE_SHARE = 0.045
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


class Keyframes:
    """Poses are relative to `origin_m`, the first camera's voxel, so that far-off maps lose no precision."""

    def __init__(self, config: Config, device: torch.device) -> None:
        self._config = config
        self.origin_m = np.zeros(3)
        self.map_T_camera = Growing(torch.float64, 4, 4)
        self.intrinsics = Growing(torch.float64, 3, 3)
        self.layout = Growing(torch.int64, 3)
        """Offset into `depth_mm`, height, width."""
        self.depth_mm = Growing(torch.int16, device=device)

    def __len__(self) -> int:
        return len(self.layout)

    def add(self, view: View) -> int:
        """Store the view and return its index, or raise ViewError and store nothing."""
        depth_mm = _depth_image(checked_depth(view), self._config.max_depth_m)
        pose, voxel_m = np.array(view.world_T_camera, float), self._config.voxel_size_m
        if not len(self):
            self.origin_m = np.round(pose[:3, 3] / voxel_m) * voxel_m
        # Rounded to a micrometre, the pose is the same number wherever the world's origin lies.
        pose[:3, 3] = np.round(pose[:3, 3] - self.origin_m, 6)
        if np.abs(pose[:3, 3]).max() > (reach_m := 0.95 * GRID_REACH * voxel_m):
            raise ViewError(f"the pose is over {reach_m / 1000:.0f} km from the first one; check that it is in metres")
        self.map_T_camera.extend(pose[None])
        self.intrinsics.extend(resized_intrinsics(view.intrinsics, view.rgb.shape, depth_mm.shape)[None])
        return self.layout.extend(np.array([[self.depth_mm.extend(depth_mm.ravel()), *depth_mm.shape]]))

    def depth_image(self, keyframe: int) -> Array:
        offset, height, width = self.layout.array[keyframe].tolist()
        return self.depth_mm.tensor[offset : offset + height * width].cpu().numpy().reshape(height, width)

    def map_R_pixel(self, keyframes: Array) -> Array:
        """N x 3 x 3 matrices from (u z, v z, z) to the vector from the camera to that point."""
        return np.asarray(self.map_T_camera.array[keyframes, :3, :3] @ np.linalg.inv(self.intrinsics.array[keyframes]))
