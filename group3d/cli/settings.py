"""A Config from a file, `--set` and options, each overruling the one before."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import yaml

from group3d.config import Config
from group3d.errors import ConfigError


def _read(path: Path) -> dict[str, Any]:
    try:
        settings = yaml.safe_load(path.read_bytes()) or {}
    except (OSError, yaml.YAMLError) as error:
        cause = " ".join(str(error).split())  # YAML names the place on its second line
        raise ConfigError(f"cannot read {path}: {cause}; give a YAML file of `name: value` lines") from None
    if not isinstance(settings, dict):
        raise ConfigError(f"{path} holds no settings; give a YAML file of `name: value` lines")
    return {str(name): value for name, value in settings.items()}


def gather_config(path: Path | None, assignments: list[str], **options: str | None) -> Config:
    settings = _read(path) if path else {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not equals:
            raise ConfigError(f"--set {assignment} has no value; write --set KEY=VALUE")
        settings[name.strip()] = value.strip()
    return Config(**settings | {name: value for name, value in options.items() if value is not None})
