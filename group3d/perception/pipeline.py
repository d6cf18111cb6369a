"""A view goes in; its masks come out, with masks for earlier views and new groups."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import filterfalse, islice
from typing import cast

from group3d.config import Config
from group3d.config.fields import MAX_NAMES
from group3d.errors import ConfigError, InputError, ModelError, first_line
from group3d.jpeg import decoded, encoded
from group3d.labels import normalize_label
from group3d.memory.records import CropRecord
from group3d.models.protocols import EncodedImage, OpenEndedImage
from group3d.models.stack import Models
from group3d.perception.async_calls import AsyncCalls
from group3d.perception.crops import attach_crops, people_among, without_worn
from group3d.perception.grouping import Grouping
from group3d.perception.questions import EveryView, ProposerScheduler, Question, Scheduler
from group3d.perception.second_opinion import NAMING_ROLE, SecondOpinion
from group3d.perception.view_selection import NewView, ViewSelection
from group3d.types import Array, Crop, Mask, Opinion, SceneObject, View
from group3d.vocabulary.catalogue import CATALOGUE
from group3d.vocabulary.words import CONCEPTS, STARTERS, labels_for, plain_name

MAX_EMPTY_VIEWS = 10
logger = logging.getLogger(__name__)


@dataclass
class PerceptionResult:
    """What one step of perception has for the map."""

    view: View | None = None
    """None if the view showed nothing new."""
    searched: View | None = None
    """What `masks` are of: `view`, or one that was deferred. None if `view` is deferred."""
    masks: list[Mask] = field(default_factory=list)
    late: list[tuple[str, list[Mask]]] = field(default_factory=list)
    groups: list[list[str]] | None = None
    opinions: list[tuple[Crop, Opinion]] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.view or self.searched or self.late or self.opinions or self.groups is not None)


@dataclass
class _Kept:
    name: str
    frame: EncodedImage
    asked: set[str] = field(default_factory=set)
    jpeg: bytes = b""
    people: list[Mask] = field(default_factory=list)
    """These two are for later masks and their crops."""


class Perception:
    """`wanted` are the names that users added to the map, and `known` those that it holds."""

    def __init__(self, config: Config, models: Models, wanted: list[str], known: list[str], regroup: bool) -> None:
        self._config, self._models, self._regroup = config, models, regroup
        self.uses_objects = bool(models.proposer or models.appearance)
        self._starter = STARTERS[config.choice("starter")]
        is_open = models.searches_catalogue and not config.labels and config.uses("catalogue")
        self._rest = [name for name in (*CATALOGUE, "person") if is_open and name not in self._starter]
        """What the segmenter is asked for where none of `names` fits."""
        self.names = dict.fromkeys(self._starter)
        """What it is asked for first, in order. "person" is, though ignored, so that none is taken for a thing."""
        self._wanted = list(filterfalse(config.ignores, wanted))
        self.views = ViewSelection(config, config.min_view_gain if models.is_slow and config.uses("novelty") else 0)
        self.add_labels([*config.labels, *config.extra_labels])
        if not self.names and not models.proposer and not self._rest:
            raise ConfigError("there is nothing to look for; set labels, starter or proposer")
        found = [name for name in known if not config.labels and not (is_open and name in CATALOGUE)]
        self.names = dict.fromkeys(islice(self.names | dict.fromkeys(self._wanted + found), MAX_NAMES))
        self.questions: Counter[str] = Counter()
        can_wait = models.free_proposer and config.method == "default" and (self._starter or self._rest)
        put_off = ("proposer", NAMING_ROLE) if can_wait else ()
        self._calls = AsyncCalls(config.server_requests, models.remote, put_off)
        self._grouping = Grouping(models.grouper, self._calls, known)
        self._scheduler: Scheduler = EveryView() if config.method == "paper" else ProposerScheduler(config)
        self.searches = self._empty_views = 0
        self._kept: dict[str, _Kept] = {}
        self.second_opinion = SecondOpinion(config, models.appearance, models.proposer, self._calls, self.questions)
        self._late: list[tuple[str, list[Mask]]] = []

    @property
    def problems(self) -> dict[str, str]:
        """The roles that are failing while the map goes on, and why."""
        return dict(self._calls.problems)

    @property
    def blindness(self) -> str:
        """A warning while many keyframes in a row have had no mask, else empty."""
        if self._empty_views < MAX_EMPTY_VIEWS:
            return ""
        return (
            f"nothing was found in the last {self._empty_views} keyframes, for {len(self.names)} names; "
            "check that the image is lit and upright, and the settings labels and min_mask_score"
        )

    def add_labels(self, labels: Iterable[str]) -> list[str]:
        """Look for these names too, also in recent views. Returns them normalised."""
        names = checked_labels(labels, len(self.names), self._config)
        if set(names) - self.names.keys():
            self.views.known_views.clear()
        self.names, self._wanted = self.names | dict.fromkeys(names), list(dict.fromkeys(self._wanted + names))
        return names

    def process(self, view: View, objects: Sequence[SceneObject], is_busy: bool = False) -> PerceptionResult:
        """`objects` is the map so far, and `is_busy` says that further views wait.

        Raises ViewError for a bad view, and ModelError if the segmenter fails on it.
        """
        if not (new := self.views.if_new(view)):
            return self.catch_up()
        is_deferred = self.views.can_wait(new, is_busy)
        result = PerceptionResult() if is_deferred else self._search(new, objects)
        self.views.count_mapped(new)
        if is_deferred:
            self._kept.pop(view.name, None)
            self.views.defer(new)
        result.view = view
        return result

    def search_deferred(self, objects: Sequence[SceneObject], even_poor: bool) -> PerceptionResult:
        new = self.views.take_deferred(even_poor)
        return self._search(new, objects) if new else PerceptionResult()

    def _search(self, new: NewView, objects: Sequence[SceneObject]) -> PerceptionResult:
        view = new.view
        try:
            kept = _Kept(view.name, self._models.segmenter.open(new.rgb))
            masks = self._first_masks(kept, new.rgb)
        except Exception as error:
            raise ModelError(
                f"the segmenter failed: {first_line(error)}; if memory ran out, use profile light"
            ) from error
        self.views.count_searched(new)
        self.searches += 1
        self._kept.pop(view.name, None)
        self._kept[view.name] = kept
        if len(self._kept) > self._config.revisit_views:
            del self._kept[next(iter(self._kept))]
        self.second_opinion.count_view()
        self._ask(view, new.points_m, masks, objects, kept)
        result = self.catch_up()
        result.searched, result.masks = view, masks
        found = masks or any(late for _, late in result.late)
        self._empty_views = 0 if found else self._empty_views + 1
        if self._empty_views == MAX_EMPTY_VIEWS:
            logger.warning(self.blindness)
        return result

    def catch_up(self, finish: bool = False) -> PerceptionResult:
        """Take in the LLM's answers and look for new names in a few earlier views. `finish` waits and does all."""
        self._calls.collect(finish, "proposer")
        if self._config.uses("revisit"):
            self._revisit(None if finish else self._models.segmenter.revisits_per_view)
        late, self._late = self._late, []
        return PerceptionResult(late=late, groups=self._grouping.news(finish) if self._regroup else None)

    def ask_proposer(self) -> bool:
        """Put a waiting question, whose answer `catch_up` takes in. Returns whether there was one."""
        return self._calls.run_put_off()

    def ask_overdue(self) -> bool:
        """A recording has no pause. Its questions wait until their views would be forgotten, if there are names."""
        is_due = not self._starter or self.searches % self._config.revisit_views == 0
        return is_due and any(list(iter(self.ask_proposer, False)))

    def judge(self, records: Sequence[CropRecord], budget: int | None) -> list[tuple[Crop, Opinion]]:
        """The appearance model's new opinions, with at most `budget` new embeddings."""
        return self.second_opinion.judge(records, self.names, self._wanted, budget)

    def _first_masks(self, kept: _Kept, rgb: Array) -> list[Mask]:
        avoids_people = self._models.appearance and not self._rest and self._config.ignores("person")
        masks = self._segment(kept, self.names | {"person": None} if avoids_people else self.names)
        if self._rest:
            for mask in cast(OpenEndedImage, kept.frame).segment_rest(self._rest):
                mask.label = plain_name(mask.label, self.names)
                masks.append(mask)
            self._grouping.add(mask.label for mask in masks)
        kept.people = people_among(masks) if self._config.method == "default" else []
        masks = without_worn(masks, kept.people)
        if self._models.appearance:
            kept.jpeg = encoded(rgb)
            attach_crops(rgb, masks, kept.people)
        return masks

    def _segment(self, kept: _Kept, names: Iterable[str]) -> list[Mask]:
        names = [name for name in names if name not in kept.asked]
        kept.asked.update(names)
        masks = without_worn(kept.frame.segment(names), kept.people) if names else []
        self._grouping.add(mask.label for mask in masks)
        if masks and kept.jpeg:
            attach_crops(decoded(kept.jpeg), masks, kept.people)
        return masks

    def _revisit(self, budget: int | None) -> None:
        behind = (kept for kept in reversed(self._kept.values()) if not kept.asked.issuperset(self.names))
        for kept in islice(behind, budget):
            try:
                self._late.append((kept.name, self._segment(kept, self.names)))
                self._calls.problems.pop("search of earlier views", None)
            except Exception as error:
                self._calls.report("search of earlier views", error)

    def _ask(self, view: View, points_m: Array, masks: list[Mask], objects: Sequence[SceneObject], kept: _Kept) -> None:
        if not (proposer := self._models.proposer):
            return
        is_busy = self._calls.is_full("proposer")
        if is_busy and (self._scheduler.waits_for_proposer or not self.names):
            self._calls.collect(True, "proposer")
            is_busy = False
        if question := self._scheduler.question(view, points_m, masks, objects, is_busy):
            self.questions[question.kind] += 1
            rgb, close_up = question.rgb.copy(), question.kind != "view"
            self._calls.start(
                "proposer", lambda: proposer.propose(rgb, close_up), lambda names: self._admit(names, question, kept)
            )

    def _admit(self, names: list[str], question: Question, kept: _Kept) -> None:
        """A proposed name joins the vocabulary only if the segmenter finds it where it was proposed."""
        unknown = [n for n in names if not self._is_covered(n) and not self._config.ignores(n)]
        masks = self._segment(kept, unknown[: MAX_NAMES - len(self.names)])
        fruitful = any(mask.label not in self.names and not mask.replaces for mask in masks)
        self.names = self.names | dict.fromkeys(mask.label for mask in masks)
        if (contested := question.mask) and names and names[0] in question.contenders:
            masks.append(Mask(names[0], contested.score, contested.pixels))  # the proposer's vote
        if self._kept.get(kept.name, kept) is kept:  # else the name now means a newer view
            self._late.append((kept.name, masks))
        self._scheduler.answered(fruitful)

    def _is_covered(self, name: str) -> bool:
        """A query for this name finds a starter name, whose evidence it would only split."""
        return name in CONCEPTS and bool(labels_for(name, self._starter))


def checked_labels(labels: Iterable[str], known: int, config: Config) -> list[str]:
    """The normalised names, or InputError if one is unusable or, with `known` others, they are too many."""
    if isinstance(labels, str):
        raise InputError(f"the labels are the single string {labels!r}; give a list of names")
    names = list(map(normalize_label, labels))
    if bad := [name for name in names if not 0 < len(name) <= 100]:
        raise InputError(f"the label {bad[0][:40]!r} is empty or over 100 characters; give a short name")
    if known + len(names) > MAX_NAMES:
        raise InputError(f"the vocabulary is limited to {MAX_NAMES} names; give fewer")
    if ignored := list(filter(config.ignores, names)):
        raise InputError(f"{ignored[0]!r} is in ignored_labels; take it out there, or put it in extra_labels")
    return names
