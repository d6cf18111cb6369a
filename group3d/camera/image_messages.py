"""Image and CompressedImage messages to arrays. It reads the messages' fields only, so it needs no ROS."""

from __future__ import annotations

from typing import Any

import cv2
import numpy as np

from group3d.camera.compressed import decode_compressed_depth, decode_image
from group3d.camera.image_decoding import depth_in_metres
from group3d.errors import ViewError
from group3d.geometry.camera import MAX_PIXELS
from group3d.types import Array

_CHANNELS = {
    "rgb": (3, None),
    "bgr": (3, cv2.COLOR_BGR2RGB),
    "rgba": (4, cv2.COLOR_RGBA2RGB),
    "bgra": (4, cv2.COLOR_BGRA2RGB),
    "mono": (1, cv2.COLOR_GRAY2RGB),
    # OpenCV names a mosaic by its second row, and ROS by its first.
    "bayer_rggb": (1, cv2.COLOR_BayerBG2RGB),
    "bayer_bggr": (1, cv2.COLOR_BayerRG2RGB),
    "bayer_gbrg": (1, cv2.COLOR_BayerGR2RGB),
    "bayer_grbg": (1, cv2.COLOR_BayerGB2RGB),
}
# For each encoding: its type, its channels and the conversion to RGB.
_COLOR: dict[str, tuple[str, int, int | None]] = {
    **{f"{name}{8 * size}": (f"u{size}", *layout) for name, layout in _CHANNELS.items() for size in (1, 2)},
    **{name: ("u1", *_CHANNELS[same]) for name, same in {"8UC1": "mono", "8UC3": "bgr", "8UC4": "bgra"}.items()},
    **dict.fromkeys(["yuv422", "uyvy"], ("u1", 2, cv2.COLOR_YUV2RGB_UYVY)),
    **dict.fromkeys(["yuv422_yuy2", "yuyv"], ("u1", 2, cv2.COLOR_YUV2RGB_YUY2)),
    "nv12": ("u1", 1, cv2.COLOR_YUV2RGB_NV12),
    "nv21": ("u1", 1, cv2.COLOR_YUV2RGB_NV21),
    "nv24": ("u1", 1, None),
}
_PLANES = {"nv12": 1.5, "nv21": 1.5, "nv24": 3}  # rows of data for each row of the image
DEPTH_TYPES = {"16UC1": "u2", "mono16": "u2", "32FC1": "f4", "64FC1": "f8"}  # millimetres or metres (REP 118)


def is_compressed(image: Any) -> bool:
    return hasattr(image, "format")


def encoding_of(image: Any) -> str:
    return str(image.format.partition(";")[0] if is_compressed(image) else image.encoding).strip()


def _pixels(image: Any, kind: str, channels: int) -> Array:
    """Rows x width x channels, in the message's own memory."""
    dtype = np.dtype(kind).newbyteorder(">" if image.is_bigendian else "<")
    height, width, step, size = int(image.height), int(image.width), int(image.step), len(image.data)
    planes, row_bytes = _PLANES.get(image.encoding, 1), width * channels * dtype.itemsize
    rows = int(height * planes)
    if size < rows * step:  # some drivers count all planes in the step
        step = int(step / planes)
    step = step or (row_bytes if size == rows * row_bytes else 0)
    if not 0 < height * width <= MAX_PIXELS or step < row_bytes or size < rows * step:
        raise ViewError(
            f"a {width} x {height} {image.encoding} image with step {image.step} has {size} bytes; fix the driver"
        )
    data = np.frombuffer(image.data, np.uint8)
    return np.ndarray((rows, width, channels), dtype, data, strides=(step, channels * dtype.itemsize, dtype.itemsize))


def _color_pixels(image: Any) -> Array:
    if image.encoding not in _COLOR:
        raise ViewError(
            f"the colour encoding {image.encoding[:40]!r} is not supported; publish rgb8, bgr8, mono8, Bayer or YUV"
        )
    return _pixels(image, *_COLOR[image.encoding][:2])


