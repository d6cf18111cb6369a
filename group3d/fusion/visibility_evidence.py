"""What all keyframes, detecting or not, show of an object and of the space behind it.

Each object has probe points, and each keyframe adds to their counts, so a new view costs one look.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import torch

from group3d.fusion.shapes import Shape
from group3d.fusion.visibility import look, views_of
from group3d.geometry.box_fitting import rotated
from group3d.geometry.voxels import on_device
from group3d.memory.keyframes import Keyframes
from group3d.types import Array

SURFACE_PROBES = 32
VISIBLE_SHARE = 0.4
VACANT_SHARE = 0.6
MIN_VACANT_VIEWS = 3
STEP_M = 0.08
STEPS = 10
MIN_OPEN_STEPS = 3
OPEN_SHARE = 0.25
MAX_DEPTH_M = 1.0
MAX_DEPTH_PER_WIDTH = 2.0

# Lines of probes run back from the face that is away from the cameras. Each starts at a share of the face's
# width and height, plus metres sideways and up.
_WITHIN = [(across, up, 0.0, 0.0) for across in (0.2, 0.5, 0.8) for up in (0.2, 0.5, 0.8)]
_ABOVE = [(across, 1.0, 0.0, up_m) for across in (0.2, 0.5, 0.8) for up_m in (0.15, 0.4)]
_BESIDE = [(side > 0, up, side, up_m) for side in (-0.6, -0.2, 0.2, 0.6) for up, up_m in ((0.5, 0.0), (1.0, 0.25))]
_LINES = np.array(_WITHIN + _ABOVE + _BESIDE, float).T


@dataclass(eq=False)
class VisibilityEvidence:
    anchor_m: Array
    probes_m: Array
    sphere_m: Array
    back_axis: int
    back_side: int
    """The face away from the cameras, as indices into the shape's box."""
    facing_views: set[int] = field(default_factory=set)
    """Keyframes that face the object's place."""
    unoccluded_views: set[int] = field(default_factory=set)
    """Those of them from which it was not hidden."""
    vacant: set[int] = field(default_factory=set)
    """Those that saw through it."""
    counts: Array = field(default_factory=lambda: np.zeros((2, STEPS, _LINES.shape[1]), np.float32))
    """How often each probe behind the object was seen, and seen through."""

    def unoccluded_since_arrival(self, first_sighting: int) -> set[int]:
        """Views from before an object was put there are no evidence against it."""
        vacant = sorted(view for view in self.vacant if view < first_sighting)
        if len(vacant) < MIN_VACANT_VIEWS:
            return self.unoccluded_views
        return {view for view in self.unoccluded_views if view > vacant[-1]}

    def unseen_steps(self) -> int:
        """For how many steps no view has seen into the space right behind it."""
        seen, through = self.counts[..., : len(_WITHIN)]
        return int(((through > seen).mean(1) <= 1 / 3).cumprod().sum())

    def hidden_depth_m(self, shape: Shape) -> float:
        """How far an object of which only the front was seen must reach back to meet the wall.

        The room goes on above or beside it up to a wall, yet no view has seen into the space right behind it.
        """
        is_open = (self.counts[1, :, len(_WITHIN) :] > 0).mean(1) > OPEN_SHARE
        steps = int(is_open.argmin())
        if not MIN_OPEN_STEPS <= steps <= self.unseen_steps():
            return 0.0
        hidden_m, size_m = (steps + 1) * STEP_M, shape.box_m[1] - shape.box_m[0]
        depth_m, width_m = size_m[self.back_axis], size_m[1 - self.back_axis]
        return hidden_m if depth_m < hidden_m <= min(MAX_DEPTH_M, MAX_DEPTH_PER_WIDTH * width_m) - depth_m else 0.0


def place_probes(shapes: list[Shape], viewpoints_m: Array) -> list[VisibilityEvidence]:
    """`viewpoints_m` is where each shape was, on average, seen from."""
    each, box = np.arange(len(shapes)), np.array([shape.box_m for shape in shapes])
    anchors_m, yaw = np.array([shape.anchor_m for shape in shapes]), torch.tensor([shape.yaw for shape in shapes])
    size = box[:, 1] - box[:, 0]
    away = rotated(torch.from_numpy(anchors_m - viewpoints_m)[..., None], -yaw).numpy()[:, :2, 0] + box.mean(1)[:, :2]
    axis = (np.abs(away) * size[:, 1::-1]).argmax(1)  # the face that fills most of the cameras' view
    side = (away[each, axis] > 0).astype(int)
    across, up, across_m, up_m = _LINES
    behind = np.zeros((len(shapes), 3, STEPS, len(across)))
    back_m = box[each, side, axis, None] + (2 * side[:, None] - 1) * STEP_M * np.arange(1, STEPS + 1)
    behind[each, axis] = back_m[..., None]
    behind[each, 1 - axis] = (box[each, 0, 1 - axis, None] + across * size[each, 1 - axis, None] + across_m)[:, None]
    behind[:, 2] = (box[:, 0, 2:] + up * size[:, 2:] + up_m)[:, None]
    behind = rotated(torch.from_numpy(behind).flatten(2), yaw).numpy()
    placed = []
    for index, shape in enumerate(shapes):
        surface_m = shape.points_m[:, :: shape.points_m.shape[1] // SURFACE_PROBES]
        probes_m = np.concatenate([surface_m, behind[index]], 1, dtype=np.float32)
        sphere_m = np.append(shape.anchor_m + shape.extent_m.mean(0), np.linalg.norm(size[index]) / 2 + 0.2)
        placed.append(VisibilityEvidence(shape.anchor_m, probes_m, sphere_m, int(axis[index]), int(side[index])))
    return placed


def observe(places: list[VisibilityEvidence], candidates: Array, keyframes: Keyframes, max_depth_m: float) -> None:
    """Add to each of `places` what the keyframes `candidates` show of it."""
    if not places:
        return
    owners, views = views_of(keyframes, candidates, np.array([place.sphere_m for place in places]), max_depth_m)
    if not len(owners):
        return
    probes_m = on_device(np.array([place.probes_m for place in places]), keyframes.depth_mm.tensor)
    sight = look(keyframes, views, owners, np.array([place.anchor_m for place in places]), probes_m)
    verdicts = torch.stack([sight.seen, sight.through], 1).float()
    counts = verdicts.new_zeros((len(places), *verdicts.shape[1:])).index_add_(0, on_device(owners, verdicts), verdicts)
    seen, through = verdicts[:, :, :SURFACE_PROBES].sum(2).cpu().numpy().T
    visible = seen + through >= VISIBLE_SHARE * SURFACE_PROBES
    vacant = visible & (through >= VACANT_SHARE * (seen + through))
    bounds = owners.searchsorted(np.arange(len(places) + 1)).tolist()
    for place, count, start, end in zip(places, counts.cpu().numpy(), bounds, bounds[1:], strict=False):
        place.counts += count[:, SURFACE_PROBES:].reshape(place.counts.shape)
        place.facing_views.update(views[start:end].tolist())
        place.unoccluded_views.update(views[start:end][visible[start:end]].tolist())
        place.vacant.update(views[start:end][vacant[start:end]].tolist())
