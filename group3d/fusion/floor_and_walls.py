"""What each keyframe's depth says beside its objects: the floor's height and the walls' direction."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from group3d.geometry.voxels import on_device
from group3d.memory.append_only import AppendOnlyTensor
from group3d.memory.keyframes import Keyframes
from group3d.types import Array

FLOOR_BAND_M = 0.1
_GRID = 32
_LEVEL_CELLS = 12  # a level surface must fill this many cells to count
_BATCH_VIEWS = 128


class FloorAndWalls:
    def __init__(self, keyframes: Keyframes) -> None:
        self._keyframes = keyframes
        self._rows = AppendOnlyTensor(torch.float64, 3)

    def __len__(self) -> int:
        return len(self._rows)

    def floor_m(self, views: Array) -> float:
        """The lowest level on which these keyframes agree. NaN if they show none."""
        levels = np.sort(self._rows.array[views, 0])
        levels = levels[np.isfinite(levels)]
        if not len(levels):
            return np.nan
        lowest = levels[: levels.searchsorted(levels[len(levels) // 10] + FLOOR_BAND_M)]
        return float(lowest[len(lowest) // 2])

    def wall_direction(self, views: Array) -> Array:
        """(cos, sin) of four times the walls' heading, shorter the less these keyframes agree."""
        return np.asarray(self._rows.array[views, 1:].mean(0))

    def catch_up(self) -> Array:
        """Measure the keyframes that were added since the last call, and return them."""
        new = np.arange(len(self), len(self._keyframes))
        for start in range(0, len(new), _BATCH_VIEWS):
            views = new[start : start + _BATCH_VIEWS]
            rays_m, normals = self._surface(views)
            level_m = on_device(self._keyframes.map_T_camera.array[views, 2, 3], rays_m) + _lowest_level(
                rays_m, normals
            )
            self._rows.extend(torch.stack([level_m, *_wall_heading(normals)], 1))
        return new

    def _surface(self, views: Array) -> tuple[Tensor, Tensor]:
        """On a coarse grid, the vectors from the camera to the surface and its normals: views x 3 x cells."""
        rays_m = surface_grid(self._keyframes, views, _GRID)
        down, right = rays_m[..., 2:, 1:-1] - rays_m[..., :-2, 1:-1], rays_m[..., 1:-1, 2:] - rays_m[..., 1:-1, :-2]
        normals = torch.linalg.cross(down, right, dim=1).flatten(2)
        return rays_m[..., 1:-1, 1:-1].flatten(2), normals / normals.square().sum(1, keepdim=True).sqrt()


def surface_grid(keyframes: Keyframes, views: Array, side: int) -> Tensor:
    """The vectors from each camera to its surface, on a grid: views x 3 x side x side. NaN without depth."""
    pool = keyframes.depth_mm.tensor
    offset, height, width = on_device(keyframes.layout.array[views].T, pool)[:, :, None, None, None]
    steps = 2 * torch.arange(side, device=pool.device) + 1
    u, v = steps * width // (2 * side), steps[:, None] * height // (2 * side)
    z = pool.take(offset + v * width + u).double() / 1000
    a, b, c = on_device(keyframes.map_R_pixel(views), pool)[..., None, None].unbind(2)
    return (a * u + b * v + c) * z.where(z > 0, torch.nan)


def _lowest_level(rays_m: Tensor, normals: Tensor) -> Tensor:
    heights_m = rays_m[:, 2].where(normals[:, 2] > 0.9, torch.inf)
    lowest_m = heights_m.kthvalue(_LEVEL_CELLS, 1, keepdim=True).values
    return heights_m.where((heights_m - lowest_m).abs() < FLOOR_BAND_M / 2, torch.nan).nanmedian(1).values


def _wall_heading(normals: Tensor) -> list[Tensor]:
    heading, upright = 4 * torch.atan2(normals[:, 1], normals[:, 0]), normals[:, 2].abs() < 0.25
    return [wave(heading).where(upright, 0).sum(1) / (upright.sum(1) + _GRID) for wave in (torch.cos, torch.sin)]
