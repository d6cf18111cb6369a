"""Saving a map: what has changed, in one transaction, by one writer at a time."""

from __future__ import annotations

import json
import secrets
import sqlite3
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from filelock import FileLock, Timeout

from group3d.errors import InputError, first_line
from group3d.files import prepare_file, replacing
from group3d.snapshot import ObjectGeometry
from group3d.store import rows
from group3d.store.backups import back_up
from group3d.store.contents import Summary
from group3d.store.map_file import APPLICATION_ID, SCHEMA, VERSION, connect, is_sqlite, open_map, read_summary
from group3d.types import Array, SceneObject

Objects = Mapping[int, tuple[SceneObject, ObjectGeometry]]


class Memory(Protocol):
    def record(self, index: int, /) -> Any: ...

    def mutable_state(self) -> Array: ...


class MapState(NamedTuple):
    summary: Summary
    keyframes: Memory
    fragments: Memory
    crops: Memory
    objects: Objects | None
    """None if the map has changed since its last update."""


@dataclass(frozen=True, eq=False)
class SavedState:
    """What a file holds, to tell what the next save must write. The rows are those of `mutable_state`."""

    revision: str = ""
    keyframes: Array = field(default_factory=lambda: np.zeros((0, 1), int))
    fragments: Array = field(default_factory=lambda: np.zeros((0, 1), int))
    crops: Array = field(default_factory=lambda: np.zeros((0, 1), int))
    objects: Objects | None = None
    """None if that is unknown."""


class MapWriter:
    """Holds the lock on a map file, which need not exist yet. Raises InputError if it could not be saved."""

    def __init__(self, path: Path) -> None:
        prepare_file(path)
        self.path, target = path, path.resolve()
        self._lock = FileLock(target.with_name(f".{target.name}.lock"), timeout=0, thread_local=False)
        try:
            self._lock.acquire()
        except Timeout:
            raise InputError(f"another program is writing {path}; stop it, or choose another file") from None

    def close(self) -> None:
        if self._lock.is_locked:
            with suppress(OSError):
                Path(self._lock.lock_file).unlink()  # while it is held: filelock retries on one that was removed
        self._lock.release()

    def holds_keyframes(self) -> bool:
        """Or InputError: a damaged map may yet be rescued, and a newer one holds more than we would write back."""
        if not self.path.exists() or not self.path.stat().st_size:
            return False
        try:
            with open_map(self.path) as contents:
                return sum(1 for _ in chain(contents.keyframes, contents.fragments, contents.crops)) > 0
        except InputError as error:
            raise InputError(f"{str(error).split(';')[0]}; it is not overwritten, so move it away first") from None

    def write(self, state: MapState, saved: SavedState | None, keep_earlier: bool) -> tuple[SavedState, Path | None]:
        """`saved` is how this map last left or found the file. Also returns the backup, if one was made."""
        try:
            if saved and saved.revision and saved.revision == self._revision():
                with connect(self.path) as database:
                    return _write_changes(database, state, saved), None
            # With `saved`, the file is of version 1, or another program has saved it since.
            backup = back_up(self.path) if self.holds_keyframes() and (keep_earlier or saved) else None
            return self._write_anew(state), backup
        except sqlite3.Error as error:
            raise InputError(
                f"cannot write {self.path}: {first_line(error)}; make room, or choose another folder"
            ) from None

    def _revision(self) -> str | None:
        with suppress(OSError, sqlite3.Error, ValueError, TypeError):
            if is_sqlite(self.path):
                with connect(self.path) as database:
                    return read_summary(database).revision
        return None

    def _write_anew(self, state: MapState) -> SavedState:
        with replacing(self.path) as partial, connect(partial) as database:
            database.executescript(
                f"PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; {SCHEMA}"
                f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {VERSION};"
            )
            # One that outlived its file would be played back into this one.
            Path(f"{self.path.resolve()}-journal").unlink(missing_ok=True)
            return _write_changes(database, state, SavedState())


def _write_changes(database: sqlite3.Connection, state: MapState, saved: SavedState) -> SavedState:
    objects = saved.objects if state.objects is None else state.objects
    states = state.keyframes.mutable_state(), state.fragments.mutable_state(), state.crops.mutable_state()
    now = SavedState(secrets.token_hex(8), *states, objects)
    counts = {"keyframes": len(now.keyframes), "fragments": len(now.fragments), "crops": len(now.crops)}
    database.execute("BEGIN IMMEDIATE")
    changed = _update(database, _KEYFRAMES, state.keyframes, saved.keyframes, now.keyframes)
    _update(database, _FRAGMENTS, state.fragments, saved.fragments, now.fragments)
    _update(database, _CROPS, state.crops, saved.crops, now.crops)
    _insert(
        database, "runs", [(run, rows.floats(np.eye(4))) for run in set(now.keyframes[changed, 1].tolist())], "IGNORE"
    )
    if state.objects is not None:
        counts["objects"] = len(state.objects)
        _update_objects(database, saved.objects, state.objects)
    summary = state.summary.model_dump() | {"revision": now.revision, "row_counts": counts}
    _insert(database, "summary", [(1, json.dumps(summary))])
    database.execute("COMMIT")
    return now


class _Tables(NamedTuple):
    """A memory's small rows, which may change, and its large ones, which never do."""

    small: str
    small_row: Callable[[Any], rows.Row]
    large: str
    large_row: Callable[[Any], rows.Row]


_KEYFRAMES = _Tables("keyframes", rows.keyframe_row, "keyframe_images", rows.keyframe_images_row)
_FRAGMENTS = _Tables("fragments", rows.fragment_row, "fragment_pixels", rows.fragment_pixels_row)
_CROPS = _Tables("crops", rows.crop_row, "crop_images", rows.crop_images_row)


def _update(database: sqlite3.Connection, tables: _Tables, memory: Memory, before: Array, now: Array) -> list[int]:
    """Returns the indices of what it wrote. Ids ascend and are never used again, so the new rows are the last."""
    if not np.array_equal(before[:, 0], now[: len(before), 0]):
        stays = np.isin(before[:, 0], now[:, 0])
        for table in (tables.small, tables.large):
            _delete(database, table, before[~stays, 0].tolist())
        before = before[stays]
    changed = np.flatnonzero((before != now[: len(before)]).any(1)).tolist() + list(range(len(before), len(now)))
    for index in changed:
        record = memory.record(index)
        _insert(database, tables.small, [tables.small_row(record)])
        if index >= len(before):
            _insert(database, tables.large, [tables.large_row(record)])
    return changed


def _update_objects(database: sqlite3.Connection, before: Objects | None, now: Objects) -> None:
    if before is None:
        database.execute("DELETE FROM objects")
        before = {}
    _delete(database, "objects", before.keys() - now.keys())
    _insert(database, "objects", (rows.object_row(*pair) for key, pair in now.items() if before.get(key) != pair))


def _insert(
    database: sqlite3.Connection, table: str, new_rows: Iterable[rows.Row], on_conflict: str = "REPLACE"
) -> None:
    for row in new_rows:
        database.execute(
            f"INSERT OR {on_conflict} INTO {table} VALUES ({'?, ' * len(row)}?)", (*row, rows.checksum(row))
        )


def _delete(database: sqlite3.Connection, table: str, ids: Iterable[int]) -> None:
    database.executemany(f"DELETE FROM {table} WHERE id = ?", ((each,) for each in ids))
