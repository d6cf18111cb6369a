"""Options that several commands take."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Option

Groups = Annotated[Path | None, Option(help="Use these compatibility groups (JSON).")]
Method = Annotated[str | None, Option(help="default or paper.")]
Gate = Annotated[str | None, Option(help="Which names may merge: groups, label or none.")]
Profile = Annotated[str | None, Option(help="Which models: light or full.")]
Depth = Annotated[str | None, Option(help="Where depth comes from: auto, sensor, stereo or a network.")]
Device = Annotated[str | None, Option(help="auto, cpu, cuda or cuda:N.")]
SettingsFile = Annotated[Path | None, Option(help="A YAML file of settings.")]
Settings = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="One setting.")]
Json = Annotated[bool, Option("--json", help="Print JSON in place of a table.")]
