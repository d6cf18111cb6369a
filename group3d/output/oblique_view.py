"""A map seen obliquely from above, drawn without a screen or a GPU."""

from __future__ import annotations

import io
from dataclasses import replace

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from scipy import ndimage

from group3d.output.floor_plan import draw_heading, draw_labels
from group3d.output.scene_geometry import BOX_EDGES, SceneGeometry
from group3d.types import Array

_PIXELS = 1600
_ELEVATION_RAD = np.radians(50)
_INK = "#30343b"


def _axes(scene_geometry: SceneGeometry) -> Array:
    """Rows: right, up, and towards the viewer, who stands on the cameras' side, askew to the walls."""
    x, y, _ = scene_geometry.path_m.mean(0) - np.median(scene_geometry.cloud[0], 0)
    walls = np.angle(sum(np.exp(4j * item.yaw) * item.score for item in scene_geometry.objects)) / 4
    azimuth = walls + np.pi / 2 * round((np.arctan2(y, x) - walls) / (np.pi / 2)) + 0.45
    towards = np.r_[np.cos(_ELEVATION_RAD) * np.array([np.cos(azimuth), np.sin(azimuth)]), np.sin(_ELEVATION_RAD)]
    right = np.array([-np.sin(azimuth), np.cos(azimuth), 0])
    return np.array([right, np.cross(towards, right), towards])


def _cutaway(scene_geometry: SceneGeometry, towards: Array) -> Array:
    """Which points to draw: no ceiling, and on the viewer's side nothing tall but the objects."""
    points_m = scene_geometry.cloud[0]
    along_m, z_m = points_m[:, :2] @ towards[:2], points_m[:, 2]
    keep = z_m < np.where(
        along_m > np.percentile(along_m, (2, 98)).mean(), np.percentile(z_m, 2) + 0.25, scene_geometry.roof_m
    )
    by_x = points_m[:, 0].argsort()
    xs_m = points_m[by_x, 0]
    for item in scene_geometry.objects:
        low_m, high_m = np.subtract(item.min, 0.03), np.add(item.max, 0.03)
        near = by_x[slice(*xs_m.searchsorted((low_m[0], high_m[0])))]
        keep[near] |= ((points_m[near] > low_m) & (points_m[near] < high_m)).all(1)
    return np.asarray(keep)


def _splat(xyz: Array, colors: Array, low: Array, shape: tuple[int, int], pixel_m: float, spacing_m: float) -> Array:
    """An image, first row lowest, in which each point is a square, and nearer ones cover farther ones."""
    order = np.argsort(xyz[:, 2])
    column, row = np.floor((xyz[order, :2] - low) / pixel_m).astype(np.int64).T
    inside = (row >= 0) & (row < shape[0]) & (column >= 0) & (column < shape[1])
    nearest = np.zeros(shape, np.int64)
    np.maximum.at(nearest, (row[inside], column[inside]), np.flatnonzero(inside) + 1)
    nearest = ndimage.maximum_filter(nearest, int(np.clip(1.5 * spacing_m / pixel_m + 1, 2, 24)))
    return np.vstack([(255, 255, 255), 40 + 0.84 * colors[order]]).astype(np.uint8)[nearest]


def oblique_view(scene_geometry: SceneGeometry, title: str) -> bytes:
    """A PNG of the coloured points, the boxes with their labels, and the camera's path."""
    view, origin_m = _axes(scene_geometry), scene_geometry.path_m[0]
    keep = _cutaway(scene_geometry, view[2])
    xyz, corners, path = (
        (m - origin_m) @ view.T
        for m in (scene_geometry.cloud[0][keep], scene_geometry.corners_m, scene_geometry.path_m)
    )
    bounds = np.vstack([np.percentile(xyz if len(xyz) else path, (0.1, 99.9), 0), *corners, path])[:, :2]
    low, high = bounds.min(0) - 0.3, bounds.max(0) + 0.3
    pixel_m = float((high - low).max()) / _PIXELS
    width, height = np.ceil((high - low) / pixel_m).astype(int).tolist()
    figure = Figure((max(width, 900) / 130, (max(height, 400) + 100) / 130), dpi=130)
    FigureCanvasAgg(figure)
    axes = figure.add_axes((0, 0, 1, 1 - 100 / figure.bbox.height))
    axes.set_axis_off()
    image = _splat(xyz, scene_geometry.cloud[1][keep], low, (height, width), pixel_m, scene_geometry.spacing_m)
    axes.imshow(image, origin="lower", extent=(low[0], low[0] + width * pixel_m, low[1], low[1] + height * pixel_m))
    axes.plot(*path[:, :2].T, ":", color=_INK, linewidth=1.1, alpha=0.6)
    for box, color in zip(corners, scene_geometry.object_colors, strict=True):
        axes.add_collection(LineCollection(list(box[BOX_EDGES, :2]), colors=[color], linewidths=1.3, zorder=3))
    draw_heading(figure, 0.02, title, len(scene_geometry.objects))
    tops = [
        replace(item, center=tuple(box[4:].mean(0))) for item, box in zip(scene_geometry.objects, corners, strict=True)
    ]
    with io.BytesIO() as buffer:
        draw_labels(axes, tops, scene_geometry.groups)
        figure.savefig(buffer, format="png")
        return buffer.getvalue()
