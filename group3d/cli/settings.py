"""A Config from a file, `--set` and options, each overruling the one before."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import yaml

from group3d.config import ROS_PARAMETERS, Config, NodeConfig
from group3d.errors import ConfigError

_NODE_NAME = re.compile(r"(.*/)?(group3d|\*\*?)")


class _Loader(yaml.SafeLoader):
    def construct_scalar(self, node: Any) -> Any:
        """YAML joins lines into one text, which would make one name of several."""
        if (
            node.style in (None, ">")
            and node.start_mark.line < node.end_mark.line
            and not re.search("[,;]", node.value)
        ):
            line = node.start_mark.line + 1
            raise yaml.YAMLError(f"the value at line {line} has several lines; in a list, start each with `- `")
        return super().construct_scalar(node)


def _read(path: Path) -> dict[str, Any]:
    try:
        document = yaml.load(path.read_bytes(), _Loader) or {}
        settings = _node_parameters(document, "")
    except (OSError, ValueError, yaml.YAMLError) as error:
        cause = " ".join(str(error).split())  # YAML names the place on its second line
        raise ConfigError(f"cannot read {path}: {cause}; give a YAML file of `name: value` lines") from None
    except RecursionError:
        raise ConfigError(f"{path} is nested too deeply; give a YAML file of `name: value` lines") from None
    if not isinstance(document, dict):
        raise ConfigError(f"{path} holds no settings; give a YAML file of `name: value` lines")
    settings = {str(name): value for name, value in (settings or document).items()}
    node_only = NodeConfig.model_fields.keys() - Config.model_fields.keys()
    return {
        name: value for name, value in settings.items() if name not in node_only and not name.startswith(ROS_PARAMETERS)
    }


def _node_parameters(section: Any, node_name: str) -> dict[Any, Any]:
    """What a ROS parameter file gives our node, in whichever namespace."""
    parameters: dict[Any, Any] = {}
    for key, value in section.items() if isinstance(section, dict) and node_name.count("/") < 8 else ():
        if key != "ros__parameters":
            parameters |= _node_parameters(value, f"{node_name}/{str(key).strip('/')}")
        elif _NODE_NAME.fullmatch(node_name) and isinstance(value, dict):
            parameters |= value
    return parameters


def gather_config(path: Path | None, assignments: list[str], **options: str | None) -> Config:
    settings = _read(path) if path else {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not equals:
            raise ConfigError(f"--set {assignment} has no value; write --set KEY=VALUE")
        settings[name.strip()] = value.strip()
    return Config(**settings | {name: value for name, value in options.items() if value is not None})
