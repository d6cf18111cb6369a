"""Poses and depth from colour alone: a window network's answers, chained by the views that they share."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import cv2
import numpy as np

from group3d.depth.networks.windows import MAX_MISFIT_RAD, WAIT_VIEWS, Predict, overlap_views
from group3d.depth.scale import depth_ratio
from group3d.depth.similarity import Similarity, depths_of, poses_of
from group3d.depth.tracking.unposed import Tracked
from group3d.errors import ViewError
from group3d.geometry.camera import shrunk
from group3d.types import Array, LazyView, View

MetricDepth = Callable[[View], Array]
"""Depth in metres for a view as the window network returned it."""
MIN_FLOW = 0.06  # of the image's long side, between the views of a window
MAX_DEPTH_MISFIT = 0.15
MAX_PLACE_MISFIT = 0.1  # of the median depth
MAX_FOCAL_MISFIT = 0.15
_FLOW_PX = 160
_METRIC_VIEWS = 3
LOST = "tracking is lost, as these views do not fit the ones before them; take views that overlap more, in order"
NO_SCALE = (
    "nothing gives the views a scale in metres; set camera_height_m to the camera's height above the floor, "
    "or metric_model to a network such as depth-anything/Depth-Anything-V2-Metric-Indoor-Small-hf"
)


def _has_moved(before: Array, after: Array) -> bool:
    if before.shape != after.shape:
        return True
    if (corners := cv2.goodFeaturesToTrack(before, 60, 0.02, 6)) is None:
        return bool(after.std() > 3)
    moved, found, _ = cv2.calcOpticalFlowPyrLK(before, after, corners, corners.copy())
    flows_px = np.where(found, np.linalg.norm(moved - corners, axis=2), np.inf)
    return bool(np.median(flows_px) > MIN_FLOW * _FLOW_PX)


def _is_sound(view: View) -> bool:
    (depth,), focals_px = depths_of([view]), np.diag(view.intrinsics)[:2]
    has_intrinsics = ((focals_px > 1) & (focals_px < np.inf)).all()
    return bool(np.isfinite(poses_of([view])).all() and has_intrinsics and (depth > 0).mean() > 0.1)


class WindowTracker:
    """If `is_metric`, the scale is the sensor's depth's, else the ruler's. If not, it is the first window's."""

    def __init__(
        self, predict: Predict, window_views: int, is_metric: bool, metric_depth: MetricDepth | None = None
    ) -> None:
        self._predict, self._size, self._metric_depth = predict, window_views, metric_depth
        self.is_metric = is_metric
        self._anchors: list[View] = []
        self._filling: list[tuple[LazyView, View]] = []
        self._grey: Array | None = None
        self._waited = 0

    def push(self, lazy_view: LazyView, view: View) -> list[Tracked]:
        grey = cv2.cvtColor(shrunk(view.rgb, _FLOW_PX), cv2.COLOR_RGB2GRAY)
        if lazy_view.role == "keyframe" or self._grey is None or _has_moved(self._grey, grey):
            self._filling.append((lazy_view, view))
            self._grey = grey
        self._waited += bool(self._filling)
        full = len(self._filling) + len(self._anchors) >= self._size
        return self.flush() if full or self._waited > WAIT_VIEWS else []

    def flush(self) -> list[Tracked]:
        filling, self._filling, self._waited = self._filling, [], 0
        if not filling:
            return []
        lazy_views, views = zip(*filling, strict=True)
        try:
            return list(zip(lazy_views, self._placed(views), strict=True))
        except ViewError as error:
            return [(lazy_view, str(error)) for lazy_view in lazy_views]

    def _placed(self, views: Sequence[View]) -> list[View]:
        shared = len(self._anchors)
        window = self._predict([replace(view, world_T_camera=None) for view in (*self._anchors, *views)])
        if not all(map(_is_sound, window)):
            raise ViewError(
                "the network gave no depth or pose for these views; check window_model, or set precision fp32"
            )
        scale = self._metres_per_unit(views, window[shared:]) if self.is_metric else math.nan
        if shared:
            fit = self._link(window[:shared], scale)
        elif self.is_metric and math.isnan(scale):
            raise ViewError(NO_SCALE)
        else:
            fit = Similarity(scale if self.is_metric else 1.0, np.eye(4))
        placed = [_with_intrinsics(fit.view(guess), view) for guess, view in zip(window[shared:], views, strict=True)]
        self._anchors = (self._anchors + placed)[-overlap_views(self._size) :]
        return placed

    def _metres_per_unit(self, views: Sequence[View], guesses: Sequence[View]) -> float:
        sensed = [i for i, view in enumerate(views) if np.ndim(view.depth_m) == 2]  # type: ignore[arg-type]
        scale = depth_ratio(depths_of([views[i] for i in sensed]), depths_of([guesses[i] for i in sensed]))[0]
        if math.isnan(scale) and self._metric_depth:
            guesses = guesses[:: -(-len(guesses) // _METRIC_VIEWS)]
            return depth_ratio([self._metric_depth(guess) for guess in guesses], depths_of(guesses))[0]
        return scale

    def _link(self, guesses: Sequence[View], measured_scale: float) -> Similarity:
        """From the window to the world, by the anchors as the window sees them."""
        old, new = poses_of(guesses), poses_of(self._anchors)
        scale, misfit = depth_ratio(depths_of(self._anchors), depths_of(guesses))
        if not misfit < MAX_DEPTH_MISFIT:
            raise ViewError(LOST)
        distance, angle_rad = Similarity.between(old, new, scale).misfit(old, new)
        if angle_rad > MAX_MISFIT_RAD or distance > MAX_PLACE_MISFIT * np.nanmedian(depths_of(self._anchors)[0]):
            raise ViewError(LOST)
        # The chain's scale drifts and a measured one jitters, so each window goes half way to the measured one.
        return Similarity.between(old, new, scale if math.isnan(measured_scale) else math.sqrt(scale * measured_scale))


def _with_intrinsics(guess: View, given: View) -> View:
    """The given intrinsics, unless they are unknown or far from the network's, as a cropped photo's EXIF is."""
    agree = abs(given.intrinsics[0][0] - guess.intrinsics[0, 0]) < MAX_FOCAL_MISFIT * guess.intrinsics[0, 0]
    return replace(guess, intrinsics=given.intrinsics) if agree else guess
