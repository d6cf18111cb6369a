"""The files that recordings are made of, whatever wrote or copied them: listings, numbers in text, and images."""

from __future__ import annotations

import io
import json
import re
import unicodedata
from decimal import Decimal
from pathlib import Path

import numpy as np

from group3d.camera.image_decoding import TOO_LARGE, depth_in_metres, opened, rgb_of
from group3d.errors import InputError, ViewError, first_line
from group3d.geometry.camera import MAX_PIXELS
from group3d.types import Array

COLOR_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".ppm", ".tif", ".tiff", ".webp")
DEPTH_SUFFIXES = (".png", ".pgm", ".tif", ".tiff", ".npy")
MAX_MATRIX_BYTES = 2**16
MAX_TABLE_BYTES = 2**26
_NUMBER = re.compile(r"([0-9]+(?:\.[0-9]+)?)")
_DECIMAL_COMMAS = re.compile(r"[^,.\s]+(,\d[^,.\s]*)?(\s+[^,.\s]+(,\d[^,.\s]*)?)+")
_PUNCTUATION = str.maketrans(dict.fromkeys(";|[]()\"'\0\x1a\ufeff", " ") | {"\u2212": "-"})


def natural_key(name: str) -> list[str | Decimal]:
    """Sorts 2 before 10, and 1.25 before 1.5. Every other item is one of the name's numbers."""
    return [Decimal(part) if i % 2 else part for i, part in enumerate(_NUMBER.split(name.lower()))]


def listing(folder: Path) -> list[Path]:
    """What a folder holds, hidden files aside. Nothing if it is no folder."""
    try:
        return sorted(path for path in folder.iterdir() if not path.name.startswith((".", "~$")))
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise InputError(f"cannot read {folder}: {error.strerror}; check its permissions") from None


def child(folder: Path, *names: str) -> Path | None:
    """The first of these lower-case names that the folder holds, in any letter case."""
    paths = {path.name.lower(): path for path in listing(folder)}
    return next((paths[name] for name in names if name in paths), None)


def read_text(path: Path, max_bytes: int = MAX_TABLE_BYTES) -> str:
    try:
        if path.stat().st_size > max_bytes or not path.is_file():
            raise ViewError(f"{path} is not a text file of at most {max_bytes // 1024} KB; replace it")
        content = path.read_bytes()
    except OSError as error:
        raise ViewError(f"cannot read {path}: {error.strerror}; add or replace it") from None
    return content.decode(json.detect_encoding(content), "replace")


def split_fields(line: str) -> list[str]:
    line = unicodedata.normalize("NFKC", line).translate(_PUNCTUATION).strip()
    return line.replace(",", "." if _DECIMAL_COMMAS.fullmatch(line) else " ").split()


def is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def read_rows(path: Path, max_bytes: int = MAX_TABLE_BYTES) -> list[list[str]]:
    """The fields of each line, without comments, headings and empty lines."""
    rows = (split_fields(re.split(r"(?<!\.)#|^%|^//", line)[0]) for line in read_text(path, max_bytes).splitlines())
    return [row for row in rows if any(map(is_number, row))]


def numbers(fields: list[str], path: Path) -> Array:
    try:
        return np.array(fields, float)
    except ValueError as error:
        raise ViewError(f"cannot read {path}: {first_line(error, 80)}; write numbers only") from None


def read_numbers(path: Path) -> Array:
    """All numbers of a small file, row after row."""
    rows = [row for row in read_rows(path, MAX_MATRIX_BYTES) if is_number(row[0]) or sum(map(is_number, row)) > 1]
    return numbers([field for row in rows for field in row], path)


def as_pose(values: Array, path: Path) -> Array:
    if len(values) not in (12, 16):
        raise ViewError(f"{path} holds {len(values)} numbers for a pose; write a 4 x 4 or 3 x 4 matrix")
    return np.r_[np.where(np.abs(values) > 1e12, np.inf, values), 0, 0, 0, 1][:16].reshape(4, 4)


def as_intrinsics(values: Array, path: Path) -> Array:
    if len(values) == 4:
        values = np.array([values[0], 0, values[2], 0, values[1], values[3], 0, 0, 1])
    if len(values) not in (9, 12, 16):
        raise ViewError(f"{path} holds {len(values)} numbers; write the 3 x 3 camera matrix, or fx fy cx cy")
    matrix = values.reshape(-1, 3 if len(values) == 9 else 4)[:3, :3]
    matrix = matrix if matrix[:2, 2].any() else matrix.T  # as MATLAB writes it
    if not np.isfinite(matrix).all() or np.tril(matrix, -1).any() or matrix[2, 2] != 1:
        raise ViewError(f"{path} holds no camera matrix; write the rows fx 0 cx, 0 fy cy and 0 0 1")
    return matrix


def read_intrinsics(path: Path) -> Array:
    return as_intrinsics(read_numbers(path), path)


def read_entries(path: Path) -> dict[str, list[str]]:
    """The fields of each `key = value` line."""
    lines = (line.partition("=") for line in read_text(path, MAX_MATRIX_BYTES).splitlines())
    return {key.strip(): split_fields(value) for key, _, value in lines}


def _read_array(path: Path) -> Array:
    try:
        if (stored := np.lib.format.open_memmap(path, "r")).nbytes > 8 * MAX_PIXELS:
            raise ValueError(TOO_LARGE)
        return np.array(stored)
    except Exception as error:  # a damaged header fails in many ways
        raise ViewError(f"cannot read {path}: {first_line(error)}; replace or remove it") from None


def read_image(path: Path, color: bool = False, content: bytes | None = None) -> Array:
    """The pixels as they are stored, or as 8-bit RGB. With `content`, `path` only names it in messages."""
    if path.suffix.lower() == ".npy":
        return _read_array(path)
    with opened(path if content is None else io.BytesIO(content), str(path), "replace or remove it") as image:
        return rgb_of(image) if color else np.array(image)


def read_depth(path: Path, units_per_m: float = 1000) -> Array:
    stored = read_image(path).squeeze()
    if stored.ndim != 2 or stored.itemsize < 2 or stored.dtype.kind not in "uif" or not stored.size:
        raise ViewError(f"{path} is not a 16-bit grey image; save depth as 16-bit integers or float metres")
    return depth_in_metres(stored, units_per_m)
