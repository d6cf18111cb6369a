"""A map as plain points, boxes and colours, for the viewer, the picture and the exports."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from group3d.geometry.boxes import footprint
from group3d.output.results import group_color
from group3d.scene_map import SceneMap
from group3d.types import Array

BOX_EDGES = np.array(
    [(i + level, (i + 1) % 4 + level) for level in (0, 4) for i in range(4)] + [(i, i + 4) for i in range(4)]
)


class SceneGeometry:
    def __init__(self, scene: SceneMap, spacing_m: float) -> None:
        self._scene, self.spacing_m, self.frame = scene, spacing_m, scene.frame
        snapshot = scene.snapshot()
        self.objects, self.groups = snapshot.objects, snapshot.groups
        self.object_colors = np.reshape([group_color(snapshot.groups[item.label]) for item in self.objects], (-1, 3))
        self.object_points = [snapshot.geometry[item.id].points_m for item in self.objects]
        self.path_m: Array = scene.camera_path()[:, :3, 3]
        corners_m = [
            (x, y, item.center[2] + side * item.size[2])
            for item in self.objects
            for side in (-0.5, 0.5)
            for x, y in footprint(item.center, item.size, item.yaw)
        ]
        self.corners_m = np.reshape(corners_m, (-1, 8, 3))
        """Each box's lower four corners, then the upper four."""

    @cached_property
    def cloud(self) -> tuple[Array, Array]:
        """N x 3 points, and their uint8 colours."""
        return self._scene.cloud(self.spacing_m)

    @property
    def roof_m(self) -> float:
        """Points above this height would hide the rest from above."""
        tops_m = [np.percentile(self.corners_m[:, 4, 2], 85)] if self.objects else []
        return float(max([self.path_m[:, 2].max() + 0.3, *tops_m]))
