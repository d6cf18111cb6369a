"""Opening a map file of any released format version. It needs no torch."""

from __future__ import annotations

import contextlib
import json
import sqlite3
import struct
from collections.abc import Iterator
from itertools import starmap
from pathlib import Path

from safetensors import SafetensorError

from group3d.errors import ConfigError, InputError, first_line
from group3d.store import rows
from group3d.store.contents import MapContents, Summary, checked, require
from group3d.store.version1 import read_version1
from group3d.zstd import zstd

VERSION = 2
APPLICATION_ID = int.from_bytes(b"G3DM", "big")
SCHEMA = Path(__file__).with_name("schema.sql").read_text()
_BUSY_S = 120  # another process may be reading or writing a large map
_DAMAGE = (OSError, sqlite3.Error, SafetensorError, zstd.ZstdError, struct.error, ValueError, LookupError, TypeError)


def connect(path: Path) -> contextlib.closing[sqlite3.Connection]:
    """For writing if that is allowed, also to read: what a killed save left behind must be rolled back."""
    uri = f"{path.resolve().as_uri()}?mode=rw"
    return contextlib.closing(sqlite3.connect(uri, timeout=_BUSY_S, isolation_level=None, uri=True))


def is_sqlite(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(16) == b"SQLite format 3\0"


@contextlib.contextmanager
def open_map(path: Path) -> Iterator[MapContents]:
    """Raises InputError for a file that is absent, damaged, foreign or newer, then or while its rows are read."""
    if not path.is_file():
        raise InputError(f"there is no map file {path}; give a map.g3d")
    try:
        if is_sqlite(path):
            with connect(path) as database:
                database.execute("BEGIN")  # so that all rows are of one save
                yield checked(_read(database, path))
        else:
            yield checked(read_version1(path))
    except _DAMAGE as error:
        if isinstance(error, InputError | ConfigError):
            raise
        raise InputError(f"{path} is damaged or no map ({first_line(error, 120)}); restore it from a copy") from None


def read_summary(database: sqlite3.Connection) -> Summary:
    ((_, text),) = _rows(database, "summary", 1)
    return Summary.model_validate(json.loads(text))


def _read(database: sqlite3.Connection, path: Path) -> MapContents:
    application, version = (
        database.execute(f"PRAGMA {name}").fetchone()[0] for name in ("application_id", "user_version")
    )
    require(application == APPLICATION_ID, "it is no Group3D map")
    if version > VERSION:
        raise InputError(f"{path} has format version {version}, newer than {VERSION}; upgrade Group3D")
    statements = {sql for (sql,) in database.execute("SELECT sql FROM sqlite_master")}
    # Nothing else, so no view or trigger of the file's can run.
    require(
        version == VERSION and statements == set(SCHEMA.removesuffix(";\n").split(";\n")), "its tables are not ours"
    )
    summary = read_summary(database)
    counts = summary.row_counts
    objects = list(map(rows.object_of, _rows(database, "objects", counts["objects"]))) if "objects" in counts else None
    keyframes = _joined(database, "keyframes", "keyframe_images", counts["keyframes"])
    fragments = _joined(database, "fragments", "fragment_pixels", counts["fragments"])
    crops = _joined(database, "crops", "crop_images", counts["crops"])
    memories = starmap(rows.keyframe_of, keyframes), starmap(rows.fragment_of, fragments), starmap(rows.crop_of, crops)
    return MapContents(summary, objects, *memories)


def _joined(database: sqlite3.Connection, table: str, bulk: str, count: int) -> Iterator[tuple[rows.Row, rows.Row]]:
    require(database.execute(f"PRAGMA integrity_check({table})").fetchall() == [("ok",)], f"its {table} are corrupt")
    for row, bulk_row in zip(_rows(database, table, count), _rows(database, bulk, count), strict=True):
        require(row[0] == bulk_row[0], f"its {table} do not add up")
        yield row, bulk_row


def _rows(database: sqlite3.Connection, table: str, count: int) -> Iterator[rows.Row]:
    for *row, crc in database.execute(f"SELECT * FROM {table} ORDER BY id"):
        require(rows.checksum(row) == crc, f"a checksum in {table} is wrong")
        count -= 1
        yield row
    require(count == 0, f"its {table} do not add up")
