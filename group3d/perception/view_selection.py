"""Which views go into the map, and in which of them the models search: now, or when there is time."""

from __future__ import annotations

from dataclasses import dataclass, replace

from group3d.config import Config
from group3d.geometry.camera import sample_points, shrunk
from group3d.jpeg import decoded, encoded
from group3d.perception.known_views import KnownViews, Thumbnail
from group3d.perception.novelty import Cells, Coverage, surface_cells
from group3d.types import Array, View

MIN_NOVELTY = 0.1
FADING, SEARCH_FADING = 0.7, 0.5
MAX_DEFERRED = 128
_GRID_COLUMNS = 40
_LONG_SIDE = 1280  # no segmenter looks closer, and recent images are kept


@dataclass(eq=False)
class NewView:
    """One that shows something new."""

    view: View
    rgb: Array
    """As the models get it."""
    points_m: Array
    cells: Cells
    thumbnail: Thumbnail | None
    gain: float
    """What a search would add: 1 if none has seen its surface from this side, and half as much for each that has."""


class ViewSelection:
    """A view with less than `min_gain` is mapped for its depth alone, and its image is kept until there is time."""

    def __init__(self, config: Config, min_gain: float) -> None:
        self._config, self._min_gain = config, min_gain
        self.known_views, self._mapped, self._searched = KnownViews(), Coverage(FADING), Coverage(SEARCH_FADING)
        self._deferred: dict[str, tuple[NewView, bytes]] = {}

    @property
    def deferred(self) -> int:
        return len(self._deferred)

    def if_new(self, view: View) -> NewView | None:
        """Call it once for each view. Raises ViewError for a bad one."""
        points_m = sample_points(view, _GRID_COLUMNS, self._config.max_depth_m)
        cells = surface_cells(points_m, view, 8)
        self._mapped.age(view.stamp_ns)
        self._searched.age(view.stamp_ns)
        thumbnail = Thumbnail.of(view, self._config.max_depth_m) if self._config.uses("novelty") else None
        if thumbnail and (self.known_views.is_known(thumbnail) or self._mapped.novelty(cells) < MIN_NOVELTY):
            return None
        return NewView(view, shrunk(view.rgb, _LONG_SIDE), points_m, cells, thumbnail, self._searched.novelty(cells))

    def can_wait(self, new: NewView, is_busy: bool) -> bool:
        """Estimated depth is fitted to its masks, so a useful view of that kind needs them at once."""
        return bool(self._min_gain) and (new.gain < self._min_gain or (is_busy and new.view.confidence is None))

    def count_mapped(self, new: NewView) -> None:
        self._deferred.pop(new.view.name, None)  # the name now means this view
        self._mapped.add(new.cells)
        if new.thumbnail:
            self.known_views.add(new.thumbnail)

    def count_searched(self, new: NewView) -> None:
        self._searched.add(new.cells)
        for other, _ in self._deferred.values():
            if not new.cells.keys().isdisjoint(other.cells):
                other.gain = min(other.gain, self._searched.novelty(other.cells))

    def defer(self, new: NewView) -> None:
        blank = new.rgb[:0].copy()
        light = replace(new, view=replace(new.view, rgb=blank, depth_m=None, confidence=None), rgb=blank)
        self._deferred[new.view.name] = light, encoded(new.rgb)
        if len(self._deferred) > MAX_DEFERRED:
            del self._deferred[min(self._deferred, key=self._gain_of)]

    def take_deferred(self, even_poor: bool) -> NewView | None:
        """The most useful one, and the newest of equals. Its view has no depth."""
        best = max(reversed(self._deferred), key=self._gain_of, default=None)
        if best is None or (self._gain_of(best) < self._min_gain and not even_poor):
            return None
        new, jpeg = self._deferred.pop(best)
        return replace(new, view=replace(new.view, rgb=(rgb := decoded(jpeg))), rgb=rgb)

    def _gain_of(self, name: str) -> float:
        return self._deferred[name][0].gain
