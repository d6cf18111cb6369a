"""Keeping the compatibility groups up with the vocabulary, off the merge path."""

from __future__ import annotations

from collections.abc import Iterable

from group3d.models.protocols import Grouper
from group3d.perception.async_calls import AsyncCalls
from group3d.vocabulary.table import extended, with_newcomers

_STEPS_BETWEEN_QUESTIONS = 8


class Grouping:
    """The grouper's last good answer holds. Names that it has not yet judged go by the shipped table."""

    def __init__(self, grouper: Grouper, calls: AsyncCalls) -> None:
        self._grouper, self._calls = grouper, calls
        self._names: dict[str, None] = {}
        self._answer: list[list[str]] = []
        self._judged = self._wait = 0
        self._told: list[list[str]] = []
        self._given: list[list[str]] = []
        self._given_names = 0
        """How many of the names came with the given groups."""

    def resume(self, names: Iterable[str], groups: list[list[str]]) -> None:
        """Go on from a map's names and groups. They may be the user's, so the grouper places only further names."""
        self._names = dict.fromkeys(names) | self._names
        self._given, self._given_names = groups, len(self._names)
        self._accept([], len(self._names))

    def add(self, names: Iterable[str]) -> None:
        self._names.update(dict.fromkeys(names))

    def news(self, finish: bool) -> list[list[str]] | None:
        """The groups, if they have changed."""
        names, self._wait = list(self._names), self._wait - 1
        due = finish or (self._wait <= 0 and not self._calls.pending("grouper"))
        if due and len(names) > max(1, self._judged):
            self._wait = _STEPS_BETWEEN_QUESTIONS
            self._calls.start("grouper", lambda: self._grouper.group(names), lambda a: self._accept(a, len(names)))
        self._calls.collect(finish, "grouper")
        groups = with_newcomers(self._answer, names[: self._judged], names[self._judged :])
        if groups == self._told:
            return None
        self._told = groups
        return groups

    def _accept(self, answer: list[list[str]], judged: int) -> None:
        newcomers = list(self._names)[self._given_names : judged]
        self._answer, self._judged = extended(self._given, newcomers, answer), max(judged, self._given_names)
