"""Which fragments share voxels, kept as connected components so that an update stays local."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from group3d.fusion.lifting import LiftedFragments
from group3d.geometry.voxels import TICK_BITS, expand_ranges, on_device, voxel_keys
from group3d.types import Array

_BATCH_FRAGMENTS = {"cpu": 256, "cuda": 2048}


def _count_bits(words: Tensor) -> Tensor:
    words = words - ((words >> 1) & 0x5555555555555555)
    words = (words & 0x3333333333333333) + ((words >> 2) & 0x3333333333333333)
    return (((words + (words >> 4)) & 0x0F0F0F0F0F0F0F0F) * 0x0101010101010101) >> 56


def _bricks(lifted: LiftedFragments, fragments: Array, gates: Array) -> tuple[Tensor, Tensor, Tensor]:
    """The fragments as bricks of 4 x 4 x 4 voxels, so that one AND compares 64 voxels.

    Returns for each brick its place (one number for each position and gate), its owner and its 64 occupancy bits,
    ordered by place and then by owner.
    """
    ticks, owner = lifted.ticks(fragments)
    x, y, z = (ticks >> TICK_BITS) & 3
    bit = torch.ones_like(owner) << ((x << 4) | (y << 2) | z)
    position = torch.unique(voxel_keys(ticks >> 2), return_inverse=True)[1]
    place = position * (int(gates.max()) + 1) + on_device(gates, owner).index_select(0, owner)
    keys, slot = torch.unique(place * len(fragments) + owner, return_inverse=True)
    return keys // len(fragments), keys % len(fragments), torch.zeros_like(keys).scatter_add_(0, slot, bit)


def shared_voxels(lifted: LiftedFragments, old: Array, new: Array, gate: Array) -> Array:
    """Rows of (fragment, fragment, shared voxels) for all pairs with one gate, of which at least one is new."""
    fragments = np.concatenate([old, new])
    place, owner, bits = _bricks(lifted, fragments, gate[fragments])
    # Each new brick meets those before it in its place, so each pair is counted once.
    later = torch.nonzero(owner >= len(old))[:, 0]
    first = torch.searchsorted(place, place[later])
    earlier, pair = expand_ranges(first, later - first)
    shared = _count_bits(bits.index_select(0, earlier) & bits[later].index_select(0, pair))
    cell = ((owner[later] - len(old)) * len(fragments)).index_select(0, pair) + owner.index_select(0, earlier)
    table = shared.new_zeros(len(new) * len(fragments)).scatter_add_(0, cell, shared)
    cell = torch.nonzero(table)[:, 0]
    cells, counts = torch.stack([cell, table[cell]]).cpu().numpy()
    return np.stack([new[cells // len(fragments)], fragments[cells % len(fragments)], counts], 1)


@dataclass(frozen=True, eq=False)
class Component:
    """Fragments that hang together by shared voxels. No merge can reach across two components."""

    fragments: Array
    """Ascending."""
    links: Array
    """Rows of (fragment, fragment, shared voxels)."""


class OverlapGraph:
    def __init__(self, lifted: LiftedFragments, device: torch.device) -> None:
        self._lifted, self._batch = lifted, _BATCH_FRAGMENTS.get(device.type, 256)
        self.component_of: dict[int, Component] = {}

    def link(self, dirty: Array, gate: Array) -> tuple[set[Component], list[Component]]:
        """Link the dirty fragments anew. Returns the components that ended and those that replace them.

        `dirty` holds new fragments, and whole components whose gate changed.
        """
        settled = np.ones(len(self._lifted), bool)
        settled[dirty] = False
        links = []
        for start in range(0, len(dirty), self._batch):
            batch = dirty[start : start + self._batch]
            links.append(shared_voxels(self._lifted, self._nearby(batch, settled, gate), batch, gate))
            settled[batch] = True
        reached = np.setdiff1d(np.concatenate(links)[:, :2], dirty)
        joined = {self.component_of[fragment] for fragment in reached.tolist()}
        ended = joined | {self.component_of[fragment] for fragment in dirty.tolist() if fragment in self.component_of}
        members = np.sort(np.concatenate([dirty, *(component.fragments for component in joined)]))
        components = _split(members, np.concatenate(links + [component.links for component in joined]))
        for component in components:
            self.component_of.update(dict.fromkeys(component.fragments.tolist(), component))
        return ended, components

    def _nearby(self, batch: Array, settled: Array, gate: Array) -> Array:
        low, high = self._lifted.bounds.array[:, 0], self._lifted.bounds.array[:, 1]
        near = np.flatnonzero(settled & (low[:, 0] <= high[batch, 0].max()) & (high[:, 0] >= low[batch, 0].min()))
        touch = gate[near, None] == gate[batch]
        for axis in range(3):
            touch &= (low[near, axis, None] <= high[batch, axis]) & (high[near, axis, None] >= low[batch, axis])
        return np.asarray(near[touch.any(1)])


def _split(fragments: Array, links: Array) -> list[Component]:
    a, b = fragments.searchsorted(links[:, :2].T)
    count, part = connected_components(coo_array((links[:, 2], (a, b)), (len(fragments),) * 2), directed=False)

    def by_part(rows: Array, parts: Array) -> list[Array]:
        return np.split(rows[np.argsort(parts, kind="stable")], np.bincount(parts, minlength=count).cumsum()[:-1])

    # Copies, so that a small component does not keep the arrays of a large update alive.
    return [
        Component(f.copy(), k.copy()) for f, k in zip(by_part(fragments, part), by_part(links, part[a]), strict=True)
    ]
