"""Camera messages to arrays. It reads the messages' fields only, so it needs no ROS."""

from __future__ import annotations

from typing import Any

import cv2
import numpy as np

from group3d.errors import ViewError
from group3d.geometry.camera import MAX_PIXELS, check_intrinsics, resized_intrinsics
from group3d.types import Array, View

# For each encoding, the bytes of a pixel and which of them are red, green and blue.
_COLOR = {
    "rgb8": (3, [0, 1, 2]),
    "bgr8": (3, [2, 1, 0]),
    "rgba8": (4, [0, 1, 2]),
    "bgra8": (4, [2, 1, 0]),
    "mono8": (1, [0, 0, 0]),
}
_DEPTH = {"16UC1": ("u2", 1000), "mono16": ("u2", 1000), "32FC1": ("f4", 1)}  # type, and units in a metre (REP 118)


def stamp_ns(header: Any) -> int:
    return int(header.stamp.sec) * 10**9 + int(header.stamp.nanosec)


def _pixels(image: Any, kind: str, channels: int) -> Array:
    dtype = np.dtype(kind).newbyteorder(">" if image.is_bigendian else "<")
    height, width, step = int(image.height), int(image.width), int(image.step)
    row_bytes = width * channels * dtype.itemsize
    if not 0 < height * width <= MAX_PIXELS or step < row_bytes or len(image.data) < height * step:
        raise ViewError(
            f"a {width} x {height} {image.encoding} image with step {step} has {len(image.data)} bytes; fix the driver"
        )
    rows = np.frombuffer(image.data, np.uint8, height * step).reshape(height, step)[:, :row_bytes]
    return np.ascontiguousarray(rows).view(dtype).reshape(height, width, channels)


def decode_color(image: Any) -> Array:
    if image.encoding not in _COLOR:
        raise ViewError(f"the colour encoding {image.encoding!r} is not supported; publish one of {', '.join(_COLOR)}")
    channels, order = _COLOR[image.encoding]
    return _pixels(image, "u1", channels).take(order, 2)


def decode_depth(image: Any) -> Array:
    """Metres, NaN where missing."""
    if image.encoding not in _DEPTH:
        raise ViewError(f"the depth encoding {image.encoding!r} is not supported; publish one of {', '.join(_DEPTH)}")
    kind, per_metre = _DEPTH[image.encoding]
    depth_m = _pixels(image, kind, 1)[..., 0].astype(np.float32) / per_metre
    return np.where(np.isfinite(depth_m) & (depth_m > 0), depth_m, np.float32(np.nan))


def _undistorted(image: Array, intrinsics: Array, info: Any, interpolation: int) -> Array:
    model, coefficients, size = info.distortion_model, np.array(info.d, float), image.shape[1::-1]
    if model in ("plumb_bob", "rational_polynomial") and len(coefficients) in (4, 5, 8, 12, 14):
        maps = cv2.initUndistortRectifyMap(intrinsics, coefficients, np.eye(3), intrinsics, size, cv2.CV_32FC1)
    elif model in ("equidistant", "fisheye") and len(coefficients) == 4:
        maps = cv2.fisheye.initUndistortRectifyMap(intrinsics, coefficients, np.eye(3), intrinsics, size, cv2.CV_32FC1)
    else:
        raise ViewError(
            f"cannot undo {model!r} distortion with {len(coefficients)} terms; use a rectified image and set rectified"
        )
    return cv2.remap(image, *maps, interpolation)


def decode_view(image: Any, depth: Any, info: Any, world_T_camera: Array, rectified: bool) -> View:
    """A view from sensor_msgs Image and CameraInfo. `rectified` images go by P, raw ones by K and D."""
    frames = [message.header.frame_id.lstrip("/") for message in (image, depth)]
    if all(frames) and frames[0] != frames[1]:
        raise ViewError(
            f"the depth is in frame {frames[1]!r}, the colour in {frames[0]!r}; use depth aligned to colour"
        )
    rgb, depth_m = decode_color(image), decode_depth(depth)
    intrinsics = np.reshape(info.p, (3, 4))[:, :3] if rectified and info.p[0] else np.reshape(info.k, (3, 3))
    if info.width and info.height:
        intrinsics = resized_intrinsics(intrinsics, (info.height, info.width), rgb.shape)
    check_intrinsics(intrinsics, rgb.shape)
    if not rectified and info.distortion_model and (any(info.d) or info.distortion_model in ("equidistant", "fisheye")):
        depth_m = _undistorted(
            depth_m, resized_intrinsics(intrinsics, rgb.shape, depth_m.shape), info, cv2.INTER_NEAREST
        )
        rgb = _undistorted(rgb, intrinsics, info, cv2.INTER_LINEAR)
    stamp = stamp_ns(image.header)
    return View(str(stamp), stamp, rgb, depth_m, np.array(intrinsics, float), world_T_camera)
