"""Recorded 2D detections in COCO's format."""

from __future__ import annotations

import logging
import warnings
from collections import Counter
from os import PathLike
from typing import Annotated, Any, TypeVar

import numpy as np
from pycocotools import mask as coco
from pydantic import BaseModel, BeforeValidator, PositiveInt, TypeAdapter

from group3d.errors import InputError
from group3d.geometry.camera import MAX_PIXELS
from group3d.recordings.documents import read_json
from group3d.recordings.layout import image_stem
from group3d.types import Array, Mask

MAX_BOX_PIXELS = 4 * 10**9  # a mask takes a byte for each pixel of its bounding box
MAX_OUTLINE_PIXELS = 10**6
_Id = Annotated[str, BeforeValidator(lambda value: f"{value:.0f}" if isinstance(value, float) else str(value))]
logger = logging.getLogger(__name__)


class _Image(BaseModel):
    id: _Id
    file_name: str
    height: PositiveInt | None = None
    width: PositiveInt | None = None


class _Category(BaseModel):
    id: _Id
    name: str


_Listed = TypeVar("_Listed", _Image, _Category)


class _RunLengths(BaseModel):
    size: tuple[PositiveInt, PositiveInt]
    counts: str | list[int]


class _Annotation(BaseModel):
    image_id: _Id
    category_id: _Id
    score: float = 1.0
    segmentation: _RunLengths | list[list[float]] | None = None

    @property
    def has_mask(self) -> bool:
        """Labelling tools write a box alone with no segmentation, an empty one, or a mere point or line."""
        if isinstance(self.segmentation, list):
            return any(len(polygon) >= 6 for polygon in self.segmentation)
        return self.segmentation is not None


class _Coco(BaseModel):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation]


def _run_lengths(text: str) -> Array:
    """COCO's string: five bits a character, the sixth for "more follows", and each run less the last but one."""
    codes = np.frombuffer(text.encode(), np.uint8).astype(np.int64) - 48
    ends = np.flatnonzero(codes < 32)
    digits = np.diff(ends, prepend=-1)
    if not len(ends) or ends[-1] != len(codes) - 1 or (codes >> 6).any() or digits.max() > 6:
        raise ValueError("its counts are no run lengths")
    starts = ends - digits + 1
    runs = np.add.reduceat((codes & 31) << 5 * (np.arange(len(codes)) - starts.repeat(digits)), starts)
    runs -= (codes[ends] >> 4) << 5 * digits
    runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()
    return np.asarray(runs)


def _encoded(segmentation: _RunLengths | list[list[float]], image: _Image) -> Any:
    """The mask as pycocotools holds it. That library trusts what it is given, so all is checked first."""
    height, width = (image.height or 0, image.width or 0) if isinstance(segmentation, list) else segmentation.size
    if not 0 < height * width <= MAX_PIXELS:
        raise ValueError(f"its size is {width} x {height}")
    if isinstance(segmentation, list):
        polygons = [p for p in segmentation if len(p) >= 6]
        if not all(np.abs(p).max() <= 2 * max(height, width) for p in polygons):
            raise ValueError("it has no polygon within the image")
        if sum(np.abs(np.roll(p, 2) - p).sum() for p in polygons) > MAX_OUTLINE_PIXELS:
            raise ValueError(f"its outline is over {MAX_OUTLINE_PIXELS} pixels long")
        return coco.merge(coco.frPyObjects(polygons, height, width))
    counts = segmentation.counts
    runs = _run_lengths(counts) if isinstance(counts, str) else np.array(counts, float)
    if runs.sum() != height * width or runs.min() < 0:
        raise ValueError("its run lengths do not add up to its size")
    encoded = {"size": [height, width], "counts": counts}
    return encoded if isinstance(counts, str) else coco.frPyObjects(encoded, height, width)


def _decode(encoded: Any) -> Array:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # pycocotools on NumPy 2
        return np.asarray(coco.decode(encoded)).view(bool)


def _by_id(items: list[_Listed], path: str | PathLike[str], kind: str) -> dict[str, _Listed]:
    found = {item.id: item for item in items}
    if clash := next((item for item in items if item != found[item.id]), None):
        raise InputError(f"{path}: two {kind} share the id {clash.id}; give each its own")
    return found


def _with_masks(annotations: list[_Annotation], path: str | PathLike[str]) -> dict[int, _Annotation]:
    """By their place in the file."""
    usable = {index: item for index, item in enumerate(annotations) if item.has_mask}
    if annotations and not usable:
        raise InputError(f"{path}: no annotation has a segmentation; export masks, and not boxes alone")
    if skipped := [index for index in range(len(annotations)) if index not in usable]:
        logger.warning(
            "%s: skipped %d annotations with no segmentation, the first at %d", path, len(skipped), skipped[0]
        )
    return usable


def read_masks(path: str | PathLike[str]) -> dict[str, list[Mask]]:
    """The masks of every view that the file lists, by the stem of the view's file name."""
    document = read_json(path, TypeAdapter(_Coco), "COCO with images, categories and annotations")
    images, categories = _by_id(document.images, path, "images"), _by_id(document.categories, path, "categories")
    names = {image.id: image_stem(image.file_name.strip()) for image in images.values()}
    masks: dict[str, list[Mask]] = {name: [] for name in names.values()}
    if len(masks) < len(images):
        repeated = Counter(names.values()).most_common(1)[0][0]
        raise InputError(f"{path}: two images share the name {repeated!r}; list each view once")
    annotations = _with_masks(document.annotations, path)
    encoded, index = {}, 0
    try:
        for index, item in annotations.items():
            if item.image_id not in images or item.category_id not in categories:
                raise ValueError("it names an image or category that is not listed")
            encoded[index] = _encoded(item.segmentation or [], images[item.image_id])
        if sum(coco.toBbox(runs)[2:].prod() for runs in encoded.values()) <= MAX_BOX_PIXELS:
            for index, item in annotations.items():
                label = categories[item.category_id].name
                masks[names[item.image_id]].append(Mask(label, item.score, _decode(encoded[index])))
            return masks
    except (ValueError, OverflowError) as error:
        raise InputError(f"{path}: annotation {index} is unusable: {error}; correct or remove it") from None
    raise InputError(f"{path}: its masks take over {MAX_BOX_PIXELS // 10**9} GB; record fewer, or smaller ones")
