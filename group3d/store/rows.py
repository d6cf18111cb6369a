"""Records to and from the rows of format version 2. docs/map-format.md describes them."""

from __future__ import annotations

import json
import math
import struct
import zlib
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import Field, TypeAdapter

from group3d.memory.records import CropRecord, FragmentRecord, KeyframeRecord
from group3d.snapshot import ObjectGeometry
from group3d.store.contents import require
from group3d.types import COVERAGE_SIDE, Array, Crop, Opinion, SceneObject
from group3d.zstd import zstd

Row = Sequence[Any]
_SHAPE = struct.Struct("<3I")
_MAX_IMAGE_BYTES = 1 << 24
_OBJECT = TypeAdapter(SceneObject)
_OPINION = TypeAdapter(tuple[str, int, dict[str, Annotated[float, Field(ge=0, le=1)]], list[str], bool])


def checksum(row: Row) -> int:
    """SQLite would not notice a changed byte."""
    crc = 0
    for value in row:
        if isinstance(value, int | float):
            value = struct.pack("<q", value) if isinstance(value, int) else struct.pack("<d", value + 0.0)
        crc = zlib.crc32(value.encode() if isinstance(value, str) else value, crc)
    return crc


def _compressed(image: Array) -> bytes:
    """Lossless. Each pixel less its left neighbour, sorted into planes of bytes, is mostly runs of zeros."""
    deltas = np.atleast_3d(image).copy()
    deltas[:, 1:] -= np.atleast_3d(image)[:, :-1]
    planes = deltas.view(np.uint8).transpose(2, 0, 1)
    return _SHAPE.pack(*deltas.shape) + zstd.compress(planes.tobytes(), 1)


def _decompressed(blob: bytes, dtype: str, channels: int) -> Array:
    height, width, stored_channels = _SHAPE.unpack_from(blob)
    shape = channels * np.dtype(dtype).itemsize, height, width
    require(stored_channels == channels and math.prod(shape) <= _MAX_IMAGE_BYTES, "an image is malformed")
    content = zstd.ZstdDecompressor().decompress(blob[_SHAPE.size :], math.prod(shape))
    planes = np.frombuffer(content, np.uint8).reshape(shape)
    return np.stack(list(planes), 2).view(dtype).cumsum(1, dtype)


def floats(values: Any) -> bytes:
    return np.asarray(values, "<f8").tobytes()


def _matrix(blob: bytes, rows: int, columns: int) -> Array:
    return np.frombuffer(blob, "<f8").reshape(rows, columns)


def keyframe_row(keyframe: KeyframeRecord) -> Row:
    names = json.dumps(keyframe.name), json.dumps(keyframe.camera)  # a file's name need not be valid UTF-8
    matrices, position_m = (floats(keyframe.map_T_camera), floats(keyframe.intrinsics)), keyframe.map_T_camera[:3, 3]
    return keyframe.id, keyframe.run, *names, keyframe.stamp_ns, keyframe.confidence, *matrices, *position_m.tolist()


def keyframe_images_row(keyframe: KeyframeRecord) -> Row:
    return keyframe.id, _compressed(keyframe.depth_mm), _compressed(keyframe.thumbnail)


def keyframe_of(row: Row, images: Row) -> KeyframeRecord:
    own_id, run, name, camera, stamp_ns, confidence, pose, intrinsics, *_ = row
    head = own_id, int(run), str(json.loads(name)), str(json.loads(camera)), int(stamp_ns), float(confidence)
    depth_mm, thumbnail = _decompressed(images[1], "<i2", 1)[..., 0], _decompressed(images[2], "u1", 3)
    return KeyframeRecord(*head, _matrix(pose, 4, 4), _matrix(intrinsics, 3, 3), depth_mm, thumbnail)


def fragment_row(fragment: FragmentRecord) -> Row:
    return fragment[:-2]


def fragment_pixels_row(fragment: FragmentRecord) -> Row:
    return fragment.id, _compressed(fragment.mask), _compressed(fragment.samples[None])


def fragment_of(row: Row, pixels: Row) -> FragmentRecord:
    mask, samples = _decompressed(pixels[1], "u1", 1)[..., 0] & 1, _decompressed(pixels[2], "<i2", 3).reshape(-1, 3)
    return FragmentRecord._make((*row, mask, samples))


def crop_row(record: CropRecord) -> Row:
    head, opinion = (record.id, record.fragment_id, record.crop.quality), record.opinion
    if not opinion:
        return *head, "", b""
    text = json.dumps([opinion.model, opinion.key, opinion.names, opinion.asked, opinion.may_rename])
    return *head, text, opinion.embedding.astype("<f2").tobytes()


def crop_images_row(record: CropRecord) -> Row:
    return record.id, record.crop.jpeg, record.crop.coverage.tobytes()


def crop_of(row: Row, images: Row) -> CropRecord:
    (own_id, fragment_id, quality, text, embedding), (_, jpeg, coverage) = row, images
    crop = Crop(bytes(jpeg), np.frombuffer(coverage, np.uint8).reshape(COVERAGE_SIDE, COVERAGE_SIDE), int(quality))
    if not text:
        return CropRecord(own_id, fragment_id, crop, None)
    model, key, names, asked, may_rename = _OPINION.validate_python(json.loads(text))
    opinion = Opinion(model, np.frombuffer(embedding, "<f2"), key, names, asked, may_rename)
    return CropRecord(own_id, fragment_id, crop, opinion)


def object_row(item: SceneObject, geometry: ObjectGeometry) -> Row:
    places = geometry.points_m, geometry.viewpoints_m, geometry.floor_m  # as a REAL, NaN would become NULL
    return item.id, _OBJECT.dump_json(item).decode(), *map(floats, places)


def object_of(row: Row) -> tuple[SceneObject, ObjectGeometry]:
    _, text, points_m, viewpoints_m, floor_m = row
    geometry = ObjectGeometry(_matrix(points_m, -1, 3), _matrix(viewpoints_m, -1, 3), _matrix(floor_m, 1, 1).item())
    return _OBJECT.validate_json(text), geometry
