"""SAM 3: one image encoding for each view, then its names in batches."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import Sam3Model
from transformers.image_utils import IMAGENET_STANDARD_MEAN, IMAGENET_STANDARD_STD
from transformers.modeling_outputs import BaseModelOutputWithPooling

from group3d.models.grounded_sam import to_pixels
from group3d.models.loading import Runtime, load_tokenizer
from group3d.types import Array, Mask

MIN_SCORE = 0.5
_BATCH_NAMES = 8
_TEXT_TOKENS = 32


class Sam3:
    revisits_per_view = 2

    def __init__(self, name: str, runtime: Runtime, min_score: float) -> None:
        self._runtime, self._min_score = runtime, min_score or MIN_SCORE
        self._model, self._tokenizer = runtime.model(Sam3Model, name), load_tokenizer(name)
        self._texts: dict[str, tuple[Tensor, Tensor]] = {}
        self._latest: tuple[Array, Any] | None = None

    def open(self, rgb: Array) -> Sam3Image:
        return Sam3Image(self, rgb)

    @torch.inference_mode()
    def segment(self, rgb: Array, names: Sequence[str]) -> list[Mask]:
        vision, masks = self._encode(rgb), list[Mask]()
        for start in range(0, len(names), _BATCH_NAMES):
            batch = names[start : start + _BATCH_NAMES]
            features, attention = map(torch.stack, zip(*map(self._text, batch), strict=True))
            levels = ("fpn_hidden_states", "fpn_position_encoding")
            shared = {key: tuple(level.expand(len(batch), -1, -1, -1) for level in vision[key]) for key in levels}
            output = self._model(
                vision_embeds=type(vision)(**shared),
                text_embeds=BaseModelOutputWithPooling(pooler_output=features),  # type: ignore[arg-type]
                attention_mask=attention,
            )
            scores = output.pred_logits.float().sigmoid() * output.presence_logits.float().sigmoid()
            name, query = torch.nonzero(scores > self._min_score, as_tuple=True)
            if len(name):
                pixels = to_pixels(output.pred_masks[name, query], rgb.shape)
                masks += map(Mask, [batch[index] for index in name.tolist()], scores[name, query].tolist(), pixels)
        return masks

    def _encode(self, rgb: Array) -> Any:
        """An encoding takes tens of megabytes, so only the latest image's is kept."""
        if self._latest is None or self._latest[0] is not rgb:
            size = self._model.config.vision_config.backbone_config.image_size
            pixels = self._runtime.pixels(rgb, (size, size), IMAGENET_STANDARD_MEAN, IMAGENET_STANDARD_STD)
            self._latest = rgb, self._model.get_vision_features(pixels)
        return self._latest[1]

    def _text(self, name: str) -> tuple[Tensor, Tensor]:
        if name not in self._texts:
            options = {"padding": "max_length", "truncation": True, "max_length": _TEXT_TOKENS, "return_tensors": "pt"}
            tokens = self._tokenizer([name], **options).to(self._runtime.device)
            features = self._model.get_text_features(tokens.input_ids, tokens.attention_mask).pooler_output
            self._texts[name] = features[0], tokens.attention_mask[0]
        return self._texts[name]


@dataclass(frozen=True)
class Sam3Image:
    sam: Sam3
    rgb: Array

    def segment(self, names: Sequence[str]) -> list[Mask]:
        return self.sam.segment(self.rgb, names)
