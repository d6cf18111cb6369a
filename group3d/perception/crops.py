"""The part of an image around each mask, and how good a picture of its object that is."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import cv2
import numpy as np

from group3d.geometry.camera import shrunk
from group3d.jpeg import encoded
from group3d.types import COVERAGE_SIDE, Array, Crop, Mask
from group3d.vocabulary.words import denotes

MARGIN = 0.15
MAX_ASPECT = 2.0
LONG_SIDE = 256
CUT_MERIT = 0.4  # of a mask that the image's edge cuts
QUALITY_STEP = 1.4  # a crop that is less than this much better is not worth another embedding
WORN_SHARE = 0.6
_WEARABLE = "clothes", "shoe", "hat"
_WITH_PERSON = -100
_EDGE_SHARE = 0.01


def people_among(masks: Iterable[Mask]) -> list[Mask]:
    return [mask for mask in masks if denotes("person", mask.label)]


def without_worn(masks: Sequence[Mask], people: Sequence[Mask]) -> list[Mask]:
    """What a person wears or holds walks away with the person."""
    return [mask for mask in masks if mask in people or not any(_is_worn(mask, person) for person in people)]


def _is_worn(mask: Mask, person: Mask) -> bool:
    if any(denotes(kind, mask.label) for kind in _WEARABLE):  # a person's mask often leaves the shoes out
        return bool(_window(person.pixels, (_bounds(mask) + [[-_EDGE_SHARE], [_EDGE_SHARE]]).clip(0, 1)).any())
    return person.score > mask.score and bool(person.pixels[mask.pixels].sum() > WORN_SHARE * mask.crop.sum())


def attach_crops(rgb: Array, masks: Sequence[Mask], people: Sequence[Mask]) -> None:
    """Give each new mask its `photo`."""
    for mask in masks:
        if mask.crop.size and not mask.replaces:
            mask.photo = _crop(rgb, mask, [person for person in people if person is not mask])


def _bounds(mask: Mask) -> Array:
    """The low and high corner (row, column), as shares of the image."""
    corner = np.array([mask.top, mask.left])
    return np.array([corner, corner + mask.crop.shape]) / mask.shape


def _window(image: Array, bounds: Array) -> Array:
    low, high = bounds * image.shape[:2]
    return image[int(low[0]) : math.ceil(high[0]), int(low[1]) : math.ceil(high[1])]


def _crop(rgb: Array, mask: Mask, people: Sequence[Mask]) -> Crop:
    bounds = _bounds(mask)
    size_px = (bounds[1] - bounds[0]) * rgb.shape[:2]
    reach = np.maximum(size_px, size_px.max() / MAX_ASPECT) * (0.5 + MARGIN) / rgb.shape[:2]
    window = (bounds.mean(0) + [-reach, reach]).clip(0, 1)
    coverage = _window(mask.pixels, window).astype(np.uint8) * np.uint8(255)
    jpeg = encoded(shrunk(_window(rgb, window), LONG_SIDE))

    area_px = np.count_nonzero(mask.crop) * math.prod(rgb.shape[:2]) / math.prod(mask.shape)
    is_cut = bounds.min() < _EDGE_SHARE or bounds.max() > 1 - _EDGE_SHARE
    merit = max(mask.score, 0.01) * min(math.sqrt(area_px), LONG_SIDE) * (CUT_MERIT if is_cut else 1)
    has_person = any(_window(person.pixels, window).any() for person in people)
    quality = round(math.log(merit, QUALITY_STEP)) + _WITH_PERSON * has_person
    return Crop(jpeg, cv2.resize(coverage, (COVERAGE_SIDE,) * 2, interpolation=cv2.INTER_AREA), quality)
