"""CPU time of the readers, the scoring and the exports, on an input of the usual size and on ten times that.

python bench/recordings.py
"""

import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "test"))
import formats
import rooms

from group3d import Config, SceneMap, read_masks
from group3d.evaluation import Box, evaluate
from group3d.output.export import EXPORTS
from group3d.output.oblique_view import oblique_view
from group3d.output.scene_geometry import SceneGeometry
from group3d.recordings.formats import open_recording

WRITERS = {
    "scene folder": rooms.write_folder,
    "TUM RGB-D": formats.write_tum,
    "ARKitScenes": formats.write_arkit,
    ".sens": lambda path, recording: formats.write_sens(path / "a.sens", recording),
}


def listing(write):
    def prepare(path, factor):
        view = rooms.record(poses=rooms.orbit(1), width=16)[0][0]
        poses = enumerate(rooms.orbit(2000) * factor)
        source = write(path, [(replace(view, name=str(i), world_T_camera=pose), []) for i, pose in poses])
        return lambda: list(open_recording(source, Config()).lazy_views())

    return prepare


def masks(path, factor):
    file = formats.write_masks(path, rooms.record(width=640) * 10 * factor, range(120 * factor))
    return lambda: read_masks(file)


def scoring(path, factor):
    rng = np.random.default_rng(0)

    def boxes(count):
        lows = rng.uniform(0, 5, (count, 3))
        return [Box(label=f"c{rng.zipf(1.3) % 200}", min=low.tolist(), max=(low + 1).tolist()) for low in lows]

    scenes = [(boxes(35), boxes(100)) for _ in range(312 * factor)]
    return lambda: evaluate(scenes)


def looking(make):
    def prepare(path, factor):
        scene = SceneMap()
        for view, found in rooms.record(poses=rooms.orbit(30)):
            for room in range(factor):
                shift = np.eye(4)
                shift[:2, 3] = np.multiply(8, divmod(room, 3))
                scene.add(replace(view, world_T_camera=shift @ view.world_T_camera), found)
        scene.update()
        return lambda: make(SceneGeometry(scene.snapshot(), scene.thumbnail_views, 0.03))

    return prepare


JOBS = {
    **{f"{name}: keyframes of 2,000 frames": listing(write) for name, write in WRITERS.items()},
    "masks of 120 views": masks,
    "scoring 312 scenes": scoring,
    "picture of a room": looking(lambda scene_geometry: oblique_view(scene_geometry, "")),
    "exports of a room": looking(lambda scene_geometry: [make(scene_geometry) for make in EXPORTS.values()]),
}

if __name__ == "__main__":
    print("| Job | Usual (s) | Ten times (s) | Ratio |\n|---|---|---|---|")
    for title, prepare in JOBS.items():
        seconds = []
        for factor in (1, 10):
            with tempfile.TemporaryDirectory() as folder:
                job, start = prepare(Path(folder) / "1", factor), time.process_time()
                job()
                seconds.append(time.process_time() - start)
        print(f"| {title} | {seconds[0]:.2f} | {seconds[1]:.2f} | {seconds[1] / seconds[0]:.1f} |", flush=True)
