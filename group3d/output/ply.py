"""Binary PLY files, without Open3D, which clusters and ARM boards often cannot load."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from group3d.errors import InputError
from group3d.types import Array

_TYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4", "float": "f4"}
_TYPES["double"] = "f8"
_HEADER = re.compile(
    rb"ply\s+format binary_little_endian .*?element vertex (\d{1,12})\s+((?:property \w+ \w+\s+)+).*?end_header\r?\n",
    re.DOTALL,
)


def read_vertices(path: Path) -> Array:
    """N x 3."""
    try:
        with path.open("rb") as file:
            if not (header := _HEADER.match(file.read(4096))):
                raise ValueError
        properties = [line.split()[1:] for line in header[2].decode().strip().splitlines()]
        dtype = np.dtype([(name, np.dtype(_TYPES.get(kind, kind)).newbyteorder("<")) for kind, name in properties])
        if dtype.hasobject:
            raise ValueError
        vertices = np.memmap(path, dtype, "r", header.end(), (int(header[1]),))
        points = np.stack([vertices[axis] for axis in "xyz"], 1).astype(float)
        if not np.isfinite(points).all():
            raise ValueError
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; check the path") from None
    except (TypeError, ValueError):
        raise InputError(f"{path} is no whole binary PLY file; download it again") from None
    return points


def ply(**elements: Mapping[str, Array]) -> bytes:
    """A file with these elements, each given as its properties' columns."""
    names = {code: name for name, code in _TYPES.items()}
    lines, tables = ["ply", "format binary_little_endian 1.0"], []
    for element, columns in elements.items():
        dtype = [(name, column.dtype.newbyteorder("<")) for name, column in columns.items()]
        tables.append(np.rec.fromarrays(list(columns.values()), dtype))
        lines.append(f"element {element} {len(tables[-1])}")
        lines += [f"property {names[column.dtype.str[1:]]} {name}" for name, column in columns.items()]
    return "\n".join([*lines, "end_header", ""]).encode() + b"".join(table.tobytes() for table in tables)
