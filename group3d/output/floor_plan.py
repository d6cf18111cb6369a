"""The map from above: the scene's own colours, the camera's path, and a labelled footprint for each object."""

from __future__ import annotations

import io
from collections.abc import Iterable, Mapping, Sequence
from itertools import product

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.patches import Polygon
from scipy import ndimage

from group3d.geometry.boxes import aligned_overlap, footprint
from group3d.geometry.camera import nearest_pixels, sample_points
from group3d.geometry.cloud import is_smooth, rows_where
from group3d.geometry.transforms import check_rigid
from group3d.output.fonts import font_for
from group3d.output.results import group_color
from group3d.types import Array, SceneObject, View

CELL_M = 0.025
MAX_LABELS = 150  # more would cover the picture
_MAX_CELLS_ACROSS = 1600
_INK = "#30343b"


def _tops(cells: Array, rows: Array) -> tuple[Array, Array]:
    """One row for each cell: its highest point's height and colour, and its lowest height."""
    keys = (cells[:, 0] << 31) + cells[:, 1]
    order = keys.argsort()
    fresh = np.r_[True, np.diff(keys[order]) != 0]
    first, heights = np.flatnonzero(fresh), rows[order, 0]
    is_top = heights == np.maximum.reduceat(heights, first)[fresh.cumsum() - 1]
    top = np.maximum.reduceat(order * is_top, first)
    return cells[top], np.c_[rows[top, :4], np.minimum.reduceat(rows[order, 4], first)]


def floor_plan(views: Iterable[View], objects: Sequence[SceneObject], groups: Mapping[str, str], title: str) -> bytes:
    """A PNG. `objects` come best first; `groups` gives each label's group."""
    plan = _Plan()
    for view in views:
        plan.add(view)
    return plan.png(objects, groups, title)


