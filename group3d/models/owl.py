"""OWL-ViT and OWLv2 as box finders. An image's boxes can be scored for a new name without the backbone."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import box_convert
from transformers import AutoModelForZeroShotObjectDetection
from transformers.image_utils import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD

from group3d.models.loading import Runtime, load_tokenizer
from group3d.models.name_vectors import NameVectors
from group3d.types import Array

_BATCH = 64
_KEPT_TABLES = 4  # every view is asked for the same two lists


class Owl:
    min_score = 0.15
    revisits_per_view = 32

    def __init__(self, name: str, runtime: Runtime) -> None:
        self._name, self._runtime = name, runtime
        # Scores near the threshold are sensitive to rounding, so only the image backbone is reduced.
        self._model = runtime.model(AutoModelForZeroShotObjectDetection, name, "text_model", dtype=torch.float32)
        self._backbone: Any = getattr(self._model, self._model.config.model_type).vision_model.to(runtime.dtype)
        runtime.settle(self._model)
        self._tokenizer = load_tokenizer(name)
        self.embed_names = NameVectors(name, self.encode_names)
        self.name_table = lru_cache(_KEPT_TABLES)(self._name_table)

    def _name_table(self, names: tuple[str, ...]) -> Tensor:
        return torch.from_numpy(self.embed_names(names)).to(self._runtime.device)

    @torch.inference_mode()
    def encode_names(self, names: Sequence[str]) -> Array:
        """Unit vectors, from the text tower."""
        model = self._runtime.model(
            AutoModelForZeroShotObjectDetection, self._name, "vision_model", dtype=torch.float32
        )
        clip, longest = getattr(model, model.config.model_type), model.config.text_config.max_position_embeddings
        prompts, pooled = [f"a photo of a {name}" for name in names], []
        for start in range(0, len(prompts), _BATCH):
            batch = prompts[start : start + _BATCH]
            tokens = self._tokenizer(batch, padding=True, truncation=True, max_length=longest, return_tensors="pt")
            pooled.append(clip.text_model(**tokens.to(self._runtime.device)).pooler_output)
        return functional.normalize(clip.text_projection(torch.cat(pooled))).cpu().numpy()

    @torch.inference_mode()
    def open(self, rgb: Array) -> OwlBoxes:
        model, (height, width) = self._model, rgb.shape[:2]
        if model.config.model_type == "owlv2":  # trained on images padded to a square
            rgb = np.pad(rgb, ((0, max(0, width - height)), (0, max(0, height - width)), (0, 0)))
        size = model.config.vision_config.image_size
        # Bicubic, as in training: enlarged bilinearly, a small image loses two thirds of every score.
        pixels = self._runtime.pixels(rgb, (size, size), OPENAI_CLIP_MEAN, OPENAI_CLIP_STD, "bicubic")
        backbone = self._backbone
        tokens = backbone.post_layernorm(backbone(pixel_values=pixels).last_hidden_state).float()
        features = model.layer_norm(tokens[:, 1:] * tokens[:, :1])
        boxes = box_convert(model.box_predictor(features, features)[0], "cxcywh", "xyxy")
        boxes *= boxes.new_tensor([rgb.shape[1] / width, rgb.shape[0] / height] * 2)
        head, features = model.class_head, features[0]
        scale = functional.elu(head.logit_scale(features)) + 1
        embeddings = functional.normalize(head.dense0(features)).half()
        return OwlBoxes(self, boxes.clamp(0, 1), embeddings, head.logit_shift(features), scale)


@dataclass(frozen=True)
class OwlBoxes:
    owl: Owl
    boxes: Tensor
    embeddings: Tensor
    shift: Tensor
    scale: Tensor

    def find(self, names: Sequence[str]) -> tuple[Tensor, Tensor]:
        vectors = self.owl.name_table(tuple(names))
        return self.boxes, ((self.embeddings.float() @ vectors.T + self.shift) * self.scale).sigmoid()
