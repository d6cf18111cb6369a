"""The torch device and the threads that a Config asks for."""

from __future__ import annotations

import re
import warnings
from functools import cache

import cv2
import torch

from group3d.errors import ConfigError, first_line


@cache
def _cuda_failure(name: str) -> str:
    """Why this GPU cannot be used, if so. torch also lists one for which it has no kernels, so one is tried."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the error says the same
            torch.ones(1, device=name).add(1).item()
    except (RuntimeError, AssertionError) as error:
        return first_line(error).partition(". ")[0]
    return ""


def resolve_device(name: str) -> torch.device:
    if not re.fullmatch(r"auto|cpu|cuda(:\d{1,2})?", name):
        raise ConfigError(f"setting device cannot be {name!r}: use auto, cpu, cuda or cuda:N")
    if name == "auto":
        return torch.device("cpu" if _cuda_failure("cuda") else "cuda")
    if name != "cpu" and (cause := _cuda_failure(name)):
        raise ConfigError(
            f"torch {torch.__version__} cannot use {name}: {cause}; see docs/install.md, or use device cpu"
        )
    return torch.device(name)


def limit_threads(threads: int) -> None:
    """For the whole process. 0 leaves the libraries' own choice."""
    if threads:
        torch.set_num_threads(threads)
        cv2.setNumThreads(threads)


def describe_device(name: str) -> str:
    """The device and why it was taken, for the log."""
    device = resolve_device(name)
    if device.type == "cuda":
        return f"running on {device} ({torch.cuda.get_device_name(device)})"
    if name == "cpu":
        return "running on the CPU, as set"
    return f"running on the CPU, as torch {torch.__version__} can use no GPU: {_cuda_failure('cuda')}"
