"""Copies of maps that were replaced: `home.previous.g3d` is the latest, and `home.previous-1.g3d` the earliest."""

from __future__ import annotations

import filecmp
import re
import shutil
from pathlib import Path

from group3d.files import replacing

MAX_BACKUPS = 10


def back_up(path: Path) -> Path:
    """Copy the file, and return the copy. Past the limit, the smallest between the earliest and the latest goes."""
    latest = path.with_name(f"{path.stem}.previous.g3d")
    if latest.is_file() and filecmp.cmp(path, latest, shallow=False):
        return latest
    older = _older_backups(path)
    with replacing(latest) as partial:
        shutil.copyfile(path, partial)
        if latest.exists():
            number = max(older, default=0) + 1
            older[number] = latest.rename(path.with_name(f"{path.stem}.previous-{number}.g3d"))
    between = [older[number] for number in sorted(older)[1:]]
    for twin in [backup for backup in between if filecmp.cmp(backup, latest, shallow=False)]:
        between.remove(twin)
        twin.unlink()
    between.sort(key=lambda backup: backup.stat().st_size, reverse=True)
    for backup in between[MAX_BACKUPS - 2 :]:
        backup.unlink()
    return latest


def _older_backups(path: Path) -> dict[int, Path]:
    pattern = re.compile(rf"{re.escape(path.stem)}\.previous-([1-9]\d*)\.g3d")
    return {int(match[1]): entry for entry in path.parent.iterdir() if (match := pattern.fullmatch(entry.name))}
