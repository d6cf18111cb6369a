"""Each benchmark's classes, and the class that an open name counts under."""

from __future__ import annotations

import csv
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from group3d.errors import InputError
from group3d.evaluation.scoring import BROADER, Box
from group3d.labels import normalize_label
from group3d.recordings.parsing import read_text

LABEL_TABLE = "scannetv2-labels.combined.tsv"
# Values of the table's `nyu40id`: the classes of OV-3DET.
_SCANNET20 = {3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 17, 18, 24, 29, 32, 33, 34, 35, 36, 37}
# Values of its `id`: ScanNet200 without wall and floor.
_SCANNET200 = (
    "2 4-11 13-19 21-24 26-29 31-36 38-42 44-52 54-59 62-80 82 84 86-90 93 95-107 110 112 115-116 118 120-122 125 "
    "128 130-132 134 136 138-141 145 148 154-157 159 161 163 165-166 168-170 177 180 185 188 191 193 195 202 208 "
    "213-214 221 229-230 232-233 242 250 261 264 276 283 286 300 304 312 323 325 331 342 356 370 392 395 399 408 "
    "417 488 540 562 570 572 581 609 748 776 1156 1163-1176 1178-1191"
)
_ARKIT = (
    "bathtub bed cabinet chair dishwasher fireplace oven refrigerator shelf sink sofa stool stove table toilet "
    "tv_monitor washer"
).split()
_SPELLING = {"refridgerator": "refrigerator", "night stand": "nightstand"}
SYNONYMS = BROADER | {
    **dict.fromkeys(["tv", "monitor"], "tv monitor"),
    "television": "tv",
    "computer monitor": "monitor",
    "sofa": "couch",
    "fridge": "refrigerator",
    "washing machine": "washer",
    "bedside table": "nightstand",
    "bookcase": "bookshelf",
}


@dataclass(frozen=True)
class Benchmark:
    title: str
    listed: Mapping[str, str | None]
    """The class of each name that the data set knows. None if it lies outside this benchmark."""
    metrics: tuple[str, ...] = ("mAP25", "mAP50")

    def class_of(self, name: str) -> str | None:
        """The class that the data set gives the name, or else its synonym, or else that one's."""
        synonym = SYNONYMS.get(name, name)
        return self.listed.get(name) or self.listed.get(synonym) or self.listed.get(SYNONYMS.get(synonym, name))

    def renamed(self, truth: Iterable[Box], found: Iterable[Box]) -> tuple[list[Box], list[Box]]:
        """Under their classes, without those that have none. The truth takes no synonym."""
        return _renamed(truth, self.listed.get), _renamed(found, self.class_of)


def _renamed(boxes: Iterable[Box], class_of: Callable[[str], str | None]) -> list[Box]:
    return [box.model_copy(update={"label": name}) for box in boxes if (name := class_of(box.label))]


def arkit_benchmark() -> Benchmark:
    classes = map(normalize_label, _ARKIT)
    return Benchmark("ARKitScenes", {name: name for name in classes}, ("mAP25", "mAP50", "oriented25", "oriented50"))


def _benchmark(title: str, rows: list[dict[str, str]], classes: list[str | None]) -> Benchmark:
    names = [name and normalize_label(_SPELLING.get(name, name)) for name in classes]
    # Where singular and plural differ, the earlier and so more frequent row holds.
    listed = {normalize_label(row["raw_category"]): name for row, name in zip(rows[::-1], names[::-1], strict=True)}
    return Benchmark(title, listed | {name: name for name in names if name})


def scannet_benchmarks(table: Path) -> list[Benchmark]:
    spans = [span.split("-") for span in _SCANNET200.split()]
    all200 = {number for span in spans for number in range(int(span[0]), int(span[-1]) + 1)}
    counts: Counter[int] = Counter()
    try:
        rows = list(csv.DictReader(read_text(table).splitlines(), delimiter="\t", restval=""))
        for row in rows:
            counts[int(row["id"])] += int(row["count"]) * (int(row["id"]) in all200)
        top60 = all200 & {number for number, _ in counts.most_common(60)}
        columns = {
            "ScanNet20": ("nyu40id", _SCANNET20, "nyu40class"),
            "ScanNet60": ("id", top60, "category"),
            "ScanNet200": ("id", all200, "category"),
        }
        return [
            _benchmark(title, rows, [row[name] if int(row[key]) in chosen else None for row in rows])
            for title, (key, chosen, name) in columns.items()
        ]
    except (KeyError, ValueError, csv.Error):
        raise InputError(f"{table} is not ScanNet's table of labels; download {LABEL_TABLE} again") from None
