"""A map that lasts, on recorded masks: saving, loop closure, change and ten thousand keyframes.

python bench/lasting.py SCENE... [--later SCENE] [--keyframes 10000]

Each scene holds masks.json, groups.json and truth.json. `--later` is the first scene after some things have changed.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
from fusion import Room, header, read_room, row
from scipy.spatial.transform import Rotation

from group3d import SceneMap, SceneObject
from group3d.evaluation import evaluate, mean_ap, read_boxes
from group3d.geometry.boxes import aligned_overlap

DRIFT_M, DRIFT_RAD = 0.7, 0.1
ROOM_SPACING_M = 30


def timed_ms(work: Callable[[], object]) -> int:
    start = time.perf_counter()
    work()
    return round(1000 * (time.perf_counter() - start))


def transform(turn_rad: Sequence[float], shift_m: Sequence[float]) -> np.ndarray:
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = Rotation.from_rotvec(turn_rad).as_matrix(), shift_m
    return matrix


def storage_and_drift(room: Room, path: Path) -> None:
    def go_on(loaded: SceneMap) -> None:
        room.fill(loaded, slice(1)).update()

    scene, drifted = room.empty_map(), room.empty_map()
    fusing_ms, saving_ms = timed_ms(lambda: room.fill(scene).update()), timed_ms(lambda: scene.save(path))
    loading_ms, merged_ms = timed_ms(lambda: SceneMap.load(path)), timed_ms(lambda: go_on(SceneMap.load(path)))
    for share, (view, masks) in zip(np.linspace(0, 1, len(room.steps)), room.steps, strict=True):
        drift = transform((0, 0, share * DRIFT_RAD), (share * DRIFT_M, 0, 0))
        drifted.add(replace(view, world_T_camera=drift @ view.world_T_camera), masks)
        drifted.update()
    poses = {view.name: view.world_T_camera for view, _ in room.steps}
    correcting_ms = timed_ms(lambda: (drifted.correct_poses(poses), drifted.update()))
    close = [
        any(
            o.label == item.label and np.linalg.norm(np.subtract(o.center, item.center)) < 0.08
            for o in drifted.update()
        )
        for item in scene.update()
    ]
    times = fusing_ms, saving_ms, loading_ms, merged_ms, correcting_ms
    row(room.folder.name, *times, f"{np.mean(close):.0%}", round(path.stat().st_size / 1e6))


def change(room: Room, later: Room) -> None:
    def at(thing: object, others: Sequence[SceneObject], iou: float = 0.2) -> list[SceneObject]:
        boxes = np.array([(each.min, each.max) for each in (thing, *others)])
        return [
            other for other, value in zip(others, aligned_overlap(boxes[:1], boxes[1:])[0], strict=True) if value > iou
        ]

    scene = room.fill(room.empty_map())
    before, after = scene.update(), later.fill(scene).update()
    old, new = (read_boxes(each.folder / "truth.json") for each in (room, later))
    left = [not at(thing, after) for thing in old if not at(thing, new, 0.9)]
    arrived = [bool(at(thing, after)) for thing in new if not at(thing, old, 0.9)]
    kept = [at(t, before)[0].id in {o.id for o in at(t, after)} for t in old if at(t, new, 0.9) and at(t, before)]
    for what, verdicts in (("old places empty", left), ("moved things found", arrived), ("ids kept", kept)):
        print(f"{what}: {sum(verdicts)} of {len(verdicts)}")


def laps(rooms: list[Room], keyframes: int) -> None:
    """Each lap has its own pose noise, of 5 mm and 0.1 degrees. The map is updated after every eighth view."""
    header("Views", "Keyframes", "Process (MB)", "A view (ms)", "Longest (ms)", "mAP25", "Objects")
    scene, rng = rooms[0].empty_map(), np.random.default_rng(0)
    truths = [read_boxes(room.folder / "truth.json") for room in rooms]
    while scene.views_added < keyframes:
        times_ms = []
        for index, room in enumerate(rooms):
            for view, masks in room.steps:
                noise = transform(rng.normal(0, 0.0017, 3), rng.normal(0, 0.005, 3))
                pose = transform((0, 0, 0), (index * ROOM_SPACING_M, 0, 0)) @ view.world_T_camera @ noise
                start = time.perf_counter()
                scene.add(replace(view, world_T_camera=pose), masks)
                if scene.views_added % 8 == 0:
                    scene.update()
                times_ms.append(1000 * (time.perf_counter() - start))
        found = [[] for _ in rooms]
        for item in scene.update() + scene.candidates():
            back_m = ((index := round(item.center[0] / ROOM_SPACING_M)) * ROOM_SPACING_M, 0, 0)
            corners = {key: tuple(np.subtract(getattr(item, key), back_m)) for key in ("center", "min", "max")}
            found[index].append(replace(item, **corners))
        score = mean_ap(evaluate(list(zip(truths, found, strict=True))))["mAP25"]
        memory_mb, times = psutil.Process().memory_info().rss // 10**6, (np.mean(times_ms), round(max(times_ms)))
        row(scene.views_added, len(scene), memory_mb, *times, score, len(scene.update()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scenes", nargs="+", type=Path)
    parser.add_argument("--later", type=Path)
    parser.add_argument("--keyframes", type=int, default=10_000)
    options = parser.parse_args()
    rooms = [read_room(folder) for folder in options.scenes]
    rooms[0].fill(rooms[0].empty_map(), slice(4)).update()  # loads torch's kernels
    if options.later:
        change(rooms[0], read_room(options.later))
    header(
        "Scene",
        "Fusing (ms)",
        "Save",
        "Load",
        "Load, add a view and update",
        "Correct and update",
        "Within 8 cm",
        "File (MB)",
    )
    for room in rooms:
        with tempfile.TemporaryDirectory() as scratch:
            storage_and_drift(room, Path(scratch) / "map.g3d")
    laps(rooms, options.keyframes)


if __name__ == "__main__":
    main()
