"""Views with or without depth and poses in, posed metric keyframes out."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from group3d.config import Config
from group3d.config.depth import WINDOW_MODELS
from group3d.depth.networks.windows import WindowQueue
from group3d.depth.stereo.matching import stereo
from group3d.depth.stereo.neighbours import PosedView
from group3d.depth.stereo.queue import StereoQueue
from group3d.depth.tracking.odometry import Odometry, load_open3d
from group3d.depth.tracking.unposed import Tracker, Unposed
from group3d.depth.tracking.window_tracker import NO_SCALE, MetricDepth, WindowTracker
from group3d.device import resolve_device
from group3d.errors import ConfigError, ViewError
from group3d.types import LazyView, SkippedView, View

if TYPE_CHECKING:
    from group3d.depth.networks.monocular import DepthNetwork
    from group3d.depth.networks.multiview import WindowNetwork

NO_POSES = (
    "the views have no poses, and no sensor depth to track them by; give poses, "
    "or set depth to da3 or vggt together with camera_height_m or metric_model"
)
logger = logging.getLogger(__name__)


def _refused(lazy_view: LazyView, cause: str) -> list[LazyView | SkippedView]:
    return [] if lazy_view.role == "support" else [SkippedView(lazy_view.name, cause)]


def _depth_network(name: str, config: Config) -> DepthNetwork:
    from group3d.depth.networks.monocular import DepthNetwork

    return DepthNetwork(name, config)


class Reconstructor:
    """Give it to one thread. The views that it returns may be read on any."""

    def __init__(self, config: Config) -> None:
        self._config, self._device = config, resolve_device(config.device)
        self._use_sensor = config.depth in ("auto", "sensor")
        self._network = _depth_network(config.depth, config) if "/" in config.depth else None
        self._windows: WindowNetwork | None = None
        self._metric_depth: MetricDepth | None = None
        if config.depth in WINDOW_MODELS:
            self._load_windows()
        elif config.pose_source == "none":
            if not self._use_sensor:
                raise ConfigError(f"depth {config.depth} needs poses; with pose_source none use sensor, da3 or vggt")
            load_open3d()
        self.reset()

    def reset(self) -> None:
        """Forget everything but the loaded networks."""
        self._posed: StereoQueue | WindowQueue = StereoQueue(self._estimate, self._use_sensor)
        if self._windows:
            self._posed = WindowQueue(self._windows.predict, self._config.window_views)
        self._unposed: Unposed | None = None
        self._has_poses = False

    def push(self, lazy_view: LazyView | SkippedView) -> list[LazyView | SkippedView]:
        """Take the next view, and return the keyframes that are ready. Reading one may raise ViewError."""
        if isinstance(lazy_view, SkippedView):
            return [lazy_view]
        if lazy_view.world_T_camera is None or self._config.pose_source == "none":
            return self._push_unposed(lazy_view)
        ready = []
        if not self._has_poses:
            if self._unposed and self._unposed.has_mapped:
                return _refused(lazy_view, "it has a pose and the views before it had none; set pose_source to none")
            ready = self._unposed.abandon("it has no pose while later views do; give it one") if self._unposed else []
            self._has_poses, self._unposed = True, None
        if self._config.depth == "sensor" and not lazy_view.has_depth:
            return ready + _refused(lazy_view, "it has no depth; give depth, or set depth to auto to use stereo")
        return ready + self._posed.push(
            replace(lazy_view, role="keyframe") if lazy_view.role == "undecided" else lazy_view
        )

    def flush(self) -> list[LazyView | SkippedView]:
        """Stop waiting for further views, and return the keyframes that were held back."""
        return self._posed.flush() + (self._unposed.flush() if self._unposed else [])

    def keyframes(self, lazy_views: Iterable[LazyView | SkippedView]) -> Iterator[LazyView | SkippedView]:
        """Push a whole recording, and flush at its end."""
        for lazy_view in lazy_views:
            yield from self.push(lazy_view)
        yield from self.flush()

    def _load_windows(self) -> None:
        from group3d.depth.networks.multiview import load_window_network

        self._windows = load_window_network(self._config)
        if name := self._config.metric_model:
            if not (network := _depth_network(name, self._config)).is_metric:
                raise ConfigError(f"{name} gives relative depth; set metric_model to a network that gives metres")
            self._metric_depth = lambda view: network.predict(view.rgb)
        elif self._windows.is_metric:
            self._metric_depth = lambda view: np.asarray(view.depth_m)

    def _estimate(self, key: PosedView, neighbours: Sequence[PosedView]) -> View:
        view = stereo(key, neighbours, self._device)
        return self._network.complete(view) if self._network else view

    def _push_unposed(self, lazy_view: LazyView) -> list[LazyView | SkippedView]:
        if self._has_poses:  # an estimated pose would lie in another world
            return _refused(lazy_view, "it has no pose while other views do; give it one, or set pose_source to none")
        if self._unposed is None:
            try:
                lazy_view.read()  # an unusable view does not tell what the others have
            except ViewError as error:
                return _refused(lazy_view, str(error))
            self._unposed = Unposed(self._tracker(lazy_view), lazy_view.camera, self._config)
        if lazy_view.camera != self._unposed.camera and lazy_view.world_T_camera is None:
            return _refused(lazy_view, "without poses only the first camera is mapped; give poses, or use one camera")
        return self._unposed.push(lazy_view)

    def _tracker(self, first: LazyView) -> Tracker:
        if not self._windows:
            if not (first.has_depth and self._use_sensor):
                raise ConfigError(NO_POSES)
            return Odometry(self._config.max_depth_m)
        is_metric = first.has_depth or self._metric_depth is not None
        if not is_metric and not self._config.camera_height_m:
            raise ConfigError(NO_SCALE)
        return WindowTracker(self._windows.predict, self._config.window_views, is_metric, self._metric_depth)


def reconstruct(views: Iterable[View], config: Config | None = None) -> Iterator[View]:
    """The views with the depth and poses that they lack. An unusable one is skipped with a warning in the log."""
    reconstructor = Reconstructor(config or Config())

    def usable() -> Iterator[View]:
        for lazy_view in reconstructor.keyframes(map(LazyView.of, views)):
            try:
                yield lazy_view.decode()
            except ViewError as error:
                logger.warning("skipped view %s: %s", lazy_view.name, error)

    return usable()
