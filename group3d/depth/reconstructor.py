"""Shots with or without depth and poses in, posed metric keyframes out."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator
from functools import partial

from group3d.config import Config
from group3d.depth.posed import StereoQueue
from group3d.depth.stereo import stereo
from group3d.device import resolve_device
from group3d.errors import ConfigError, ViewError
from group3d.types import Shot, View

logger = logging.getLogger(__name__)


class Reconstructor:
    """Give it to one thread. The shots that it returns may be read on any."""

    def __init__(self, config: Config) -> None:
        self._config, self._device = config, resolve_device(config.device)
        self.reset()

    def reset(self) -> None:
        """Forget everything but the loaded networks."""
        self._posed = StereoQueue(partial(stereo, device=self._device), self._config.depth in ("auto", "sensor"))

    def push(self, shot: Shot) -> list[Shot]:
        """Take the next shot, and return the keyframes that are ready."""
        if shot.world_T_camera is None:
            raise ConfigError("the views have no poses; give them")
        return self._posed.push(shot)

    def flush(self) -> list[Shot]:
        """Stop waiting for further shots, and return the keyframes that were held back."""
        return self._posed.flush()


def reconstruct(views: Iterable[View], config: Config | None = None) -> Iterator[View]:
    """The views with the depth and poses that they lack. An unusable one is skipped with a warning in the log."""
    reconstructor = Reconstructor(config or Config())

    def usable(shots: list[Shot]) -> Iterator[View]:
        for shot in shots:
            try:
                yield shot.read()
            except ViewError as error:
                logger.warning("skipped view %s: %s", shot.name, error)

    def completed() -> Iterator[View]:
        for view in views:
            yield from usable(reconstructor.push(Shot.of(view)))
        yield from usable(reconstructor.flush())

    return completed()
