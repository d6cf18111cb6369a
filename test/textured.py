"""The rooms of boxes with a pattern on every surface, which stereo and odometry need."""

from dataclasses import replace
from functools import cache

import numpy as np
import rooms
from scipy.ndimage import map_coordinates

from group3d.depth.scale import resampled
from group3d.errors import ViewError
from group3d.geometry.camera import sample_points
from group3d.types import SkippedView

_NOISE = np.random.default_rng(0).random((64, 64, 64))


def render(pose, index=0, things=rooms.FURNITURE, width=240):
    view, masks = rooms.render(things, pose, str(index), width)
    points_m = np.moveaxis(sample_points(view, width, 100), -1, 0)
    pattern = sum(map_coordinates(_NOISE, points_m / size_m, order=1, mode="grid-wrap") for size_m in (0.05, 0.19)) / 2
    return replace(view, rgb=((view.rgb * 0.6 + 100) * pattern[..., None]).astype(np.uint8)), masks


@cache
def lap(count=72):
    """Views and masks from a circle round the furniture."""
    return [render(pose, index) for index, pose in enumerate(rooms.orbit(count))]


def depth_errors(view, truth):
    """Relative, for each pixel of the estimate. NaN where it has none."""
    return np.abs(view.depth_m / resampled(truth.depth_m, view.depth_m.shape) - 1)


def outcomes(reconstructor, lazy_views):
    """For each keyframe its view, or why it has none."""
    ready = [keyframe for lazy_view in lazy_views for keyframe in reconstructor.push(lazy_view)] + reconstructor.flush()
    results = []
    for lazy_view in ready:
        if not isinstance(lazy_view, SkippedView):
            assert lazy_view.role == "keyframe" and lazy_view.has_depth and lazy_view.world_T_camera is not None
        try:
            results.append(lazy_view.decode())
        except ViewError as error:
            results.append(str(error))
    return results
