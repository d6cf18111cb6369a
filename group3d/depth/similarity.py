"""A window's own frame and scale, related to the world's by views whose poses are known in both."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.transform import Rotation

from group3d.types import Array, View


def poses_of(views: Sequence[View]) -> Array:
    return np.array([view.world_T_camera for view in views], float)


def depths_of(views: Sequence[View]) -> list[Array]:
    return [np.asarray(view.depth_m) for view in views]


@dataclass(frozen=True, eq=False)
class Similarity:
    """Scales, then turns and shifts."""

    scale: float
    new_T_scaled: Array

    @classmethod
    def between(cls, old: Array, new: Array, scale: float | None = None) -> Similarity:
        """The best fit to N x 4 x 4 poses. The turn comes from their orientations, so a straight path will do."""
        rotation = Rotation.from_matrix(new[:, :3, :3] @ old[:, :3, :3].swapaxes(1, 2)).mean().as_matrix()
        starts, ends = old[:, :3, 3] @ rotation.T, new[:, :3, 3]
        if scale is None:
            spread = starts - starts.mean(0)
            scale = float((spread * (ends - ends.mean(0))).sum() / max((spread**2).sum(), 1e-30))
        new_T_scaled = np.eye(4)
        new_T_scaled[:3] = np.c_[rotation, (ends - scale * starts).mean(0)]
        return cls(scale, new_T_scaled)

    def poses(self, old: Array) -> Array:
        scaled = np.array(old, float)
        scaled[..., :3, 3] *= self.scale
        return self.new_T_scaled @ scaled

    def misfit(self, old: Array, new: Array) -> tuple[float, float]:
        """The median distance, and the median angle in radians."""
        errors = np.linalg.inv(new) @ self.poses(old)
        angles_rad = Rotation.from_matrix(errors[:, :3, :3]).magnitude()
        return float(np.median(np.linalg.norm(errors[:, :3, 3], axis=1))), float(np.median(angles_rad))

    def view(self, view: View) -> View:
        (depth,), (pose,) = depths_of([view]), poses_of([view])
        return replace(view, depth_m=depth * np.float32(self.scale), world_T_camera=self.poses(pose))
