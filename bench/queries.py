"""How many of the queries in queries.txt a saved map answers rightly, and the time of a query on 1,000 objects.

python bench/queries.py MAP.g3d
"""

import itertools
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from group3d import SceneMap, SentenceEncoder
from group3d.query.ground import Grid, Pose2D
from group3d.query.search import search
from group3d.snapshot import Snapshot

QUERIES = Path(__file__).with_name("queries.txt")
OBJECTS = 1_000


def tiled(snapshot: Snapshot) -> Snapshot:
    """Copies of the map, 20 m apart."""
    objects, places = [], {}
    for index, item in enumerate(itertools.islice(itertools.cycle(snapshot.objects), OBJECTS)):
        shift_m = 20.0 * np.array([*divmod(index // len(snapshot.objects), 6), 0])
        objects.append(replace(item, id=index, center=tuple(item.center + shift_m)))
        place = snapshot.geometry[item.id]
        places[index] = replace(place, viewpoints_m=place.viewpoints_m + shift_m)
    return replace(snapshot, objects=objects, geometry=places)


def main(path: str) -> None:
    scene = SceneMap.load(path)
    encoder, snapshot = SentenceEncoder(scene.config.query_model), scene.snapshot()
    lines = [line.rpartition(":") for line in QUERIES.read_text("utf-8").splitlines() if not line.startswith("#")]
    right = 0
    for text, _, answers in lines:
        wanted = {item.label for item in snapshot.objects}.intersection(map(str.strip, answers.split(",")))
        first = [hit.object.label for hit in scene.query(text, encoder, limit=1)]
        right += (good := first[0] in wanted if first else not wanted)
        if not good:
            print(f"wrong: {text!r} gave {first}, not {sorted(wanted)}")
    print(f"{right} of {len(lines)} right")

    large, grid, times_ms = tiled(snapshot), Grid(np.zeros((3000, 3000), np.int8), 0.05, Pose2D(-20, -20, 0)), []
    for text, _, _ in lines:
        start = time.perf_counter()
        search(large, text, scene.config, encoder, (30, 30), grid)
        times_ms.append(1000 * (time.perf_counter() - start))
    print(f"on {OBJECTS} objects, with ten approach poses: {np.median(times_ms):.0f} ms, at worst {max(times_ms):.0f}")


if __name__ == "__main__":
    main(sys.argv[1])
