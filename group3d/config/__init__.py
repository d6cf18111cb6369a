"""Every setting with its default, range and description. `--set`, ROS parameters and the docs derive from this."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from pydantic import Field

from group3d.config.depth import DepthSettings
from group3d.config.fields import Names
from group3d.config.inputs import InputSettings
from group3d.config.mapping import MapSettings
from group3d.config.models import ModelSettings


class Config(ModelSettings, DepthSettings, MapSettings, InputSettings):
    """Checked on construction: a bad setting raises ConfigError."""

    if TYPE_CHECKING:  # a type checker would take every field for a required argument

        def __init__(self, **settings: Any) -> None: ...

    def ignores(self, label: str) -> bool:
        return label in self.ignored_labels and label not in self.labels and label not in self.extra_labels


class NodeConfig(Config):
    """The node only"""

    autostart: bool = Field(True, description="Configure and activate without a lifecycle manager")
    queue_size: int = Field(24, ge=1, le=1000, description="Keyframes that may wait for the models")
    update_period_s: float = Field(1.0, ge=0.05, le=3600, description="Time between merges")
    map_path: str = Field("", description="A map file that is loaded at the start and saved from then on")
    map_folder: str = Field("", description="All that `~/save_map` and `~/load_map` reach. Else `map_path`'s folder")
    save_period_s: float = Field(60.0, ge=0.1, le=86_400, description="Time between saves, if the map has changed")
    keepout_labels: Names = Field((), description="Things that `~/keepout` marks, with their synonyms and kinds")
    keepout_margin_m: float = Field(
        0.1, ge=0, le=5, description="Between them and the robot's body, of `robot_radius_m`"
    )

    if TYPE_CHECKING:

        def __init__(self, **settings: Any) -> None: ...


LIVE_MAP_SETTINGS = frozenset(
    "pin_pairs forbid_pairs gate min_score min_views max_keyframes robot_radius_m approach_gap_m".split()
)
LIVE_SETTINGS = LIVE_MAP_SETTINGS | frozenset(
    "keyframe_distance_m keyframe_angle_deg keyframe_period_s support_rate_hz max_skew_s queue_size update_period_s "
    "save_period_s keepout_labels keepout_margin_m".split()
)
"""Those that a running node takes."""
ROS_PARAMETERS = ("use_sim_time", "start_type_description_service", "qos_overrides")
"""The starts of the names that every node has."""
