"""The node's parameters: the library's settings, and those of the node itself."""

from __future__ import annotations

import re
import sys
from typing import Any

from pydantic.fields import FieldInfo
from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor
from rclpy.node import Node
from rclpy.parameter import Parameter

from group3d.config import LIVE_SETTINGS, ROS_PARAMETERS, NodeConfig
from group3d.config.fields import bounds, choices
from group3d.config.mapping import MapSettings
from group3d.errors import ConfigError


def _descriptor(name: str, field: FieldInfo) -> ParameterDescriptor:
    when = "May change at run time" if name in LIVE_SETTINGS else "Read on configure"
    notes = [when, *filter(None, [", ".join(choices(field.annotation))])]
    # Pydantic checks the type, so that `5` is as good as `5.0`.
    descriptor = ParameterDescriptor(
        description=field.description, additional_constraints="; one of ".join(notes), dynamic_typing=True
    )
    limits = bounds(field)
    low = limits.get("ge", limits.get("gt", 0))
    if field.annotation is int:
        descriptor.integer_range = [IntegerRange(from_value=low, to_value=limits.get("le", sys.maxsize))]
    elif field.annotation is float:
        high = limits.get("le", sys.float_info.max)
        descriptor.floating_point_range = [FloatingPointRange(from_value=float(low), to_value=float(high))]
    return descriptor


def _ros_value(value: Any) -> Any:
    return (list(value) or [""]) if isinstance(value, tuple) else value


def _checked(values: dict[str, Any]) -> NodeConfig:
    for name, value in values.items():
        # ROS's YAML makes one such text of names on several lines.
        if name.endswith("labels") and isinstance(value, str) and re.fullmatch(r"[^,;\[\n]*\S +\S[^,;\n]*", value):
            raise ConfigError(
                f"setting {name} is {value[:80]!r}, which may be one name or several; write a list, [a, b]"
            )
    return NodeConfig(**{name: value for name, value in values.items() if value is not None})


class Parameters:
    """Those that the user has not set yield to a saved map's settings, and then show those."""

    def __init__(self, node: Node) -> None:
        """Raises ConfigError for a bad override. ROS itself would pass over a misspelt name in silence."""
        self._node, self.showing = node, False
        given = node.get_parameters_by_prefix("")  # the node has declared its overrides, and nothing else yet
        self.chosen = {name: entry.value for name, entry in given.items() if not name.startswith(ROS_PARAMETERS)}
        _checked(self.chosen)
        for name, field in NodeConfig.model_fields.items():
            if name in self.chosen:
                node.undeclare_parameter(name)
            node.declare_parameter(name, _ros_value(field.default), _descriptor(name, field))

    def read(self, **changes: Any) -> NodeConfig:
        """What the user has set as a checked config, or ConfigError."""
        return _checked(self.chosen | changes)

    def show(self, settings: MapSettings) -> None:
        """Let the parameters that are not set show the values in use."""
        names = [name for name in MapSettings.model_fields if name not in self.chosen]
        self.showing = True
        try:
            self._node.set_parameters([Parameter(name, value=_ros_value(getattr(settings, name))) for name in names])
        finally:
            self.showing = False
