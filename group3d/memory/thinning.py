"""Which keyframes add least."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np
from scipy.spatial import KDTree

from group3d.types import Array

LOOK_AHEAD_M = 1.5  # a turn by a radian changes the view about as much as a step this long
_NEIGHBOURS = 12


def redundant_keyframes(
    map_T_camera: Array, candidates: Array, count: int, sightings: Sequence[Collection[int]], needed: int
) -> list[int]:
    """Up to `count` of the candidates: those whose viewpoint another repeats most closely, the older of the two.

    What a keyframe detected plays no part in the order, which would favour false sightings. But each object, given
    by the keyframes that sighted it, keeps `needed` of them and its latest.
    """
    spare, objects_in = [len(views) - needed for views in sightings], defaultdict(list)
    for index, views in enumerate(sightings):
        for view in views:
            objects_in[view].append(index)
    latest, dropped = {max(views) for views in sightings}, dict[int, None]()
    viewpoints_m = np.c_[map_T_camera[:, :3, 3], LOOK_AHEAD_M * map_T_camera[:, :3, 2]]

    def drop(view: int) -> bool:
        if view in latest or any(spare[index] <= 0 for index in objects_in[view]):
            return False
        for index in objects_in[view]:
            spare[index] -= 1
        dropped[view] = None
        return True

    while len(candidates) > 1 and len(dropped) < count:
        points_m, settled = viewpoints_m[candidates], set()
        gaps_m, near = KDTree(points_m).query(points_m, min(_NEIGHBOURS, len(candidates)))
        pairs = np.sort(np.c_[candidates.repeat(near.shape[1]), candidates[near.ravel()]])
        for older, newer in pairs[np.argsort(gaps_m.ravel(), kind="stable")].tolist():
            if older != newer and older not in settled and newer not in dropped and len(dropped) < count:
                drop(older)
                settled.add(older)
        candidates = np.setdiff1d(candidates, list(settled))
    return list(dropped)
