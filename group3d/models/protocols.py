"""The seams at which a model can be swapped."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

from group3d.types import Array, Mask


class Proposer(Protocol):
    def propose(self, rgb: Array, close_up: bool) -> list[str]:
        """Normalised names of things in the image, or of the one thing that a close-up shows."""


class EncodedImage(Protocol):
    """One image, as a segmenter holds it."""

    def segment(self, names: Sequence[str]) -> list[Mask]:
        """The masks for these names. A later call brings further names; a mask that fits one of them better than
        its earlier name comes again, and says which it `replaces`."""


class OpenEndedImage(EncodedImage, Protocol):
    def segment_rest(self, names: Sequence[str]) -> list[Mask]:
        """Masks for these names, of things that have none yet. A thousand names cost almost nothing."""


Frame = EncodedImage  # the name under which it was released


class Segmenter(Protocol):
    revisits_per_view: int
    """How many earlier frames can be asked for a new name in about the time of one new frame."""

    def open(self, rgb: Array) -> EncodedImage: ...


class AppearanceModel(Protocol):
    name: str
    logit_scale: float
    """Turns a cosine into a logit."""

    def embed_images(self, images: Sequence[Array], coverages: Sequence[Array]) -> Array:
        """A unit vector for the part of each image that its coverage, a coarse mask from 0 to 255, marks."""

    def embed_names(self, names: Sequence[str]) -> Array: ...


class Grouper(Protocol):
    def group(self, names: Sequence[str]) -> list[list[str]]:
        """Disjoint groups of names that could denote one physical object."""


class Chat(Protocol):
    """A multimodal LLM."""

    capable: bool
    """Large enough to follow a schema and to group names."""

    def ask(self, prompt: str, rgb: Array | None, schema: dict[str, Any], max_tokens: int) -> str: ...
