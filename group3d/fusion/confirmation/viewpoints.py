"""Keyframes taken from about one pose are one viewpoint: they repeat a detector's errors, and prove nothing more."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import torch

from group3d.geometry.transforms import camera_place_m
from group3d.memory.append_only import AppendOnlyTensor
from group3d.memory.keyframes import Keyframes
from group3d.types import Array

RADIUS_M = 0.2  # a radian counts as a metre
DARK = 25  # of 255


class Viewpoints:
    def __init__(self, keyframes: Keyframes) -> None:
        self._keyframes = keyframes
        self._firsts_m = AppendOnlyTensor(torch.float64, 6)
        """The place of each viewpoint's first keyframe."""
        self._of_keyframe = list[int]()
        self.is_lit: list[bool] = []
        """For each keyframe."""

    def catch_up(self) -> None:
        self.is_lit += [bool(rgb[::4, ::4].mean() > DARK) for rgb in self._keyframes.thumbnails[len(self.is_lit) :]]
        for place_m in self.places_m(range(len(self._of_keyframe), len(self._keyframes))):
            near = np.flatnonzero(np.square(self._firsts_m.array - place_m).sum(1) < RADIUS_M**2)
            self._of_keyframe.append(int(near[0]) if len(near) else self._firsts_m.extend(place_m[None]))

    def of(self, views: Iterable[int]) -> dict[int, int]:
        return {view: self._of_keyframe[view] for view in views}

    def count(self, views: Iterable[int]) -> int:
        return len({self._of_keyframe[view] for view in views})

    def places_m(self, views: Iterable[int]) -> Array:
        """N x 6: each camera's position and direction."""
        return camera_place_m(self._keyframes.map_T_camera.array[list(views)])
