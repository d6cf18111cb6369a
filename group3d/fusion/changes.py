"""Which fragments newer views have seen through, and so when an object was moved or taken away.

Nothing is deleted here: the verdicts are derived, so a loop closure that shows them wrong undoes them.
"""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from group3d.fusion.floor_and_walls import surface_grid
from group3d.fusion.lifting import LiftedFragments
from group3d.fusion.visibility import project, views_of
from group3d.geometry.voxels import batch_points, on_device, resample
from group3d.memory.append_only import AppendOnlyTensor
from group3d.memory.fragments import Fragments
from group3d.memory.keyframes import Keyframes
from group3d.types import Array

PROBES = 16
MIN_OPEN_PROBES = 6
THROUGH_SHARE = 0.35
STILL_SHARE = 0.15
FINE_M = 0.02
FINE_SHARE = 0.005
COARSE_M = 0.05
COARSE_SHARE = 0.08
SPREADS = 8.0
MIN_AGREEMENT = 0.5
MIN_LANDMARKS = 8
VIEWS_AGAINST = 3
MIN_STALE_SHARE = 0.3
_LANDMARK_GRID = 10
_VOTE = 8  # the weight of a view with a sensor's depth
_BATCH_FRAGMENTS = 512


class Changes:
    def __init__(self, fragments: Fragments, keyframes: Keyframes, lifted: LiftedFragments, max_depth_m: float) -> None:
        self._fragments, self._keyframes, self._lifted, self._max_depth_m = fragments, keyframes, lifted, max_depth_m
        device = keyframes.depth_mm.tensor.device
        self._landmarks_m = AppendOnlyTensor(torch.float32, 3, _LANDMARK_GRID**2, device=device)
        """Points all over each keyframe's surface, relative to its camera. Zero where it has no depth."""
        self._probes_m = AppendOnlyTensor(torch.float32, 3, PROBES, device=device)
        """Points on each fragment, relative to the centre of its sphere."""
        self._spheres_m = AppendOnlyTensor(torch.float64, 4)
        self._state = AppendOnlyTensor(torch.int64, 3)
        """Doubt (views against less views for, never below zero), the view that began it, and the last view for."""

    def catch_up(self) -> Array:
        """Show each fragment to the later keyframes that it has not met. Returns those whose verdict may matter."""
        views, new_views = np.arange(len(self._keyframes)), np.arange(len(self._landmarks_m), len(self._keyframes))
        if len(new_views):
            grid_m = surface_grid(self._keyframes, new_views, _LANDMARK_GRID)
            self._landmarks_m.extend(grid_m.flatten(2).nan_to_num().float())
        old, new = np.arange(len(self._state)), np.arange(len(self._state), len(self._lifted))
        judged = [np.zeros(0, int)]
        for fragments, later in ((old[: len(old) * bool(len(new_views))], new_views), (new, views)):
            for start in range(0, len(fragments), _BATCH_FRAGMENTS):
                batch = fragments[start : start + _BATCH_FRAGMENTS]
                if fragments is new:
                    self._place_probes(batch)
                judged.append(self._judge(batch, later[later > self._fragments.keyframe[batch].min()]))
        return np.concatenate(judged)

    def current(self, fragments: Array) -> Array:
        """Those of one object's fragments that are from after its last change."""
        doubt, since, confirmed = self._state.array[fragments].T
        if not (stale := doubt >= VIEWS_AGAINST * _VOTE).any():
            return fragments
        moments = np.unique(since[stale])[:, None]
        before = self._fragments.keyframe[fragments] < moments
        merit = (before & stale).sum(1) - (before & ~stale & (confirmed >= moments)).sum(1)
        merit[merit < MIN_STALE_SHARE * before.sum(1)] = 0
        return fragments[~before[merit.argmax()]] if merit.any() else fragments

    def _place_probes(self, fragments: Array) -> None:
        ticks, owner = self._lifted.ticks(fragments)
        counts = on_device(self._lifted.voxel_counts[fragments], owner)
        ticks = ticks[:, resample(torch.ones_like(owner), counts, PROBES)].transpose(0, 1)
        centres = (ticks.amin(2, keepdim=True) + ticks.amax(2, keepdim=True)) // 2
        probes_m = (ticks - centres + 0.5) * self._lifted.tick_m
        self._probes_m.extend(probes_m)
        radii_m = probes_m.square().sum(1).amax(1, keepdim=True).sqrt()
        self._spheres_m.extend(torch.cat([centres[..., 0].double() * self._lifted.tick_m, radii_m], 1))
        self._state.extend(np.tile([0, 0, -1], (len(fragments), 1)))

    def _judge(self, fragments: Array, candidates: Array) -> Array:
        cores_m = self._spheres_m.array[fragments] * (1, 1, 1, 0.25)  # a view of its rim alone gives no verdict
        owners, views = views_of(self._keyframes, candidates, cores_m, self._max_depth_m)
        later = views > self._fragments.keyframe[fragments[owners]]
        fragments, views = fragments[owners[later]], views[later]
        if not len(views):
            return fragments
        step = max(1, batch_points(self._probes_m.tensor) // PROBES)
        verdicts = np.concatenate(
            [self._verdicts(fragments[i : i + step], views[i : i + step]) for i in range(0, len(views), step)]
        )
        fragments, views, verdicts = fragments[verdicts != 0], views[verdicts != 0], verdicts[verdicts != 0]
        doubt, since, confirmed = self._state.array.T
        np.maximum.at(confirmed, fragments[verdicts < 0], views[verdicts < 0])
        weights = verdicts * np.ceil(_VOTE * self._keyframes.confidence.array[views] ** 2).astype(int)
        rank = np.arange(len(views)) - fragments.searchsorted(fragments)  # a fragment meets its views in their order
        order = np.argsort(rank, kind="stable")
        for pairs in np.split(order, np.bincount(rank).cumsum()[:-1]):
            each = fragments[pairs]
            since[each] = np.where(doubt[each] == 0, views[pairs], since[each])
            doubt[each] = np.maximum(0, doubt[each] + weights[pairs])
        return np.unique(fragments)

    def _residuals_m(self, views: Array, anchors_m: Array, points_m: Tensor) -> tuple[Tensor, Tensor]:
        """How far beyond each point the view's depth lies (NaN if unknown or hidden), and the point's depth."""
        _, measured_m, z_m = project(self._keyframes, views, anchors_m, points_m)
        beyond_m = measured_m - z_m
        return beyond_m.where((measured_m > 0) & (beyond_m >= -(COARSE_M + COARSE_SHARE * z_m)), torch.nan), z_m

    def _verdicts(self, fragments: Array, views: Array) -> Array:
        """1 where the view sees through the fragment, -1 where it sees it still there, else 0."""
        pool = self._probes_m.tensor
        beyond_m, z_m = self._residuals_m(views, self._spheres_m.array[fragments, :3], pool[on_device(fragments, pool)])
        counts = torch.stack([~beyond_m.isnan(), beyond_m > FINE_M + FINE_SHARE * z_m]).sum(2)
        opened, through = counts.cpu().numpy()
        verdicts = -((opened >= MIN_OPEN_PROBES) & (through <= STILL_SHARE * opened)).astype(int)
        if len(suspect := np.flatnonzero((opened >= MIN_OPEN_PROBES) & (through > STILL_SHARE * opened))):
            offset, spread = self._mismatch(self._fragments.keyframe[fragments[suspect]], views[suspect])
            beyond_m, z_m = beyond_m[rows := on_device(suspect, pool)], z_m[rows]
            tolerance_m = FINE_M + (offset + (SPREADS * spread).clamp(min=FINE_SHARE)) * z_m
            through, slack_m = torch.stack([(beyond_m > tolerance_m).sum(1), tolerance_m[:, 0]]).cpu().numpy()
            # A view too coarse to tell the fragment from what lies behind it cannot vouch for it.
            still = (through <= STILL_SHARE * opened[suspect]) & (
                slack_m < self._spheres_m.array[fragments[suspect], 3]
            )
            verdicts[suspect] = (through >= THROUGH_SHARE * opened[suspect]).astype(int) - still
        return verdicts

    def _mismatch(self, earlier: Array, later: Array) -> Tensor:
        """How two keyframes differ on all else that both see: the offset and its spread, as shares of depth.

        So a sharp sensor can miss a cup, and a view with a bad pose or bad depth can erase nothing.
        """
        pairs, pair = np.unique(earlier * len(self._keyframes) + later, return_inverse=True)
        earlier, later = np.divmod(pairs, len(self._keyframes))
        landmarks_m = self._landmarks_m.tensor[on_device(earlier, self._landmarks_m.tensor)]
        beyond_m, z_m = self._residuals_m(later, self._keyframes.map_T_camera.array[earlier, :3, 3], landmarks_m)
        beyond_m = beyond_m.where((landmarks_m != 0).any(1), torch.nan)
        agreeing = beyond_m <= COARSE_M + COARSE_SHARE * z_m
        shares = (beyond_m / z_m).where(agreeing, torch.nan)
        offset = shares.nanmedian(1).values
        spread = (shares - offset[:, None]).abs().nanmedian(1).values
        count = agreeing.sum(1)
        offset = offset.where(
            (count >= MIN_LANDMARKS) & (count >= MIN_AGREEMENT * (~beyond_m.isnan()).sum(1)), torch.inf
        )
        return torch.stack([offset.clamp(min=0), spread])[:, on_device(pair, offset), None]
