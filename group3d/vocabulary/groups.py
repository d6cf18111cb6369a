"""Compatibility groups: checking them, and overruling them with pinned and forbidden pairs."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from group3d.errors import ConfigError, InputError
from group3d.labels import normalize_label


def partition(groups: Iterable[Iterable[str]]) -> list[list[str]]:
    """The groups with normalised names, or InputError unless they are disjoint."""
    result: list[list[str]] = []
    taken: set[str] = set()
    for names in groups:
        if isinstance(names, str):
            raise InputError(f"the group {names!r} is a single string; give each group as a list of names")
        result.append(list(dict.fromkeys(map(normalize_label, names))))
        if repeated := taken.intersection(result[-1]):
            raise InputError(f"{min(repeated)!r} is in two groups; keep it in one")
        taken.update(result[-1])
    return result


def constrain(groups: list[list[str]], pins: Iterable[str], forbids: Iterable[str]) -> list[frozenset[str]]:
    """Join the pinned pairs (`a+b`), then as much of each group, in its order, as holds no forbidden pair."""
    forbidden = [frozenset(pair.split("+")) for pair in forbids]
    group_of: dict[str, frozenset[str]] = {}

    def join(a: str, b: str) -> bool:
        joined = group_of.get(a, frozenset([a])) | group_of.get(b, frozenset([b]))
        if any(pair <= joined for pair in forbidden):
            return False
        group_of.update(dict.fromkeys(joined, joined))
        return True

    for pair in pins:
        if not join(*pair.split("+")):
            raise ConfigError(f"the pinned pair {pair} would join a forbidden pair; change pin_pairs or forbid_pairs")
    for names in groups:
        heads: list[str] = []
        for name in names:
            if not any(join(head, name) for head in heads):
                heads.append(name)
    return list(dict.fromkeys(group_of.values()))


def extended(groups: list[list[str]], settled: Collection[str], proposal: list[list[str]]) -> list[list[str]]:
    """`groups`, with each new name beside the first settled one that the proposal has it with. Nothing else moves."""
    result = [list(group) for group in groups]
    home = {name: group for group in result for name in group}
    old = {*settled, *home}
    for names in filter(None, proposal):
        first = next((name for name in names if name in old), names[0])
        if first not in home:
            result.append(home.setdefault(first, [first]))
        home[first] += [name for name in names if name not in old and name != first]
    return [group for group in result if len(group) > 1]
