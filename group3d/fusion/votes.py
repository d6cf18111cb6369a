"""Per-voxel votes: a voxel belongs to an object if the views that see it agree."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from group3d.fusion.visibility import look
from group3d.geometry.voxels import on_device
from group3d.memory.fragments import Fragments
from group3d.memory.keyframes import Keyframes
from group3d.types import Array

MIN_SHARE = 0.5
MIN_SUPPORT = 0.1  # of the votes for the object's best voxel
_VOTE = 64  # an average view's weight; whole numbers add up the same in any order


def agreed(
    clusters: list[Array], anchors_m: Array, points_m: Tensor, fragments: Fragments, keyframes: Keyframes
) -> Tensor:
    """Which of each cluster's points (clusters x 3 x N) the views that detected it agree on."""
    members = np.concatenate(clusters)
    owners = np.repeat(np.arange(len(clusters)), [len(cluster) for cluster in clusters])
    # A view votes once, however many of the object's masks it holds.
    pairs, pair_of = np.unique(owners * len(keyframes) + fragments.keyframe[members], return_inverse=True)
    owners, views = np.divmod(pairs, len(keyframes))
    sight = look(keyframes, views, owners, anchors_m, points_m)

    pair = on_device(pair_of, points_m)
    offset, bit = on_device(fragments.mask_address[members].T, points_m)[:, :, None]
    in_mask = (fragments.mask_bits.tensor.take(sight.pixel.index_select(0, pair).add_(offset)) >> bit.byte()) & 1
    in_any = torch.zeros_like(sight.pixel, dtype=torch.float32).index_add_(0, pair, in_mask.float()) > 0

    # Depth and masks are sharper from close by, and estimated depth counts by its confidence.
    centres_m = anchors_m + points_m.median(2).values.cpu().numpy()
    nearness = 1 / (0.1 + np.linalg.norm(keyframes.map_T_camera.array[views, :3, 3] - centres_m[owners], axis=1))
    worth = nearness * (np.bincount(pair_of, fragments.confidence.array[members]) / np.bincount(pair_of))
    weights = np.round(_VOTE * worth * (np.bincount(owners) / np.bincount(owners, worth))[owners])
    weight, owner = on_device(weights.astype(np.float32), pair)[:, None], on_device(owners, pair)
    blank = torch.zeros_like(points_m[:, 0])
    votes_for = blank.index_add(0, owner, weight * (sight.seen & in_any))
    voters = blank.index_add(0, owner, weight * (sight.seen | sight.through))
    most = votes_for.amax(1, keepdim=True)
    # What one view alone claims and no other can check is mostly background that leaked into its mask.
    needed = torch.maximum(MIN_SUPPORT * most, (most / 2).clamp(1, 2 * _VOTE))
    return (votes_for >= MIN_SHARE * voters) & (votes_for >= needed)
