"""Semi-global matching: each cell's plane, chosen so that depth jumps mostly where colour does."""

from __future__ import annotations

from itertools import pairwise

import torch
from torch import Tensor
from torch.nn import functional

STEP_COST = 0.2
JUMP_COST = 2.0
EDGE_LEVELS = 10.0  # a change of colour that halves the cost of a jump
_SAME_PLANES = 2


def pooled(volume: Tensor) -> Tensor:
    """The mean over 3 x 3 cells of rows x columns x planes."""
    volume = functional.pad(volume, (0, 0, 1, 1, 1, 1))
    volume = (volume[:-2] + volume[2:]).add_(volume[1:-1])
    return (volume[:, :-2] + volume[:, 2:]).add_(volume[:, 1:-1]).div_(9)


def _down_and_up(cost: Tensor, colours: Tensor) -> Tensor:
    jumps = STEP_COST + JUMP_COST / (1 + colours.diff(dim=0).abs().amax(2, keepdim=True) / EDGE_LEVELS)
    cost, jumps = torch.stack([cost, cost.flip(0)], 1), torch.stack([jumps, jumps.flip(0)], 1)
    for (last, row), jump in zip(pairwise(cost.unbind()), jumps, strict=True):
        stay = last - last.amin(2, keepdim=True)
        best, step = torch.minimum(stay, jump), stay.add_(STEP_COST)
        best[..., 1:].clamp_(max=step[..., :-1])
        best[..., :-1].clamp_(max=step[..., 1:])
        row.add_(best)
    return cost[:, 0] + cost[:, 1].flip(0)


def best_planes(cost: Tensor, colours: Tensor) -> tuple[Tensor, Tensor]:
    """For each cell the fractional plane, and its lead over any other depth. No lead at either end of the range."""
    total = _down_and_up(cost, colours).add_(
        _down_and_up(cost.transpose(0, 1), colours.transpose(0, 1)).transpose(0, 1)
    )
    lowest, best = total.min(2, keepdim=True)
    last = cost.shape[2] - 1
    around = (best + torch.arange(-_SAME_PLANES, _SAME_PLANES + 1, device=cost.device)).clamp_(0, last)
    before, at, after = total.gather(2, around[..., _SAME_PLANES - 1 : _SAME_PLANES + 2]).unbind(2)
    lead = (total.scatter_(2, around, torch.inf).amin(2, keepdim=True) - lowest) / 4 * ((best > 0) & (best < last))
    return (best[..., 0] + (before - after) / (2 * (before + after - 2 * at) + 1e-6)).flatten(), lead.flatten()
