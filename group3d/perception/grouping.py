"""Keeping the compatibility groups up with the vocabulary, off the merge path."""

from __future__ import annotations

from collections.abc import Iterable

from group3d.models.protocols import Grouper
from group3d.perception.async_calls import AsyncCalls
from group3d.vocabulary.grouper import TableGrouper
from group3d.vocabulary.groups import extended

_STEPS_BETWEEN_QUESTIONS = 8


class Grouping:
    """The grouper's last good answer holds. Names that it has not yet judged go by the word list."""

    def __init__(self, grouper: Grouper, calls: AsyncCalls, known: list[str]) -> None:
        self._grouper, self._calls = grouper, calls
        self._names = dict.fromkeys(known)
        self._answer: list[list[str]] = []
        self._known, self._judged, self._wait = len(known), 0, 0
        self._told: list[list[str]] = []

    def add(self, names: Iterable[str]) -> None:
        self._names.update(dict.fromkeys(names))

    def news(self, finish: bool) -> list[list[str]] | None:
        """The groups, if they have changed."""
        names, self._wait = list(self._names), self._wait - 1
        due = finish or (self._wait <= 0 and not self._calls.pending("grouper"))
        if due and len(names) > max(1, self._judged, self._known):
            self._wait = _STEPS_BETWEEN_QUESTIONS
            self._calls.start("grouper", lambda: self._grouper.group(names), lambda a: self._accept(a, len(names)))
        self._calls.collect(finish, "grouper")
        groups = extended(self._answer, names[: self._judged], TableGrouper().group(names))
        if groups == self._told:
            return None
        self._told = groups
        return groups

    def _accept(self, answer: list[list[str]], judged: int) -> None:
        self._answer, self._judged = answer, judged
