"""Multi-view stereo: depth for a posed keyframe from its neighbours, with no weights."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
import torch
from torch import Tensor

from group3d.depth.stereo.bundle import adjusted
from group3d.depth.stereo.matching_image import MatchingImage
from group3d.depth.stereo.neighbours import PosedView
from group3d.depth.stereo.semiglobal import best_planes, pooled
from group3d.depth.stereo.sweep import Pair
from group3d.errors import ViewError
from group3d.geometry.voxels import on_device
from group3d.types import Array, View

PLANES = 40
PARTNERS = 4
MIN_LEAD = 0.15
FULL_LEAD = 0.8
MIN_CORRELATION = 0.5
MIN_PARALLAX_PX = 4.0
FULL_PARALLAX_PX = 25.0
MIN_COVERAGE = 0.25  # of the textured cells; wrong poses match about a tenth by chance
SPECKLE_CELLS = 20
MAX_CONFIDENCE = 0.9  # 1 is a sensor's
_UNRELATED = 0.15  # correlation below this says only that the neighbour does not see the point
_FARTHEST_PER_M = 0.04
_TEXTURE_VARIANCE = 25.0

NO_PARALLAX = (
    "there is no parallax: the camera only turned or stood still, or no nearby view shows the same things; "
    "move it slowly sideways, or give depth"
)
NO_MATCH = (
    "the image does not match its neighbours where their poses say it should, or shows no parallax or texture; "
    "check that the poses are the optical frame's, in metres and in step with the images"
)


def stereo(key: PosedView, neighbours: Sequence[PosedView], device: torch.device) -> View:
    """The keyframe's view with depth and confidence, or ViewError."""
    view = key.lazy_view.read()
    if not neighbours:
        raise ViewError(NO_PARALLAX)
    matching_image = MatchingImage.of(view, key.world_T_camera)
    others = [frame.matching_image for frame in neighbours if frame.matching_image]
    if not others:
        raise ViewError("its neighbours cannot be read, so there is no parallax; replace the images around it")
    if not (others := [other for other in others if not _is_repeat(matching_image, other)]):
        raise ViewError("there is no parallax: the pose moves and the image stays the same; check the camera's driver")
    others, corner_inverse_depths = adjusted(matching_image, others)
    if not others:
        raise ViewError(NO_MATCH)
    planes = torch.linspace(_FARTHEST_PER_M, _nearest_per_m(corner_inverse_depths), PLANES, device=device)
    depth_m, confidence = _match(matching_image, others[:PARTNERS], planes)
    if _coverage(matching_image, depth_m) < MIN_COVERAGE:
        raise ViewError(NO_MATCH)
    return replace(view, depth_m=depth_m, confidence=confidence, world_T_camera=key.world_T_camera)


def _is_repeat(key: MatchingImage, other: MatchingImage) -> bool:
    if key.grey.shape != other.grey.shape:
        return False
    return bool(cv2.norm(key.levelled, other.levelled) < 0.2 * cv2.norm(key.levelled - key.levelled.mean()))


def _coverage(key: MatchingImage, depth_m: Array) -> float:
    grey = cv2.resize(key.grey, depth_m.shape[::-1], interpolation=cv2.INTER_AREA)
    variance = cv2.blur(grey * grey, (3, 3)) - cv2.blur(grey, (3, 3)) ** 2
    textured = variance >= min(_TEXTURE_VARIANCE, float(np.percentile(variance, 90)))
    return float(np.isfinite(depth_m[textured]).mean())


def _nearest_per_m(corner_inverse_depths: Array) -> float:
    """The nearest things are the hardest to track, so the sweep starts well in front of the corners."""
    if len(corner_inverse_depths) < 10:
        return 1.5
    return float(np.clip(1.5 * np.percentile(corner_inverse_depths, 95), 0.9, 5))


def _match(key: MatchingImage, others: Sequence[MatchingImage], planes: Tensor) -> tuple[Array, Array]:
    colours = cv2.resize(key.rgb, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    shape = colours.shape[:2]
    pairs = [Pair(key, other, planes) for other in others]
    scores = [pair.correlation(planes) for pair in pairs]
    cost = torch.zeros_like(scores[0])
    for score in scores:
        cost.addcmul_(score.clamp_(min=_UNRELATED), score, value=-0.5 / len(scores) ** 0.5)
    plane, lead = best_planes(pooled(cost.view(*shape, -1)), on_device(colours, planes).float())
    inverse_depth = planes[0] + plane * (planes[1] - planes[0])
    around = (plane.floor().long()[:, None] + torch.arange(2, device=plane.device)).clamp_(0, len(planes) - 1)
    parallaxes_px = [
        _confirmed_parallax_px(pair, other, inverse_depth, lead, score.gather(1, around).amax(1).view(*shape, 1))
        for pair, other, score in zip(pairs, others, scores, strict=True)
    ]
    parallax_px = torch.stack(parallaxes_px).square().sum(0).sqrt()
    valid = (lead > MIN_LEAD) & (parallax_px > MIN_PARALLAX_PX)
    confidence = MAX_CONFIDENCE * (lead / FULL_LEAD).clamp(max=1) * (parallax_px / FULL_PARALLAX_PX).clamp(max=1)
    results = torch.stack([plane.where(valid, -9), 1 / inverse_depth, confidence]).view(3, *shape).cpu().numpy()
    kept = cv2.filterSpeckles((8 * results[0]).astype(np.int16), -72, SPECKLE_CELLS, 8)[0] >= 0
    return np.where(kept, results[1], np.float32("nan")), results[2] * kept


def _confirmed_parallax_px(
    pair: Pair, other: MatchingImage, inverse_depth: Tensor, lead: Tensor, score: Tensor
) -> Tensor:
    """The cross-view check. A neighbour confirms a depth that looks right to it, unless a surer cell lands on the
    same spot of its image from another depth. Zero where it does not."""
    pixels = pair.pixels(inverse_depth)
    parallax_px = torch.hypot(*(pixels - pair.pixels(torch.zeros_like(inverse_depth))))
    height, width = other.grey.shape
    spot = (pixels[1].clamp(0, height - 1) // 2 * width + pixels[0].clamp(0, width - 1) // 2).long()
    blank = lead.new_zeros(height * width)
    surest = lead >= blank.scatter_reduce(0, spot, lead, "amax")[spot]
    claimed = blank.scatter_reduce(0, spot, inverse_depth * surest, "amax")[spot]
    unrivalled = (claimed / inverse_depth - 1).abs() * parallax_px < 3
    return parallax_px * (unrivalled & (pooled(score).flatten() > MIN_CORRELATION))
