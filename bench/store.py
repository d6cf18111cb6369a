"""The map file: its size, and saving after one more view as the map grows.

python bench/store.py SCENE [--masks masks.json --groups groups.json]

The large map is copies of the scene in a row. Each time is the median of 20 saves, which wait for the disk.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from fusion import Room, header, read_room, row

from group3d import SceneMap

ROOM_SPACING_M = 30
TIMED_VIEWS = 20


def grown(room: Room, keyframes: int) -> SceneMap:
    """It ends with the scene's first 50 views, so that the same views come next at any size."""
    scene, copy = room.empty_map(max_keyframes=2000), 1
    while (missing := keyframes - 50 - len(scene)) > 0:
        room.fill(scene, slice(missing), copy * ROOM_SPACING_M)
        copy += 1
    room.fill(scene, slice(50)).snapshot()
    return scene


def timed_ms(work, *arguments) -> float:
    start = time.perf_counter()
    work(*arguments)
    return 1000 * (time.perf_counter() - start)


def main(scratch: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scene", type=Path)
    parser.add_argument("--masks", default="masks.json")
    parser.add_argument("--groups", default="groups.json")
    options = parser.parse_args()
    room = read_room(options.scene, options.masks, options.groups)
    scenes = {scratch / f"{keyframes}.g3d": grown(room, keyframes) for keyframes in (50, 1500)}
    first_ms = {path: timed_ms(scene.save, path) for path, scene in scenes.items()}
    next_ms = {path: [] for path in scenes}
    for index in range(50, 50 + TIMED_VIEWS):
        for path, scene in scenes.items():
            room.fill(scene, slice(index, index + 1)).update()
            next_ms[path].append(timed_ms(scene.save, path))
    header("Keyframes", "First save (ms)", "After one more view (ms)", "Load (ms)", "File (MB)")
    for path in scenes:
        times_ms = round(first_ms[path]), statistics.median(next_ms[path]), round(timed_ms(SceneMap.load, path))
        row(path.stem, *times_ms, path.stat().st_size / 1e6)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
