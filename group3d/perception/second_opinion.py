"""The objects' crops go to the appearance model, and those that remain unclear to the proposer."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from weakref import WeakSet

from group3d.config import Config
from group3d.config.fields import MAX_NAMES
from group3d.jpeg import decoded
from group3d.memory.records import CropRecord
from group3d.models.protocols import AppearanceModel, Proposer
from group3d.perception.appearance import LISTED_PRIOR, WANTED_PRIOR, Appearance
from group3d.perception.async_calls import AsyncCalls
from group3d.types import Crop, Opinion

VIEWS_PER_QUESTION = 16
_APPEARANCE_ROLE = "appearance model"
NAMING_ROLE = "proposer for crops"


class SecondOpinion:
    """A proposed name only joins the appearance model's list, so it is taken only where that agrees."""

    def __init__(
        self,
        config: Config,
        model: AppearanceModel | None,
        proposer: Proposer | None,
        calls: AsyncCalls,
        questions: Counter[str],
    ) -> None:
        self._config, self._calls, self._questions = config, calls, questions
        self._appearance = model and Appearance(model, may_rename=not config.labels)
        self._proposer = proposer if config.uses("unclear") else None
        self._views, self._shown, self._proposed = 0, WeakSet[Crop](), list[str]()

    @property
    def is_judging(self) -> bool:
        return bool(self._appearance) and _APPEARANCE_ROLE not in self._calls.problems

    def count_view(self) -> None:
        self._views += 1

    def judge(
        self, records: Sequence[CropRecord], listed: Iterable[str], wanted: Iterable[str], budget: int | None
    ) -> list[tuple[Crop, Opinion]]:
        """Without a budget, it also waits for the proposer. A model that fails is reported, and the map goes on."""
        if not (appearance := self._appearance):
            return []

        def opinions(budget: int | None) -> dict[Crop, Opinion]:
            priors = dict.fromkeys([*listed, *self._proposed], LISTED_PRIOR) | dict.fromkeys(wanted, WANTED_PRIOR)
            return dict(appearance.judge(records, priors, budget))

        try:
            given = opinions(budget)
            self._ask(appearance.unclear(records), wait=budget is None)
            given |= opinions(0)
        except Exception as error:
            self._calls.report(_APPEARANCE_ROLE, error)
            return []
        self._calls.problems.pop(_APPEARANCE_ROLE, None)
        return list(given.items())

    def _ask(self, unclear: Iterable[Crop], wait: bool) -> None:
        asks_all = wait and not self._calls.is_put_off(NAMING_ROLE)
        for crop in unclear if self._proposer else ():
            if self._views < VIEWS_PER_QUESTION or (self._calls.pending(NAMING_ROLE) and not asks_all):
                break
            if crop not in self._shown:
                self._show(crop)
        self._calls.collect(wait, NAMING_ROLE)

    def _show(self, crop: Crop) -> None:
        proposer = self._proposer
        assert proposer
        self._views -= VIEWS_PER_QUESTION
        self._shown.add(crop)
        self._questions["unclear"] += 1
        self._calls.start(NAMING_ROLE, lambda: proposer.propose(decoded(crop.jpeg), True), self._admit)

    def _admit(self, names: list[str]) -> None:
        usable = [name for name in names if not self._config.ignores(name)]
        self._proposed = list(dict.fromkeys(self._proposed + usable))[-MAX_NAMES:]
