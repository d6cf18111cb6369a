"""Accuracy, ablation and speed of fusion on recorded masks, as Markdown tables.

python bench/fusion.py SCENE... [--masks model_masks.json --groups model_groups.json] [--yardstick SECONDS]

Each scene folder holds the masks and the groups, and `truth.json` if it is to be scored. Scores are pooled.
"""

import argparse
import statistics
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_args

import numpy as np
import psutil
import torch

from group3d import Config, Mask, SceneMap, View, read_masks, read_views
from group3d.config.mapping import FusionStep
from group3d.evaluation import METRICS, evaluate, list_scores, mean_ap, read_boxes
from group3d.recordings.documents import read_groups

ROOMS = 10
TIMED_VIEWS = 32


@dataclass
class Room:
    folder: Path
    steps: list[tuple[View, list[Mask]]]
    groups: list[list[str]]

    def fill(self, scene: SceneMap, steps: slice = slice(None), shift_m: float = 0) -> SceneMap:
        offset = np.zeros((4, 4))
        offset[0, 3] = shift_m
        for view, masks in self.steps[steps]:
            scene.add(replace(view, world_T_camera=view.world_T_camera + offset), masks)
        return scene

    def empty_map(self, **settings: Any) -> SceneMap:
        return SceneMap(Config(**settings), self.groups)


def read_room(folder: Path, masks_file: str = "masks.json", groups_file: str = "groups.json") -> Room:
    masks = read_masks(folder / masks_file)
    steps = [(view, masks[view.name]) for view in read_views(folder, only=masks)]
    return Room(folder, steps, read_groups(folder / groups_file))


def row(*cells: object) -> None:
    print(
        "| " + " | ".join(f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )


def header(*names: str) -> None:
    print()
    row(*names)
    row(*["---"] * len(names))


def accuracy(rooms: list[Room], device: str) -> None:
    variants: dict[str, dict[str, Any]] = {"default": {}}
    variants |= {f"without {step}": {"ablate": [step]} for step in get_args(FusionStep)}
    variants |= {f"gate {gate}": {"gate": gate} for gate in ("label", "none")}
    variants |= {f"paper, gate {gate}": {"method": "paper", "gate": gate} for gate in ("groups", "label", "none")}
    header("Method", *METRICS, "F1", "objects", "candidates")
    truths = [read_boxes(room.folder / "truth.json") for room in rooms]
    for name, settings in variants.items():
        snapshots = [room.fill(room.empty_map(device=device, **settings)).snapshot() for room in rooms]
        objects, candidates = [each.objects for each in snapshots], [each.candidates for each in snapshots]
        ranking = evaluate([(truth, [*a, *b]) for truth, a, b in zip(truths, objects, candidates, strict=True)])
        f1 = list_scores(list(zip(truths, objects, strict=True)))["F1"]
        row(name, *mean_ap(ranking).values(), f1, sum(map(len, objects)), sum(map(len, candidates)))


def whole_room_ms(room: Room, device: str) -> float:
    start = time.perf_counter()
    room.fill(room.empty_map(device=device)).update()
    return 1000 * (time.perf_counter() - start)


def one_view_ms(room: Room, device: str) -> tuple[float, float]:
    """The mean over the room's last views: alone, and with nine copies of the room in a row beside it."""
    first = max(0, len(room.steps) - TIMED_VIEWS)
    scenes = [room.empty_map(device=device) for _ in range(2)]
    width_m = np.ptp(
        [corner[0] for o in room.fill(room.empty_map(device=device)).update() for corner in (o.min, o.max)]
    )
    for copy in range(ROOMS - 1, 0, -1):
        room.fill(scenes[1], shift_m=copy * np.ceil(width_m + 1)).update()
    times = np.zeros(2)
    for scene in scenes:
        room.fill(scene, slice(first)).update()
    for index in range(first, len(room.steps)):
        for which, scene in enumerate(scenes):
            start = time.perf_counter()
            room.fill(scene, slice(index, index + 1)).update()
            times[which] += 1000 * (time.perf_counter() - start) / (len(room.steps) - first)
    return times[0], times[1]


def speed(rooms: list[Room], device: str, yardstick_s: float | None) -> None:
    rooms[0].fill(rooms[0].empty_map(device=device), slice(4)).update()  # loads torch's kernels
    before = psutil.Process().memory_info().rss
    kept = [room.fill(room.empty_map(device=device)) for room in rooms]
    for scene in kept:
        scene.update()
    memory_mb = (psutil.Process().memory_info().rss - before + torch.cuda.memory_allocated()) / 1e6 / len(kept)
    ratios = ["Room: times faster", "View: times faster"] if yardstick_s else []
    header("Scene", "Whole room (ms)", "One view (ms)", f"One view among {ROOMS} rooms, ratio", *ratios)
    for room in rooms:
        whole, (one, among) = (
            statistics.median(whole_room_ms(room, device) for _ in range(5)),
            one_view_ms(room, device),
        )
        faster = [round(1000 * yardstick_s / ms) for ms in (whole, one)] if yardstick_s else []
        row(room.folder.name, round(whole), one, f"{among / one:.2f}", *faster)
    print(f"\nMemory for a room's map, working memory included: {memory_mb:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scenes", nargs="+", type=Path)
    parser.add_argument("--masks", default="masks.json")
    parser.add_argument("--groups", default="groups.json")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--yardstick", type=float, help="seconds that another method needs for a room on this machine")
    parser.add_argument("--only", choices=["accuracy", "speed"])
    options = parser.parse_args()
    rooms = [read_room(folder, options.masks, options.groups) for folder in options.scenes]
    if options.only != "accuracy":
        speed(rooms, options.device, options.yardstick)
    if options.only != "speed" and (scored := [room for room in rooms if (room.folder / "truth.json").exists()]):
        accuracy(scored, options.device)


if __name__ == "__main__":
    main()
