"""The values that cross the library's boundary. Metres, radians, world z up, optical camera frame."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from group3d.errors import InputError, ViewError
from group3d.labels import normalize_label

Array = NDArray[Any]
Vector3 = tuple[float, float, float]
COVERAGE_SIDE = 28


@dataclass(frozen=True, eq=False)
class View:
    """One image. The map needs its depth and pose; where they are None, `group3d.depth` can estimate them."""

    name: str
    stamp_ns: int
    rgb: Array
    """H x W x 3 uint8, undistorted."""
    depth_m: Array | None
    """Float depth along z over the field of view of `rgb`, at any resolution. NaN where missing."""
    intrinsics: Array
    """The 3 x 3 camera matrix of `rgb`."""
    world_T_camera: Array | None
    """4 x 4, from the optical frame (z forward, x right, y down) to the world."""
    confidence: Array | None = None
    """For estimated depth, how far each of its pixels can be trusted, in [0, 1]. None for a sensor's."""
    frame: str = "map"
    """The world frame of its pose."""
    camera: str = ""
    run: int = 0
    """A stretch with one clock and one localisation. 0 is the map's own, which is new each time that it is opened."""


def new_run() -> int:
    """A run's id is random, as maps of different days and robots may meet."""
    return 1 + secrets.randbits(62)


@dataclass(frozen=True, eq=False)
class LazyView:
    """A view that is not decoded yet, with all that is needed to decide whether it ever will be."""

    name: str
    stamp_ns: int
    world_T_camera: Array | None
    has_depth: bool
    read: Callable[[], View]
    """Decodes it, on any thread, or raises ViewError."""
    role: Literal["keyframe", "support", "undecided"] = "keyframe"
    """`support` only helps to estimate depth or poses. `undecided` becomes a keyframe by motion, once it has a pose."""
    frame: str = "map"
    camera: str = ""
    run: int = 0

    @classmethod
    def of(cls, view: View) -> LazyView:
        known = view.name, view.stamp_ns, view.world_T_camera, view.depth_m is not None
        return cls(*known, lambda: view, "keyframe", view.frame, view.camera, view.run)

    def decode(self) -> View:
        """What `read` gives, with its frame, camera and run."""
        return replace(self.read(), frame=self.frame, camera=self.camera, run=self.run)


@dataclass(frozen=True)
class SkippedView:
    """A keyframe that cannot be used. It travels with the others, to be counted and reported where they are."""

    name: str
    cause: str
    role: Literal["keyframe"] = "keyframe"

    def decode(self) -> View:
        raise ViewError(self.cause)


@dataclass(frozen=True, eq=False)
class Crop:
    """A small photo of what one mask shows."""

    jpeg: bytes
    coverage: Array
    """How much of each cell of a square grid over it the mask covers, from 0 to 255."""
    quality: int


@dataclass(frozen=True, eq=False)
class Opinion:
    """What the appearance model made of a crop."""

    model: str
    embedding: Array
    key: int
    """Tells the list of names that it chose from."""
    names: Mapping[str, float]
    """The likeliest, each with its probability."""
    asked: Sequence[str]
    """Those of them that the user or a starter list gave."""
    may_rename: bool
    """False under a closed list of labels."""


class Mask:
    """One 2D detection. `pixels` covers the whole image, at any resolution; only its bounding box is stored.

    `replaces` is an earlier mask of the same view with the same pixels, to which this one gives a better name.
    """

    __slots__ = ("_bits", "_columns", "label", "left", "photo", "replaces", "score", "shape", "top")

    def __init__(self, label: str, score: float, pixels: Array, replaces: Mask | None = None) -> None:
        self.replaces = replaces
        self.photo: Crop | None = None
        pixels = np.asarray(pixels, dtype=bool)
        self.label, self.score, self.shape = normalize_label(label), float(score), pixels.shape
        if pixels.ndim != 2 or not pixels.size:
            raise InputError(f"the mask of {label!r} has shape {pixels.shape}; expected height x width")
        if not self.label or not 0 <= self.score <= 1:
            raise InputError(f"a mask has label {label!r} and score {score}; expected a name and a score in [0, 1]")
        rows, columns = np.flatnonzero(pixels.any(1)), np.flatnonzero(pixels.any(0))
        top, bottom, left, right = (rows[0], rows[-1] + 1, columns[0], columns[-1] + 1) if len(rows) else (0, 0, 0, 0)
        self.top = int(top)
        self.left = int(left)
        self._bits, self._columns = np.packbits(pixels[top:bottom, left:right], 1), int(right - left)

    @property
    def crop(self) -> Array:
        """Within its bounding box."""
        return np.unpackbits(self._bits, 1, self._columns).view(bool)

    @property
    def pixels(self) -> Array:
        pixels = np.zeros(self.shape, bool)
        pixels[self.top : self.top + len(self._bits), self.left : self.left + self._columns] = self.crop
        return pixels

    def __repr__(self) -> str:
        return f"Mask({self.label!r}, {self.score:.2f}, {int(self.crop.sum())} pixels)"


@dataclass(frozen=True)
class SceneObject:
    """One object of the map, with the fields of `objects.json`."""

    id: int
    label: str
    score: float
    labels: Mapping[str, float]
    """The score of every name it was seen under, best first."""
    center: Vector3
    size: Vector3
    yaw: float
    """`center`, `size` and `yaw` are the upright oriented box."""
    min: Vector3
    max: Vector3
    """`min` and `max` are the object's own axis-aligned extent."""
    views: int
    first_seen_ns: int
    last_seen_ns: int
    """The stamps of the first and the last view that detected it."""
