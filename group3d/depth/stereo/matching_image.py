"""Views reduced to what stereo compares."""

from __future__ import annotations

import math
from dataclasses import dataclass

import cv2
import numpy as np

from group3d.geometry.camera import check_intrinsics, checked_rgb, resized_intrinsics
from group3d.types import Array, View

PIXELS = 50_000
_LEVELLING_PX = 10


def levelled(grey: Array) -> Array:
    """Each pixel's contrast with its surroundings as a byte, which a change of exposure leaves alone."""
    window = (2 * _LEVELLING_PX + 1,) * 2
    detail = grey - cv2.blur(grey, window)
    return (128 + 45 * detail / np.sqrt(cv2.blur(detail * detail, window) + 100)).clip(0, 255).astype(np.uint8)


@dataclass(frozen=True, eq=False)
class MatchingImage:
    rgb: Array
    grey: Array
    levelled: Array
    intrinsics: Array
    world_T_camera: Array

    @classmethod
    def of(cls, view: View, world_T_camera: Array) -> MatchingImage:
        rgb = checked_rgb(view)
        check_intrinsics(view.intrinsics, rgb.shape)
        scale = min(1, math.sqrt(PIXELS / math.prod(rgb.shape[:2])))
        size = [2 * max(8, round(scale * side / 2)) for side in rgb.shape[1::-1]]
        small = cv2.resize(rgb, size, interpolation=cv2.INTER_AREA)
        grey = cv2.cvtColor(small.astype(np.float32), cv2.COLOR_RGB2GRAY)
        intrinsics = resized_intrinsics(view.intrinsics, rgb.shape, grey.shape)
        return cls(small, grey, levelled(grey), intrinsics, world_T_camera)

    def rays(self, pixels: Array) -> Array:
        """N x 2 pixels as points at a depth of one."""
        return np.c_[pixels, np.ones(len(pixels))] @ np.linalg.inv(self.intrinsics).T

    def projection_from(self, key: MatchingImage) -> Array:
        """3 x 4, from the key's (column, row, 1, inverse depth) to this picture's homogeneous pixel."""
        projection = self.intrinsics @ (np.linalg.inv(self.world_T_camera) @ key.world_T_camera)[:3]
        projection[:, :3] = projection[:, :3] @ np.linalg.inv(key.intrinsics)
        return projection
