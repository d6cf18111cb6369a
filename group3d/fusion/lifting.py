"""Fragments lifted through their keyframe's pose into the map's voxels."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from group3d.geometry.voxels import TICKS_PER_VOXEL, batch_points, expand_ranges, merge_by_voxel, on_device
from group3d.memory.append_only import AppendOnlyTensor
from group3d.memory.fragments import Fragments
from group3d.memory.keyframes import Keyframes
from group3d.types import Array


class LiftedFragments:
    """One mean point for each voxel of each fragment."""

    def __init__(self, fragments: Fragments, keyframes: Keyframes, voxel_size_m: float) -> None:
        self.fragments, self.keyframes = fragments, keyframes
        self.tick_m = voxel_size_m / TICKS_PER_VOXEL
        self._ticks = AppendOnlyTensor(torch.int32, 3, device=fragments.samples.tensor.device)
        self._ranges = AppendOnlyTensor(torch.int64, 2)
        self.bounds = AppendOnlyTensor(torch.int32, 2, 3)
        """The lowest and highest voxel."""

    def __len__(self) -> int:
        return len(self._ranges)

    @property
    def voxel_counts(self) -> Array:
        return self._ranges.array[:, 1]

    def ticks(self, fragments: Array) -> tuple[Tensor, Tensor]:
        """The points of these fragments (3 x N), and for each the position of its fragment in `fragments`."""
        rows, owner = expand_ranges(*on_device(self._ranges.array[fragments].T, self._ticks.tensor))
        return self._ticks.tensor.index_select(0, rows).T.contiguous(), owner

    def catch_up(self) -> Array:
        """Lift the fragments that were added since the last call, and return them."""
        new = np.arange(len(self), len(self.fragments))
        batch = self.fragments.sample_range[new, 1].cumsum() // batch_points(self._ticks.tensor)
        for index in np.unique(batch):
            self._lift(new[batch == index])
        return new

    def _lift(self, batch: Array) -> None:
        pool = self.fragments.samples.tensor
        rows, owner = expand_ranges(*on_device(self.fragments.sample_range[batch].T, pool))
        u, v, z = pool.index_select(0, rows).T.float().contiguous()
        # Single precision is enough from the camera's own voxel; the way there is added as an integer.
        keyframes, views = self.keyframes, self.fragments.keyframe[batch]
        camera_ticks, rest = np.divmod(keyframes.map_T_camera.array[views, :3, 3] / self.tick_m, TICKS_PER_VOXEL)
        camera_ticks *= TICKS_PER_VOXEL
        ticks_T_pixel = np.concatenate([keyframes.map_R_pixel(views) / (1000 * self.tick_m), rest[:, :, None]], 2)
        columns = on_device(ticks_T_pixel.astype(np.float32).T.reshape(12, -1).copy(), pool)
        a, b, c, shift = columns.gather(1, owner.expand(12, -1)).view(4, 3, -1)
        ticks, owner, _ = merge_by_voxel(a.mul_(u).add_(b.mul_(v)).add_(c).mul_(z).add_(shift).floor_().int(), owner)
        ticks += on_device(camera_ticks.astype(np.int32), pool).index_select(0, owner).T

        voxels, slots = torch.div(ticks, TICKS_PER_VOXEL, rounding_mode="floor"), owner.expand(3, -1)
        blank = voxels.new_zeros((3, len(batch)))
        corners = [blank.scatter_reduce(1, slots, voxels, how, include_self=False).T for how in ("amin", "amax")]
        counts = torch.bincount(owner, minlength=len(batch))
        self._ranges.extend(torch.stack([self._ticks.extend(ticks.T) + counts.cumsum(0) - counts, counts], 1))
        self.bounds.extend(torch.stack(corners, 1))
