"""Writing files so that a crash or a full disk never costs the earlier version."""

from __future__ import annotations

import contextlib
import glob
import os
import secrets
import tempfile
from collections.abc import Iterator
from pathlib import Path

from group3d.errors import InputError, first_line


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write to, which then takes the place of `path` in one step."""
    target = path.resolve()
    partial = target.with_name(f".{target.name}.{secrets.token_hex(4)}.partial")
    try:
        for leftover in target.parent.glob(f".{glob.escape(target.name)}.????????.partial"):
            leftover.unlink(missing_ok=True)
        partial.touch(target.stat().st_mode if target.exists() else 0o666)
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        cause = error.strerror or first_line(error)
        raise InputError(f"cannot write {path}: {cause}; make room, or choose another folder") from None
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def prepare_folder(folder: Path) -> None:
    """Fail before the work, not after it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder):
            pass
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}; choose another folder") from None


def prepare_file(path: Path) -> None:
    """The same for one file, which may be a link into another folder."""
    prepare_folder(path.parent)
    prepare_folder(path.resolve().parent)
    if path.exists() and not os.access(path, os.W_OK):
        raise InputError(f"cannot write {path}: it is read-only; make it writable, or use a copy")
