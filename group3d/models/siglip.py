"""SigLIP or CLIP: crops and names as vectors in one space."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import safe_open
from torch import Tensor
from torch.nn import functional
from transformers import AutoImageProcessor, AutoModel

from group3d.errors import ConfigError
from group3d.models.loading import Runtime, load_tokenizer, pretrained
from group3d.types import Array

SHIPPED_VECTORS = Path(__file__).with_name("name_vectors.safetensors")
"""Of the catalogue for the default model, which would take two cores minutes. scripts/name_vectors.py writes it."""
OUTSIDE_WEIGHT = 0.02
_KINDS = ("siglip", "clip")
_BATCH = 16


def _shipped_vectors(model: str) -> dict[str, Array]:
    with safe_open(SHIPPED_VECTORS, "numpy") as file:
        is_for_model = file.metadata()["model"] == model
        names, vectors = json.loads(file.metadata()["names"]), file.get_tensor("vectors").astype(np.float32)
    return dict(zip(names, vectors, strict=True)) if is_for_model else {}


class Siglip:
    def __init__(self, name: str, runtime: Runtime) -> None:
        self.name, self._runtime = name, runtime
        # As stored, so that the text tower, which is most of the file, is read only when a new name comes.
        self._model = runtime.model(AutoModel, name, dtype="auto")
        if (kind := self._model.config.model_type) not in _KINDS:
            raise ConfigError(f"the appearance_model {name} is a {kind} model; use SigLIP or CLIP of a fixed size")
        self._model.vision_model.to(runtime.dtype)
        self._head: Any = None
        if kind == "clip":
            self._model.visual_projection.to(runtime.dtype)
        else:
            self._head, self._model.vision_model.use_head = self._model.vision_model.head, False
        self._processor = pretrained(AutoImageProcessor, name)
        self.logit_scale = float(self._model.logit_scale.exp())
        self._vectors = _shipped_vectors(name)

    @cached_property
    def _tokenizer(self) -> Any:
        return load_tokenizer(self.name)

    @torch.inference_mode()
    def embed_images(self, images: Sequence[Array], coverages: Sequence[Array]) -> Array:
        side, processor = self._model.config.vision_config.image_size, self._processor
        mean, std = processor.image_mean, processor.image_std
        pixels = torch.cat([self._runtime.pixels(rgb, (side, side), mean, std, "bicubic") for rgb in images])
        output = self._model.get_image_features(pixels)
        if self._head is None:
            pooled = output.pooler_output
        else:  # one by one, as torch would copy the head's weights for each token of a batch
            pooled = torch.stack(list(map(self._pool_within, output.last_hidden_state, coverages)))
        return functional.normalize(pooled.float()).cpu().numpy()

    def _pool_within(self, tokens: Tensor, coverage: Array) -> Tensor:
        """SigLIP's attention pooling, held to the mask: a chair at a table is a chair, yet is seen in its context."""
        shares = functional.adaptive_avg_pool2d(torch.tensor(coverage)[None] / 255, math.isqrt(len(tokens)))
        bias, head = (shares.flatten(1) + OUTSIDE_WEIGHT).log().to(tokens), self._head
        pooled = head.attention(head.probe[0], tokens, tokens, attn_mask=bias)[0][0]
        return pooled + head.mlp(head.layernorm(pooled))

    def embed_names(self, names: Sequence[str]) -> Array:
        missing = [name for name in dict.fromkeys(names) if name not in self._vectors]
        for start in range(0, len(missing), _BATCH):
            batch = missing[start : start + _BATCH]
            self._vectors.update(zip(batch, self.encode_names(batch), strict=True))
        return np.array([self._vectors[name] for name in names])

    @torch.inference_mode()
    def encode_names(self, names: Sequence[str]) -> Array:
        prompts = [f"a photo of a {name}." for name in names]
        longest = self._model.config.text_config.max_position_embeddings  # SigLIP pools the last place, padded or not
        tokens = self._tokenizer(
            prompts, padding="max_length", truncation=True, max_length=longest, return_tensors="pt"
        )
        pooled = self._model.get_text_features(**tokens.to(self._runtime.device)).pooler_output
        return functional.normalize(pooled.float()).cpu().numpy()
