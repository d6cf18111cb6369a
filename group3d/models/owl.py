"""OWL-ViT and OWLv2 as box finders. An image's boxes can be scored for a new name without the backbone."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import box_convert
from transformers import AutoModelForZeroShotObjectDetection
from transformers.image_utils import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD

from group3d.models.loading import Runtime, load_tokenizer
from group3d.types import Array


class Owl:
    """Holds the model, and each name's text embedding once it was computed."""

    min_score = 0.15
    revisits_per_view = 32

    def __init__(self, name: str, runtime: Runtime) -> None:
        self._runtime = runtime
        # Scores near the threshold are sensitive to rounding, so only the image backbone is reduced.
        self._model = runtime.model(AutoModelForZeroShotObjectDetection, name, dtype=torch.float32)
        self._clip: Any = getattr(self._model, self._model.config.model_type)
        self._clip.vision_model.to(runtime.dtype)
        self._tokenizer = load_tokenizer(name)
        self._embeddings: dict[str, Tensor] = {}

    @torch.inference_mode()
    def embed(self, names: Sequence[str]) -> Tensor:
        """Unit vectors, one for each name."""
        if missing := [name for name in dict.fromkeys(names) if name not in self._embeddings]:
            longest = self._model.config.text_config.max_position_embeddings
            prompts = [f"a photo of a {name}" for name in missing]
            tokens = self._tokenizer(prompts, padding=True, truncation=True, max_length=longest, return_tensors="pt")
            pooled = self._clip.text_model(**tokens.to(self._runtime.device)).pooler_output
            self._embeddings.update(zip(missing, functional.normalize(self._clip.text_projection(pooled)), strict=True))
        return torch.stack([self._embeddings[name] for name in names])

    @torch.inference_mode()
    def open(self, rgb: Array) -> OwlBoxes:
        model, (height, width) = self._model, rgb.shape[:2]
        if model.config.model_type == "owlv2":  # trained on images padded to a square
            rgb = np.pad(rgb, ((0, max(0, width - height)), (0, max(0, height - width)), (0, 0)))
        size = model.config.vision_config.image_size
        # Bicubic, as in training: enlarged bilinearly, a small image loses two thirds of every score.
        pixels = self._runtime.pixels(rgb, (size, size), OPENAI_CLIP_MEAN, OPENAI_CLIP_STD, "bicubic")
        backbone = self._clip.vision_model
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
        return self.boxes, ((self.embeddings.float() @ self.owl.embed(names).T + self.shift) * self.scale).sigmoid()
