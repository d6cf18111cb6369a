"""The node's parameters: the library's settings, and those of the node itself."""

from __future__ import annotations

from typing import Any

from rcl_interfaces.msg import ParameterDescriptor
from rclpy.node import Node

from group3d.config import NodeConfig

_ROS_OWN = ("use_sim_time", "start_type_description_service", "qos_overrides.")


def declare(node: Node) -> None:
    for name, field in NodeConfig.model_fields.items():
        default: Any = (list(field.default) or [""]) if isinstance(field.default, tuple) else field.default
        # Pydantic checks the type, so that `5` is as good as `5.0`.
        node.declare_parameter(name, default, ParameterDescriptor(description=field.description, dynamic_typing=True))


def read(node: Node, **changes: Any) -> NodeConfig:
    """The parameters as a checked config, or ConfigError. ROS itself would pass over a misspelt name in silence."""
    for name in node._parameter_overrides:
        if name not in NodeConfig.model_fields and not name.startswith(_ROS_OWN):
            raise NodeConfig.unknown(name)
    values = {name: node.get_parameter(name).value for name in NodeConfig.model_fields} | changes
    return NodeConfig(**{name: value for name, value in values.items() if value is not None})
