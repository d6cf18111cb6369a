"""Settings for views that come without depth or without a pose."""

from __future__ import annotations

from pydantic import Field, field_validator

from group3d.config.fields import Settings

WINDOW_MODELS = {"da3": "depth-anything/DA3-BASE", "vggt": "facebook/VGGT-1B"}
_SOURCES = ("auto", "sensor", "stereo", *WINDOW_MODELS)


class DepthSettings(Settings):
    """Depth and poses from images"""

    depth: str = Field(
        "auto",
        description="`auto` (the sensor's if there is any, else stereo), `sensor`, `stereo`, `da3`, `vggt`, "
        "or the hub name or folder of a transformers depth model",
    )
    window_model: str = Field("auto", description="The weights for `da3` or `vggt`: a hub name or a folder")
    window_views: int = Field(16, ge=4, le=128, description="Views that `da3` or `vggt` sees at once")
    metric_model: str = Field("", description="Without poses: a transformers model of metric depth, to give the scale")
    camera_height_m: float = Field(
        0.0, ge=0, le=30, description="Without poses: the camera's height above the floor, to give the scale"
    )
    field_of_view_deg: float = Field(
        0.0, ge=0, lt=170, description="Across the long side of a video or photo. 0 takes it from EXIF or the network"
    )

    @field_validator("depth")
    @classmethod
    def _known_source(cls, depth: str) -> str:
        if depth not in _SOURCES and "/" not in depth:
            raise ValueError(f"use {', '.join(_SOURCES)}, a hub name such as OWNER/MODEL, or a folder such as ./model")
        return depth

    def window_weights(self) -> str:
        """`window_model`, with `auto` resolved. Only for depth `da3` or `vggt`."""
        return WINDOW_MODELS[self.depth] if self.window_model == "auto" else self.window_model
