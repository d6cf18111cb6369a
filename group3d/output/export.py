"""A map for other programs: PLY for 3D tools, CSV for spreadsheets."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Callable

import numpy as np

from group3d.output.ply import ply
from group3d.output.scene_geometry import BOX_EDGES, SceneGeometry
from group3d.types import Array

_FORMULA = re.compile(r"(^|;)(?=\s*[=+\-@])")  # some spreadsheets split at semicolons


def _vertices(points_m: Array, colors: Array, **more: Array) -> dict[str, Array]:
    """Doubles, as a map may lie far from its origin."""
    columns = [*points_m.reshape(-1, 3).astype(np.float64).T, *colors.reshape(-1, 3).astype(np.uint8).T]
    return dict(zip(("x", "y", "z", "red", "green", "blue"), columns, strict=True)) | more


def _object_vertices(scene_geometry: SceneGeometry, parts: list[Array]) -> dict[str, Array]:
    counts = [len(part) for part in parts]
    ids = np.repeat(np.array([item.id for item in scene_geometry.objects], np.int32), counts)
    colors = np.repeat(255 * scene_geometry.object_colors + 0.5, counts, 0)
    return _vertices(np.concatenate([np.zeros((0, 3)), *parts]), colors, object_id=ids)


def cloud_ply(scene_geometry: SceneGeometry) -> bytes:
    return ply(vertex=_vertices(*scene_geometry.cloud))


def objects_ply(scene_geometry: SceneGeometry) -> bytes:
    return ply(vertex=_object_vertices(scene_geometry, scene_geometry.object_points))


def boxes_ply(scene_geometry: SceneGeometry) -> bytes:
    edges = (BOX_EDGES + 8 * np.arange(len(scene_geometry.objects))[:, None, None]).reshape(-1, 2).astype(np.int32)
    vertices = _object_vertices(scene_geometry, list(scene_geometry.corners_m))
    colors = {channel: vertices[channel][edges[:, 0]] for channel in ("red", "green", "blue")}
    return ply(vertex=vertices, edge={"vertex1": edges[:, 0], "vertex2": edges[:, 1], **colors})


def _text(cell: str) -> str:
    """An apostrophe keeps a spreadsheet from running a name as a formula."""
    return _FORMULA.sub(r"\1'", cell)


def objects_csv(scene_geometry: SceneGeometry) -> bytes:
    vectors = ("center", "size", "min", "max")
    writer = csv.writer(stream := io.StringIO())
    lengths = [f"{vector}_{axis}_m" for vector in vectors for axis in "xyz"]
    writer.writerow(["id", "label", "score", *lengths, "yaw_rad", "views", "frame"])
    for item in scene_geometry.objects:
        values = [value for vector in vectors for value in getattr(item, vector)]
        writer.writerow(
            [item.id, _text(item.label), item.score, *values, item.yaw, item.views, _text(scene_geometry.frame)]
        )
    return stream.getvalue().encode("utf-8-sig", "replace")  # Excel takes it for UTF-8 only with the mark


EXPORTS: dict[str, Callable[[SceneGeometry], bytes]] = {
    "cloud.ply": cloud_ply,
    "objects.ply": objects_ply,
    "boxes.ply": boxes_ply,
    "objects.csv": objects_csv,
}
