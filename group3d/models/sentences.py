"""A sentence encoder, for queries that are no plain name."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from cachetools import LRUCache

from group3d.types import Array

_CACHED = 8_192
_BATCH = 64


class SentenceEncoder:
    """Mean-pooled, as sentence-transformers models are. It is loaded on first use, and small enough for the CPU."""

    def __init__(self, name: str) -> None:
        self._name, self._lock = name, threading.Lock()
        self._loaded: tuple[Any, Any] | None = None
        self._vectors: LRUCache[str, Array] = LRUCache(_CACHED)

    def __call__(self, texts: Sequence[str]) -> Array:
        with self._lock:
            vectors = {text: self._vectors[text] for text in texts if text in self._vectors}
            missing = sorted(set(texts) - vectors.keys(), key=lambda text: (len(text), text))
            for start in range(0, len(missing), _BATCH):
                batch = missing[start : start + _BATCH]
                vectors.update(zip(batch, self._encode(batch), strict=True))
            self._vectors.update({text: vectors[text] for text in missing})
        return np.array([vectors[text] for text in texts])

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
