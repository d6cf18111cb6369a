"""Settings for views that come without depth or without a pose."""

from __future__ import annotations

from pydantic import Field

from group3d.config.fields import Settings


class DepthSettings(Settings):
    """Depth and poses from images"""

    depth: str = Field("auto", description="`auto` (the sensor's if there is any, else stereo), `sensor` or `stereo`")
