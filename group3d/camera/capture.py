"""One camera frame with all that belongs to it, still serialised, and its decoding into a view."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from group3d.camera.calibration import Calibration, registered, same_aspect
from group3d.camera.image_messages import check_depth, decode_color, decode_depth, is_compressed, sharpness
from group3d.camera.packets import Packet
from group3d.errors import ViewError
from group3d.geometry.camera import resized_intrinsics
from group3d.types import Array, View

ALIGN = "use depth that is aligned to colour, give depth_camera_info and TF between the two, or set depth_registered"
_SKEW_THAT_HALVES_NS = 30_000_000


@dataclass(frozen=True, eq=False)
class Depth:
    packet: Packet
    skew_ns: int
    calibration: Calibration
    color_T_depth: Array | None = None
    """None where both are seen from the same point."""
    aligned: Literal["no", "if its shape fits", "yes"] = "no"
    """Aligned depth goes by the colour camera's calibration."""

    def decode(self, intrinsics: Array, shape: tuple[int, ...]) -> Array:
        """Over the field of view of a pinhole colour image."""
        depth_m = decode_depth(self.packet.open())
        if self.aligned == "if its shape fits" and not same_aspect(depth_m.shape, shape):
            sizes = " and the colour ".join(f"{each[1]} x {each[0]}" for each in (depth_m.shape, shape))
            raise ViewError(f"the depth is {sizes}, so they show different things; {ALIGN}")
        if self.color_T_depth is None:
            calibration = self.calibration if self.aligned == "no" else replace(self.calibration, covers=shape)
            return calibration.straightened(depth_m, resized_intrinsics(intrinsics, shape, depth_m.shape))
        own = self.calibration.intrinsics(depth_m.shape)
        return registered(self.calibration.straightened(depth_m, own), own, self.color_T_depth, intrinsics, shape)


@dataclass(frozen=True, eq=False)
class Capture:
    name: str
    stamp_ns: int
    image: Packet
    calibration: Calibration
    depth: Depth | None
    world_T_camera: Array | None
    flaw: str = ""
    """Why it lacks the depth that it needs. That matters only if no frame near it can take its place."""

    def quality(self) -> float:
        """Without decoding: how sharp it is and how well its depth is timed, or ViewError if it is plainly unusable."""
        if self.flaw:
            raise ViewError(self.flaw)
        image = self.image.open()
        figure = sharpness(image)
        if not is_compressed(image):
            self.calibration.intrinsics((image.height, image.width))
        if self.depth:
            check_depth(self.depth.packet.open())
            figure /= 1 + self.depth.skew_ns / _SKEW_THAT_HALVES_NS
        return figure

    def decode(self) -> View:
        if self.flaw:
            raise ViewError(self.flaw)
        rgb = decode_color(self.image.open())
        intrinsics = self.calibration.intrinsics(rgb.shape)
        depth_m = self.depth.decode(intrinsics, rgb.shape) if self.depth else None
        pose = None if self.world_T_camera is None else np.array(self.world_T_camera)
        return View(self.name, self.stamp_ns, self.calibration.straightened(rgb, intrinsics), depth_m, intrinsics, pose)
