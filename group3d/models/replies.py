"""Names and groups out of whatever an LLM replies. A schema is asked for, but many servers ignore it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import json_repair

from group3d.errors import ModelError
from group3d.labels import normalize_label

_MAX_CHARACTERS = 100_000
_NAME = re.compile(r"[^\W_]+(?:(?:[ /'-]|' )[^\W_]+){0,3}")
_REFUSAL = re.compile(r"\b(sorry|apologi[sz]e|unfortunately|cannot|can['\u2019]t|unable|as an ai|not able)\b", re.I)
_PREAMBLE = re.compile(r"^.*(:|\b(is|are|shows?|contains?|includes?|see)\b)", re.I)
_MARKS = r"[\s*`\"'\u2022.!-]"
_ORNAMENT = re.compile(
    rf"^{_MARKS}*(\d+[.)]{_MARKS}+)?((an?|the|some|two|three|four|several)\s+)?|\(.*|{_MARKS}+$", re.I
)
_EXPLAINED_ITEM = re.compile(r"^( {0,8}(?:\d{1,3}[.)]|[-*\u2022]) .{1,60}?)(?::| - ).*", re.M)
_NOT_IN_A_NAME = frozenset(
    "i it its this that these there here you we they sure okay ok yes no not none nothing n/a etc with to in on for "
    "has have was would image answer reply let thank please object objects item thing background scene view "
    "unknown".split()
)
_NOT_A_THING = re.compile(
    r"((.* )?(bath|bed|board|class|cloak|dining|living|lunch|mud|play|rest|show|stock|store|sun|wash|work)?room|"
    r"kitchen|office|hall(way)?|corridor|house|home|apartment|interior|building|lobby|studio|furniture|"
    r"appliance|decor|wood|metal|plastic|white|black|gr[ae]y|red|green|blue|brown|yellow|pink|\d+)"
)


def _answer(reply: str) -> str:
    """Without reasoning, finished or cut off, and without code fences."""
    return re.sub(r"```\w*", "", reply[:_MAX_CHARACTERS].rpartition("</think>")[2].partition("<think>")[0])


def finished_part(reply: str, fix: str) -> str:
    """Of a reply that was cut off, and so may end inside a name. ModelError if the answer had not begun."""
    if not _answer(reply).strip():
        raise ModelError(f"the LLM spent all its tokens on reasoning; {fix}")
    return reply.rpartition(",")[0]


def _json_list(text: str) -> list[Any] | None:
    """The first JSON list in the text, be it alone or a value in an object. None if it has no end."""
    if not (listed := re.search(r"\[.*\]", text, re.S)):
        return None
    try:
        parsed = json_repair.loads(listed[0])  # models write single quotes, and commas after the last item
    except (ValueError, RecursionError):
        return None
    return parsed if isinstance(parsed, list) else None


def parse_names(reply: str, limit: int) -> list[str]:
    """At most `limit` different names of things."""
    text = _answer(reply)
    if "[" in text and "]" not in text:  # JSON that was cut off, perhaps inside a name
        text = text.rpartition(",")[0] + "]"
    if (items := _json_list(text)) is not None:
        items = [item.get("name", item.get("label")) if isinstance(item, dict) else item for item in items]
    elif _REFUSAL.search(text):
        items = []
    else:
        text = _EXPLAINED_ITEM.sub(r"\1", text)
        items = [_PREAMBLE.sub("", part[:200]) for part in re.split(r"[,;\n]|(?<=[a-z])[.!]\s|\b(?:and|or)\b", text)]
    names = [normalize_label(_ORNAMENT.sub("", item[:200])) for item in items if isinstance(item, str)]
    usable = (n for n in names if 1 < len(n) <= 40 and _NAME.fullmatch(n) and _NOT_IN_A_NAME.isdisjoint(n.split()))
    return list(dict.fromkeys(name for name in usable if not _NOT_A_THING.fullmatch(name)))[:limit]


def parse_groups(reply: str, names: Sequence[str]) -> list[list[str]]:
    """Disjoint groups of `names`. An invented name is dropped, and one put into two groups stands alone."""
    text, known = _answer(reply), set(names)
    rows = _json_list(text)
    if rows is None and "[" not in text and not _REFUSAL.search(text):
        lines = [
            [_ORNAMENT.sub("", item[:200]) for item in line.rpartition(":")[2].split(",")] for line in text.splitlines()
        ]
        rows = [line for line in lines if len(line) > 1 and known.issuperset(map(normalize_label, line))] or None
    if rows is None or not all(isinstance(row, list) for row in rows):
        raise ModelError("the LLM's reply holds no groups; use a stronger model, or set grouper to table")
    groups = [list(dict.fromkeys(normalize_label(item) for item in row if isinstance(item, str))) for row in rows]
    self_paired = sum(len(group) == 1 < len(row) for group, row in zip(groups, rows, strict=True))
    if self_paired > max(5, len(rows) / 2):
        raise ModelError("the LLM paired each name with itself; use a stronger model, or set grouper to table")
    counts = Counter(name for group in {frozenset(group) for group in groups} for name in group)
    kept = dict.fromkeys(tuple(sorted(n for n in group if n in known and counts[n] == 1)) for group in groups)
    if any(len(group) > max(12, len(known) / 2) or len(group) == len(known) > 4 for group in kept):
        raise ModelError("the LLM put most names into one group; use a stronger model, or set grouper to table")
    return [list(group) for group in kept if len(group) > 1]
