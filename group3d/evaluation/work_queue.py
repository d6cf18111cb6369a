"""The processes that `torchrun` started, or one alone, sharing out a list of jobs."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any, TypeVar

import torch

T = TypeVar("T")
_PATIENCE = timedelta(days=7)  # torchrun ends all processes when one dies, so only a slow one is waited for


class WorkQueue:
    def __init__(self) -> None:
        self.rank, self.size = 0, 1
        distributed: Any = torch.distributed  # it exports its stores only where it was built with them
        store = distributed.HashStore()
        if "TORCHELASTIC_RUN_ID" in os.environ:
            store, self.rank, self.size = next(distributed.rendezvous("env://", timeout=_PATIENCE))
        # The store may outlive a restart.
        self._store = distributed.PrefixStore(f"group3d/{os.environ.get('TORCHELASTIC_RESTART_COUNT')}", store)

    @staticmethod
    def device(wanted: str) -> str:
        """A GPU of its own for each process of a machine, as far as they go round."""
        if wanted in ("auto", "cuda") and "LOCAL_RANK" in os.environ and (gpus := torch.cuda.device_count()):
            return f"cuda:{int(os.environ['LOCAL_RANK']) % gpus}"
        return wanted

    def share(self, jobs: Sequence[T]) -> Iterator[T]:
        """The next job that no process has taken. All must give the same list."""
        while (taken := self._store.add("taken", 1)) <= len(jobs):
            yield jobs[taken - 1]

    def gather(self, failures: dict[str, str]) -> dict[str, str]:
        """Wait for all processes, and return what all have found. Call it once."""
        self._store.set(f"findings/{self.rank}", json.dumps(failures))
        parts = [json.loads(self._store.get(f"findings/{rank}")) for rank in range(self.size)]
        return {key: value for part in parts for key, value in part.items()}
