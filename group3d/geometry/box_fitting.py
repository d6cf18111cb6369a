"""Fitting upright boxes to sets of points."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from group3d.geometry.voxels import batch_points

YAW_STEPS = 45
WALL_PULL = 0.2
ISLAND_GAP_M = 0.08
ISLAND_SHARE = 0.15


def rotated(points: Tensor, yaw: Tensor) -> Tensor:
    """Points (sets x 3 x N) turned about z by each set's yaw."""
    x, y, z = points.unbind(1)
    cos = yaw.cos().to(points)[:, None]
    sin = yaw.sin().to(points)[:, None]
    return torch.stack([cos * x - sin * y, sin * x + cos * y, z], 1)


def trimmed_extents(points: Tensor, trim: int) -> Tensor:
    """The low and high corner (sets x 2 x 3) with `trim` points left out at each end of each axis."""
    return torch.stack([points.topk(trim + 1, largest=largest).values[..., -1] for largest in (False, True)], 1)


def drop_islands(points_m: Tensor) -> Tensor:
    """Which points (sets x N) are not in a small group that empty space parts from the rest, seen from above."""
    x, y, _ = points_m.unbind(1)
    along = torch.stack([x, y, (x + y) * math.sqrt(0.5), (x - y) * math.sqrt(0.5)], 1)
    along = torch.cat([along, -along], 1)
    outer = along.topk(round(ISLAND_SHARE * along.shape[2])).values
    after_gap = (outer[..., :-1] - outer[..., 1:] > ISLAND_GAP_M) * torch.arange(1, outer.shape[2], device=x.device)
    return (along <= outer.gather(2, after_gap.amax(2, keepdim=True))).all(1)


def best_yaw(points_m: Tensor, wall_direction: Tensor) -> Tensor:
    """For each set, the yaw in [0, pi/2) whose footprint is small, has the points at its sides, and follows the walls.

    Area alone cannot tell a corner seen from outside from its diagonal.
    """
    yaws = torch.arange(YAW_STEPS, device=points_m.device, dtype=torch.float64) * (math.pi / 2 / YAW_STEPS)
    axes = torch.cat([yaws, yaws + math.pi / 2])[:, None]
    cos, sin, costs = axes.cos().float(), axes.sin().float(), []
    for points in points_m.split(max(1, 4 * batch_points(points_m) // (len(axes) * points_m.shape[2]))):
        along = (cos * points[:, 0:1]).add_(sin * points[:, 1:2])
        low, high = along.amin(2, keepdim=True), along.amax(2, keepdim=True)
        area = (high - low + 0.1).view(-1, 2, YAW_STEPS).prod(1)
        to_side = torch.minimum(*torch.minimum(along - low, high - along).chunk(2, 1))
        costs.append(area * (to_side.mean(2, dtype=torch.float64) + 0.01))
    alignment = wall_direction[:, :1] * (4 * yaws).cos() + wall_direction[:, 1:] * (4 * yaws).sin()
    return yaws[(torch.cat(costs).log() - WALL_PULL * alignment).argmin(1)]
