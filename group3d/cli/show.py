"""`group3d show` and `group3d export`: a saved map for the eye, and for other programs."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from group3d.errors import Group3DError, InputError

if TYPE_CHECKING:
    from group3d.output.scene_geometry import SceneGeometry

_Map = Annotated[Path, typer.Argument(metavar="MAP", help="A map.g3d, or the folder that holds it.")]
_Spacing = Annotated[float, typer.Option(min=0.005, max=1, help="Metres between the scene's points.")]
logger = logging.getLogger(__name__)


def _load(path: Path, spacing_m: float) -> tuple[Path, SceneGeometry]:
    from group3d.cli.saved_map import SavedMap
    from group3d.config import Config
    from group3d.output.scene_geometry import SceneGeometry

    saved = SavedMap(path, Config())
    return saved.path, SceneGeometry(saved.snapshot, saved.thumbnail_views, spacing_m)


def _write(path: Path, content: bytes) -> None:
    from group3d.files import prepare_folder
    from group3d.output.results import write_file

    prepare_folder(path.parent)
    write_file(path, content)
    print(f"Wrote {path}")


def show(
    map_file: _Map,
    out: Annotated[Path | None, typer.Option(help="Save a picture to this .png, and open no window.")] = None,
    spacing: _Spacing = 0.03,
) -> None:
    """Look at a map's points, boxes, labels and camera path in a window. Without a screen, save a picture."""
    if out and out.suffix.lower() != ".png":
        raise InputError(f"--out {out} is no .png file; the picture is a PNG")
    map_file, scene_geometry = _load(map_file, spacing)
    if not len(scene_geometry.cloud[0]):
        raise InputError(f"{map_file} holds no view, so there is nothing to show; save it after mapping")
    title = f"{map_file.resolve().parent.name}/{map_file.name}"
    from group3d.output.viewer import has_screen, show_window

    if not out and has_screen():
        try:
            show_window(scene_geometry, title)
            return
        except Group3DError as error:
            logger.warning("%s. Saving a picture instead", error)
    from group3d.output.oblique_view import oblique_view

    _write(out or map_file.with_name(f"{map_file.stem}_3d.png"), oblique_view(scene_geometry, title))


def export(
    map_file: _Map,
    out: Annotated[Path | None, typer.Option(help="A folder for all files, one .ply or one .csv.")] = None,
    spacing: _Spacing = 0.03,
) -> None:
    """Write a map as cloud.ply, objects.ply, boxes.ply and objects.csv, beside it unless told otherwise."""
    from group3d.output.export import EXPORTS

    map_file, scene_geometry = _load(map_file, spacing)
    out = out or map_file.parent
    if (single := {".ply": "cloud.ply", ".csv": "objects.csv"}.get(out.suffix.lower())) and not out.is_dir():
        _write(out, EXPORTS.get(out.name, EXPORTS[single])(scene_geometry))
    else:
        for name, make in EXPORTS.items():
            _write(out / name, make(scene_geometry))
