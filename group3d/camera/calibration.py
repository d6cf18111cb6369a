"""CameraInfo as a calibration, and images as a pinhole camera would give them."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import cv2
import numpy as np

from group3d.errors import ViewError
from group3d.geometry.camera import check_intrinsics, other_resolution, resized_intrinsics
from group3d.types import Array

_OVERRIDE = "calibrate the camera, or set camera_intrinsics"
_RADIAL = ("plumbbob", "rationalpolynomial", "radtan", "brownconrady", "inversebrownconrady", "modifiedbrownconrady")
_FISHEYE = ("equidistant", "fisheye", "kannalabrandt", "kannalabrandt4")
_MAX_SIDE = 32_766  # of cv2.remap


def names_rectified(topic: str) -> bool:
    return bool(re.search(r"(^|[/_])rect(ified)?($|[/_])", topic))


def same_aspect(one: tuple[int, ...], other: tuple[int, ...]) -> bool:
    return abs(one[0] * other[1] / (one[1] * other[0]) - 1) < 0.03


def _field(info: Any, name: str) -> Array:
    return np.array(getattr(info, name if hasattr(info, name) else name.upper()), float)  # capitals in ROS 1


def _pinhole(matrix: Array) -> tuple[float, ...] | None:
    fx, fy, cx, cy = matrix[0, 0], matrix[1, 1] or matrix[0, 0], matrix[0, 2], matrix[1, 2]
    usable = 1 < fx < 1e6 and fx / 4 < fy < fx * 4 and abs(cx) + abs(cy) < 1e6
    return (float(fx), float(fy), float(cx), float(cy)) if usable else None


def _distortion(info: Any) -> tuple[tuple[float, ...], bool]:
    """OpenCV's terms, and whether they are a fisheye's."""
    model = re.sub(r"[\W_]", "", info.distortion_model.lower())
    terms = tuple(np.trim_zeros(_field(info, "d"), "b").tolist())
    if model in ("", "none", "pinhole") or not (terms or model in _FISHEYE):
        return (), False
    length = 4 if model in _FISHEYE else 14 if model in _RADIAL else 0
    if len(terms) > length or not all(abs(term) < 1e5 for term in terms):
        raise ViewError(
            f"cannot undo {info.distortion_model[:40]!r} distortion with these {len(terms)} terms; "
            f"use a rectified image and set rectified, or {_OVERRIDE}"
        )
    return terms + (0.0,) * (length - len(terms)), model in _FISHEYE


def _camera_T_rectified(info: Any) -> Array:
    pose = np.eye(4)
    rotation = _field(info, "r").reshape(3, 3)
    projection = _field(info, "p").reshape(3, 4)
    if (np.abs(rotation) < 1.01).all() and np.allclose(rotation @ rotation.T, np.eye(3), atol=0.01):
        pose[:3, :3] = rotation.T if np.linalg.det(rotation) > 0 else np.eye(3)
    # The second camera of a pair is published in the first one's frame, unless the driver gives it one of its own.
    offset_m = -projection[:2, 3] / (projection[0, 0], projection[1, 1] or projection[0, 0])
    if (np.abs(offset_m) < 2).all() and "right" not in info.header.frame_id.lower():
        pose[:3, 3] = pose[:3, :2] @ offset_m
    return pose


@dataclass(frozen=True, eq=False)
class Calibration:
    pinhole: tuple[float, ...]
    """fx, fy, cx, cy, over the whole sensor."""
    distortion: tuple[float, ...] = ()
    fisheye: bool = False
    sensor: tuple[int, int] = (0, 0)
    """Height and width, or 0 where they are not given."""
    window: tuple[int, int, int, int] = (0, 0, 0, 0)
    """Top, left, height and width of the region of interest."""
    binning: tuple[int, int] = (1, 1)
    camera_T_image: Array | None = None
    """Rectification turns and shifts the viewpoint."""
    covers: tuple[int, ...] | None = None
    """The shape of the image that it describes, when it is lent to another over the same field of view."""

    @classmethod
    def of(cls, info: Any, rectified: bool) -> Calibration:
        """What is usable of a CameraInfo, or ViewError. Rectified images go by R and P, and raw ones by K and D."""
        k, p = _pinhole(_field(info, "k").reshape(3, 3)), _pinhole(_field(info, "p").reshape(3, 4))
        usable = [matrix for matrix in ((p, k) if rectified else (k, p)) if matrix]
        if not usable:
            raise ViewError(f"camera_info has no usable focal length in K or P; {_OVERRIDE}")
        pinhole = next((matrix for matrix in usable if any(matrix[2:])), usable[0])
        return cls(
            pinhole,
            *(((), False) if rectified else _distortion(info)),
            sensor=(int(info.height), int(info.width)),
            window=(int(info.roi.y_offset), int(info.roi.x_offset), int(info.roi.height), int(info.roi.width)),
            binning=(int(info.binning_y) or 1, int(info.binning_x) or 1),
            camera_T_image=_camera_T_rectified(info) if rectified and p else None,
        )

    def intrinsics(self, shape: tuple[int, ...]) -> Array:
        """The camera matrix of an image of this shape, or ViewError."""
        if self.covers:
            return resized_intrinsics(replace(self, covers=None).intrinsics(self.covers), self.covers, shape)
        (fx, fy, cx, cy), (top, left, *size) = self.pinhole, self.window
        binned = shape[0] * self.binning[0], shape[1] * self.binning[1]
        sensor = self.sensor if all(self.sensor) else binned
        if not (cx or cy):
            cx, cy = (sensor[1] - 1) / 2, (sensor[0] - 1) / 2
        matrix = np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])
        cropped = all(size) and same_aspect(tuple(size), binned) and self.sensor != binned
        if cropped:
            matrix[:2, 2] -= left, top
            matrix = resized_intrinsics(matrix, tuple(size), shape)
        elif all(self.sensor) and same_aspect(sensor, binned) and not other_resolution(matrix, sensor):
            matrix = resized_intrinsics(matrix, sensor, shape)
        elif np.abs((cx, cy) / np.array(binned[::-1]) - 0.5).max() < (
            0.05 if self.sensor not in ((0, 0), binned) else 0.11
        ):
            matrix = resized_intrinsics(matrix, binned, shape)  # the size is missing or wrong, but K fits this image
        else:
            raise ViewError(
                f"camera_info (size {self.sensor[1]} x {self.sensor[0]}, cx {cx:g}, cy {cy:g}) does not fit the "
                f"{shape[1]} x {shape[0]} image; {_OVERRIDE}"
            )
        check_intrinsics(matrix, shape)
        return matrix

    def straightened(self, image: Array, intrinsics: Array) -> Array:
        """The image through a pinhole with these intrinsics. Float images are depth, which is never blended."""
        own = self.intrinsics(image.shape)
        if not self.distortion and np.abs(own - intrinsics).max() < 0.5:
            return image
        if max(image.shape) > _MAX_SIDE:
            raise ViewError(f"an image is over {_MAX_SIDE} pixels long; fix the driver")
        key = tuple(own.ravel()), self.distortion, self.fisheye, tuple(intrinsics.ravel()), image.shape[:2]
        if image.dtype.kind == "f":
            return cv2.remap(image, *_maps(*key), cv2.INTER_NEAREST, borderValue=(np.nan,))
        return cv2.remap(image, *_maps(*key), cv2.INTER_LINEAR)


@lru_cache(8)
def _maps(
    own: tuple[float, ...], terms: tuple[float, ...], fisheye: bool, wanted: tuple[float, ...], shape: tuple[int, int]
) -> tuple[Array, Array]:
    build = cv2.fisheye.initUndistortRectifyMap if fisheye else cv2.initUndistortRectifyMap
    matrices = np.reshape(own, (3, 3)), np.array(terms or [0.0] * 4), np.eye(3), np.reshape(wanted, (3, 3))
    return build(*matrices, shape[::-1], cv2.CV_32FC1)


def registered(depth_m: Array, own: Array, color_T_depth: Array, intrinsics: Array, shape: tuple[int, ...]) -> Array:
    """Pinhole depth as the colour camera sees it, in pixels a little larger than its own, so that none stay empty."""
    scale = min(1.0, 0.9 * min(own[0, 0] / intrinsics[0, 0], own[1, 1] / intrinsics[1, 1]))
    height, width = max(2, round(scale * shape[0])), max(2, round(scale * shape[1]))
    projection = resized_intrinsics(intrinsics, shape, (height, width)) @ color_T_depth[:3]
    rotation, shift = (projection[:, :3] @ np.linalg.inv(own)).astype(np.float32), projection[:, 3].astype(np.float32)
    rows, columns = np.arange(len(depth_m), dtype=np.float32)[:, None], np.arange(depth_m.shape[1], dtype=np.float32)
    nearest = np.full(height * width, np.inf, np.float32)
    with np.errstate(all="ignore"):
        x, y, z = ((a * columns + (b * rows + c)) * depth_m + d for (a, b, c), d in zip(rotation, shift, strict=True))
        u, v = np.rint(x / z), np.rint(y / z)
        inside = (z > 0) & (u >= 0) & (u < width) & (v >= 0) & (v < height)
    np.minimum.at(nearest, v[inside].astype(np.intp) * width + u[inside].astype(np.intp), z[inside])
    return np.where(nearest < np.inf, nearest, np.float32(np.nan)).reshape(height, width)
