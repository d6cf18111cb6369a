"""The pinhole camera. Pixel centres have integer coordinates."""

from __future__ import annotations

from dataclasses import replace

import cv2
import numpy as np

from group3d.errors import ViewError
from group3d.geometry.transforms import check_rigid
from group3d.types import Array, LazyView, SkippedView, View

MAX_PIXELS = 50_000_000


def check_intrinsics(intrinsics: Array, shape: tuple[int, ...]) -> None:
    """Raise ViewError unless `intrinsics` can be the camera matrix of an image of this shape."""
    if np.shape(intrinsics) != (3, 3):
        raise ViewError(f"the intrinsics have shape {np.shape(intrinsics)}; give the 3 x 3 camera matrix")
    (fx, _, cx), (_, fy, cy), _ = intrinsics
    if not (1 < fx < np.inf and 1 < fy < np.inf and 0 < cx < shape[1] and 0 < cy < shape[0]):
        raise ViewError(
            f"the intrinsics (fx {fx:g}, fy {fy:g}, cx {cx:g}, cy {cy:g}) do not fit a {shape[1]} x {shape[0]} "
            "image; give the calibration for this resolution"
        )


def checked_rgb(view: View) -> Array:
    rgb = view.rgb
    if rgb.ndim != 3 or rgb.shape[2] != 3 or rgb.dtype != np.uint8 or not rgb.size:
        raise ViewError(f"the image is {rgb.dtype} of shape {rgb.shape}; give uint8 of shape (height, width, 3)")
    return rgb


def checked_depth(view: View) -> Array:
    """The view's depth, or ViewError if anything in the view cannot be mapped."""
    rgb, depth_m = checked_rgb(view), view.depth_m
    if depth_m is None:
        raise ViewError("there is no depth image; give depth that is aligned to the colour image")
    if depth_m.ndim != 2 or depth_m.dtype.kind != "f" or min(depth_m.shape) < 2:
        raise ViewError(f"the depth is {depth_m.dtype} of shape {depth_m.shape}; give a 2D array of float metres")
    check_intrinsics(view.intrinsics, rgb.shape)
    check_rigid(view.world_T_camera)
    return depth_m


def no_depth_error(max_depth_m: float) -> ViewError:
    return ViewError(f"no depth lies between 0 and {max_depth_m:g} m; check the depth's unit and max_depth_m")


def resized_intrinsics(intrinsics: Array, old_shape: tuple[int, ...], new_shape: tuple[int, ...]) -> Array:
    """The camera matrix of the same field of view at another resolution."""
    x, y = new_shape[1] / old_shape[1], new_shape[0] / old_shape[0]
    return np.array([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2], [0, 0, 1]]) @ np.asarray(intrinsics, float)


def other_resolution(intrinsics: Array, shape: tuple[int, ...]) -> bool:
    """Whether the principal point lies at the centre of a much smaller or larger image than this one."""
    x, y = (2 * intrinsics[:2, 2] + 1) / (shape[1], shape[0])
    return bool(max(x, y) < 0.78 or min(x, y) > 1.28)


def aligned_depth(depth_m: Array, depth_intrinsics: Array, intrinsics: Array, rgb_shape: tuple[int, ...]) -> Array:
    """Depth from the colour camera's viewpoint, brought to exactly the colour image's field of view."""
    given, wanted = depth_intrinsics, resized_intrinsics(intrinsics, rgb_shape, depth_m.shape)
    # A copy of the colour matrix says that the depth is aligned, whatever its resolution.
    if np.abs(given - wanted).max() < 0.5 or np.array_equal(given, intrinsics):
        return depth_m
    if other_resolution(given, depth_m.shape):
        half_widths = [(matrix[:2, 2] + 0.5) / matrix.diagonal()[:2].clip(1) for matrix in (given, wanted)]
        if np.allclose(half_widths[0], half_widths[1], rtol=0.02):  # aligned, and resized after the matrix was written
            return depth_m
        raise ViewError("the depth's intrinsics are for another resolution; give the calibration for this one")
    check_intrinsics(given, depth_m.shape)
    warp, size = (wanted @ np.linalg.inv(given))[:2], depth_m.shape[::-1]
    return cv2.warpAffine(depth_m, warp, size, flags=cv2.INTER_NEAREST, borderValue=(np.nan,))


def _rotated_pose(world_T_camera: Array | None, quarter_turns: int) -> Array | None:
    camera_T_rotated = np.array([[0, -1, 0, 0], [1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
    return None if world_T_camera is None else world_T_camera @ np.linalg.matrix_power(camera_T_rotated, quarter_turns)


def rotated_view(view: View, quarter_turns: int) -> View:
    """The same view with its images turned anticlockwise by quarter turns, and its camera with them."""
    (fx, _, cx), (_, fy, cy), _ = view.intrinsics
    height, width = view.rgb.shape[:2]
    for _ in range(quarter_turns % 4):
        fx, fy, cx, cy, height, width = fy, fx, cy, width - 1 - cx, width, height
    return replace(
        view,
        rgb=np.rot90(view.rgb, quarter_turns).copy(),
        depth_m=None if view.depth_m is None else np.rot90(view.depth_m, quarter_turns).copy(),
        confidence=None if view.confidence is None else np.rot90(view.confidence, quarter_turns).copy(),
        intrinsics=np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]]),
        world_T_camera=_rotated_pose(view.world_T_camera, quarter_turns % 4),
    )


def rotated_lazy_view(lazy_view: LazyView | SkippedView, quarter_turns: int) -> LazyView | SkippedView:
    if not quarter_turns or isinstance(lazy_view, SkippedView):
        return lazy_view
    pose = _rotated_pose(lazy_view.world_T_camera, quarter_turns % 4)
    return replace(lazy_view, world_T_camera=pose, read=lambda: rotated_view(lazy_view.read(), quarter_turns))


def shrunk(rgb: Array, long_side: int) -> Array:
    """A copy of the image that is no larger than `long_side`."""
    if (scale := long_side / max(rgb.shape[:2])) >= 1:
        return rgb.copy()
    return cv2.resize(rgb, [max(1, round(scale * side)) for side in rgb.shape[1::-1]], interpolation=cv2.INTER_AREA)


def nearest_pixels(old_length: int, new_length: int) -> Array:
    """For each pixel of a resized row or column, the old pixel under its centre."""
    return (2 * np.arange(new_length) + 1) * old_length // (2 * new_length)


def sample_points(view: View, columns: int, max_depth_m: float) -> Array:
    """World points on a coarse grid over the image, rows x columns x 3. NaN where there is no depth."""
    depth_m = checked_depth(view)
    rows = max(1, round(columns * view.rgb.shape[0] / view.rgb.shape[1]))
    v, u = nearest_pixels(len(depth_m), rows), nearest_pixels(depth_m.shape[1], columns)
    z = depth_m.take(v, 0).take(u, 1)
    z = np.where((z > 0) & (z <= max_depth_m), z, np.nan)
    if np.isnan(z).all():
        raise no_depth_error(max_depth_m)
    camera_T_pixel = np.linalg.inv(resized_intrinsics(view.intrinsics, view.rgb.shape, depth_m.shape))
    world_T_camera = check_rigid(view.world_T_camera)
    per_column, per_row, corner = (world_T_camera[:3, :3] @ camera_T_pixel).T[..., None, None]
    rays = per_column * u + (per_row * v[:, None] + corner)  # each axis in one piece, which is far faster
    return np.moveaxis(rays * z + world_T_camera[:3, 3, None, None], 0, 2)
