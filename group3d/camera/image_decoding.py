"""Opening pictures, from files or messages, that may be damaged or lie about their size."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, UnidentifiedImageError

from group3d.errors import ViewError, first_line
from group3d.geometry.camera import MAX_PIXELS
from group3d.types import Array

TOO_LARGE = f"it has over {MAX_PIXELS // 10**6} megapixels"
_FORMATS = ("JPEG", "PNG", "BMP", "PPM", "TIFF", "WEBP")


@contextlib.contextmanager
def opened(source: Path | IO[bytes], what: str, fix: str, draft_px: int = 0) -> Iterator[Image.Image]:
    """Whatever goes wrong while it is open becomes a ViewError. With `draft_px`, a JPEG may decode smaller."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="PIL")  # of sizes, which we check, and of metadata
            with Image.open(source, formats=_FORMATS) as image:
                if draft_px:
                    image.draft("RGB", (draft_px, draft_px))
                if image.width * image.height > MAX_PIXELS:
                    raise ValueError(TOO_LARGE)
                yield image
    except Exception as error:  # each decoder has its own errors for damaged data
        causes = {
            Image.DecompressionBombError: TOO_LARGE,
            UnidentifiedImageError: "it is no picture, such as a JPEG or PNG",
        }
        raise ViewError(f"cannot read {what}: {causes.get(type(error), first_line(error))}; {fix}") from None


def rgb_of(image: Image.Image) -> Array:
    if image.mode.startswith("I"):  # 16-bit grey, which Pillow would clip
        return np.dstack([(np.array(image) >> 8).astype(np.uint8)] * 3)
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def depth_in_metres(stored: Array, units_per_m: float = 1000) -> Array:
    """Integers count `units_per_m`, and floats are metres. NaN where there is no depth."""
    with np.errstate(all="ignore"):
        depth_m = stored.astype(np.float32) / np.float32(1 if stored.dtype.kind == "f" else units_per_m)
        depth_m[~((depth_m > 0) & (depth_m < np.inf))] = np.nan
    return depth_m
