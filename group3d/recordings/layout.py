"""Which files of a scene folder are its images, depths, poses and intrinsics, and which belong together."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path, PureWindowsPath
from typing import TypeVar

from group3d.errors import InputError
from group3d.recordings.parsing import COLOR_SUFFIXES, DEPTH_SUFFIXES, child, listing, natural_key

T = TypeVar("T")

# The names that a kind's folder may have, which may also mark its files, and the suffixes by preference.
_KINDS = {
    "color": (("color", "colour", "colors", "rgb", "images", "image"), COLOR_SUFFIXES),
    "depth": (("depth", "depths"), DEPTH_SUFFIXES),
    "pose": (("pose", "poses"), (".txt", ".csv")),
    "intrinsic": (("intrinsic", "intrinsics"), (".txt", ".csv")),
}
_MARKS = re.compile(r"(?<![a-z])(colou?r|rgb|depth|pose|intrinsics?)(?![a-z])")


def kind_folder(scene: Path, kind: str) -> Path | None:
    return child(scene, *_KINDS[kind][0])


def files_of(scene: Path, kind: str) -> dict[str, Path]:
    """By stem, in natural order: those in the kind's folder, or else those such as `frame-000012.depth.png`."""
    folder, (words, suffixes) = kind_folder(scene, kind), _KINDS[kind]
    everything = listing(folder or scene)
    paths = [path for path in everything if path.suffix.lower() in suffixes]
    if not folder:
        paths = [p for p in paths if re.search("[0-9]", p.stem) and set(_MARKS.findall(p.stem.lower())) & set(words)]
    elif everything and not paths and kind != "intrinsic":
        raise InputError(f"{folder} has no {' or '.join(suffixes)} files; convert what it holds, or remove it")
    paths.sort(key=lambda path: (natural_key(path.stem), -suffixes.index(path.suffix.lower())))
    return {path.stem: path for path in paths}


def calibration_file(scene: Path, camera: str) -> Path | None:
    """The one file with the intrinsics of the `color` or the `depth` camera."""
    words = _KINDS[camera][0][:4]
    stems = [
        stem for word in words for base in _KINDS["intrinsic"][0] for stem in (f"{base}_{word}", f"{word}_{base}")
    ] + (["intrinsic", "intrinsics", "camera-intrinsics", "camera_intrinsics", "cam_k"] if camera == "color" else [])
    names = [stem + suffix for stem in stems for suffix in _KINDS["intrinsic"][1]]
    folder = kind_folder(scene, "intrinsic")
    return (folder and child(folder, *names)) or child(scene, *names)


def image_stem(file_name: str) -> str:
    """The name of the view in a file that another file refers to, with or without its suffix."""
    path = PureWindowsPath(file_name)
    return path.name if path.suffix[1:].isdigit() or _MARKS.fullmatch(path.suffix[1:].lower()) else path.stem


def _plain(stem: str) -> str:
    return _MARKS.sub("", stem.lower()).strip("._- ")


def _numbers(stem: str) -> tuple[object, ...]:
    return tuple(natural_key(stem)[1::2])


def partners(names: Collection[str], files: dict[str, T]) -> dict[str, T]:
    """For each image, the file of the same name, or else the only one left with the same number."""
    found = {name: name for name in names if name in files}
    for key in (_plain, _numbers):
        taken = set(found.values())
        wanted = {name: key(name) for name in names if name not in found}
        offered = [(key(stem), stem) for stem in files if stem not in taken]
        seekers = Counter(wanted.values())
        offers = Counter(k for k, _ in offered)
        stems = dict(offered)
        found |= {name: stems[k] for name, k in wanted.items() if k and seekers[k] == offers[k] == 1}
    return {name: files[stem] for name, stem in found.items()}


def refuse_shifted(names: Collection[str], files: dict[str, Path]) -> None:
    """Images counted from 1 beside poses counted from 0 would each get their neighbour's."""
    ours, theirs = (sorted(int(n) for s in stems for n in re.findall("[0-9]+", s)[-1:]) for stems in (names, files))
    if 3 < len(ours) == len(theirs) == len(names):
        shifts = {a - b for a, b in zip(ours, theirs, strict=True)}
        if len(shifts) == 1 and shifts != {0}:
            folder = next(iter(files.values())).parent
            raise InputError(
                f"the images count from {ours[0]} but the files in {folder} from {theirs[0]}; number them alike"
            )
