"""Settings for camera messages, live or in a bag."""

from __future__ import annotations

from typing import Literal

from pydantic import Field

from group3d.config.fields import Settings


class InputSettings(Settings):
    """Camera messages, live or in a bag"""

    pose_source: Literal["auto", "topic", "tf", "odometry", "none"] = Field(
        "auto", description="`auto`: `camera_pose` while it has a publisher, else TF. `none`: estimate them"
    )
    map_frame: str = Field("map", description="The world frame in which TF is asked for poses")
    rectified: bool = Field(False, description="The images are rectified already, so CameraInfo's P holds")
    max_skew_s: float = Field(0.04, ge=0.01, le=1, description="The most that depth's stamp may differ from colour's")
    keyframe_distance_m: float = Field(0.2, ge=0, description="Movement that makes a keyframe")
    keyframe_angle_deg: float = Field(10.0, ge=0, le=180, description="Turn that makes a keyframe")
