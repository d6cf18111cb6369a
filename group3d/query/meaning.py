"""What a query means: how well each of a map's labels answers it."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Sequence

from group3d.errors import InputError
from group3d.labels import normalize_label
from group3d.types import Array
from group3d.vocabulary.words import CONCEPTS, KNOWN, USES, denotes, head_of, labels_for

Encoder = Callable[[Sequence[str]], Array]
"""Texts to unit vectors. It is given the same texts again and again, so it should cache them."""

MAX_CHARACTERS = 200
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


def _by_sense(phrase: str, labels: Collection[str], encoder: Encoder, least: tuple[float, float]) -> dict[str, float]:
    """The phrase is compared with all known things, not just the map's, so an absent thing finds no stand-in."""
    entries = USES + [(name, name) for name in dict.fromkeys([*CONCEPTS, *labels])]
    cosines = (encoder([text for text, _ in entries]) @ encoder([phrase])[0]).tolist()
    close = [
        (cosine, name)
        for index, (cosine, (_, name)) in enumerate(zip(cosines, entries, strict=True))
        if cosine >= least[index >= len(USES)]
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
        return labels_for(name, labels)
    phrase = _REQUEST.sub("", " ".join(text.lower().split()).strip(".!?")).strip() or name
    known = KNOWN | set(labels)
    starts_as_a_name = normalize_label(_QUALIFIER.sub("", phrase)) in known  # as "place mat" may
    purpose = phrase if starts_as_a_name else _PURPOSE.sub("", phrase)
    if purpose == phrase:
        name = normalize_label(_QUALIFIER.sub("", phrase))
        # One word before a name describes it, unless it makes a purpose of it, as in "store books".
        is_verb = any(use.startswith(f"{name.split()[0]} ") for use, _ in USES if name)
        if (head := head_of(name, known)) and (head == name or not is_verb):
            return labels_for(head, labels)
        if found := labels_for(name, labels):
            return found
    least = OTHER_COSINES if purpose == phrase else PURPOSE_COSINES
    return _by_sense(purpose or phrase, labels, encoder, least) if encoder else {}


def warm_up(encoder: Encoder) -> None:
    """Encode the known things, which the first query would otherwise wait for."""
    _by_sense("sit", (), encoder, OTHER_COSINES)
