"""A multimodal LLM in this process, through transformers: SmolVLM2, Qwen3-VL and their like."""

from __future__ import annotations

import gc
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn
from transformers import AutoModelForImageTextToText, AutoProcessor

from group3d.models.loading import Runtime, pretrained, require_vocabulary
from group3d.models.replies import finished_part
from group3d.types import Array

CAPABLE_PARAMETERS = 3e9
_PARTS = 4


class _HalfWeights(nn.Module):
    """A linear layer that stores bf16 and takes fp32."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = linear.weight, linear.bias

    def forward(self, inputs: Tensor) -> Tensor:
        # For one token the time goes into reading the weights, so bf16 is fast even where it is emulated.
        dtype = torch.bfloat16 if inputs.numel() == inputs.shape[-1] else torch.float32
        outputs = nn.functional.linear(inputs.to(dtype), self.weight.to(dtype)).float()
        return outputs if self.bias is None else outputs + self.bias


def _in_bf16(name: str, runtime: Runtime) -> Any:
    """A weights file is mapped, and what was read of it counts as memory until it is closed. So convert it in parts."""
    model = runtime.model(AutoModelForImageTextToText, name, dtype="auto")
    wide = [(key, weights) for key, weights in model.named_parameters() if weights.dtype != torch.bfloat16]
    for part in range(_PARTS * bool(wide)):
        source = runtime.model(AutoModelForImageTextToText, name, dtype="auto")
        for key, weights in wide[part::_PARTS]:
            weights.data = source.get_parameter(key).data.bfloat16()
        del source
    return model


def _compute_in_fp32(model: nn.Module) -> None:
    for module in list(model.modules()):
        if not isinstance(module, nn.Linear):
            for name, weights in module.named_parameters(recurse=False):
                setattr(module, name, nn.Parameter(weights.float(), requires_grad=False))
        for name, child in module.named_children():
            if isinstance(child, nn.Linear):
                setattr(module, name, _HalfWeights(child))


def _loaded(name: str, runtime: Runtime) -> Any:
    if runtime.device.type != "cpu" or not (runtime.halves_weights or runtime.dtype == torch.bfloat16):
        return runtime.model(AutoModelForImageTextToText, name)
    model = _in_bf16(name, runtime)
    if runtime.halves_weights:
        _compute_in_fp32(model)
    return model


class LocalChat:
    """On the CPU its weights are read for the first question, and again after `free`."""

    def __init__(self, name: str, runtime: Runtime) -> None:
        self._name, self._runtime = name, runtime
        self._processor = pretrained(AutoProcessor, name)
        require_vocabulary(self._processor.tokenizer, name)
        self._model: Any = None if runtime.device.type == "cpu" else _loaded(name, runtime)
        mapped = self._model or runtime.model(AutoModelForImageTextToText, name, dtype="auto")  # a bad file fails now
        self.capable = mapped.num_parameters() >= CAPABLE_PARAMETERS
        images = self._processor.image_processor
        if getattr(images, "do_image_splitting", False):  # seventeen tiles cost far more and name no more
            images.do_image_splitting, images.size = False, images.max_image_size

    def free(self) -> bool:
        """Returns whether it was loaded."""
        if not self._model:
            return False
        self._model = None
        gc.collect()
        return True

    def ask(self, prompt: str, rgb: Array | None, schema: dict[str, Any], max_tokens: int) -> str:
        self._model = self._model or _loaded(self._name, self._runtime)
        images = [] if rgb is None else [{"type": "image", "image": Image.fromarray(rgb)}]
        messages = [{"role": "user", "content": [*images, {"type": "text", "text": prompt}]}]
        inputs = self._processor.apply_chat_template(
            messages, add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt"
        ).to(self._runtime.device, self._runtime.dtype)
        with torch.inference_mode():
            tokens = self._model.generate(**inputs, max_new_tokens=max_tokens, do_sample=False)
        reply = tokens[0, inputs["input_ids"].shape[1] :]
        text: str = self._processor.decode(reply, skip_special_tokens=True)
        if len(reply) < max_tokens:
            return text
        return finished_part(text, "set proposer to a model that does not reason, such as an Instruct one")
