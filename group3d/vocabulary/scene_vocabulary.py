"""The scene vocabulary memory and its compatibility groups."""

from __future__ import annotations

from collections.abc import Iterable

from group3d.vocabulary.groups import constrain, extended, partition


class Vocabulary:
    """The names that the scene is known to hold, and which of them could denote one object."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self.wanted: list[str] = []
        """Names that users added at run time, found or not."""
        self.given_groups: list[list[str]] = []
        """The groups before pinned and forbidden pairs overruled them."""
        self._settled: tuple[list[list[str]], list[str]] = [], []
        """The groups that the user or a file gave, and the names that there were then."""
        self._indices: dict[str, int] = {}
        self._groups: dict[str, frozenset[str]] = {}

    def add(self, name: str) -> int:
        """The index of a normalised name, which is added if new."""
        if name not in self._indices:
            self._indices[name] = len(self.names)
            self.names.append(name)
        return self._indices[name]

    def want(self, names: Iterable[str]) -> None:
        self.wanted = list(dict.fromkeys([*self.wanted, *names]))

    def set_groups(self, groups: Iterable[Iterable[str]], pins: Iterable[str], forbids: Iterable[str]) -> None:
        """Replace the groups, which must be disjoint. A name in none stands alone."""
        self.constrain(partition(groups), pins, forbids)
        self._settled = self.given_groups, list(self.names)

    def propose_groups(self, proposal: list[list[str]], pins: Iterable[str], forbids: Iterable[str]) -> None:
        """A grouper's groups. They place only the names that have come since `set_groups`."""
        self.constrain(extended(*self._settled, partition(proposal)), pins, forbids)

    def constrain(self, given: list[list[str]], pins: Iterable[str], forbids: Iterable[str]) -> None:
        self._groups = {name: group for group in constrain(given, pins, forbids) for name in group}
        self.given_groups = given

    def group_of(self, name: str) -> frozenset[str]:
        return self._groups.get(name, frozenset([name]))

    def group_names(self) -> dict[str, str]:
        """For each name, the first name of its group that the scene held."""
        return {name: self.names[first] for name, first in zip(self.names, self.gate_classes("groups"), strict=True)}

    def gate_classes(self, gate: str) -> list[int]:
        """For each name, the index of the first name that it may merge with."""
        first: dict[object, int] = {}
        keys = [{"groups": self.group_of(name), "label": name, "none": None}[gate] for name in self.names]
        return [first.setdefault(key, index) for index, key in enumerate(keys)]