def _depth_pixels(image: Any) -> Array:
    if image.encoding not in DEPTH_TYPES:
        raise ViewError(f"the depth encoding {image.encoding[:40]!r} is not supported; publish 16UC1 or 32FC1")
    return _pixels(image, DEPTH_TYPES[image.encoding], 1)[..., 0]


def _to_rgb(pixels: Array, conversion: int | None, encoding: str) -> Array:
    pixels = np.array(pixels, np.uint16 if pixels.itemsize > 1 else np.uint8)
    try:
        rgb = pixels if conversion is None else cv2.cvtColor(pixels, conversion)
    except cv2.error:
        raise ViewError(f"a {encoding} image cannot have an odd width or height; fix the driver") from None
    return rgb if rgb.itemsize == 1 else cv2.convertScaleAbs(rgb, alpha=255 / 65535)


def _nv24_to_rgb(planes: Array) -> Array:
    """As pairs of equal pixels, so that it gets the same video-range conversion as the other YUV encodings."""
    height, width = len(planes) // 3, planes.shape[1]
    luma, chroma = planes[:height, :, 0], planes[height:].reshape(height, width, 2)
    pairs = np.stack([luma, chroma[..., 0], luma, chroma[..., 1]], 2).reshape(height, 2 * width, 2)
    return cv2.cvtColor(pairs, cv2.COLOR_YUV2RGB_YUY2)[:, ::2].copy()


def decode_color(image: Any) -> Array:
    """H x W x 3 uint8 RGB."""
    encoding = encoding_of(image)
    if not is_compressed(image):
        pixels = _color_pixels(image)
        return _nv24_to_rgb(pixels) if encoding == "nv24" else _to_rgb(pixels, _COLOR[encoding][2], encoding)
    pixels = decode_image(np.frombuffer(image.data, np.uint8), image.format)
    if pixels.ndim == 3:  # OpenCV wrote it, and took what it was given as BGR
        return _to_rgb(pixels, cv2.COLOR_BGR2RGB if "compressed rgb" in image.format else None, encoding)
    mosaic = encoding.startswith("bayer") and encoding in _COLOR and "mono" not in image.format
    return _to_rgb(pixels, _COLOR[encoding if mosaic else "mono8"][2], encoding)


def decode_depth(image: Any) -> Array:
    """Metres, NaN where missing."""
    if is_compressed(image):
        pixels = decode_compressed_depth(np.frombuffer(image.data, np.uint8), image.format)
    else:
        pixels = _depth_pixels(image)
    return depth_in_metres(pixels)


def check_depth(image: Any) -> None:
    """Raise ViewError for what can be seen to be wrong without decoding."""
    if not is_compressed(image):
        pixels = _depth_pixels(image)
        with np.errstate(invalid="ignore"):
            if not any(((part > 0) & (part < np.inf)).any() for part in (pixels[::8, ::8], pixels)):
                raise ViewError("the depth image is empty; check that the sensor is on and has something in range")


def sharpness(image: Any) -> float:
    """A figure that falls with blur, among images of one scene. It decodes nothing: blur makes a JPEG smaller."""
    if is_compressed(image):
        return float(len(image.data))
    pixels = _color_pixels(image)[: image.height]
    grey = pixels[..., int(pixels.shape[2] > 2 or image.encoding in ("yuv422", "uyvy"))]
    # Two apart, pixels have the same colour in a mosaic too. Blur along either axis lowers the product.
    rows, columns = grey[:: len(grey) // 24 + 1, ::2], grey[::2, :: grey.shape[1] // 24 + 1].T
    steps = [np.diff(lines.astype(np.float32)) for lines in (rows, columns)]
    return float(np.prod([np.square(step).sum() / max(step.size, 1) + 1 for step in steps]) ** 0.25)
