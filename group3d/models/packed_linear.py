"""Linear layers on oneDNN, with their weights laid out for it once. On AMD's CPUs torch's own are slower."""

from __future__ import annotations

from collections.abc import Collection

import torch
from torch import Tensor, nn


class PackedLinear(nn.Module):
    """The operators are those that `torch.compile` would emit, after minutes and with a compiler."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self._weight = torch.ops.mkldnn._reorder_linear_weight(linear.weight.data)
        self._bias = None if linear.bias is None else linear.bias.data.clone()

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(inputs, self._weight, self._bias, "none", [], "")


def pack_linears(model: nn.Module, dtypes: Collection[torch.dtype]) -> None:
    """Those of these types. Their `weight` is gone afterwards."""
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if type(child) is nn.Linear and child.weight.dtype in dtypes:
                setattr(parent, name, PackedLinear(child))
