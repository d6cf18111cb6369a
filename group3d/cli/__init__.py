"""The `group3d` command. Heavy imports are inside the commands, so that `--help` is instant."""

from __future__ import annotations

import logging
import sys
from pathlib import Path
from typing import Annotated

import typer

from group3d.cli import options
from group3d.cli.benchmark import benchmark
from group3d.cli.download import download
from group3d.cli.query import query
from group3d.cli.show import export, show
from group3d.errors import Group3DError, InputError
from group3d.start_up import without_collection

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
_BagChoice = Annotated[str | None, typer.Option(rich_help_panel="Only for a bag that leaves a choice")]


@app.callback()
def _about() -> None:
    """Open-vocabulary 3D object mapping from camera images."""


@app.command()
def detect(
    source: Annotated[str, typer.Argument(help="A scene folder, bag, video or folder of photos, or 'sample'.")],
    out: Annotated[Path, typer.Option(help="Where objects.json, map.g3d and map.png go.")] = Path("out"),
    masks: Annotated[Path | None, typer.Option(help="Use these 2D detections (COCO) and load no model.")] = None,
    groups: options.Groups = None,
    method: options.Method = None,
    gate: options.Gate = None,
    profile: options.Profile = None,
    depth: options.Depth = None,
    map_file: Annotated[Path | None, typer.Option("--map", help="Continue this saved map.")] = None,
    device: options.Device = None,
    config: options.SettingsFile = None,
    settings: options.Settings = None,
    image_topic: _BagChoice = None,
    depth_topic: _BagChoice = None,
    info_topic: _BagChoice = None,
    pose_topic: _BagChoice = None,
    map_frame: _BagChoice = None,
    camera_frame: _BagChoice = None,
) -> None:
    """Find the objects in a recording."""
    from group3d.cli.settings import gather_config

    given = {"method": method, "gate": gate, "profile": profile, "depth": depth, "device": device}
    topics = {
        "image_topic": image_topic,
        "depth_topic": depth_topic,
        "info_topic": info_topic,
        "pose_topic": pose_topic,
    }
    chosen = gather_config(config, settings or [], **given, **topics, map_frame=map_frame, camera_frame=camera_frame)
    with without_collection():
        from group3d.cli.detect import detect as run

    run(source, out, masks, groups, map_file, chosen)


for command in (download, query, benchmark, show, export):
    app.command()(command)


@app.command("eval")
def evaluate(
    files: Annotated[list[Path], typer.Argument(help="TRUTH.json OBJECTS.json, once for each scene.")],
    as_json: options.Json = False,
) -> None:
    """Score objects against the truth: average precision with the candidates, and precision, recall and F1 without."""
    import json

    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    from group3d import evaluation

    if len(files) % 2:
        raise InputError("the files do not pair up; give TRUTH.json OBJECTS.json for each scene")
    scenes = list(zip(map(evaluation.read_boxes, files[::2]), map(evaluation.read_lists, files[1::2]), strict=True))
    by_class = evaluation.evaluate([(truth, objects + candidates) for truth, (objects, candidates) in scenes])
    listed = evaluation.list_scores([(truth, objects) for truth, (objects, _) in scenes])
    means = evaluation.mean_ap(by_class)
    if as_json:
        print(json.dumps({"mean": means, "list": listed, "classes": by_class}, indent=1))
        return
    table = Table("class", *(Column(metric, justify="right") for metric in means), box=None)
    for label in by_class["mAP25"]:
        table.add_row(Text(label), *(f"{column[label]:.1f}" for column in by_class.values()))
    table.add_row("mean", *(f"{value:.1f}" for value in means.values()), style="bold")
    Console().print(table)
    print("The confirmed objects: " + ", ".join(f"{name} {value:.1f}" for name, value in listed.items()))


def main() -> None:
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    logging.basicConfig(format="%(levelname)s: %(message)s")
    logging.getLogger("group3d").setLevel(logging.INFO)
    for level, name in ((logging.INFO, "note"), (logging.WARNING, "warning")):
        logging.addLevelName(level, name)
    try:
        app()
    except Group3DError as error:
        sys.exit(f"error: {error}")
