"""The plane sweep: how well each neighbour matches the keyframe at each depth."""

from __future__ import annotations

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch.nn import functional

from group3d.depth.pictures import Picture
from group3d.types import Array


def _texture(grey: Array) -> Array:
    detail = grey.astype(np.float32) - cv2.blur(grey.astype(np.float32), (7, 7))
    return detail / np.sqrt(cv2.blur(detail * detail, (7, 7)) + 4)


def match(key: Picture, others: Sequence[Picture], device: torch.device) -> tuple[Array, Array]:
    v, u = np.indices(key.grey.shape)
    pixels, planes = np.stack([u, v, np.ones_like(u)], -1), torch.linspace(0.1, 1.6, 64)
    scores = []
    for other in others:
        pose = other.intrinsics @ (np.linalg.inv(other.world_T_camera) @ key.world_T_camera)[:3]
        rays = torch.tensor(pixels @ (pose[:, :3] @ np.linalg.inv(key.intrinsics)).T).float()
        points = rays + planes[:, None, None, None] * torch.tensor(pose[:, 3]).float()
        grid = (2 * points[..., :2] / points[..., 2:] + 1) / torch.tensor(other.grey.shape[::-1]) - 1
        seen = functional.grid_sample(
            torch.tensor(_texture(other.grey)).expand(64, 1, -1, -1), grid, align_corners=False
        )
        scores.append(functional.avg_pool2d(seen[:, 0] * torch.tensor(_texture(key.grey)), 8, 2, 3))
    score, best = torch.stack(scores).topk(min(2, len(scores)), 0).values.mean(0).max(0)
    return (1 / planes[best]).where(score > 0.5, torch.nan).numpy(), score.clamp(0, 1).numpy()
