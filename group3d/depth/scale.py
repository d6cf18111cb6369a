"""Bringing estimated depth to the scale of depth that is known."""

from __future__ import annotations

from collections.abc import Sequence

import cv2
import numpy as np

from group3d.types import Array

MIN_PIXELS = 50
AGREEMENT = 0.08  # depths within this share of each other agree
_SAMPLES = 2000
_TRIALS = 64


def resampled(depth: Array, shape: tuple[int, ...]) -> Array:
    return cv2.resize(np.asarray(depth, np.float32), shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)


def depth_ratio(known: Sequence[Array], estimated: Sequence[Array]) -> tuple[float, float]:
    """The factor from the estimated images to the known ones, and the typical relative misfit. NaN if too few."""
    with np.errstate(all="ignore"):
        logs = [
            np.log(resampled(a, b.shape)[::2, ::2] / b[::2, ::2]).ravel() for a, b in zip(known, estimated, strict=True)
        ]
    ratios = np.concatenate([np.zeros(0), *logs])
    if len(ratios := ratios[np.isfinite(ratios)]) < MIN_PIXELS:
        return np.nan, np.nan
    middle = np.median(ratios)
    return float(np.exp(middle)), float(np.median(np.abs(ratios - middle)))


def _line(x: Array, y: Array) -> tuple[float, float, float]:
    """The rising line with the most points near it, and their share."""
    a, b = np.random.default_rng(0).integers(len(x), size=(2, _TRIALS))
    slopes = (y[a] - y[b]) / np.where(x[a] == x[b], np.inf, x[a] - x[b])
    near = np.abs((slopes[:, None] * (x - x[a, None]) + y[a, None]) / y - 1) < AGREEMENT
    inliers = near[(near.sum(1) * (slopes > 0)).argmax()]
    for _ in range(3):
        slope, shift = np.linalg.lstsq((np.c_[x, np.ones_like(x)] / y[:, None])[inliers], np.ones(inliers.sum()), None)[
            0
        ]
        inliers = np.abs((slope * x + shift) / y - 1) < AGREEMENT
    return slope, shift, float(inliers.mean()) * (slope > 0)


def fit_scale_and_shift(prediction: Array, known_m: Array) -> tuple[Array, float]:
    """A network's output as metres, and the share of the known pixels that agree with it.

    Networks predict depth or its inverse, up to scale and shift. The one that rises with the known depth is taken.
    """
    x, y_m = resampled(prediction, known_m.shape).ravel(), known_m.ravel()
    usable = np.flatnonzero(np.isfinite(x) & (y_m > 0))
    if len(usable) < MIN_PIXELS:
        return np.full_like(prediction, np.nan), 0.0
    usable = usable[:: -(-len(usable) // _SAMPLES)]
    unit = float(np.abs(x[usable]).max()) or 1.0
    x, y_m = x[usable].astype(float) / unit, y_m[usable].astype(float)
    (slope, shift, share), power = max(((_line(x, y_m**p), p) for p in (1, -1)), key=lambda fit: fit[0][2])
    fitted = (slope * prediction / unit + shift).astype(np.float32)
    depth_m = np.where(fitted > 0, fitted, np.float32("nan")) ** power
    # A line says little far outside the depths that it was fitted on.
    low_m, high_m = np.percentile(y_m, (2, 98))
    return np.where((depth_m > low_m / 2) & (depth_m < 1.5 * high_m), depth_m, np.float32("nan")), share
