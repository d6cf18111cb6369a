"""The memory budget: when there are too many keyframes, and which add least."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

import numpy as np
from scipy.spatial.distance import cdist

from group3d.fusion.objects import Cluster
from group3d.memory.crops import Crops
from group3d.memory.fragments import Fragments
from group3d.memory.keyframes import Keyframes
from group3d.types import Array

MAX_KEYFRAMES_PER_PLACE = 400  # comparing the sightings of one object costs their number squared
PLACE_M = 4.0  # on each side of a camera
KEPT_SHARE = 0.75  # dropping keyframes costs a whole merge, so many go at once
LOOK_AHEAD_M = 1.5  # a turn by a radian changes the view about as much as a step this long
SAME_VIEW_M = 0.3
AGE_WEIGHT = 0.3
UNSEARCHED_WEIGHT = 3


def surplus(cameras_m: Array, max_keyframes: int) -> tuple[Array, int]:
    """The keyframes of which there are too many, and how many of them should go."""
    crowd, limit = np.arange(len(cameras_m)), max_keyframes
    # Places are looked at seldom, as one may have nothing to give up.
    if len(crowd) < limit and len(crowd) % (MAX_KEYFRAMES_PER_PLACE // 4) == 0:
        crowd, limit = np.flatnonzero((np.abs(cameras_m - cameras_m[-1:]) < PLACE_M).all(1)), MAX_KEYFRAMES_PER_PLACE
    return crowd, len(crowd) - int(KEPT_SHARE * limit) if len(crowd) >= limit else 0


def survivors(
    dropped: Collection[int], clusters: Iterable[Cluster], keyframes: Keyframes, fragments: Fragments, crops: Crops
) -> tuple[Array, Array]:
    """The keyframes and fragments to keep. Each object's first sighting and its crops are handed down."""
    stays, kept = ~np.isin(np.arange(len(keyframes)), list(dropped)), [np.zeros(0, int)]
    # What has gone goes for good, as the views that show its absence may go too.
    for cluster in (cluster for cluster in clusters if not cluster.gone and not cluster.vanished):
        remains = stays[fragments.keyframe[cluster.current]]
        kept.append(own := cluster.current[remains])
        if len(own):
            heir = own[fragments.keyframe[own].argmin()]
            fragments.first_seen_ns[heir] = cluster.seen_ns[0]
            for fragment_id in fragments.id[cluster.current[~remains]].tolist():
                crops.hand_down(fragment_id, int(fragments.id[heir]))
    return np.flatnonzero(stays), np.sort(np.concatenate(kept))


def redundant_keyframes(
    map_T_camera: Array,
    candidates: Array,
    count: int,
    sightings: Sequence[Collection[int]],
    needed: int,
    unsearched: Collection[int] = (),
) -> list[int]:
    """Up to `count` of the candidates: one by one, that whose viewpoint the others repeat most.

    Older and unsearched ones go first. What a keyframe detected plays no part in the order, which would favour false
    sightings. But each object, given by the keyframes that sighted it, keeps `needed` of them and its latest.
    """
    spare, objects_in = [len(views) - needed for views in sightings], defaultdict(list)
    for index, views in enumerate(sightings):
        for view in views:
            objects_in[view].append(index)
    viewpoints_m = np.c_[map_T_camera[candidates, :3, 3], LOOK_AHEAD_M * map_T_camera[candidates, :3, 2]]

    def likeness(some_m: Array) -> Array:
        return np.asarray((1 + cdist(some_m, viewpoints_m, "sqeuclidean") / SAME_VIEW_M**2) ** -2)

    repeats = np.concatenate([likeness(viewpoints_m[i : i + 256]).sum(1) - 1 for i in range(0, len(candidates), 256)])
    repeats[np.isin(candidates, [max(views) for views in sightings])] = -np.inf
    weights, dropped = np.linspace(1 + AGE_WEIGHT, 1, len(candidates)), list[int]()
    weights[np.isin(candidates, list(unsearched))] *= UNSEARCHED_WEIGHT
    while len(dropped) < count and repeats[best := int((repeats * weights).argmax())] > -np.inf:
        repeats[best], objects = -np.inf, objects_in[view := int(candidates[best])]
        if all(spare[index] > 0 for index in objects):
            for index in objects:
                spare[index] -= 1
            repeats -= likeness(viewpoints_m[best, None])[0]
            dropped.append(view)
    return dropped
