"""The map on the ground plane: where a robot can stand to face an object, and where it must keep out."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from group3d.snapshot import Snapshot
from group3d.types import Array, SceneObject

ROBOT_HEIGHT_M = 1.6  # a robot passes under what hangs higher
FLAT_M = 0.07  # and drives over what is lower
MAX_GAP_M = 2.5
MAX_UNSEEN_RAD = math.radians(50)
KEEPOUT_CELL_M = 0.05
_MAX_KEEPOUT_CELLS = 16_000_000
_MAX_OCCUPIED = 25  # percent; Nav2's map server calls this free
_BEARINGS = np.linspace(-math.pi, math.pi, 72, endpoint=False)
_STEP_M = 0.05


class Pose2D(NamedTuple):
    x: float
    y: float
    yaw: float


@dataclass(frozen=True, eq=False)
class Grid:
    """As nav_msgs/OccupancyGrid has it: int8 rows along y, -1 for unknown, and the pose of the first cell's corner."""

    cells: Array
    resolution_m: float
    origin: Pose2D

    def has_room(self, points_m: Array, radius_m: float) -> Array:
        """Which points (N x 2) have only cells that are known to be free within the radius."""
        import cv2  # a query from the command has no grid, and need not wait for it

        column, row = np.floor(_into(self.origin, points_m) / self.resolution_m).astype(int).T
        margin, (height, width) = math.ceil(radius_m / self.resolution_m) + 3, self.cells.shape
        top, left = max(0, row.min() - margin), max(0, column.min() - margin)
        window = self.cells[top : max(0, row.max() + margin), left : max(0, column.max() + margin)]
        free = np.pad((window >= 0) & (window <= _MAX_OCCUPIED), 1).view(np.uint8)
        cells = cv2.distanceTransform(free, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
        inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
        # A point lies anywhere in its cell, and so does an obstacle.
        return cells[(row - top + 1) * inside, (column - left + 1) * inside] >= radius_m / self.resolution_m + 2**0.5


class Keepout(NamedTuple):
    objects: Sequence[SceneObject] = ()
    clearance_m: float = 0.0
    """Between their footprints and the robot's centre."""


def _into(frame: Pose2D, points_m: Array) -> Array:
    cos, sin = math.cos(frame.yaw), math.sin(frame.yaw)
    return np.asarray((points_m - frame[:2]) @ np.array([(cos, -sin), (sin, cos)]))


def distance_m(item: SceneObject, points_m: Array) -> Array:
    """From each point (... x 2) to the object's footprint."""
    outside_m = (np.abs(_into(Pose2D(*item.center[:2], item.yaw), points_m)) - np.divide(item.size[:2], 2)).clip(0)
    return np.asarray(np.hypot(outside_m[..., 0], outside_m[..., 1]))


def _angle_between(a: Array, b: Array | float) -> Array:
    return np.abs((a - b + math.pi) % math.tau - math.pi)


class Approaches:
    """Finds places to stand. `gap_m` is wanted between the robot's edge and the object."""

    def __init__(
        self, snapshot: Snapshot, radius_m: float, gap_m: float, occupancy: Grid | None, keepout: Keepout
    ) -> None:
        self._keepout = keepout
        self._snapshot, self._radius_m, self._gap_m, self._occupancy = snapshot, radius_m, gap_m, occupancy
        rows = [(*item.center, *item.size) for item in snapshot.objects]
        self._centers_m, self._sizes_m = np.reshape(rows, (-1, 2, 3)).swapaxes(0, 1)

    def to(self, item: SceneObject, robot_m: Sequence[float] | None) -> Pose2D | None:
        """A free pose that faces the object from a side that it was seen from, so that no wall is in between."""
        center_m, place = np.array(item.center[:2]), self._snapshot.geometry[item.id]
        seen_m = place.viewpoints_m[:, :2] - center_m
        seen_bearings = np.arctan2(seen_m[:, 1], seen_m[:, 0])
        angles = _angle_between(_BEARINGS[:, None], seen_bearings)
        unseen, near = angles.min(1), angles <= angles.min(1, keepdims=True) + 0.1
        bearings = np.flatnonzero(unseen <= MAX_UNSEEN_RAD)
        seen_to_m = (np.hypot(*seen_m.T) * near).max(1)[bearings, None]

        directions = np.c_[np.cos(_BEARINGS[bearings]), np.sin(_BEARINGS[bearings])]
        along = np.abs(_into(Pose2D(0, 0, item.yaw), directions)) + 1e-9
        edge_m = (np.divide(item.size[:2], 2) / along).min(1, keepdims=True)
        ranges_m = edge_m + np.arange(self._radius_m, self._radius_m + self._gap_m + MAX_GAP_M, _STEP_M)
        points_m = center_m + ranges_m[..., None] * directions[:, None]

        costs = np.abs(distance_m(item, points_m) - self._radius_m - self._gap_m) + 2 * unseen[bearings, None]
        costs += 3 * (ranges_m - seen_to_m).clip(0)  # no camera has shown the way to be open beyond its own place
        mean = (seen_m / (np.hypot(*seen_m.T)[:, None] + 1e-9)).mean(0)  # short if it was seen from all round
        costs += 0.5 * np.hypot(*mean) * _angle_between(_BEARINGS[bearings, None], math.atan2(mean[1], mean[0]))
        if robot_m is not None:
            costs += 0.1 * np.linalg.norm(points_m - robot_m[:2], axis=2)
        points_m = points_m.reshape(-1, 2)[np.argsort(costs.ravel(), kind="stable")]
        for zone in self._keepout.objects:
            if distance_m(zone, center_m) < ranges_m.max(initial=0) + self._keepout.clearance_m:
                points_m = points_m[distance_m(zone, points_m) >= self._keepout.clearance_m + 2 * KEEPOUT_CELL_M]
        if self._occupancy and len(points_m):
            points_m = points_m[self._occupancy.has_room(points_m, self._radius_m)]
        for batch_m in np.split(points_m, (64, 512)):
            if len(batch_m := self._clear(batch_m, place.floor_m)):
                (x, y), (dx, dy) = batch_m[0].tolist(), (center_m - batch_m[0]).tolist()
                return Pose2D(round(x, 4), round(y, 4), round(math.atan2(dy, dx), 4))
        return None

    def _clear(self, points_m: Array, floor_m: float) -> Array:
        """Those of the points at which the robot touches no object."""
        if not len(points_m):
            return points_m
        reach_m = np.hypot(*self._sizes_m.T[:2])[:, None] / 2 + self._radius_m + _STEP_M
        centers_m, half_m = self._centers_m, self._sizes_m[:, 2] / 2
        near = (centers_m[:, :2] + reach_m >= points_m.min(0)) & (centers_m[:, :2] - reach_m <= points_m.max(0))
        passable = (centers_m[:, 2] + half_m < floor_m + FLAT_M) | (centers_m[:, 2] - half_m > floor_m + ROBOT_HEIGHT_M)
        for index in np.flatnonzero(near.all(1) & ~passable).tolist():
            points_m = points_m[distance_m(self._snapshot.objects[index], points_m) >= self._radius_m + _STEP_M]
        return points_m


def keepout_grid(objects: Sequence[SceneObject], margin_m: float, cover: Grid | None = None) -> Grid:
    """100 in every cell that comes within `margin_m` of an object's footprint, else 0.

    It reaches over all of `cover`, as Nav2 takes the size of a new mask for the part of its costmap to refresh.
    """
    if not objects and not cover:
        return Grid(np.zeros((1, 1), np.int8), KEEPOUT_CELL_M, Pose2D(0.0, 0.0, 0.0))
    discs_m = [(*item.center[:2], math.hypot(*item.size[:2]) / 2 + margin_m) for item in objects]
    if cover:
        far_m = _into(Pose2D(0, 0, -cover.origin.yaw), cover.resolution_m * np.array(cover.cells.shape[::-1]))
        discs_m += [(*cover.origin[:2], 0), (far_m[0] + cover.origin.x, far_m[1] + cover.origin.y, 0)]
    centers_m, reach_m = np.hsplit(np.array(discs_m, float), [2])
    area_m2 = ((centers_m + reach_m).max(0) - (centers_m - reach_m).min(0) + 1).prod()
    cell_m = KEEPOUT_CELL_M * math.ceil(math.sqrt(area_m2 / _MAX_KEEPOUT_CELLS) / KEEPOUT_CELL_M)
    lows, highs = (np.floor((centers_m + side * (reach_m + 2 * cell_m)) / cell_m).astype(int) for side in (-1, 1))
    first = lows.min(0)
    cells = np.zeros((highs.max(0) - first)[::-1], np.int8)
    for item, (left, top), (right, bottom) in zip(objects, lows - first, highs - first, strict=False):
        points_m = (np.dstack(np.meshgrid(range(left, right), range(top, bottom))) + first + 0.5) * cell_m
        cells[top:bottom, left:right][distance_m(item, points_m) <= margin_m + cell_m / math.sqrt(2)] = 100
    return Grid(cells, cell_m, Pose2D(float(first[0] * cell_m), float(first[1] * cell_m), 0.0))
