"""The box of the whole thing, of which only a part was seen."""

from __future__ import annotations

import numpy as np

from group3d.config import Config
from group3d.fusion.objects import Cluster
from group3d.fusion.visibility_evidence import MAX_DEPTH_PER_WIDTH, STEP_M, VisibilityEvidence
from group3d.geometry.boxes import footprint, rotated_point
from group3d.types import Array
from group3d.vocabulary.catalogue import UsualSize, usual_size

CORNER_SHARE = 0.3
STANDING_HEIGHTS = 0.8, 1.15  # of the least and the most usual
STANDING_DEPTH_M = 0.45
FLOOR_UNIT_DEPTH_M, WALL_UNIT_DEPTH_M, BASIN_HEIGHT_M = 0.6, 0.35, 0.22  # a fitted kitchen's


def _is_near(floor_m: float, box_m: Array) -> bool:
    """Legs and plinths are often hidden or too thin to be masked, so a gap may grow with the object's height."""
    gap_m, height_m = box_m[0, 2] - floor_m, box_m[1, 2] - box_m[0, 2]
    return bool(-min(0.15, height_m) < gap_m < min(0.6, 0.1 + 0.5 * height_m))


def _usually_stands(usual: UsualSize, top_m: float) -> bool:
    least_m, most_m = np.multiply(usual.height_m, STANDING_HEIGHTS)
    return usual.stands_on_floor and least_m < top_m < most_m


def _body_depth_m(box_m: Array, visibility: VisibilityEvidence, stands: bool) -> float:
    """What a built-in unit lacks of its usual depth. Its neighbours hide the wall behind it."""
    size_m = box_m[1] - box_m[0]
    depth_m, width_m = size_m[visibility.back_axis], size_m[1 - visibility.back_axis]
    usual_m = min(FLOOR_UNIT_DEPTH_M if stands else WALL_UNIT_DEPTH_M, MAX_DEPTH_PER_WIDTH * width_m)
    return float(max(0, min(usual_m - depth_m, visibility.unseen_steps() * STEP_M)))


def _hull_m(box_m: Array, yaw: float) -> Array:
    x, y, _ = box_m.mean(0).tolist()
    corners_m = footprint(rotated_point(x, y, yaw), box_m[1] - box_m[0], yaw)
    return np.array([corners_m.min(0), corners_m.max(0)])


def completed_boxes(
    cluster: Cluster, label: str, visibility: VisibilityEvidence, config: Config
) -> tuple[Array, Array]:
    """The box and the aligned extent, carried down to the floor and back to the wall."""
    shape, usual = cluster.shape, usual_size(label)
    box_m, extent_m = shape.box_m.copy(), shape.extent_m.copy()
    floor_m = cluster.floor_m - shape.anchor_m[2]
    has_legs = config.uses("legs") and usual is not None and _usually_stands(usual, cluster.seen_size.top_m)
    if stands := has_legs or (config.uses("floor") and _is_near(floor_m, box_m)):
        box_m[0, 2] = extent_m[0, 2] = floor_m
    # Corners are often unseen, so the truth lies between the seen points' extent and the hull of their box.
    towards_hull = CORNER_SHARE * config.uses("corners")
    if config.uses("hidden"):
        hidden_m = visibility.hidden_depth_m(shape)
        if usual and usual.is_solid and not hidden_m:
            hidden_m = _body_depth_m(box_m, visibility, stands)
        if usual and usual.is_sunk:
            box_m[0, 2] = extent_m[0, 2] = min(box_m[0, 2], box_m[1, 2] - BASIN_HEIGHT_M)
        box_m[visibility.back_side, visibility.back_axis] += hidden_m if visibility.back_side else -hidden_m
        towards_hull = max(towards_hull, min(1, hidden_m / 0.2))
    if usual and has_legs:
        # Of a chair at a table only the back may show. On which side the rest lies is unknown.
        lack_m = np.maximum(0, min(usual.width_m[0], STANDING_DEPTH_M) - (box_m[1, :2] - box_m[0, :2]))
        box_m[:, :2] += [-lack_m / 2, lack_m / 2]
        towards_hull = max(towards_hull, lack_m.max() / STANDING_DEPTH_M)
    extent_m[:, :2] += towards_hull * (_hull_m(box_m, shape.yaw) - extent_m[:, :2])
    return box_m, extent_m
