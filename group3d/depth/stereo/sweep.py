"""The plane sweep: how well a neighbour matches each cell (2 x 2 pixels) of the keyframe at each depth."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from group3d.depth.stereo.matching_image import MatchingImage
from group3d.geometry.voxels import on_device

_REACH = 2
_PATCH = [(x, y) for y in range(-2, 3) for x in range(-2, 3) if (x + y) % 2 == 0] + [(1, 0), (-1, 0), (0, 1)]
_NOISE = 0.3  # a patch's variance in grey levels, below which its correlation fades
_CPU_CELLS = 512  # their patches at all depths stay in the cache


def _unit(patches: Tensor) -> Tensor:
    """Patch pixels x anything, to rows whose dot product is their normalised cross-correlation."""
    patches = patches - patches.mean(0)
    return patches.mul_((patches.square().sum(0) + _NOISE * len(patches)).rsqrt_()).flatten(1).T.contiguous()


class Pair:
    """The keyframe and one neighbour. Inverse depths are per metre."""

    def __init__(self, key: MatchingImage, other: MatchingImage, like: Tensor) -> None:
        self._key, self._other = key, other
        self._projection = on_device(other.projection_from(key), like).float()
        v, u = (torch.arange(0.5, side, 2, device=like.device) for side in key.grey.shape)
        by_u, by_v, origin, self._shift = self._projection.T[..., None]
        self._rays = (by_u[:, None] * u + by_v[:, None] * v[:, None] + origin[:, None]).flatten(1)

    def pixels(self, inverse_depth: Tensor) -> Tensor:
        """Where the cells fall in the neighbour: 2 x cells."""
        points = self._rays + self._shift * inverse_depth
        return points[:2] / points[2].clamp(min=1e-3)

    def correlation(self, planes: Tensor) -> Tensor:
        """Cells x planes, in [-1, 1]; 0 outside the neighbour."""
        height, width = self._other.grey.shape
        table, patches = self._other_patches(), self._key_patches(planes.mean())
        step = _CPU_CELLS if planes.device.type == "cpu" else len(patches)
        scores, shifts = [], self._shift[..., None] * planes
        for rays, patch in zip(self._rays.split(step, 1), patches.split(step), strict=True):
            x, y, z = rays[..., None] + shifts
            z.clamp_(min=1e-3).reciprocal_()
            index = x.mul_(z).round_().clamp_(-1, width).add_(y.mul_(z).round_().clamp_(-1, height), alpha=width + 2)
            found = table.index_select(0, index.add_(width + 3).int().view(-1))
            scores.append(torch.bmm(patch[:, None], found.view(len(patch), len(planes), -1).mT)[:, 0])
        return torch.cat(scores)

    def _other_patches(self) -> Tensor:
        """One for each pixel, and a blank one for each pixel of a frame around the image."""
        height, width = self._other.grey.shape
        grey = functional.pad(on_device(self._other.grey, self._rays)[None], (_REACH,) * 4, mode="replicate")[0]
        shifted = [grey[_REACH + y :, _REACH + x :][:height, :width] for x, y in _PATCH]
        return _unit(functional.pad(torch.stack(shifted), (1, 1, 1, 1)))

    def _key_patches(self, inverse_depth: Tensor) -> Tensor:
        """Each cell's patch, turned and scaled as the neighbour would see it, so that the sweep only looks up."""
        height, width = self._key.grey.shape
        homography = self._projection[:, :3].clone()
        homography[:, 2] += self._shift[:, 0] * inverse_depth
        to_grid = homography.new_tensor([[2 / width, 0, 1 / width - 1], [0, 2 / height, 1 / height - 1], [0, 0, 1]])
        back = to_grid @ torch.linalg.pinv(homography.double()).float()
        centres = back[:, :2] @ self.pixels(inverse_depth) + back[:, 2:]
        points = centres[:, None] + (back[:, :2] @ back.new_tensor(_PATCH).T)[..., None]
        grid = (points[:2] / points[2]).nan_to_num_().permute(1, 2, 0)[None]
        grey = on_device(self._key.grey, grid)[None, None]
        return _unit(functional.grid_sample(grey, grid, padding_mode="border", align_corners=False)[0, 0])
