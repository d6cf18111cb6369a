"""A multimodal LLM in this process, through transformers: SmolVLM2, Qwen3-VL and their like."""

from __future__ import annotations

from typing import Any

import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor

from group3d.models.loading import Runtime, pretrained
from group3d.types import Array

CAPABLE_PARAMETERS = 3e9


class LocalChat:
    def __init__(self, name: str, runtime: Runtime) -> None:
        self._runtime = runtime
        self._processor = pretrained(AutoProcessor, name)
        self._model = runtime.model(AutoModelForImageTextToText, name)
        self.capable = self._model.num_parameters() >= CAPABLE_PARAMETERS
        images = self._processor.image_processor
        if getattr(images, "do_image_splitting", False):  # seventeen tiles cost far more and name no more
            images.do_image_splitting, images.size = False, images.max_image_size

    @torch.inference_mode()
    def ask(self, prompt: str, rgb: Array | None, schema: dict[str, Any], max_tokens: int) -> str:
        images = [] if rgb is None else [{"type": "image", "image": Image.fromarray(rgb)}]
        messages = [{"role": "user", "content": [*images, {"type": "text", "text": prompt}]}]
        inputs = self._processor.apply_chat_template(
            messages, add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt"
        ).to(self._runtime.device, self._runtime.dtype)
        tokens = self._model.generate(**inputs, max_new_tokens=max_tokens, do_sample=False)
        reply = tokens[0, inputs["input_ids"].shape[1] :]
        text: str = self._processor.decode(reply, skip_special_tokens=True)
        # A reply that was cut off may end inside a name.
        return text.rpartition(",")[0] if len(reply) == max_tokens else text
