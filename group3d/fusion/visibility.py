"""What a keyframe's depth image says about points in the map: seen, hidden or seen through."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial.distance import cdist
from torch import Tensor

from group3d.geometry.voxels import batch_points, on_device
from group3d.memory.keyframes import Keyframes
from group3d.types import Array

TOLERANCE_M = 0.05
TOLERANCE_SHARE = 0.025


class Sight(NamedTuple):
    """Each is pairs x points. A point that is neither seen nor seen through is hidden, or outside the image."""

    seen: Tensor
    through: Tensor
    pixel: Tensor


def project(keyframes: Keyframes, views: Array, anchors_m: Array, points_m: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Project each point set (pairs x 3 x points, relative to its anchor) into its keyframe.

    Returns the pixel, the depth measured there (not positive if unknown) and the point's own depth.
    """
    poses = keyframes.map_T_camera.array[views]
    camera_R_map = poses[:, :3, :3].swapaxes(1, 2)
    shift_m = (camera_R_map * (anchors_m - poses[:, :3, 3])[:, None]).sum(2, keepdims=True)
    pixel_T_set = keyframes.intrinsics.array[views] @ np.concatenate([camera_R_map, shift_m], 2)
    matrices = on_device(pixel_T_set.astype(np.float32), points_m)
    offset, height, width = on_device(keyframes.layout.array[views].T, points_m)[:, :, None]
    # Written out, because a matrix product may round differently in batches of different sizes.
    projected = matrices[:, :, 0:1] * points_m[:, 0:1]
    projected += matrices[:, :, 1:2] * points_m[:, 1:2]
    projected += matrices[:, :, 2:3] * points_m[:, 2:3]
    projected += matrices[:, :, 3:4]
    z_m = projected[:, 2].clamp(min=1e-6)
    u, v = (projected[:, 0] / z_m).round_(), (projected[:, 1] / z_m).round_()
    column, row = torch.minimum(u.clamp(min=0), width.float() - 1), torch.minimum(v.clamp(min=0), height.float() - 1)
    pixel = (row * width.float() + column).long()
    inside = (column == u) & (row == v) & (z_m > 0.1)
    return pixel, (keyframes.depth_mm.tensor.take(pixel + offset) * inside).float().mul_(0.001), z_m


def look(keyframes: Keyframes, views: Array, owners: Array, anchors_m: Array, points_m: Tensor) -> Sight:
    """Look at the point set `owners[i]` from keyframe `views[i]`.

    `points_m` is sets x 3 x points, each set relative to its anchor, which keeps single precision enough.
    """
    step = max(1, batch_points(points_m) // points_m.shape[2])
    sights = []
    for start in range(0, len(views), step):
        view, owner = views[start : start + step], owners[start : start + step]
        pixel, measured_m, z_m = project(keyframes, view, anchors_m[owner], points_m[on_device(owner, points_m)])
        known = measured_m > 0
        beyond_m = measured_m.sub_(z_m)
        tolerance_m = z_m.mul_(TOLERANCE_SHARE).add_(TOLERANCE_M)
        sights.append(Sight(known & (beyond_m.abs() <= tolerance_m), known & (beyond_m > tolerance_m), pixel))
    return Sight(*map(torch.cat, zip(*sights, strict=True)))


def views_of(keyframes: Keyframes, candidates: Array, spheres_m: Array, max_depth_m: float) -> tuple[Array, Array]:
    """All (sphere, keyframe) pairs in which the keyframe may see into the sphere (x, y, z, radius)."""
    poses = keyframes.map_T_camera.array
    sphere, view = np.nonzero(cdist(spheres_m[:, :3], poses[candidates, :3, 3]) < max_depth_m + spheres_m[:, 3:])
    view = candidates[view]
    x, y, z = (poses[view, :3, :3] * (spheres_m[sphere, :3] - poses[view, :3, 3])[:, :, None]).sum(1).T
    intrinsics, layout, radius_m = keyframes.intrinsics.array[view], keyframes.layout.array[view], spheres_m[sphere, 3]
    inside = z > -radius_m
    for axis, offset_m in enumerate((x, y)):
        focal, centre = intrinsics[:, axis, axis], intrinsics[:, axis, 2]
        for sign, slope in ((-1, centre / focal), (1, (layout[:, 2 - axis] - centre) / focal)):
            inside &= sign * offset_m - slope * z < radius_m * np.hypot(1, slope)
    return sphere[inside], view[inside]
