"""The appearance model's opinion of the objects' crops."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from weakref import WeakKeyDictionary

import numpy as np
from scipy.special import softmax

from group3d.jpeg import decoded
from group3d.memory.records import CropRecord
from group3d.models.protocols import AppearanceModel
from group3d.types import Array, Crop, Opinion
from group3d.vocabulary.catalogue import BACKGROUND, CATALOGUE
from group3d.vocabulary.words import plain_name

LISTED_PRIOR = 8.0  # of a name that the segmenter is asked for, against 1 for the rest of the catalogue
WANTED_PRIOR = 25.0  # of one that the user gave
TEMPERATURE = 2.0  # the model is surer of a small, masked crop than it has reason to be
KEPT_NAMES = 24
CLEAR_PROBABILITY = 0.1
_BATCH = 8


class Appearance:
    """Embeds a crop once, and weighs its names again whenever the list of names changes."""

    def __init__(self, model: AppearanceModel, may_rename: bool) -> None:
        self._model, self._may_rename = model, may_rename
        self._given: WeakKeyDictionary[Crop, Opinion] = WeakKeyDictionary()
        """The map hears of these only later."""
        self._priors: Mapping[str, float] = {}
        self._names: list[str] = []

    def judge(
        self, records: Sequence[CropRecord], priors: Mapping[str, float], budget: int | None
    ) -> list[tuple[Crop, Opinion]]:
        """New opinions, with at most `budget` new embeddings. `priors` weigh names against the catalogue's 1."""
        if not records:
            return []
        self._use(priors)
        held = {record.crop: self._given.get(record.crop, record.opinion) for record in records}
        embedded = {crop: opinion for crop, opinion in held.items() if opinion and opinion.model == self._model.name}
        embeddings = {crop: opinion.embedding for crop, opinion in embedded.items() if opinion.key != self._key}
        new = list(islice((crop for crop in held if crop not in embedded), budget))
        embeddings.update(zip(new, self._embed(new), strict=True))
        opinions = [(crop, self._opinion(embedding)) for crop, embedding in embeddings.items()]
        self._given.update(opinions)
        return opinions

    def unclear(self, records: Sequence[CropRecord]) -> Iterator[Crop]:
        """Those for which no name of the list stands out."""
        for record in records:
            opinion = self._given.get(record.crop, record.opinion)
            if opinion and max(opinion.names.values(), default=0) < CLEAR_PROBABILITY:
                yield record.crop

    def _use(self, priors: Mapping[str, float]) -> None:
        if priors != self._priors or not self._names:
            weights = dict.fromkeys(CATALOGUE, 1.0) | dict.fromkeys(BACKGROUND, LISTED_PRIOR) | dict(priors)
            self._vectors = self._model.logit_scale / TEMPERATURE * self._model.embed_names(list(weights))
            self._log_priors = np.log(list(weights.values()))
            names, self._name_of = np.unique([plain_name(name, priors) for name in weights], return_inverse=True)
            self._names = names.tolist()
            grounds = self._model.name, self._may_rename, TEMPERATURE, sorted(weights.items())
            self._key = zlib.crc32(ascii(grounds).encode())
            self._priors = priors

    def _embed(self, crops: list[Crop]) -> Iterable[Array]:
        for start in range(0, len(crops), _BATCH):
            batch = crops[start : start + _BATCH]
            vectors = self._model.embed_images(
                [decoded(crop.jpeg) for crop in batch], [crop.coverage for crop in batch]
            )
            yield from vectors.astype(np.float16)

    def _opinion(self, embedding: Array) -> Opinion:
        shares = softmax(self._vectors @ embedding.astype(np.float32) + self._log_priors)
        shares = np.bincount(self._name_of, shares)
        names = {self._names[index]: round(float(shares[index]), 4) for index in np.argsort(-shares)[:KEPT_NAMES]}
        asked = [name for name in names if name in self._priors]
        return Opinion(self._model.name, embedding, self._key, names, asked, self._may_rename)
