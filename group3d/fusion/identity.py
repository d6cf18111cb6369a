"""Ids that stay with their objects from one update to the next."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from group3d.types import Array


class Identities:
    """An id follows most of its fragments. On a merge the older id survives, and no id is given twice."""

    def __init__(self) -> None:
        self._next_id = 1

    def fresh(self) -> int:
        self._next_id += 1
        return self._next_id - 1

    @staticmethod
    def inherit(before: Sequence[tuple[int, Array]], after: Sequence[Array]) -> list[int | None]:
        """The id, if any, that each new cluster takes over from the (id, fragments) pairs that it replaces."""
        home = {fragment: index for index, fragments in enumerate(after) for fragment in fragments.tolist()}
        ids: list[int | None] = [None] * len(after)
        for old_id, fragments in sorted(before, key=lambda pair: -pair[0]):
            ids[Counter(home[fragment] for fragment in fragments.tolist()).most_common(1)[0][0]] = old_id
        return ids
