"""A map in an Open3D window."""

from __future__ import annotations

import os
import re
import signal
import sys
from typing import Any

import numpy as np

from group3d.errors import Group3DError, first_line
from group3d.output.scene_geometry import BOX_EDGES, SceneGeometry
from group3d.types import Array

_LIBRARIES = "sudo apt install libusb-1.0-0 libegl1 libgl1 libx11-6 libudev1 libvulkan1 mesa-vulkan-drivers"


def has_screen() -> bool:
    """Asked first, as Open3D would open an invisible window if DISPLAY is stale, and wait for it to be closed."""
    if sys.platform != "linux":
        return True
    display = re.fullmatch(r"(?P<host>.*):(?P<number>\d+)(\.\d+)?", os.environ.get("DISPLAY", ""))
    return bool(display and (display["host"] or os.path.exists(f"/tmp/.X11-unix/X{display['number']}")))


def _open(title: str) -> tuple[Any, Any]:
    """Open3D and a window."""
    try:
        import open3d

        open3d.visualization.gui.Application.instance.initialize()
        return open3d, open3d.visualization.O3DVisualizer(title, 1280, 800)
    except (ImportError, OSError, RuntimeError) as error:
        fix = "pip install open3d" if isinstance(error, ModuleNotFoundError) else _LIBRARIES
        raise Group3DError(f"Open3D cannot open a window: {first_line(error)}; run `{fix}`") from None


def _lines(open3d: Any, points_m: Array, edges: Array, colors: Array) -> Any:
    utility = open3d.utility
    lines = open3d.geometry.LineSet(utility.Vector3dVector(points_m), utility.Vector2iVector(edges.astype(np.int32)))
    lines.colors = utility.Vector3dVector(colors)
    return lines


def layers(open3d: Any, scene_geometry: SceneGeometry, origin_m: Array) -> list[tuple[str, Any, bool]]:
    """Each has a name, a geometry, and whether it shows at first."""
    (points_m, colors), vectors, found = scene_geometry.cloud, open3d.utility.Vector3dVector, []
    high = points_m[:, 2] > scene_geometry.roof_m
    for name, part in (("points", ~high), ("ceiling", high)):
        cloud = open3d.geometry.PointCloud(vectors(points_m[part] - origin_m))
        cloud.colors = vectors(colors[part] / 255)
        found.append((name, cloud, name == "points"))
    corners_m = scene_geometry.corners_m - origin_m
    edges = (BOX_EDGES + 8 * np.arange(len(corners_m))[:, None, None]).reshape(-1, 2)
    edge_colors = scene_geometry.object_colors.repeat(len(BOX_EDGES), 0)
    found.append(("boxes", _lines(open3d, corners_m.reshape(-1, 3), edges, edge_colors), True))
    steps = np.arange(len(scene_geometry.path_m) - 1)[:, None] + (0, 1)
    found.append(
        ("camera path", _lines(open3d, scene_geometry.path_m - origin_m, steps, np.full((len(steps), 3), 0.1)), True)
    )
    return [layer for layer in found if not layer[1].is_empty()]


def show_window(scene_geometry: SceneGeometry, title: str) -> None:
    """Returns when the window is closed."""
    open3d, window = _open(title)
    origin_m = np.median(scene_geometry.cloud[0], 0)  # the renderer's floats are too coarse far from zero
    for name, geometry, visible in layers(open3d, scene_geometry, origin_m):
        material = open3d.visualization.rendering.MaterialRecord()
        material.shader = "unlitLine" if isinstance(geometry, open3d.geometry.LineSet) else "defaultUnlit"
        window.add_geometry(name, geometry, material, is_visible=visible)
    for item, corners_m in zip(scene_geometry.objects, scene_geometry.corners_m, strict=True):
        window.add_3d_label(corners_m.mean(0) - origin_m, f"{item.label[:30]} {item.id}")
    window.show_menu(False)  # labels are drawn too high by its height
    window.show_skybox(False)
    window.scene.view.set_post_processing(False)  # which would wash out the colours
    window.set_background((1, 1, 1, 1), None)
    window.point_size, window.line_width, window.show_settings = 4, 5, True
    reach_m = max(1.0, np.percentile(np.linalg.norm(scene_geometry.cloud[0] - origin_m, axis=1), 95))
    window.setup_camera(60, (0, 0, 0), reach_m * np.array([0.25, -0.7, 1.2]), (0, 0, 1))
    application = open3d.visualization.gui.Application.instance
    application.add_window(window)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python would see Ctrl+C only after the window is closed
    application.run()
