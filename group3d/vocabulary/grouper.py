"""Groups without an LLM: those of the word list, and text embeddings for names that it lacks."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from group3d.types import Array
from group3d.vocabulary.words import CONCEPTS

MIN_COSINE = 0.65
MIN_COSINE_SAME_HEAD = 0.5
_STRUCTURE = {CONCEPTS[name].group for name in ("wall", "floor", "ceiling")}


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
        self._groups = {name: concept.group for name, concept in CONCEPTS.items()}

    def group(self, names: Sequence[str]) -> list[list[str]]:
        groups: dict[int, list[str]] = {}
        for name in names:
            if name not in self._groups:
                self._groups[name] = self._nearest_group(name)
            groups.setdefault(self._groups[name], []).append(name)
        return list(groups.values())

    def _nearest_group(self, name: str) -> int:
        """A name joins one group and never two, so new names cannot bridge the table's groups."""
        if self._embed:
            known = list(self._groups)
            margins = _likeness(name, known, self._embed(known) @ self._embed([name])[0])
            best = known[int(np.argmax(margins))]
            if margins.max() >= 0 and (self._groups[best] not in _STRUCTURE or name.endswith(f" {best}")):
                return self._groups[best]
        return len(self._groups)
