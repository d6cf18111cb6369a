"""Views reduced to what stereo compares."""

from __future__ import annotations

import math
from dataclasses import dataclass

import cv2
import numpy as np

from group3d.geometry.camera import check_intrinsics, resized_intrinsics
from group3d.types import Array, View

PIXELS = 50_000


@dataclass(frozen=True, eq=False)
class Picture:
    grey: Array
    intrinsics: Array
    world_T_camera: Array

    @classmethod
    def of(cls, view: View, world_T_camera: Array) -> Picture:
        check_intrinsics(view.intrinsics, view.rgb.shape)
        scale = min(1, math.sqrt(PIXELS / math.prod(view.rgb.shape[:2])))
        size = [4 * max(4, round(scale * side / 4)) for side in view.rgb.shape[1::-1]]
        grey = cv2.resize(cv2.cvtColor(view.rgb, cv2.COLOR_RGB2GRAY), size, interpolation=cv2.INTER_AREA)
        return cls(grey, resized_intrinsics(np.asarray(view.intrinsics), view.rgb.shape, grey.shape), world_T_camera)
