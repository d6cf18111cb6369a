"""Depth for a posed keyframe from its neighbours."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import torch

from group3d.depth.neighbours import Frame
from group3d.depth.pictures import Picture
from group3d.depth.sweep import match
from group3d.errors import ViewError
from group3d.types import View

NO_PARALLAX = "there is no parallax, as the camera only turned or stood still; move it sideways, or give depth"


def stereo(key: Frame, neighbours: Sequence[Frame], device: torch.device) -> View:
    view = key.shot.read()
    others = [frame.picture for frame in neighbours[:4] if frame.picture]
    if not others:
        raise ViewError(NO_PARALLAX)
    depth_m, confidence = match(Picture.of(view, key.world_T_camera), others, device)
    return replace(view, depth_m=depth_m, confidence=confidence, world_T_camera=key.world_T_camera)
