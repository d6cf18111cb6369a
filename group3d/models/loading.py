"""Loading pretrained models by hub name or folder, and preparing images for them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional

from group3d.config import Config
from group3d.device import limit_threads, resolve_device
from group3d.errors import ModelError, first_line
from group3d.models.hub import model_folder
from group3d.models.packed_linear import pack_linears
from group3d.types import Array

_CPU_INFO = Path("/proc/cpuinfo")


def _cpu_has(word: str) -> bool:
    return _CPU_INFO.exists() and word in _CPU_INFO.read_text()


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    dtype: torch.dtype
    halves_weights: bool = False
    """An LLM computes in fp32 but keeps its weights in bf16, which halves its memory."""

    @classmethod
    def of(cls, config: Config) -> Runtime:
        limit_threads(config.threads)
        device = resolve_device(config.device)
        # Emulated bf16 is slower than fp32.
        native = torch.cuda.get_device_capability(device)[0] >= 8 if device.type == "cuda" else _cpu_has("avx512_bf16")
        reduced = config.precision == "bf16" or (config.precision == "auto" and native)
        return cls(device, torch.bfloat16 if reduced else torch.float32, config.precision == "auto" and not native)

    def model(self, kind: Any, name: str, without: str | None = None, **options: Any) -> Any:
        """Safetensors only: no pickle is ever opened. The part named `without` is never read."""
        model = pretrained(kind, name, use_safetensors=True, **{"dtype": self.dtype, **options})
        for path in [path for path, _ in model.named_modules() if path.rpartition(".")[2] == without]:
            model.set_submodule(path, nn.Identity())
        try:
            return model.to(self.device).eval().requires_grad_(False)
        except torch.OutOfMemoryError:
            raise ModelError(f"{name} does not fit on {self.device}; use profile light or device cpu") from None

    def pixels(
        self, rgb: Array, shape: tuple[int, int], mean: Sequence[float], std: Sequence[float], mode: str = "bilinear"
    ) -> Tensor:
        """The image resized and normalised on the device: 1 x 3 x height x width."""
        image = torch.from_numpy(rgb.copy()).to(self.device).permute(2, 0, 1)[None].float()
        image = functional.interpolate(image, shape, mode=mode, antialias=True).clamp(0, 255)  # as Pillow does it
        shift, scale = 255 * image.new_tensor([mean, std])[..., None, None]
        return ((image - shift) / scale).to(self.dtype).contiguous()

    def settle(self, model: nn.Module) -> None:
        """Lay the weights out for this CPU, and let go of their file, all of which counts as memory while in use."""
        if self.device.type != "cpu":
            return
        if _cpu_has("AuthenticAMD") and _cpu_has("avx2") and torch.backends.mkldnn.is_available():
            pack_linears(model, (torch.float32, torch.bfloat16) if _cpu_has("avx512_bf16") else (torch.float32,))
        for weights in model.parameters():
            weights.data = weights.data.clone()
        for module in model.modules():
            for name, buffer in module.named_buffers(recurse=False):  # one may be a view, which holds on to its base
                setattr(module, name, buffer.clone())


def quieten() -> None:
    """No bars or notes from transformers for loading from disk. Downloads keep their bars."""
    transformers.logging.set_verbosity_error()
    transformers.logging.set_tqdm_hook(lambda bar, arguments, options: bar(*arguments, **options | {"disable": True}))


def pretrained(kind: Any, name: str, **options: Any) -> Any:
    """`kind.from_pretrained`, with errors that say what to do."""
    folder = model_folder(name)
    try:
        return kind.from_pretrained(str(folder), trust_remote_code=False, **options)
    except Exception as error:
        raise ModelError(f"cannot load {name}: {first_line(error)}; check the files in {folder}") from error


def load_tokenizer(name: str) -> Any:
    tokenizer = pretrained(transformers.AutoTokenizer, name)
    require_vocabulary(tokenizer, name)
    return tokenizer


def require_vocabulary(tokenizer: Any, name: str) -> None:
    """Without its files transformers makes an empty tokenizer, to which all names are the same."""
    if len(tokenizer) <= len({*tokenizer.all_special_tokens, *tokenizer.get_added_vocab()}):
        raise ModelError(f"{name} lacks its tokenizer's files; copy the whole model, or run `group3d download`")
