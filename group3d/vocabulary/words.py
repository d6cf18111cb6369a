"""The shipped word list: names, their synonyms, kinds, uses and compatibility groups."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache
from importlib.resources import files

from group3d.labels import normalize_label

NARROWER, BROADER = 0.9, 0.7


@dataclass(frozen=True, eq=False)
class Concept:
    names: tuple[str, ...]
    broader: tuple[str, ...]
    uses: tuple[str, ...]
    group: int


def _concept(line: str, group: int) -> Concept:
    fields = [*line.split("|"), "", ""][:3]
    names, broader, uses = (re.findall(r"[^\s,;*][^,;]*", field.strip()) for field in fields)
    return Concept(tuple(map(normalize_label, names)), tuple(map(normalize_label, broader)), tuple(uses), group)


def shipped_text(name: str) -> str:
    """A list of this package, without the comment at its head."""
    return files("group3d.vocabulary").joinpath(name).read_text("utf-8").partition("\n\n")[2]


_BLOCKS = shipped_text("words.txt").split("\n\n")
_LINES = [(line, group) for group, block in enumerate(_BLOCKS) for line in block.splitlines()]
CONCEPTS = {name: concept for concept in (_concept(*line) for line in _LINES) for name in concept.names}
KNOWN = CONCEPTS.keys() | {name for concept in CONCEPTS.values() for name in concept.broader}
USES = [(use, concept.names[0]) for concept in dict.fromkeys(CONCEPTS.values()) for use in concept.uses]
STARTER = [normalize_label(name) for line, _ in _LINES for name in re.findall(r"\*([^,|]+)", line)]
_PLACES = (block.split(":") for block in shipped_text("starters.txt").split("\n\n"))
STARTERS = {place: list(map(normalize_label, names.split(","))) for place, names in _PLACES}
STARTERS |= {"indoor": STARTER, "none": []}


def head_of(phrase: str, known: Collection[str]) -> str | None:
    """The longest known name that the phrase ends in: English compounds end in what they are."""
    words = phrase.split()
    tails = (glue.join(words[start:]) for start in range(len(words)) for glue in (" ", ""))  # "arm chair" too
    return next((tail for tail in tails if tail in known), None)


@lru_cache(maxsize=8192)
def word_group(name: str) -> int | str:
    """The list's group of the name or of what it ends in. Else the name is a group of its own."""
    head = head_of(name, CONCEPTS)
    return CONCEPTS[head].group if head else name


def synonyms_of(name: str) -> tuple[str, ...]:
    """The plainest first. The name itself is among them."""
    return CONCEPTS[name].names if name in CONCEPTS else (name,)


def plain_name(name: str, listed: Collection[str]) -> str:
    """One name for all synonyms, so that they do not split a thing's evidence. A listed one is left as it is."""
    synonyms = synonyms_of(name)
    return next((each for each in (name, *synonyms) if each in listed), synonyms[0])


def denotes(name: str, label: str) -> float:
    """How well a thing called `label` does for `name`: 1 for a synonym, a little less for a kind of it, else 0."""
    synonyms = synonyms_of(name)
    if label in synonyms:
        return 1.0
    head = head_of(label, KNOWN if name in KNOWN else KNOWN | {name})
    kinds = {head, *(CONCEPTS[head].broader if head in CONCEPTS else ())}
    return NARROWER * (not kinds.isdisjoint(synonyms))


def labels_for(name: str, labels: Collection[str]) -> dict[str, float]:
    """Those of the labels that answer to the name, and how well."""
    if found := {label: value for label in labels if (value := denotes(name, label))}:
        return found
    # Detectors often give just the plainer name: an "office chair" may be in the map as a "chair".
    plainer = head_of(name.partition(" ")[2], CONCEPTS[name].broader) if name in CONCEPTS else None
    return {plainer: BROADER} if plainer and plainer in labels else {}
