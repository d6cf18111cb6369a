"""Reading format version 1: arrays and JSON in one safetensors file."""

from __future__ import annotations

import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter
from safetensors import safe_open

from group3d.memory.records import FragmentRecord, KeyframeRecord
from group3d.snapshot import ObjectGeometry
from group3d.store.contents import MapContents, Summary, require
from group3d.types import Array, SceneObject, new_run


def checksum(document: str, arrays: dict[str, Array]) -> str:
    crc = zlib.crc32(document.encode())
    for name in sorted(arrays):
        crc = zlib.crc32(arrays[name].ravel().data, crc)
    return f"{crc:08x}"


def read_version1(path: Path) -> MapContents:
    with safe_open(path, "np") as file:
        metadata = file.metadata() or {}
        require((metadata.get("format"), metadata.get("version")) == ("group3d-map", "1"), "it is no Group3D map")
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    require(checksum(metadata["document"], arrays) == metadata["crc32"], "its checksum is wrong")
    document = json.loads(metadata["document"])
    summary = Summary(**document, origin_m=arrays["keyframes.origin_m"].tolist())
    # Our method's scores were no probabilities then, so its objects are merged anew. Their ids are in the fragments.
    is_current = document["objects"] is not None and summary.settings.get("method") == "paper"
    objects = _objects(document["objects"], arrays) if is_current else None
    return MapContents(summary, objects, _keyframes(document, arrays), _fragments(arrays))


def _split(pool: Array, lengths: Array) -> list[Array]:
    require((lengths >= 0).all() and lengths.sum() == len(pool), "its arrays do not add up")
    return np.split(pool, lengths.cumsum())[:-1]


def _columns(arrays: dict[str, Array], table: str, names: str) -> list[Any]:
    return [arrays[f"{table}.{name}"].tolist() for name in names.split()]


def _objects(rows: Any, arrays: dict[str, Array]) -> list[tuple[SceneObject, ObjectGeometry]]:
    viewpoints_m = _split(arrays["objects.viewpoints_m"], arrays["objects.viewpoint_count"])
    geometry = map(ObjectGeometry, arrays["objects.points_m"], viewpoints_m, arrays["objects.floor_m"].tolist())
    return list(zip(TypeAdapter(list[SceneObject]).validate_python(rows), geometry, strict=True))


def _images(arrays: dict[str, Array], pool: str, shapes: str) -> list[Array]:
    shape = arrays[f"keyframes.{shapes}"]
    parts = zip(_split(arrays[f"keyframes.{pool}"], shape.prod(1)), shape, strict=True)
    return [pixels.reshape(*size, *pixels.shape[1:]) for pixels, size in parts]


def _keyframes(document: dict[str, Any], arrays: dict[str, Array]) -> Iterator[KeyframeRecord]:
    """That version knew no runs, so all are put into one."""
    run, names = new_run(), (map(str, document["view_names"]), map(str, document["cameras"]))
    matrices = arrays["keyframes.map_T_camera"].reshape(-1, 4, 4), arrays["keyframes.intrinsics"].reshape(-1, 3, 3)
    images = _images(arrays, "depth_mm", "depth_shape"), _images(arrays, "thumbnail_rgb", "thumbnail_shape")
    rows = zip(*names, *_columns(arrays, "keyframes", "stamp_ns confidence"), *matrices, *images, strict=True)
    for index, row in enumerate(rows):
        yield KeyframeRecord(index, run, *row)


def _fragments(arrays: dict[str, Array]) -> Iterator[FragmentRecord]:
    import cv2  # a query reads no fragment, and need not wait for it

    columns = _columns(arrays, "fragments", "keyframe label score confidence object_id first_seen_ns mask_address")
    samples = _split(arrays["fragments.samples"].reshape(-1, 3), arrays["fragments.sample_count"])
    for index, (*head, (offset, bit), own_samples) in enumerate(zip(*columns, samples, strict=True)):
        height, width = arrays["keyframes.depth_shape"][head[0]].tolist()
        require(offset >= 0 and 0 <= bit < 8, "a mask lies outside the file")
        mask = (arrays["fragments.mask_bits"][offset : offset + height * width].reshape(height, width) >> bit) & 1
        left, top, columns_wide, rows_high = cv2.boundingRect(mask.astype(np.uint8))
        window = mask[top : top + rows_high, left : left + columns_wide]
        yield FragmentRecord._make((index, *head, top, left, window, own_samples))
