"""A map file for commands that only look at it. They need no torch, unless its objects must be merged anew."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np

from group3d.config import Config
from group3d.memory.records import KeyframeRecord
from group3d.store.map_file import open_map
from group3d.types import Array, View


class SavedMap:
    def __init__(self, path: Path, given: Config) -> None:
        self.path = path / "map.g3d" if path.is_dir() else path
        with open_map(self.path) as contents:
            self.config, snapshot = contents.config(given), contents.snapshot(given)
        if snapshot is None:
            from group3d.scene_map import SceneMap

            snapshot = SceneMap.load(self.path, given).snapshot()
        self.snapshot = snapshot

    @cached_property
    def _keyframes(self) -> tuple[list[KeyframeRecord], Array]:
        """Read at once, as the node cannot save while the file is open."""
        with open_map(self.path) as contents:
            return list(contents.keyframes), np.array(contents.summary.origin_m)

    def thumbnail_views(self) -> Iterator[View]:
        from group3d.memory.thumbnail_view import thumbnail_view  # OpenCV, which a query does without

        records, origin_m = self._keyframes
        return (thumbnail_view(record, origin_m) for record in records)
