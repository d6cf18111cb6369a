"""Append-only arrays whose appends cost the same however long they are."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from group3d.types import Array


class AppendOnlyTensor:
    """A tensor that grows along its first dimension."""

    def __init__(self, dtype: torch.dtype, *row_shape: int, device: torch.device | str = "cpu") -> None:
        self._length = 0
        self._adopt(torch.empty((0, *row_shape), dtype=dtype, device=device))

    def _adopt(self, storage: Tensor) -> None:
        self._storage = storage
        self._host: Any = storage.numpy() if storage.is_cpu else None  # NumPy indexes several times faster

    def __len__(self) -> int:
        return self._length

    def extend(self, rows: Tensor | Array) -> int:
        """Append `rows` and return the index of the first."""
        start, end = self._length, self._length + len(rows)
        if end > self._storage.shape[0]:
            storage = self._storage.new_empty((2 * end, *self._storage.shape[1:]))
            storage[:start] = self._storage[:start]
            self._adopt(storage)
        if self._host is None or isinstance(rows, Tensor):
            self._storage[start:end] = torch.as_tensor(rows)
        else:
            self._host[start:end] = rows
        self._length = end
        return start

    def rows(self, start: int, count: int) -> Array:
        """On the host. It may be no copy."""
        rows = slice(start, start + count)
        return self._storage[rows].cpu().numpy() if self._host is None else self._host[rows]

    @property
    def tensor(self) -> Tensor:
        return self._storage[: self._length]

    @property
    def array(self) -> Array:
        """The same memory for NumPy. Only for those on the host."""
        return self._host[: self._length]
