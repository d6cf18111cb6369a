"""Settings for camera messages, live or in a bag."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, StringConstraints, field_validator

from group3d.config.fields import Settings, items

Numbers = Annotated[tuple[float, ...], BeforeValidator(items)]
Namespaces = Annotated[
    tuple[Annotated[str, StringConstraints(pattern=r"^/?[A-Za-z]\w*(/[A-Za-z]\w*)*$")], ...], BeforeValidator(items)
]


class InputSettings(Settings):
    """Camera messages, live or in a bag"""

    pose_source: Literal["auto", "topic", "tf", "odometry", "none"] = Field(
        "auto", description="`auto`: `camera_pose` while it has a publisher, else TF. `none`: estimate them"
    )
    map_frame: str = Field("map", description="The world frame in which TF is asked for poses")
    base_frame: str = Field("base_link", description="The robot's own frame")
    camera_frame: str = Field("", description="The camera's frame in TF, where the image's `frame_id` is not that")
    pose_frame: str = Field("", description="The frame whose pose `camera_pose` gives, if not the camera's")
    path_frame: str = Field("", description="The frame whose poses the SLAM's path holds. Else it is inferred")
    camera_axes: Literal["auto", "optical", "body"] = Field(
        "auto", description="Of the camera's frame: `optical` (z forward) or `body` (x forward). `auto` checks"
    )
    camera_mount: Numbers = Field(
        (), description="In place of TF: x, y, z, roll, pitch, yaw of the camera on the robot. All 0 looks ahead"
    )
    camera_intrinsics: Numbers = Field(
        (), description="In place of CameraInfo: fx, fy, cx, cy in pixels, then any plumb_bob or rational terms"
    )
    rectified: bool = Field(False, description="CameraInfo's R and P hold. So they do for a topic with `rect` in it")
    depth_registered: bool = Field(False, description="Depth is aligned to colour, whatever its frame and shape say")
    depth_offset_s: float = Field(0.0, ge=-10, le=10, description="Added to depth's stamps")
    max_skew_s: float = Field(0.04, ge=0.01, le=1, description="The most that depth's stamp may differ from colour's")
    max_pose_gap_s: float = Field(
        0.5, ge=0.01, le=30, description="The longest time between two poses across which motion is interpolated"
    )
    keyframe_distance_m: float = Field(0.2, ge=0, le=100, description="Movement that makes a keyframe")
    keyframe_angle_deg: float = Field(10.0, ge=0, le=180, description="Turn that makes a keyframe")
    keyframe_period_s: float = Field(
        5.0, ge=0, le=86_400, description="Time that makes a keyframe of a depth camera that stands still. 0: never"
    )
    support_rate_hz: float = Field(
        10.0, ge=0.1, le=120, description="The most frames a second that are decoded to estimate depth or poses"
    )

    image_transport: Literal["auto", "raw", "compressed"] = Field(
        "auto", description="Node: `compressed` reads `image/compressed`. `auto` does if `image` has no publisher"
    )
    depth_transport: Literal["auto", "raw", "compressedDepth", "compressed"] = Field(
        "auto", description="Node: the same for `depth/compressedDepth`"
    )
    extra_cameras: Namespaces = Field(
        (), max_length=15, description="Node: more cameras. Each NAME is read from `NAME/image`, `NAME/depth` and so on"
    )

    image_topic: str = Field("", description="Bag: the colour topic, or several with commas between them")
    depth_topic: str = Field("", description="Bag: the depth topic of each colour topic")
    info_topic: str = Field("", description="Bag: the CameraInfo topic of each colour topic")
    pose_topic: str = Field("", description="Bag: the topic with poses or odometry")
    path_topic: str = Field("", description="Bag: the SLAM's optimised nav_msgs/Path, if not `corrected_path`")

    @field_validator("map_frame", "base_frame", "camera_frame", "pose_frame", "path_frame")
    @classmethod
    def _without_slash(cls, frame: str) -> str:
        return frame.strip().lstrip("/")

    @field_validator("camera_mount")
    @classmethod
    def _whole_mount(cls, mount: tuple[float, ...]) -> tuple[float, ...]:
        if mount and (len(mount) != 6 or max(map(abs, mount[3:])) > 6.3):
            raise ValueError("give x, y, z in metres and roll, pitch, yaw in radians")
        return mount

    @field_validator("camera_intrinsics")
    @classmethod
    def _whole_intrinsics(cls, numbers: tuple[float, ...]) -> tuple[float, ...]:
        if numbers and (len(numbers) not in (4, 8, 9, 12) or min(numbers[:4]) <= 1):
            raise ValueError("give fx, fy, cx, cy in pixels, then 0, 4, 5 or 8 distortion terms")
        return numbers
