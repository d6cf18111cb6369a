"""Points on an integer grid, and batches of point sets of different sizes.

Positions are counted in ticks, 64 to a voxel. Integer sums are exact in any order, so a result depends neither on
what else is in the batch nor on the device's scheduling.
"""

from __future__ import annotations

import torch
from torch import Tensor

from group3d.types import Array

TICK_BITS = 6
TICKS_PER_VOXEL = 1 << TICK_BITS
GRID_REACH = 1 << 20
"""Voxels on each side of the origin that a key can name."""


def voxel_keys(ticks: Tensor, bits: int = 21) -> Tensor:
    """One int64 for the voxel of each point (3 x N), ordered by x, y, z. Takes `bits` bits an axis."""
    x, y, z = (ticks >> TICK_BITS).long() + (1 << bits - 1)
    return (x << 2 * bits) | (y << bits) | z


def merge_by_voxel(ticks: Tensor, owner: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Reduce each owner's points (3 x N, within 8,192 voxels of zero) to one mean point a voxel.

    Returns the mean points, their owners in ascending order, and how many points each stands for.
    """
    keys, slot, counts = torch.unique((owner << 42) | voxel_keys(ticks, 14), return_inverse=True, return_counts=True)
    sums = ticks.new_zeros((3, len(keys)), dtype=torch.int64).scatter_add_(1, slot.expand(3, -1), ticks.long())
    return torch.div(sums, counts, rounding_mode="floor").int(), keys >> 42, counts


def expand_ranges(starts: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    """All of `start, ..., start + count - 1`, end to end, and the range that each came from."""
    owner = torch.repeat_interleave(counts)
    shift = starts - counts.cumsum(0) + counts
    return torch.arange(len(owner), device=starts.device) + shift.index_select(0, owner), owner


def resample(weights: Tensor, counts: Tensor, samples: int) -> Tensor:
    """From each run of `counts` items take `samples`, evenly spread by integer weight. Returns runs x samples."""
    cumulative = torch.nn.functional.pad(weights.cumsum(0), (1, 0))
    ends = counts.cumsum(0)
    low, high = cumulative[ends - counts, None], cumulative[ends, None]
    steps = 2 * torch.arange(samples, device=weights.device) + 1
    return torch.searchsorted(cumulative, low + steps * (high - low) // (2 * samples), right=True) - 1


def batch_points(like: Tensor) -> int:
    """How many points to work on at once: a CPU is fastest within its cache, a GPU with few, large calls."""
    return 10_000_000 if like.is_cuda else 100_000


def on_device(array: Array, like: Tensor) -> Tensor:
    return torch.from_numpy(array).to(like.device)
