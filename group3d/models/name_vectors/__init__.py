"""Names' text embeddings, kept on disk so that a text tower is loaded only for a name that is new."""

from __future__ import annotations

import contextlib
import json
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
from huggingface_hub import constants
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from group3d.errors import InputError
from group3d.files import replacing
from group3d.models.hub import model_folder
from group3d.types import Array

MAX_CACHED = 8_192
Encoder = Callable[[Sequence[str]], Array]


def shipped_file(model: str) -> Path:
    """Only the default models have one. scripts/name_vectors.py writes them."""
    return Path(__file__).with_name(f"{model.replace('/', '--')}.safetensors")


def read_vectors(path: Path) -> dict[str, Array]:
    """None from a missing or damaged file, as they can be computed again."""
    with contextlib.suppress(OSError, SafetensorError), safe_open(path, "numpy") as file:
        return dict(zip(json.loads(file.metadata()["names"]), file.get_tensor("vectors"), strict=True))
    return {}


def write_vectors(path: Path, vectors: Mapping[str, Array]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as partial:
        table = np.array(list(vectors.values()), np.float16)
        partial.write_bytes(save({"vectors": table}, {"names": json.dumps(list(vectors))}))


def _cache_file(model: str) -> Path | None:
    """One for each revision. A model in the user's folder has none, as it may be trained further."""
    if Path(model).expanduser().is_dir():
        return None
    return Path(constants.HF_ASSETS_CACHE, "group3d", f"{model_folder(model).name}.safetensors")


class NameVectors:
    """All are rounded as in the files, so that a result does not depend on the cache."""

    def __init__(self, model: str, encode: Encoder) -> None:
        self._encode, self._file, self._lock = encode, _cache_file(model), threading.Lock()
        self._computed = read_vectors(self._file) if self._file else {}
        self._vectors = self._computed | read_vectors(shipped_file(model))

    def __call__(self, names: Sequence[str]) -> Array:
        with self._lock:
            if missing := [name for name in dict.fromkeys(names) if name not in self._vectors]:
                self._add(dict(zip(missing, self._encode(missing).astype(np.float16), strict=True)))
            return np.array([self._vectors[name] for name in names], np.float32)

    def _add(self, vectors: dict[str, Array]) -> None:
        self._vectors |= vectors
        self._computed = dict(list((self._computed | vectors).items())[-MAX_CACHED:])
        if self._file:
            with contextlib.suppress(OSError, InputError):  # a robot's disk may be read-only
                write_vectors(self._file, self._computed)
