"""Images that are kept for later."""

from __future__ import annotations

import io

import numpy as np
from PIL import Image

from group3d.types import Array


def encoded(rgb: Array) -> bytes:
    with io.BytesIO() as jpeg:
        Image.fromarray(rgb).save(jpeg, "JPEG", quality=90)
        return jpeg.getvalue()


def decoded(jpeg: bytes) -> Array:
    return np.array(Image.open(io.BytesIO(jpeg), formats=["JPEG"]).convert("RGB"))
