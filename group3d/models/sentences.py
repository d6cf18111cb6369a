"""A sentence encoder, for queries that are no plain name."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import numpy as np

from group3d.types import Array

_CACHED = 8_192
_BATCH = 64


class SentenceEncoder:
    """Mean-pooled, as sentence-transformers models are. It is loaded on first use, and small enough for the CPU."""

    def __init__(self, name: str) -> None:
        self._name, self._lock = name, threading.Lock()
        self._loaded: tuple[Any, Any] | None = None
        self._vectors: OrderedDict[str, Array] = OrderedDict()

    def __call__(self, texts: Sequence[str]) -> Array:
        with self._lock:
            missing = sorted(set(texts) - self._vectors.keys(), key=lambda text: (len(text), text))
            for start in range(0, len(missing), _BATCH):
                batch = missing[start : start + _BATCH]
                self._vectors.update(zip(batch, self._encode(batch), strict=True))
            for text in texts:
                self._vectors.move_to_end(text)
            vectors = np.array([self._vectors[text] for text in texts])
            while len(self._vectors) > _CACHED:
                self._vectors.popitem(last=False)
            return vectors

    def _encode(self, texts: list[str]) -> Array:
        import torch
        from transformers import AutoModel

        from group3d.models.loading import Runtime, load_tokenizer, quieten

        if not self._loaded:
            quieten()
            runtime = Runtime(torch.device("cpu"), torch.float32)
            self._loaded = load_tokenizer(self._name), runtime.model(AutoModel, self._name)
        tokenizer, model = self._loaded
        tokens = tokenizer(texts, padding=True, truncation=True, max_length=64, return_tensors="pt")
        summed = (model(**tokens).last_hidden_state * tokens["attention_mask"][..., None]).sum(1)
        return torch.nn.functional.normalize(summed).numpy()
