"""A result as users get it: `objects.json`, `map.png`, a table, and a colour for each group."""

from __future__ import annotations

import json
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

from group3d.files import replacing
from group3d.snapshot import Snapshot
from group3d.types import SceneObject

_PALETTE = (
    "2f6db5 d9662b 2e9152 c83c46 7d55b5 8c5a3c cf4f9a 168f9e 8a8f1f 4453c4 b88410 1f7a6b a33b72 5b7a99 6a9a2d "
    "a8482a 3d9ad1 9b4fc9 596273"
).split()


def group_color(group: str) -> tuple[float, float, float]:
    """The same RGB, in [0, 1], in every run."""
    red, green, blue = bytes.fromhex(_PALETTE[zlib.crc32(group.encode()) % len(_PALETTE)])
    return red / 255, green / 255, blue / 255


def write_file(path: Path, content: bytes) -> None:
    """A failed write leaves the earlier file whole."""
    with replacing(path) as partial:
        partial.write_bytes(content)


def write_objects(path: Path, snapshot: Snapshot) -> None:
    objects, candidates = (
        ",\n".join(json.dumps(asdict(item)) for item in items) for items in (snapshot.objects, snapshot.candidates)
    )
    lists = f'"objects": [\n{objects}\n], "candidates": [\n{candidates}\n]'
    write_file(path, f'{{"frame": {json.dumps(snapshot.frame)}, {lists}}}\n'.encode())


def print_objects(objects: Sequence[SceneObject], more: Mapping[str, Sequence[str]] = {}) -> None:
    """`more` gives further columns."""
    table = Table(box=None, header_style="bold")
    for column in ("id", "label", "score", "views", "centre (m)", "size (m)", *more):
        table.add_column(column, justify="left" if column == "label" else "right")
    for item, *cells in zip(objects, *more.values(), strict=True):
        center, size = " ".join(f"{v:6.2f}" for v in item.center), " x ".join(f"{v:.2f}" for v in item.size)
        table.add_row(str(item.id), Text(item.label), f"{item.score:.2f}", str(item.views), center, size, *cells)
    Console(width=250).print(table)  # a row that a narrow terminal wraps reads better than cut cells
