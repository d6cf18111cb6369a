"""The shipped catalogue: a thousand names of things, and how large each usually is."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from group3d.labels import normalize_label
from group3d.vocabulary.words import KNOWN, head_of, shipped_text, synonyms_of, word_group


class UsualSize(NamedTuple):
    width_m: tuple[float, float]
    """The least and the most, of the longer side on the ground."""
    height_m: tuple[float, float]
    stands_on_floor: bool
    is_flat: bool
    is_solid: bool
    is_sunk: bool


def _range(text: str) -> tuple[float, float]:
    least, most = map(float, text.split("-"))
    return least, most


def _entries(line: str) -> dict[str, UsualSize]:
    width, height, traits, names = line.split("|")
    size = UsualSize(_range(width), _range(height), *(trait in traits for trait in ("floor", "flat", "solid", "sunk")))
    return dict.fromkeys(map(normalize_label, names.split(",")), size)


_LINES = shipped_text("catalogue.txt").splitlines()
CATALOGUE = {name: size for line in _LINES for name, size in _entries(line).items()}
BACKGROUND = (
    "wall", "floor", "ceiling", "corner of a room", "blank wall", "tiled wall", "tiled floor", "wooden floor",
    "baseboard", "shadow", "reflection", "blurry background", "blurry spot", "dark area", "room", "hallway", "person",
    "hand",
)  # fmt: skip
"""What a mask shows when it shows no object."""
_PARTS = {
    "plant": ("pot", "vase", "bucket", "basket"),
    "door": ("window", "mirror", "shelf"),
    "cabinet": ("door",),
    "refrigerator": ("door", "cabinet"),
}
_PART_GROUPS = {(word_group(part), word_group(whole)) for whole, parts in _PARTS.items() for part in parts}
_HEADS = KNOWN | CATALOGUE.keys()


@lru_cache(maxsize=8192)
def usual_size(name: str) -> UsualSize | None:
    """The catalogue's for the name, for its synonym or for what it ends in."""
    head = head_of(name, _HEADS) or ""
    return next((CATALOGUE[each] for each in (head, *synonyms_of(head)) if each in CATALOGUE), None)


def is_usual_part(name: str, whole: str) -> bool:
    """Whether what is called so within that whole is mostly a piece of it, and no thing that was put there."""
    return (word_group(name), word_group(whole)) in _PART_GROUPS
