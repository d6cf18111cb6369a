"""Groups without an LLM: the shipped table, and text embeddings for names that it lacks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from group3d.labels import normalize_label
from group3d.types import Array

_LINES = [
    line.split(", ")
    for line in Path(__file__).with_name("table.txt").read_text("utf-8").splitlines()
    if not line.startswith("#")
]
TABLE = {normalize_label(name.lstrip("*")): row for row, line in enumerate(_LINES) for name in line}
"""Each name's group number."""
STARTER = [normalize_label(name[1:]) for line in _LINES for name in line if name.startswith("*")]

MIN_COSINE = 0.65
MIN_COSINE_SAME_HEAD = 0.5
_STRUCTURE = {TABLE["wall"], TABLE["floor"], TABLE["ceiling"]}


def _likeness(name: str, others: Sequence[str], cosines: Array) -> Array:
    """How far each of `others` is above the cosine that it needs to count as a name for the same thing.

    English compounds end in what they are: a "wooden chair" is a chair, and a "chair leg" is not.
    """
    words = name.split()
    margins = cosines - MIN_COSINE
    for index, other in enumerate(map(str.split, others)):
        if other[-1] == words[-1]:
            margins[index] = cosines[index] - MIN_COSINE_SAME_HEAD
        elif other[-1] in words or words[-1] in other:
            margins[index] = -1
    return margins


class TableGrouper:
    """`embed` gives unit vectors. Without it, a name that the table lacks stands alone."""

    def __init__(self, embed: Callable[[Sequence[str]], Array] | None = None) -> None:
        self._embed = embed
        self._rows = dict(TABLE)

    def group(self, names: Sequence[str]) -> list[list[str]]:
        groups: dict[int, list[str]] = {}
        for name in names:
            if name not in self._rows:
                self._rows[name] = self._nearest_row(name)
            groups.setdefault(self._rows[name], []).append(name)
        return list(groups.values())

    def _nearest_row(self, name: str) -> int:
        """A name joins one group and never two, so new names cannot bridge the table's groups."""
        if self._embed:
            known = list(self._rows)
            margins = _likeness(name, known, self._embed(known) @ self._embed([name])[0])
            best = known[int(np.argmax(margins))]
            if margins.max() >= 0 and (self._rows[best] not in _STRUCTURE or name.endswith(f" {best}")):
                return self._rows[best]
        return len(self._rows)


def with_newcomers(groups: Sequence[Sequence[str]], judged: Sequence[str], newcomers: Sequence[str]) -> list[list[str]]:
    """The groups of the `judged` names, with the newcomers added where the shipped table has them."""
    return extended(groups, newcomers, TableGrouper().group([*judged, *newcomers]))


def extended(groups: Sequence[Sequence[str]], newcomers: Sequence[str], proposal: list[list[str]]) -> list[list[str]]:
    """`groups`, with each newcomer beside the first other name that the proposal has it with. Nothing else moves."""
    result = [list(group) for group in groups]
    home = {name: group for group in result for name in group}
    fresh = set(newcomers).difference(home)
    for names in filter(None, proposal):
        first = next((name for name in names if name not in fresh), names[0])
        if first not in home:
            result.append(home.setdefault(first, [first]))
        home[first] += [name for name in names if name in fresh and name != first]
    return [group for group in result if len(group) > 1]
