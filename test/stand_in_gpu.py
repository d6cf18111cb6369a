"""A strict stand-in for a CUDA device. It computes on the CPU, refuses what CUDA refuses, and counts the waits.

It shows misplaced tensors. It says nothing about CUDA's kernels, their rounding or their speed.
"""

from collections import Counter

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

CUDA = torch.device("cuda", 0)
READS = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "equal", "allclose"}
SIZED_BY_DATA = {"nonzero", "unique", "unique_consecutive", "bincount", "masked_select", "repeat_interleave", "nms"}
MAY_MIX = {"copy_", "_has_compatible_shallow_copy_type", "_parse_to", "type_as", "expand_as", "view_as"}


def tensors_in(value):
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, dict):
        value = list(value.values())
    return [tensor for each in value for tensor in tensors_in(each)] if isinstance(value, list | tuple) else []


def is_on_gpu(tensor):
    return getattr(tensor, "is_on_stand_in", False)


def names_gpu(value):
    return isinstance(value, str | torch.device) and str(value).startswith("cuda")


def placed(result, on_gpu):
    for tensor in tensors_in(result):
        tensor.is_on_stand_in = on_gpu
    return result


class StandInGpu(TorchFunctionMode):
    """While it is entered, on this thread, `cuda` is a device."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()
        """Of `uploads`, and of `waits`: downloads, and whatever else makes the host wait for the device."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        name, options = function.__name__, dict(options or {})
        if name in ("__get__", "__set__"):
            return self._property(function, *arguments)
        if name in ("to", "cpu") and not any(str(each) == "meta" for each in arguments if not tensors_in(each)):
            return self._move(*arguments, *["cpu"] * (name == "cpu"), **options)
        inputs = tensors_in([arguments, options])
        on_gpu = any(map(is_on_gpu, inputs))
        if name in MAY_MIX:
            return (
                placed(function(*arguments, **options), is_on_gpu(arguments[0]))
                if on_gpu
                else function(*arguments, **options)
            )
        if options.get("device") is not None:
            if on_gpu := names_gpu(options["device"]):
                options["device"] = "cpu"
            self.counts["uploads"] += on_gpu and name in ("tensor", "as_tensor")
            result = function(*arguments, **options)
            return placed(result.clone() if any(result is each for each in inputs) else result, on_gpu)
        if on_gpu:
            self._check(name, arguments, inputs)
        return placed(function(*arguments, **options), on_gpu)

    def _check(self, name, arguments, inputs):
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        on_host = [tensor for tensor in inputs if tensor.dim() and not is_on_gpu(tensor)]
        if name in ("__getitem__", "__setitem__") and is_on_gpu(arguments[0]):
            indices = tensors_in(arguments[1])
            if name == "__setitem__" and indices and any(tensor is arguments[2] for tensor in on_host):
                raise RuntimeError("expected the values on cuda:0, but found them on the cpu")
            self.counts["uploads"] += len(on_host)
            self.counts["waits"] += any(index.dtype == torch.bool and is_on_gpu(index) for index in indices)
        elif name == "__setitem__" and not tensors_in(arguments[1]):  # a copy into a slice
            self.counts["waits"] += 1
        elif on_host:
            raise RuntimeError(f"{name} expected all tensors to be on the same device, but found cuda:0 and cpu")
        self.counts["uploads"] += name == "new_tensor"
        self.counts["waits"] += name in READS | SIZED_BY_DATA

    def _property(self, function, tensor, *value):
        name = function.__self__.__name__
        if is_on_gpu(tensor) and name in ("device", "is_cuda", "is_cpu"):
            return {"device": CUDA, "is_cuda": True, "is_cpu": False}[name]
        if name == "data" and value:
            placed(tensor, is_on_gpu(value[0]))
        return placed(function(tensor, *value), is_on_gpu(tensor))

    def _move(self, tensor, *arguments, **options):
        on_gpu, dtype = is_on_gpu(tensor), tensor.dtype
        for target in (*arguments, *options.values()):
            if isinstance(target, Tensor):
                on_gpu, dtype = is_on_gpu(target), target.dtype
            elif isinstance(target, torch.dtype):
                dtype = target
            elif isinstance(target, str | torch.device):
                on_gpu = names_gpu(target)
        if moves := on_gpu != is_on_gpu(tensor):
            self.counts["uploads" if on_gpu else "waits"] += 1
        return placed(tensor.to(dtype, copy=moves), on_gpu)
