"""`group3d query`: objects of a saved map for a free text."""

from __future__ import annotations

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from group3d.cli import options


def query(
    map_file: Annotated[Path, typer.Argument(metavar="MAP", help="A map.g3d, or the folder that holds it.")],
    words: Annotated[list[str], typer.Argument(metavar="TEXT", help="Such as 'couch' or 'something to sit on'.")],
    near: Annotated[tuple[float, float] | None, typer.Option(metavar="X Y", help="The nearest comes first.")] = None,
    limit: Annotated[int, typer.Option(help="The most hits.")] = 10,
    as_json: options.Json = False,
    settings: options.Settings = None,
) -> None:
    """Find objects in a saved map by name or by use, each with a pose from which a robot faces it."""

    from group3d.cli.saved_map import SavedMap
    from group3d.cli.settings import gather_config
    from group3d.models.sentences import SentenceEncoder
    from group3d.output.results import print_objects
    from group3d.query.search import search

    saved, text = SavedMap(map_file, gather_config(None, settings or [])), " ".join(words)
    config, snapshot = saved.config, saved.snapshot
    hits = search(snapshot, text, config, SentenceEncoder(config.query_model), near, limit=limit)
    if as_json:
        rows = [asdict(hit) | {"approach": hit.approach and hit.approach._asdict()} for hit in hits]
        print(json.dumps({"frame": snapshot.frame, "hits": rows}))
    elif hits:
        poses = [" ".join(f"{value:6.2f}" for value in hit.approach) if hit.approach else "no room" for hit in hits]
        print_objects([hit.object for hit in hits], {"stand at x, y, yaw": poses})
    else:
        print(f"Nothing in the map answers to {text!r}.")
