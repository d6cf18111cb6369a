"""The memories to and from one versioned file: arrays and JSON in safetensors. docs/map-format.md describes it."""

from __future__ import annotations

import json
import zlib
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from pydantic import BaseModel, Field
from safetensors import SafetensorError, safe_open

from group3d.errors import InputError, first_line
from group3d.files import replacing
from group3d.memory.records import FragmentRecords, KeyframeRecords, ObjectRecords
from group3d.store.backups import back_up
from group3d.types import Array, SceneObject

VERSION = 1
_FORMAT = "group3d-map"
_TABLES: dict[str, Any] = {"keyframes": KeyframeRecords, "fragments": FragmentRecords, "objects": ObjectRecords}
_ARRAYS = {f"{table}.{f.name}": f.metadata for table, kind in _TABLES.items() for f in fields(kind) if f.metadata}
_TYPE_CODES = {"float64": "F64", "int64": "I64", "int16": "I16", "uint8": "U8"}


class Summary(BaseModel):
    """All of a map that is no array."""

    frame: str
    settings: dict[str, Any]
    next_id: int = Field(ge=1, lt=2**32)
    names: list[str]
    wanted: list[str]
    groups: list[list[str]]
    objects: list[SceneObject] | None
    """None if the map had changed since its last update."""
    unfinished: bool = False


class _Document(Summary):
    view_names: list[str]
    cameras: list[str]


@dataclass(frozen=True, eq=False)
class MapRecords:
    summary: Summary
    keyframes: KeyframeRecords
    fragments: FragmentRecords
    objects: ObjectRecords


def _checksum(document: str, arrays: dict[str, Array]) -> str:
    crc = zlib.crc32(document.encode())
    for name in sorted(arrays):
        crc = zlib.crc32(arrays[name].ravel().data, crc)
    return f"{crc:08x}"


def write_map(path: Path, records: MapRecords, keep_earlier: bool) -> Path | None:
    """Returns the backup of the earlier map, if one was made."""
    backup = back_up(path) if check_replaceable(path) and keep_earlier else None
    views = {"view_names": records.keyframes.names, "cameras": records.keyframes.cameras}
    document = json.dumps(records.summary.model_dump() | views)
    arrays = {name: getattr(getattr(records, name.split(".")[0]), name.split(".")[1]) for name in _ARRAYS}
    metadata = {"format": _FORMAT, "version": str(VERSION), "document": document, "crc32": _checksum(document, arrays)}
    with replacing(path) as partial, partial.open("wb") as file:
        _write_safetensors(file, arrays, metadata)
    return backup


def _write_safetensors(file: BinaryIO, arrays: dict[str, Array], metadata: dict[str, str]) -> None:
    """The library's writers either copy the whole map in memory or leave their own litter after a kill."""
    header: dict[str, Any] = {"__metadata__": metadata}
    ordered, end = sorted(arrays.items(), key=lambda item: -item[1].itemsize), 0
    for name, array in ordered:
        start, end = end, end + array.nbytes
        header[name] = {"dtype": _TYPE_CODES[array.dtype.name], "shape": array.shape, "data_offsets": (start, end)}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    file.writelines([len(text).to_bytes(8, "little"), text, *(array.ravel().data for _, array in ordered)])


def check_replaceable(path: Path) -> bool:
    """Whether it holds keyframes. A damaged map may yet be rescued, and a newer one holds more than we would write."""
    try:
        return bool(path.exists() and path.stat().st_size and read_map(path).keyframes.names)
    except (InputError, OSError) as error:
        raise InputError(f"{str(error).split(';')[0]}; it is not overwritten, so move it away first") from None


def read_map(path: Path) -> MapRecords:
    if not path.is_file():
        raise InputError(f"there is no map file {path}; give a map.g3d")
    try:
        with safe_open(path, "np") as file:
            metadata = file.metadata() or {}
            _require(metadata.get("format") == _FORMAT, "it is no Group3D map")
            if (version := int(metadata["version"])) > VERSION:
                raise InputError(f"{path} has format version {version}, newer than {VERSION}; upgrade Group3D")
            _require(version == VERSION, f"there is no format version {version}")
            arrays = {name: file.get_tensor(name) for name in _ARRAYS}
        _require(_checksum(metadata["document"], arrays) == metadata["crc32"], "its checksum is wrong")
        return _records(_Document(**json.loads(metadata["document"])), arrays)
    except InputError:
        raise
    except (OSError, SafetensorError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged or no map ({first_line(error, 120)}); restore it from a copy") from None


def _require(condition: object, otherwise: str) -> None:
    if not condition:
        raise ValueError(otherwise)


def _records(document: _Document, arrays: dict[str, Array]) -> MapRecords:
    lengths = {"K": len(document.view_names), "O": len(document.objects or ())}
    for name, spec in _ARRAYS.items():
        array = arrays[name]
        shape = [lengths.setdefault(n, got) if isinstance(n, str) else n for n, got in zip(spec["shape"], array.shape)]  # noqa: B905
        fits = array.dtype == spec["dtype"] and array.ndim == len(spec["shape"]) and list(array.shape) == shape
        finite = array.dtype.kind != "f" or name == "objects.floor_m" or np.isfinite(array).all()
        _require(fits and finite, f"{name} is malformed")
    keyframes, fragments, objects = (
        {name.split(".")[1]: array for name, array in arrays.items() if name.startswith(table)} for table in _TABLES
    )
    views = KeyframeRecords(document.view_names, document.cameras, **keyframes)
    records = MapRecords(document, views, FragmentRecords(**fragments), ObjectRecords(**objects))
    _check_references(records)
    return records


def _check_references(records: MapRecords) -> None:
    """Every index must lead somewhere, whatever program wrote the file."""
    summary, keyframes, fragments = records.summary, records.keyframes, records.fragments

    def within(values: Array, low: int, end: int | Array) -> bool:
        return bool(((values >= low) & (values < end)).all())

    images = (keyframes.depth_shape, keyframes.depth_mm), (keyframes.thumbnail_shape, keyframes.thumbnail_rgb)
    for shape, pool in images:
        _require(within(shape, 2, 2**15) and shape.prod(1).sum() == len(pool), "its images do not add up")
    _require(len(keyframes.cameras) == len(keyframes.names), "its cameras do not add up")
    _require(np.linalg.det(keyframes.intrinsics).all(), "it has a singular camera matrix")
    _require(len(set(summary.names)) == len(summary.names), "it has a name twice")
    ends = len(keyframes.names), len(summary.names), summary.next_id
    for column, end in zip((fragments.keyframe, fragments.label, fragments.object_id), ends, strict=True):
        _require(within(column, 0, end), "a fragment points nowhere")
    counts, (offset, bit) = fragments.sample_count, fragments.mask_address.T
    _require(within(counts, 1, 2**30) and counts.sum() == len(fragments.samples), "its samples do not add up")
    room = len(fragments.mask_bits) - keyframes.depth_shape.prod(1)[fragments.keyframe]
    _require(within(offset, 0, room + 1) and within(bit, 0, 8), "a mask lies outside the file")
    counts, names = records.objects.viewpoint_count, set(summary.names)
    _require(
        within(counts, 1, 2**30) and counts.sum() == len(records.objects.viewpoints_m), "its objects do not add up"
    )
    _require(
        all(o.label in names and o.label in o.labels for o in summary.objects or ()), "an object has no known name"
    )
