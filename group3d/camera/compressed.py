"""The payloads of image_transport's `compressed` and `compressedDepth`. Sizes are checked before any is allocated."""

from __future__ import annotations

import io
import struct

import numpy as np

from group3d.camera.image_decoding import opened
from group3d.errors import ViewError
from group3d.geometry.camera import MAX_PIXELS
from group3d.types import Array

_SIGNATURES = (b"\x89PNG", b"II*\0", b"MM\0*")
_DEPTH_HEADER = struct.Struct("<iff")  # a code, then a and b of depth = a / (pixel - b)


def decode_image(data: Array, label: str) -> Array:
    """A JPEG, PNG or TIFF as RGB or as one channel. OpenCV would fill in the rest of a JPEG that is cut short."""
    with opened(io.BytesIO(data.data), f"a {label[:60]!r} image", "use the raw topic") as image:
        return np.array(image if image.mode[0] in "IF" or image.mode in ("L", "RGB") else image.convert("RGB"))


def _rvl_numbers(data: Array) -> Array:
    """Each number is a run of nibbles with three bits apiece, lowest first. A word's highest nibble comes first."""
    octets = data[: len(data) // 4 * 4].reshape(-1, 4)[:, ::-1].ravel()
    nibbles = np.stack([octets >> 4, octets & 15], 1).ravel()
    ends = np.flatnonzero(nibbles < 8)
    lengths = np.diff(ends, prepend=-1)
    numbers = nibbles[ends].astype(np.int32)
    longer = np.flatnonzero(lengths > 1)
    for back in range(1, 10):
        numbers[longer] = numbers[longer] << 3 | nibbles[ends[longer] - back] & 7
        longer = longer[lengths[longer] > back + 1]
    return numbers


def _decode_rvl(data: Array) -> Array:
    """Runs of holes and of pixels take turns. A pixel is given as its difference from the last, in zigzag code."""
    width, height = struct.unpack_from("<II", data.data) if len(data) > 8 else (0, 0)
    if not 0 < width * height <= MAX_PIXELS:
        raise ViewError(f"an RVL depth image claims to be {width} x {height}; use the raw topic")
    numbers = _rvl_numbers(data[8:])
    listed, starts, at, left = numbers.data, [], 0, width * height
    while left > 0 and at + 1 < len(listed) and listed[at] + listed[at + 1]:
        starts.append(at)
        left -= listed[at] + listed[at + 1]
        at += 2 + listed[at + 1]
    if left or at > len(numbers):
        raise ViewError("an RVL depth image is damaged or cut short; use the raw topic")
    counts = np.add.outer(starts, (0, 1)).ravel()
    steps = np.delete(numbers[:at], counts)
    pixels = np.zeros(width * height, np.uint16)
    pixels[np.repeat(np.tile([False, True], len(starts)), numbers[counts])] = np.cumsum((steps >> 1) ^ -(steps & 1))
    return pixels.reshape(height, width)


def decode_compressed_depth(data: Array, label: str) -> Array:
    """Integer millimetres, or float metres."""
    if data[:4].tobytes() in _SIGNATURES or ("compressed" in label and "compressedDepth" not in label):
        pixels, quantised = decode_image(data, label), False
    else:
        payload, quantised = data[_DEPTH_HEADER.size :], label.startswith("32F")
        pixels = _decode_rvl(payload) if "rvl" in label else decode_image(payload, label)
    if pixels.ndim != 2 or pixels.itemsize < 2:
        raise ViewError(f"the {label[:60]!r} depth has lost all but 8 bits; use compressedDepth, or the raw topic")
    if not quantised:
        return pixels
    _, a, b = _DEPTH_HEADER.unpack_from(data.data)
    with np.errstate(all="ignore"):
        return np.where(pixels > 0, a / (pixels.astype(np.float32) - b), np.float32(0))
