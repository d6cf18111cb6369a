"""Every setting with its default, range and description. `--set`, ROS parameters and the docs derive from this."""

from __future__ import annotations

from pydantic import Field

from group3d.config.depth import DepthSettings
from group3d.config.inputs import InputSettings
from group3d.config.mapping import MapSettings
from group3d.config.models import ModelSettings


class Config(ModelSettings, DepthSettings, MapSettings, InputSettings):
    """Checked on construction: a bad setting raises ConfigError."""

    def ignores(self, label: str) -> bool:
        return label in self.ignored_labels and label not in self.labels and label not in self.extra_labels


class NodeConfig(Config):
    """The node only"""

    autostart: bool = Field(True, description="Configure and activate without a lifecycle manager")
    queue_size: int = Field(24, ge=1, le=1000, description="Keyframes that may wait for the models")
    update_period_s: float = Field(1.0, ge=0.05, le=3600, description="Time between merges")
