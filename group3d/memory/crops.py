"""The appearance memory: small photos of fragments, and what the appearance model made of them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from group3d.memory.records import CropRecord
from group3d.types import Array, Crop, Opinion


class Crops:
    def __init__(self, records: Iterable[CropRecord] = ()) -> None:
        self._records: dict[Crop, CropRecord] = {}
        """By ascending id."""
        self._of_fragment: defaultdict[int, list[Crop]] = defaultdict(list)
        self._next_id, self._listed = 0, list[CropRecord]()
        self._judged: set[int] = set()
        for record in records:
            self._enter(record)

    def __len__(self) -> int:
        return len(self._records)

    def add(self, fragment_id: int, crop: Crop) -> None:
        # A copy, as one mask may be added twice, and crops are told apart by identity.
        self._enter(CropRecord(self._next_id, fragment_id, Crop(crop.jpeg, crop.coverage, crop.quality), None))

    def _enter(self, record: CropRecord) -> None:
        self._records[record.crop] = record
        self._of_fragment[record.fragment_id].append(record.crop)
        self._next_id = max(self._next_id, record.id + 1)

    def of(self, fragment_id: int) -> list[CropRecord]:
        return [self._records[crop] for crop in self._of_fragment.get(fragment_id, ())]

    def judge(self, crop: Crop, opinion: Opinion) -> None:
        """The crop may have been dropped meanwhile, or be of another map."""
        if record := self._records.get(crop):
            self._records[crop] = record._replace(opinion=opinion)
            self._judged.add(record.fragment_id)

    def take_judged(self) -> Array:
        """The ids of the fragments whose crops were judged since the last call."""
        judged, self._judged = self._judged, set()
        return np.array(sorted(judged), int)

    def drop(self, record: CropRecord) -> None:
        self._unlink(record)
        del self._records[record.crop]

    def _unlink(self, record: CropRecord) -> None:
        self._of_fragment[record.fragment_id].remove(record.crop)
        if not self._of_fragment[record.fragment_id]:
            del self._of_fragment[record.fragment_id]

    def hand_down(self, fragment_id: int, heir_id: int) -> None:
        """So that an object keeps its photos when their keyframes are dropped."""
        for record in self.of(fragment_id):
            self._unlink(record)
            self._enter(record._replace(fragment_id=heir_id))

    def retain(self, fragment_ids: Array) -> None:
        for fragment_id in self._of_fragment.keys() - set(fragment_ids.tolist()):
            for record in self.of(fragment_id):
                self.drop(record)

    def mutable_state(self) -> Array:
        """A row for each crop: its id, and all that can change of it."""
        self._listed = list(self._records.values())
        rows = [(each.id, each.fragment_id, each.opinion.key if each.opinion else -1) for each in self._listed]
        return np.array(rows, int).reshape(-1, 3)

    def record(self, index: int) -> CropRecord:
        """By its row in the last `mutable_state`."""
        return self._listed[index]
