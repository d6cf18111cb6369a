"""The user's `qos_overrides` parameters."""

from __future__ import annotations

from rclpy.node import Node
from rclpy.qos import QoSPolicyKind
from rclpy.qos_overriding_options import QoSOverridingOptions


def overriding(node: Node, topic: str, entity: str) -> QoSOverridingOptions:
    """Only the policies that the user has set. A declared one is fixed, and could no longer follow the publisher."""
    prefix = f"qos_overrides.{node.resolve_topic_name(topic)}.{entity}."
    return QoSOverridingOptions([kind for kind in QoSPolicyKind if node.has_parameter(prefix + kind.name.lower())])
