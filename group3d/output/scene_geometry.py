"""A map as plain points, boxes and colours, for the viewer, the picture and the exports."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cached_property

import numpy as np

from group3d.geometry.boxes import footprint
from group3d.geometry.cloud import colored_cloud
from group3d.output.results import group_color
from group3d.snapshot import Snapshot
from group3d.types import Array, View

BOX_EDGES = np.array(
    [(i + level, (i + 1) % 4 + level) for level in (0, 4) for i in range(4)] + [(i, i + 4) for i in range(4)]
)


class SceneGeometry:
    def __init__(self, snapshot: Snapshot, thumbnail_views: Callable[[], Iterable[View]], spacing_m: float) -> None:
        self._thumbnail_views, self.spacing_m, self.frame = thumbnail_views, spacing_m, snapshot.frame
        self.objects, self.groups = snapshot.objects, snapshot.groups
        self.object_colors = np.reshape([group_color(snapshot.groups[item.label]) for item in self.objects], (-1, 3))
        self.object_points = [snapshot.geometry[item.id].points_m for item in self.objects]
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
        return colored_cloud(self._thumbnail_views(), self.spacing_m)

    @cached_property
    def path_m(self) -> Array:
        poses = [np.asarray(view.world_T_camera) for view in self._thumbnail_views()]
        return np.reshape(poses, (-1, 4, 4))[:, :3, 3]

    @property
    def roof_m(self) -> float:
        """Points above this height would hide the rest from above."""
        tops_m = [np.percentile(self.corners_m[:, 4, 2], 85)] if self.objects else []
        return float(max([self.path_m[:, 2].max() + 0.3, *tops_m]))
