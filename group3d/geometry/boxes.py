"""Upright boxes: their corners and their overlap."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from group3d.types import Array


def footprint(center: Sequence[float], size: Sequence[float], yaw: float) -> Array:
    """The four corners on the ground, anticlockwise."""
    cos, sin = math.cos(yaw), math.sin(yaw)
    corners = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * size[:2] / 2
    return np.asarray(corners @ np.array([(cos, sin), (-sin, cos)]) + center[:2])


def rotated_point(x: float, y: float, yaw: float) -> tuple[float, float]:
    return math.cos(yaw) * x - math.sin(yaw) * y, math.sin(yaw) * x + math.cos(yaw) * y


def aligned_overlap(a: Array, b: Array) -> tuple[Array, Array]:
    """For pairs of boxes (... x 2 x axes, low and high corner): IoU, and the share of the smaller within the other."""
    shared = (np.minimum(a[..., 1, :], b[..., 1, :]) - np.maximum(a[..., 0, :], b[..., 0, :])).clip(0).prod(-1)
    volume_a, volume_b = ((box[..., 1, :] - box[..., 0, :]).prod(-1) + 1e-12 for box in (a, b))
    return shared / (volume_a + volume_b - shared), shared / np.minimum(volume_a, volume_b)
