"""Any recording as a stream of views."""

from __future__ import annotations

import logging
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from group3d.config import Config
from group3d.errors import InputError, ViewError
from group3d.types import LazyView, SkippedView, View

if TYPE_CHECKING:
    from group3d.camera.correction import PoseCorrection

# Imported one by one, so that a folder does not wait for the bag library. The least demanding comes last.
_READERS = (
    "folder.SceneFolder", "tum.TumFolder", "arkit.ArkitFolder", "scannet.SensFile", "video.Video", "bag.reader.Bag",
    "video.Photos",
)  # fmt: skip
logger = logging.getLogger(__name__)


class Recording(ABC):
    title: str
    count: int | None = None
    """How many views to expect."""

    @abstractmethod
    def lazy_views(self, only: Collection[str] | None = None) -> Iterator[LazyView | SkippedView]:
        """In time order. With `only`, exactly the views of those names are keyframes."""

    def stream(self, only: Collection[str] | None = None) -> Iterator[LazyView | SkippedView | PoseCorrection]:
        """The same, with any loop closures in between."""
        return self.lazy_views(only)


def open_recording(source: str | PathLike[str], config: Config) -> Recording:
    path = Path(source)
    if not path.exists() and str(source) != "sample":
        raise InputError(f"there is no file or folder {path}; give a recording, or 'sample' for the embedded one")
    for reader in _READERS:
        module, name = reader.rsplit(".", 1)
        if (kind := getattr(import_module(f"group3d.recordings.{module}"), name)).matches(path):
            recording: Recording = kind(path, config)
            return recording
    raise InputError(f"{path} is no recording; give a scene folder, a bag, a video or photos (docs/recordings.md)")


def read_views(
    source: str | PathLike[str], config: Config | None = None, only: Collection[str] | None = None
) -> Iterator[View]:
    """A recording's keyframes, or the views named in `only`. An unusable one is skipped with a warning in the log."""
    recording = open_recording(source, config or Config())

    def views() -> Iterator[View]:
        for lazy_view in recording.lazy_views(only):
            try:
                if lazy_view.role != "support":
                    yield lazy_view.decode()
            except ViewError as error:
                logger.warning("skipped view %s: %s", lazy_view.name, error)

    return views()
