"""What is remembered of a view."""

from __future__ import annotations

import numpy as np

from group3d.geometry.camera import resized_intrinsics
from group3d.memory.records import KeyframeRecord
from group3d.types import Array, View


def thumbnail_view(record: KeyframeRecord, origin_m: Array) -> View:
    intrinsics = resized_intrinsics(record.intrinsics, record.depth_mm.shape, record.thumbnail.shape)
    depth_m = np.abs(record.depth_mm) / np.float32(1000)
    depth_m[record.depth_mm == 0] = np.nan
    world_T_camera = record.map_T_camera.copy()
    world_T_camera[:3, 3] += origin_m
    return View(record.name, record.stamp_ns, record.thumbnail, depth_m, intrinsics, world_T_camera)
