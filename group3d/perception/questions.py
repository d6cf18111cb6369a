"""What to ask the proposer about: a view that shows something new, an unexplained thing, or a contested one."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import ndimage

from group3d.config import Config
from group3d.geometry.camera import nearest_pixels
from group3d.perception.novelty import Coverage, surface_cells
from group3d.types import Array, Mask, SceneObject, View

MIN_NOVELTY = 0.3
MIN_THING_M = 0.25
MIN_THING_SHARE = 0.015
CONTEST_RATIO = 0.7
_PLANE_M = 0.06
# Keyframes between questions, after a fruitful one and at most. A starter list leaves little to ask for.
_PATIENCE, _PATIENCE_WITHOUT_STARTER = (12, 32), (4, 4)


@dataclass(frozen=True)
class Question:
    kind: str
    """`view`, `unexplained` or `contested`."""
    rgb: Array
    mask: Mask | None = None
    contenders: tuple[str, ...] = ()
    """The names that compete for `mask`."""


def _on_grid(mask: Mask, points_m: Array) -> Array:
    return mask.pixels[np.ix_(*map(nearest_pixels, mask.shape, points_m.shape[:2]))]


def _crop(rgb: Array, cells: Array) -> Array:
    """The part of the image around these cells of the grid, with a margin of one cell."""
    rows, columns = ndimage.find_objects(cells.astype(int))[0]
    down, across = rgb.shape[0] / cells.shape[0], rgb.shape[1] / cells.shape[1]
    top, left = int(max(0, rows.start - 1) * down), int(max(0, columns.start - 1) * across)
    return rgb[top : int((rows.stop + 1) * down), left : int((columns.stop + 1) * across)].copy()


def room_shell(points_m: Array) -> Array:
    """Cells on a wall, the floor or the ceiling: a plane with next to nothing behind it."""
    down, right = np.gradient(points_m, axis=(0, 1))
    normals = np.cross(down, right)[1::2, 1::2].reshape(-1, 3)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-12
    offsets_m = (normals * points_m[1::2, 1::2].reshape(-1, 3)).sum(1, keepdims=True)
    heights_m = normals @ points_m.reshape(-1, 3).T - offsets_m
    on_plane, count = np.abs(heights_m) < _PLANE_M, np.isfinite(points_m[..., 0]).sum()
    bounding = (on_plane.sum(1) > MIN_THING_SHARE * count) & ((heights_m < -3 * _PLANE_M).sum(1) < 0.03 * count)
    return np.asarray(on_plane[bounding].any(0).reshape(points_m.shape[:2]))


def _inside(points_m: Array, objects: Sequence[SceneObject]) -> Array:
    """Points x objects."""
    low, high = np.array([(o.min, o.max) for o in objects]).reshape(-1, 2, 3).swapaxes(0, 1)
    return np.asarray(((points_m[:, None] >= low - 0.05) & (points_m[:, None] <= high + 0.05)).all(2))


class QuestionFinder:
    """Takes the kinds of question in turn, and asks about no place twice."""

    def __init__(self, config: Config) -> None:
        self._kinds = deque(kind for kind in ("view", "unexplained", "contested") if kind not in config.ablate)
        self._shown, self._pointed_at = Coverage(0.0), Coverage(0.0)
        self._settled: set[int] = set()

    def choose(
        self, view: View, points_m: Array, masks: Sequence[Mask], objects: Sequence[SceneObject]
    ) -> Question | None:
        low, high = np.nanmin(points_m, (0, 1)), np.nanmax(points_m, (0, 1))
        nearby = [o for o in objects if (o.min <= high).all() and (o.max >= low).all()]
        finders = {"view": self.new_view, "unexplained": self._unexplained, "contested": self._contested}
        for _ in range(len(self._kinds)):
            self._kinds.rotate(-1)
            if question := finders[self._kinds[-1]](view, points_m, masks, nearby):
                return question
        return None

    def new_view(
        self, view: View, points_m: Array, masks: Sequence[Mask], objects: Sequence[SceneObject]
    ) -> Question | None:
        cells = surface_cells(points_m, view, 1)
        if self._shown.novelty(cells) < MIN_NOVELTY:
            return None
        self._shown.add(cells)
        return Question("view", view.rgb)

    def _unexplained(
        self, view: View, points_m: Array, masks: Sequence[Mask], objects: Sequence[SceneObject]
    ) -> Question | None:
        loose = np.isfinite(points_m[..., 0]) & ~room_shell(points_m)
        for mask in masks:
            loose &= ~_on_grid(mask, points_m)
        loose[loose] = ~_inside(points_m[loose], objects).any(1)
        regions = ndimage.label(ndimage.binary_opening(loose, np.ones((2, 2))))[0]
        sizes = np.bincount(regions.ravel())[1:]
        for region in np.argsort(-sizes)[: np.count_nonzero(sizes >= MIN_THING_SHARE * loose.size)] + 1:
            thing_m = points_m[regions == region]
            cells = surface_cells(thing_m, view, 1)
            if np.ptp(thing_m, axis=0).max() >= MIN_THING_M and self._pointed_at.novelty(cells) >= 0.5:
                self._pointed_at.add(cells)
                return Question("unexplained", _crop(view.rgb, regions == region))
        return None

    def _contested(
        self, view: View, points_m: Array, masks: Sequence[Mask], objects: Sequence[SceneObject]
    ) -> Question | None:
        for item in objects:
            contenders = tuple(name for name, score in item.labels.items() if score >= CONTEST_RATIO * item.score)
            if len(contenders) < 2 or item.views < 3 or item.id in self._settled:
                continue
            for mask in (mask for mask in masks if mask.label in contenders):
                cells = _on_grid(mask, points_m)
                if cells.mean() >= MIN_THING_SHARE and _inside(points_m[cells], [item]).mean() > 0.7:
                    self._settled.add(item.id)
                    return Question("contested", _crop(view.rgb, cells), mask, contenders)
        return None


class Scheduler(Protocol):
    waits_for_proposer: bool

    def question(
        self, view: View, points_m: Array, masks: Sequence[Mask], objects: Sequence[SceneObject], is_busy: bool
    ) -> Question | None: ...

    def answered(self, fruitful: bool) -> None: ...


class EveryView:
    """As in the paper."""

    waits_for_proposer = True

    def question(self, view: View, *_: object) -> Question | None:
        return Question("view", view.rgb)

    def answered(self, fruitful: bool) -> None:
        pass


class ProposerScheduler:
    """Asks the more seldom, the less the answers add."""

    waits_for_proposer = False

    def __init__(self, config: Config) -> None:
        self._finder, self._asks_about_each_new_view = QuestionFinder(config), config.choice("starter") == "none"
        self._eager, self._reluctant = _PATIENCE_WITHOUT_STARTER if self._asks_about_each_new_view else _PATIENCE
        self._patience, self._wait = self._eager, 0

    def question(
        self, view: View, points_m: Array, masks: Sequence[Mask], objects: Sequence[SceneObject], is_busy: bool
    ) -> Question | None:
        self._wait -= 1
        if is_busy:
            return None
        question = self._finder.new_view(view, points_m, masks, objects) if self._asks_about_each_new_view else None
        if not question and self._wait <= 0:
            question = self._finder.choose(view, points_m, masks, objects)
            self._wait = self._patience if question else 0
        return question

    def answered(self, fruitful: bool) -> None:
        self._patience = self._eager if fruitful else min(2 * self._patience, self._reluctant)
        self._wait = min(self._wait, self._patience)
