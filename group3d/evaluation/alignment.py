"""Bringing a map that was made without poses into the truth's frame. Only the evaluation may know that frame."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from scipy.spatial.transform import Rotation

from group3d.depth.similarity import Similarity
from group3d.errors import InputError
from group3d.evaluation.scoring import Box
from group3d.scene_map import SceneMap
from group3d.types import Array, SceneObject

MIN_PATH_M = 0.05


def similarity(map_T_camera: Array, truth_T_camera: Array) -> tuple[float, Array, Array]:
    """The scale, rotation and translation that take one stack of poses closest to the other."""
    moved = truth_T_camera[:, :3, 3].std(0).max() > MIN_PATH_M
    fit = Similarity.between(map_T_camera, truth_T_camera, None if moved else 1.0)
    if fit.scale <= 0:
        raise InputError("the estimated path bears no likeness to the true one; try another source of depth")
    return fit.scale, fit.new_T_scaled[:3, :3], fit.new_T_scaled[:3, 3]


def as_box(item: SceneObject) -> Box:
    return Box.model_validate(item, from_attributes=True)


def aligned_boxes(scene: SceneMap, truth_T_camera: Mapping[str, Array | None]) -> tuple[list[Box], float]:
    """The objects in the truth's frame, and the factor by which they were scaled.

    Extents along the truth's axes cannot be had from finished boxes, so the map is turned about its own vertical
    and boxed again. That tells it neither the true vertical nor the scale, which only move the finished boxes.
    """
    names, path = scene.keyframes.names, scene.camera_path()
    scale, rotation, translation = similarity(path, np.array([truth_T_camera[name] for name in names]))
    yaw = np.arctan2(rotation[1, 0] - rotation[0, 1], rotation[0, 0] + rotation[1, 1])
    rotated_T_map = np.eye(4)
    rotated_T_map[:3, :3] = Rotation.from_euler("z", yaw).as_matrix()
    scene.correct_poses(dict(zip(names, rotated_T_map @ path, strict=True)))
    tilt, boxes = rotation @ rotated_T_map[:3, :3].T, []
    for item in scene.update() + scene.candidates():
        center, middle = scale * np.array([item.center, np.add(item.min, item.max) / 2]) @ tilt.T + translation
        half = scale * np.subtract(item.max, item.min) / 2
        moved = {"center": center, "size": np.multiply(scale, item.size), "min": middle - half, "max": middle + half}
        boxes.append(as_box(item).model_copy(update={key: tuple(value.tolist()) for key, value in moved.items()}))
    return boxes, scale
