"""Whether the models have seen this very view before, and nothing in it has changed since."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass
from itertools import compress, product
from typing import NamedTuple

import cv2
import numpy as np

from group3d.geometry.camera import resized_intrinsics, sample_points
from group3d.geometry.transforms import camera_place_m, check_rigid
from group3d.types import Array, View

COLUMNS = 96
RADIUS_M = 0.2  # a radian counts as a metre
KEPT_VIEWS = 1_000
REFRESH_S = 600  # for changes that are too small to show on the grid
VISIT_VIEWS = 16
LOOKS = 7  # for a place where the camera stays, or that has changed: one look does not remove an object
MIN_OVERLAP = 0.7
MAX_EXPOSURE = 1.5  # the lights may have come on
DEPTH_M, DEPTH_SHARE, COLOUR_STEPS = 0.03, 0.03, 40
_SHIFTS = sorted(product((0, -2, 2), repeat=2), key=np.linalg.norm)
_NEIGHBOURS, _PATCH = np.ones((3, 3), np.uint8), np.ones((2, 2), np.uint8)


class Thumbnail(NamedTuple):
    stamp_ns: int
    world_T_camera: Array
    intrinsics: Array
    points_m: Array
    """In the camera's frame, NaN without depth."""
    rgb: Array

    @property
    def place_m(self) -> Array:
        return camera_place_m(self.world_T_camera)

    @classmethod
    def of(cls, view: View, max_depth_m: float) -> Thumbnail:
        pose, world_m = check_rigid(view.world_T_camera), sample_points(view, COLUMNS, max_depth_m)
        rgb = cv2.resize(view.rgb, world_m.shape[1::-1], interpolation=cv2.INTER_AREA)
        points_m = ((world_m - pose[:3, 3]) @ pose[:3, :3]).astype(np.float16)
        return cls(view.stamp_ns, pose, resized_intrinsics(view.intrinsics, view.rgb.shape, rgb.shape), points_m, rgb)


def _at(image: Array, pixels: Array) -> Array:
    """NaN outside it."""
    return cv2.remap(
        image.astype(np.float32), pixels[..., 0], pixels[..., 1], cv2.INTER_NEAREST, borderValue=[np.nan] * 3
    )


def _fits(witness: Thumbnail, pixels: Array, z_m: Array, rgb: Array) -> bool:
    """Whether it has most of these points in sight, and sees no patch of them gone or in another colour."""
    depth_m = np.nan_to_num(witness.points_m[..., 2]).astype(np.float32)
    nearest_m, farthest_m = (_at(bound(depth_m, _NEIGHBOURS), pixels) for bound in (cv2.erode, cv2.dilate))
    margin_m = DEPTH_M + DEPTH_SHARE * z_m
    is_gone = z_m < nearest_m - margin_m
    is_seen = ~is_gone & (z_m < farthest_m + margin_m)
    if is_seen.sum() <= MIN_OVERLAP * np.isfinite(z_m).sum():
        return False
    darkest, brightest = (_at(bound(witness.rgb, _NEIGHBOURS), pixels) for bound in (cv2.erode, cv2.dilate))
    exposure = (darkest + brightest)[is_seen].mean() / 2 / max(1, rgb[is_seen].mean())
    is_recoloured = is_seen & (np.maximum(darkest - exposure * rgb, exposure * rgb - brightest).max(2) > COLOUR_STEPS)
    return (
        1 / MAX_EXPOSURE < exposure < MAX_EXPOSURE
        and not cv2.erode((is_gone | is_recoloured).view(np.uint8), _PATCH, borderValue=[0]).any()
    )


def _confirms(witness: Thumbnail, claim: Thumbnail) -> bool:
    """Poses are not exact, so the images may be shifted a little."""
    witness_T_claim = np.linalg.inv(witness.world_T_camera) @ claim.world_T_camera
    points_m = claim.points_m @ witness_T_claim[:3, :3].T + witness_T_claim[:3, 3]
    z_m = np.where(points_m[..., 2] > 0, points_m[..., 2], np.nan)
    pixels = np.nan_to_num(points_m @ witness.intrinsics[:2].T / z_m[..., None])
    return any(_fits(witness, (pixels + shift).astype(np.float32), z_m, claim.rgb) for shift in _SHIFTS)


@dataclass(eq=False)
class _Look:
    thumbnail: Thumbnail
    number: int
    """Among all views, mapped or not."""
    is_trusted: bool
    """It is from the first visit to its place, and no later visit has found the place changed."""


class KnownViews:
    def __init__(self) -> None:
        self._looks: deque[_Look] = deque(maxlen=KEPT_VIEWS)
        self._views = 0

    def add(self, view: Thumbnail) -> None:
        """One that the models have seen."""
        earlier = list(filter(self._is_of_earlier_visit, self._looks_near(view)))
        for look in earlier:
            look.is_trusted = False
        self._looks.append(_Look(view, self._views, is_trusted=not earlier))

    def clear(self) -> None:
        self._looks.clear()

    def is_known(self, view: Thumbnail) -> bool:
        """Call it once for each view."""
        self._views += 1

        def is_same(look: _Look) -> bool:
            return _confirms(look.thumbnail, view) and _confirms(view, look.thumbnail)

        looks = self._looks_near(view)
        trusted = [look for look in looks if look.is_trusted and self._is_of_earlier_visit(look)]
        trusted.sort(key=lambda look: np.linalg.norm(look.thumbnail.place_m - view.place_m))
        return any(map(is_same, trusted[:1])) or (len(looks) >= LOOKS and all(map(is_same, looks[-LOOKS:])))

    def _looks_near(self, view: Thumbnail) -> list[_Look]:
        recent = [look for look in self._looks if 0 <= view.stamp_ns - look.thumbnail.stamp_ns < REFRESH_S * 1e9]
        places_m = np.reshape([look.thumbnail.place_m for look in recent], (-1, 6))
        return list(compress(recent, np.linalg.norm(places_m - view.place_m, axis=1) < RADIUS_M))

    def _is_of_earlier_visit(self, look: _Look) -> bool:
        return look.number < self._views - VISIT_VIEWS
