"""The box around what was seen of a cluster. It depends on the cluster's fragments alone."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from group3d.fusion.floor_and_walls import FloorAndWalls
from group3d.fusion.lifting import LiftedFragments
from group3d.fusion.votes import agreed
from group3d.geometry.box_fitting import best_yaw, drop_islands, rotated, trimmed_extents
from group3d.geometry.voxels import TICKS_PER_VOXEL, merge_by_voxel, on_device, resample
from group3d.types import Array

CANDIDATES = 1024  # voxels put to the vote, which bounds the cost of a large object
POINTS = 256
TRIM = 1
FLOOR_M = 0.05
LYING_SHARE = 0.6


@dataclass(frozen=True, eq=False)
class Shape:
    """All but `anchor_m` is relative to it. Boxes are a low and a high corner."""

    anchor_m: Array
    yaw: float
    box_m: Array
    """In the frame turned by `yaw`."""
    extent_m: Array
    points_m: Array
    """3 x N, spread over the surface."""


class ApparentSize(NamedTuple):
    """Of the diagonals of a cluster's masks."""

    median_m: float
    largest_rad: float


def apparent_size(cluster: Array, shape: Shape, lifted: LiftedFragments) -> ApparentSize:
    keyframes, views = lifted.keyframes, lifted.fragments.keyframe[cluster]
    low, high = lifted.fragments.mask_windows(cluster).swapaxes(0, 1)
    diagonals_rad = np.hypot(*(high - low).T) / keyframes.intrinsics.array[views, 0, 0]
    axes, cameras_m = keyframes.map_T_camera.array[views, :3, 2:].transpose(2, 0, 1)
    depths_m = ((shape.anchor_m + shape.extent_m.mean(0) - cameras_m) * axes).sum(1)
    return ApparentSize(float(np.sort(diagonals_rad * depths_m)[len(cluster) // 2]), float(diagonals_rad.max()))


def kept_points(points_m: Tensor, keep: Tensor) -> Tensor:
    """POINTS of the kept points of each set, or of all where none is kept."""
    weights = (keep | ~keep.any(1, keepdim=True)).long()
    kept = resample(weights.flatten(), torch.full_like(weights[:, 0], keep.shape[1]), POINTS) % keep.shape[1]
    return points_m.gather(2, kept[:, None].expand(-1, 3, -1))


def candidate_voxels(clusters: list[Array], lifted: LiftedFragments, power: float) -> tuple[Array, Tensor]:
    """Each cluster's anchor, and CANDIDATES of its voxels, drawn by their fragment count to this power."""
    anchors = lifted.bounds.array[[cluster[0] for cluster in clusters], 0] * TICKS_PER_VOXEL
    ticks, owner = lifted.ticks(np.concatenate(clusters))
    owner = on_device(np.repeat(np.arange(len(clusters)), [len(c) for c in clusters]), owner).index_select(0, owner)
    ticks, owner, counts = merge_by_voxel(ticks - on_device(anchors, owner).index_select(0, owner).T, owner)
    chosen = resample((16 * counts**power).long(), torch.bincount(owner, minlength=len(clusters)), CANDIDATES)
    return anchors * lifted.tick_m, (ticks[:, chosen].transpose(0, 1).contiguous() + 0.5) * lifted.tick_m


def fit_shapes(anchors_m: Array, points_m: Tensor, yaw: Tensor, trim: int) -> list[Shape]:
    boxes_m = trimmed_extents(torch.cat([rotated(points_m, -yaw), points_m]), trim).double().cpu().numpy()
    parts = anchors_m, yaw.tolist(), *np.split(boxes_m, 2), points_m.cpu().numpy()
    # Copies, so that one shape does not keep a whole update's arrays alive.
    return [Shape(a.copy(), y, b.copy(), e.copy(), p.copy()) for a, y, b, e, p in zip(*parts, strict=True)]


def _floor_points(points_m: Tensor, kept: Tensor, floors_m: Array) -> Tensor:
    """The floor that masks take in around and between legs. None of a thing that mostly lies on it."""
    on_floor = (points_m[:, 2] - on_device(floors_m, points_m)[:, None]).abs() < FLOOR_M
    return on_floor & ((on_floor & kept).sum(1, keepdim=True) < LYING_SHARE * kept.sum(1, keepdim=True))


def voted_shapes(
    clusters: list[Array], lifted: LiftedFragments, floor_and_walls: FloorAndWalls, ablate: Collection[str]
) -> list[Shape]:
    """The oriented box of the voxels that the views agree on."""
    anchors_m, points_m = candidate_voxels(clusters, lifted, 0.5)
    if "votes" not in ablate:
        keep = agreed(clusters, anchors_m, points_m, lifted.fragments, lifted.keyframes)
        if "smears" not in ablate:
            floors_m = np.array([floor_and_walls.floor_m(lifted.fragments.keyframe[cluster]) for cluster in clusters])
            keep &= ~_floor_points(points_m, keep, floors_m - anchors_m[:, 2])
        points_m = kept_points(points_m, keep)
    if "islands" not in ablate:
        points_m = kept_points(points_m, drop_islands(points_m))
    walls = np.array([floor_and_walls.wall_direction(lifted.fragments.keyframe[cluster]) for cluster in clusters])
    yaw = best_yaw(points_m, on_device(walls, points_m)) * ("yaw" not in ablate)
    return fit_shapes(anchors_m, points_m, yaw, TRIM)
