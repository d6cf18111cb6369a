"""The node's parameters: the library's settings, and those of the node itself."""

from __future__ import annotations

import sys
from typing import Any

from pydantic.fields import FieldInfo
from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor
from rclpy.node import Node

from group3d.config import LIVE_SETTINGS, NodeConfig
from group3d.config.fields import bounds, choices

_ROS_OWN = ("use_sim_time", "start_type_description_service", "qos_overrides.")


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


def _default(field: FieldInfo) -> Any:
    return (list(field.default) or [""]) if isinstance(field.default, tuple) else field.default


def declare(node: Node) -> None:
    """Raises ConfigError for a bad override. ROS itself would pass over a misspelt name in silence."""
    given = {name: entry.value for name, entry in node._parameter_overrides.items() if not name.startswith(_ROS_OWN)}
    NodeConfig(**{name: value for name, value in given.items() if value is not None})
    for name, field in NodeConfig.model_fields.items():
        node.declare_parameter(name, _default(field), _descriptor(name, field))


def read(node: Node, **changes: Any) -> NodeConfig:
    """The parameters as a checked config, or ConfigError. Those left alone stay unset, and yield to a saved map's."""
    values = {name: node.get_parameter(name).value for name in NodeConfig.model_fields}
    chosen = {
        name: value
        for name, value in values.items()
        if name in node._parameter_overrides or value != _default(NodeConfig.model_fields[name])
    }
    return NodeConfig(**{name: value for name, value in (chosen | changes).items() if value is not None})