class _Plan:
    def __init__(self) -> None:
        self._parts: list[tuple[Array, Array]] = []
        self._path_m: list[Array] = []

    def add(self, view: View) -> None:
        points_m, camera_m = sample_points(view, 128, np.inf), check_rigid(view.world_T_camera)[:3, 3]
        colors = view.rgb.take(nearest_pixels(len(view.rgb), len(points_m)), 0)
        colors = colors.take(nearest_pixels(view.rgb.shape[1], points_m.shape[1]), 1)
        ceiling_m = max(camera_m[2], np.nanmin(points_m[..., 2])) + 0.3
        keep = is_smooth(points_m, 0.1, axis=1) & (points_m[..., 2] < ceiling_m)
        self._path_m.append(camera_m[:2])
        if keep.any():
            points_m = rows_where(keep, points_m)
            rows = np.hstack([points_m[:, 2:], rows_where(keep, colors), points_m[:, 2:]], dtype=np.float32)
            self._parts.append((np.floor(points_m[:, :2] / CELL_M).astype(np.int64), rows))
        if self._parts and sum(len(cells) for cells, _ in self._parts) > 2 * len(self._parts[0][0]) + 500_000:
            self._parts = [_tops(*map(np.concatenate, zip(*self._parts, strict=True)))]

    def png(self, objects: Sequence[SceneObject], groups: Mapping[str, str], title: str) -> bytes:
        figure = Figure((12, 9), dpi=130)
        FigureCanvasAgg(figure)
        axes = figure.add_axes((0.07, 0.06, 0.91, 0.86))
        self._draw_scene(axes)
        for item in objects:
            color, corners = group_color(groups[item.label]), footprint(item.center, item.size, item.yaw)
            axes.add_patch(Polygon(corners, facecolor=(*color, 0.16), edgecolor=color, linewidth=1.7, zorder=3))
        axes.margins(0.04)
        axes.autoscale_view()
        figure.set_figwidth(np.clip(1 + 7.7 * axes.dataLim.width / axes.dataLim.height, 8, 16) if self._parts else 9)
        axes.set_aspect("equal", adjustable="datalim")
        axes.set(xlabel="x (m)", ylabel="y (m)")
        axes.ticklabel_format(useOffset=False, style="plain")
        axes.tick_params(colors="#70757d", length=0)
        axes.grid(color="#000000", alpha=0.06)
        axes.spines[:].set_visible(False)
        draw_heading(figure, 0.07, title, len(objects))
        with io.BytesIO() as buffer:
            draw_labels(axes, objects, groups)
            figure.savefig(buffer, format="png")
            return buffer.getvalue()

    def _draw_scene(self, axes: Axes) -> None:
        if self._path_m:
            axes.plot(*np.transpose(self._path_m), ":", color=_INK, linewidth=1, alpha=0.6, zorder=2)
        if not self._parts:
            return
        cells, rows = map(np.concatenate, zip(*self._parts, strict=True))
        low, high = np.percentile(cells, (0.2, 99.8), axis=0).astype(int) + np.array([[-8], [8]])
        inside, step = ((cells >= low) & (cells <= high)).all(1), int((high - low).max()) // _MAX_CELLS_ACROSS + 1
        cells, rows = _tops((cells[inside] - low) // step, rows[inside])
        image = np.full((*((high - low) // step + 1)[::-1], 3), 255.0)
        upright = rows[:, :1] - rows[:, 4:] > 1.0
        image[cells[:, 1], cells[:, 0]] = np.where(upright, 95, 110 + 0.55 * rows[:, 1:4])
        distance, nearest = ndimage.distance_transform_edt((image == 255).all(2), return_indices=True)
        image = np.where(distance[..., None] < 1.5, image[tuple(nearest)], 255)  # far surfaces are sampled sparsely
        (left, bottom), (right, top) = low * CELL_M, (low + np.array(image.shape[1::-1]) * step) * CELL_M
        picture = axes.imshow(image.astype(np.uint8), origin="lower", extent=(left, right, bottom, top), zorder=1)
        picture.sticky_edges.x[:] = picture.sticky_edges.y[:] = []


def draw_heading(figure: Figure, left: float, title: str, count: int) -> None:
    labelled = f", the best {MAX_LABELS} labelled" if count > MAX_LABELS else ""
    title, font = _legible(title, "Map", 17)
    figure.text(left, 1 - 45 / figure.bbox.height, title, font=font, color=_INK, parse_math=False)
    figure.text(
        left, 1 - 78 / figure.bbox.height, f"{count} objects{labelled}. Dotted: the camera's path.", color="#70757d"
    )


def _legible(text: str, otherwise: str, size: float) -> tuple[str, FontProperties]:
    text = text if font_for(text) else otherwise
    return text, FontProperties(fname=font_for(text), size=size)


def draw_labels(axes: Axes, objects: Sequence[SceneObject], groups: Mapping[str, str]) -> None:
    """Each label goes to the nearest free place, with a line to its object."""
    axes.apply_aspect()
    offsets = sorted(product(range(-120, 121, 20), range(-120, 121, 8)), key=lambda o: o[0] ** 2 + 2 * o[1] ** 2)
    shifts, taken = np.array(offsets)[:, None], np.zeros((0, 2, 2))
    for item in objects[:MAX_LABELS]:
        color, (x, y, _) = group_color(groups[item.label]), item.center
        badge = {"boxstyle": "round,pad=0.22", "facecolor": color, "linewidth": 0}
        ink = "black" if np.dot(color, (0.3, 0.59, 0.11)) > 0.58 else "white"
        label, font = _legible(item.label[:30], f"#{item.id}", 9)
        text = axes.text(x, y, label, font=font, color=ink, ha="center", va="center", bbox=badge, zorder=5)
        text.set_parse_math(False)
        places = text.get_window_extent().padded(5).get_points() + shifts
        nearest_free = aligned_overlap(places[:, None], taken)[0].any(1).argmin()
        taken = np.concatenate([taken, places[nearest_free, None]])
        moved = axes.transData.inverted().transform(axes.transData.transform((x, y)) + shifts[nearest_free, 0])
        text.set_position((moved[0], moved[1]))
        axes.plot(
            [x, moved[0]],
            [y, moved[1]],
            "o-",
            markevery=[0],
            ms=3,
            lw=1,
            color=color,
            zorder=4,
            scalex=False,
            scaley=False,
        )
