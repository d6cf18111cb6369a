"""Recorded 2D detections in COCO's format."""

from __future__ import annotations

import warnings
from collections import Counter
from os import PathLike
from pathlib import PureWindowsPath
from typing import Any

import numpy as np
from pycocotools import mask as coco
from pydantic import BaseModel, PositiveInt, TypeAdapter

from group3d.errors import InputError
from group3d.geometry.camera import MAX_PIXELS
from group3d.io.documents import read_json
from group3d.types import Array, Mask


class _Image(BaseModel):
    id: int | str
    file_name: str
    height: PositiveInt | None = None
    width: PositiveInt | None = None


class _Category(BaseModel):
    id: int | str
    name: str


class _RunLengths(BaseModel):
    size: tuple[PositiveInt, PositiveInt]
    counts: str | list[int]


class _Annotation(BaseModel):
    image_id: int | str
    category_id: int | str
    score: float = 1.0
    segmentation: _RunLengths | list[list[float]]


class _Coco(BaseModel):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation]


def _decode(segmentation: _RunLengths | list[list[float]], image: _Image) -> Array:
    runs = segmentation if isinstance(segmentation, _RunLengths) else None
    height, width = runs.size if runs else (image.height or 0, image.width or 0)
    if not 0 < height * width <= MAX_PIXELS:
        raise ValueError(f"its size is {width} x {height}")
    encoded: Any
    if isinstance(segmentation, list):
        polygons = [p for p in segmentation if len(p) >= 6]
        if not polygons or not all(np.abs(p).max() <= 2 * max(height, width) for p in polygons):
            raise ValueError("it has no polygon within the image")
        encoded = coco.merge(coco.frPyObjects(polygons, height, width))
    else:
        encoded = {"size": [height, width], "counts": segmentation.counts}
        if isinstance(segmentation.counts, list):
            encoded = coco.frPyObjects(encoded, height, width)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # pycocotools on NumPy 2
        pixels = coco.decode(encoded)
    # pycocotools leaves the rest of its buffer uninitialised when the runs end early.
    if np.count_nonzero(pixels) != coco.area(encoded):
        raise ValueError("its run lengths do not add up to its size")
    return np.asarray(pixels).view(bool)


def read_masks(path: str | PathLike[str]) -> dict[str, list[Mask]]:
    """The masks of every view that the file lists, by the stem of the view's file name."""
    document = read_json(path, TypeAdapter(_Coco), "COCO with images, categories and annotations")
    images = {image.id: image for image in document.images}
    names = {image.id: PureWindowsPath(image.file_name).stem for image in document.images}
    labels = {category.id: category.name for category in document.categories}
    masks: dict[str, list[Mask]] = {name: [] for name in names.values()}
    if len(masks) < len(document.images):
        repeated = Counter(names.values()).most_common(1)[0][0]
        raise InputError(f"{path}: two images share an id or a name (such as {repeated!r}); list each view once")
    for index, item in enumerate(document.annotations):
        if item.image_id not in images or item.category_id not in labels:
            raise InputError(f"{path}: annotation {index} names an image or category that is not listed; add it")
        try:
            pixels = _decode(item.segmentation, images[item.image_id])
            masks[names[item.image_id]].append(Mask(labels[item.category_id], item.score, pixels))
        except (ValueError, OverflowError) as error:
            raise InputError(f"{path}: annotation {index} is unusable: {error}") from None
    return masks
