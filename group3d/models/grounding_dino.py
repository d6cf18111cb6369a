"""Grounding DINO as a box finder."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torchvision.ops import box_convert
from transformers import AutoModelForZeroShotObjectDetection
from transformers.image_utils import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

from group3d.models.loading import Runtime, load_tokenizer
from group3d.types import Array

_SHORT_SIDE, _LONG_SIDE = 800, 1333


class GroundingDino:
    min_score = 0.35
    revisits_per_view = 1

    def __init__(self, name: str, runtime: Runtime) -> None:
        self._runtime = Runtime(runtime.device, torch.float32)  # deformable attention needs exact sample positions
        self._model = self._runtime.model(AutoModelForZeroShotObjectDetection, name)
        self._tokenizer = load_tokenizer(name)

    def open(self, rgb: Array) -> DinoBoxes:
        return DinoBoxes(self, rgb)

    @torch.inference_mode()
    def find(self, rgb: Array, names: Sequence[str]) -> tuple[Tensor, Tensor]:
        scale = min(_SHORT_SIDE / min(rgb.shape[:2]), _LONG_SIDE / max(rgb.shape[:2]))
        shape = round(scale * rgb.shape[0]), round(scale * rgb.shape[1])
        pixels = self._runtime.pixels(rgb, shape, IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)
        boxes, scores = [], []
        for ids, spans in self._prompts(names):
            output = self._model(pixel_values=pixels, input_ids=torch.tensor([ids], device=pixels.device))
            by_token = output.logits[0].sigmoid()
            boxes.append(box_convert(output.pred_boxes[0], "cxcywh", "xyxy").clamp(0, 1))
            scores.append(torch.stack([by_token[:, span].mean(1) for span in spans], 1))
        return torch.cat(boxes), torch.block_diag(*scores)  # type: ignore[no-untyped-call]

    def _prompts(self, names: Sequence[str]) -> Iterator[tuple[list[int], list[slice]]]:
        """`[CLS] name . name . [SEP]` within the model's length, with each name's place in it."""
        tokenizer, longest = self._tokenizer, self._model.config.max_text_len
        stop = tokenizer.convert_tokens_to_ids(".")
        plain = [name.replace(".", " ").replace("?", " ") for name in names]  # these two end a phrase
        ids, spans = [tokenizer.cls_token_id], list[slice]()
        for tokens in tokenizer(plain, add_special_tokens=False, split_special_tokens=True)["input_ids"]:
            tokens = tokens[: longest - 3] or [tokenizer.unk_token_id]
            if len(ids) + len(tokens) + 2 > longest:
                yield [*ids, tokenizer.sep_token_id], spans
                ids, spans = [tokenizer.cls_token_id], []
            spans.append(slice(len(ids), len(ids) + len(tokens)))
            ids += [*tokens, stop]
        yield [*ids, tokenizer.sep_token_id], spans


@dataclass(frozen=True)
class DinoBoxes:
    """Text and image are fused early, so nothing but the image is worth keeping."""

    dino: GroundingDino
    rgb: Array

    def find(self, names: Sequence[str]) -> tuple[Tensor, Tensor]:
        return self.dino.find(self.rgb, names)
