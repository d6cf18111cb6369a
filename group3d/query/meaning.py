"""What a query means: how well each of a map's labels answers it."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from group3d.errors import InputError
from group3d.labels import normalize_label
from group3d.types import Array

Encoder = Callable[[Sequence[str]], Array]
"""Texts to unit vectors. It is given the same texts again and again, so it should cache them."""

MAX_CHARACTERS = 200
NARROWER, BROADER = 0.9, 0.7
PURPOSE_COSINES = 0.52, 0.75  # the least likeness to a known use and to a known name, for "something to ..."
OTHER_COSINES = 0.6, 0.64
MARGIN = 0.1

_REQUEST = re.compile(
    r"^(please |robot,? )*((go|drive|navigate|move|take me|bring me) to|find( me)?|get( me)?|bring( me)?|fetch"
    r"|show me|look for|where( is| are|'s)|is there|are there|i need|i want)?( |^)((the|an?|my|our|some|any|all) )*"
    r"((nearest|closest) )?"
)
_PURPOSE = re.compile(
    r"^((some|any)(thing|where|place)|(a )?(thing|place|spot|way)s?|wh(ere|at)|how|i'm|i am|i|it's|it is)?\b"
    r" ?((that |which |where )?((can|do|could|should) (i|we|you)|(i|we|you) can|to|for|that) )?"
)
_QUALIFIER = re.compile(r" (near|by|next to|beside|in|on|at|with|under|behind|from|please)\b.*")


@dataclass(frozen=True, eq=False)
class _Concept:
    names: tuple[str, ...]
    broader: tuple[str, ...]
    uses: tuple[str, ...]


def _concept(line: str) -> _Concept:
    names, broader, uses = (
        [item.strip() for item in re.split("[,;]", part) if item.strip()] for part in line.split("|")
    )
    return _Concept(tuple(map(normalize_label, names)), tuple(map(normalize_label, broader)), tuple(uses))


_LINES = Path(__file__).with_name("concepts.txt").read_text("utf-8").splitlines()
_CONCEPTS = [_concept(line) for line in _LINES if not line.startswith("#")]
_BY_NAME = {name: concept for concept in _CONCEPTS for name in concept.names}
_KNOWN = _BY_NAME.keys() | {name for concept in _CONCEPTS for name in concept.broader}
_USES = [(use, concept.names[0]) for concept in _CONCEPTS for use in concept.uses]


def _head(phrase: str, known: Collection[str]) -> str | None:
    """The longest known name that the phrase ends in: English compounds end in what they are."""
    words = phrase.split()
    tails = (glue.join(words[start:]) for start in range(len(words)) for glue in (" ", ""))  # "arm chair" too
    return next((tail for tail in tails if tail in known), None)


def denotes(name: str, label: str) -> float:
    """How well a thing called `label` does for `name`: 1 for a synonym, a little less for a kind of it, else 0."""
    synonyms = _BY_NAME[name].names if name in _BY_NAME else (name,)
    if label in synonyms:
        return 1.0
    head = _head(label, _KNOWN | {name} if name not in _KNOWN else _KNOWN)
    kinds = {head, *(_BY_NAME[head].broader if head in _BY_NAME else ())}
    return NARROWER * (not kinds.isdisjoint(synonyms))


def _by_name(name: str, labels: Collection[str]) -> dict[str, float]:
    if found := {label: value for label in labels if (value := denotes(name, label))}:
        return found
    # Detectors often give just the plainer name: an "office chair" may be in the map as a "chair".
    plainer = _head(name.partition(" ")[2], _BY_NAME[name].broader) if name in _BY_NAME else None
    return {plainer: BROADER} if plainer and plainer in labels else {}


def _by_sense(phrase: str, labels: Collection[str], encoder: Encoder, least: tuple[float, float]) -> dict[str, float]:
    """The phrase is compared with all known things, not just the map's, so an absent thing finds no stand-in."""
    entries = _USES + [(name, name) for name in dict.fromkeys([*_BY_NAME, *labels])]
    cosines = (encoder([text for text, _ in entries]) @ encoder([phrase])[0]).tolist()
    close = [
        (cosine, name)
        for index, (cosine, (_, name)) in enumerate(zip(cosines, entries, strict=True))
        if cosine >= least[index >= len(_USES)]
    ]
    bar, found = max((cosine for cosine, _ in close), default=0) - MARGIN, dict[str, float]()
    for name, cosine in {name: cosine for cosine, name in sorted(close) if cosine >= bar}.items():
        for label in labels:
            if value := min(1.0, cosine) * denotes(name, label):
                found[label] = max(value, found.get(label, 0))
    return found


def relevance(text: str, labels: Collection[str], encoder: Encoder | None) -> dict[str, float]:
    """For the labels that answer the query, how well, in (0, 1]. Without an encoder, only names are understood."""
    if not 0 < len(text.strip()) <= MAX_CHARACTERS:
        raise InputError(f"the query is empty or over {MAX_CHARACTERS} characters; give a name or a short phrase")
    if (name := normalize_label(text)) in labels:
        return _by_name(name, labels)
    phrase = _REQUEST.sub("", " ".join(text.lower().split()).strip(".!?")).strip() or name
    known = _KNOWN | set(labels)
    starts_as_a_name = normalize_label(_QUALIFIER.sub("", phrase)) in known  # as "place mat" may
    purpose = phrase if starts_as_a_name else _PURPOSE.sub("", phrase)
    if purpose == phrase:
        name = normalize_label(_QUALIFIER.sub("", phrase))
        # One word before a name describes it, unless it makes a purpose of it, as in "store books".
        is_verb = any(use.startswith(f"{name.split()[0]} ") for use, _ in _USES if name)
        if (head := _head(name, known)) and (head == name or not is_verb):
            return _by_name(head, labels)
        if found := _by_name(name, labels):
            return found
    least = OTHER_COSINES if purpose == phrase else PURPOSE_COSINES
    return _by_sense(purpose or phrase, labels, encoder, least) if encoder else {}


def warm_up(encoder: Encoder) -> None:
    """Encode the known things, which the first query would otherwise wait for."""
    _by_sense("sit", (), encoder, OTHER_COSINES)
