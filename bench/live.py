"""The node with its real models, on a scene played at one view a second, against `group3d detect` on the same scene.

scripts/run python bench/live.py SCENE OBJECTS.json [--laps] [--set KEY=VALUE ...]
scripts/run python bench/live.py SCENE --start-up [--node COMMAND]

OBJECTS.json is the command's result, and the scene holds truth.json. COMMAND starts another version of the node.
"""

import argparse
import math
import shlex
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import rclpy
from node import cpu_seconds, parameters
from perception import with_pose_error
from sensor_msgs.msg import Image

from group3d import SceneObject, View, read_views
from group3d.evaluation import Box, list_scores, read_boxes, read_lists
from group3d.evaluation.scoring import verdicts
from group3d.geometry.camera import sample_points
from group3d_ros.demo import keep_dds_private, running, use_large_images
from group3d_ros.msg import ObjectArray
from group3d_ros.outputs.publishers import MAP_QOS
from group3d_ros.player import Player, scene_object

SETTLING_S = 10
PLAIN_SHARE, PLAIN_RANGE_M = 0.03, 3.5


class Witness(Player):
    """Notes when each list and each searched view arrives."""

    def __init__(self) -> None:
        super().__init__()
        self.lists: list[tuple[float, list[SceneObject]]] = []
        self.searched_s: list[float] = []
        self.has_candidate = False
        self.create_subscription(ObjectArray, "group3d/objects", self._on_objects, MAP_QOS)
        self.create_subscription(ObjectArray, "group3d/candidates", self._on_any, MAP_QOS)
        self.create_subscription(Image, "group3d/overlay", self._on_overlay, MAP_QOS)

    def _on_objects(self, message: ObjectArray) -> None:
        self.lists.append((time.time(), list(map(scene_object, message.objects))))
        self._on_any(message)

    def _on_any(self, message: ObjectArray) -> None:
        self.has_candidate |= bool(message.objects)

    def _on_overlay(self, message: Image) -> None:
        self.searched_s.append(message.header.stamp.sec + message.header.stamp.nanosec / 1e9)

    def lap(self, views: Sequence[View]) -> float:
        """Returns when it began."""
        start_s = time.time()
        for index, view in enumerate(views, 1):
            self.play(view, start_s + index - time.time())
        return start_s


def first_in_plain_view(thing: Box, views: Sequence[View]) -> int | None:
    """The first view of which it fills 3%, from within 3.5 m, without touching the image's sides."""
    for index, view in enumerate(views):
        points_m = sample_points(view, 64, PLAIN_RANGE_M)
        inside = ((points_m >= thing.min) & (points_m <= thing.max)).all(2)
        if inside.mean() >= PLAIN_SHARE and not inside[:, [0, -1]].any():
            return index
    return None


def report_lap(witness: Witness, start_s: float, views: Sequence[View], truth: Sequence[Box], offline: list) -> None:
    live_f1, offline_f1 = (list_scores([(truth, found)])["F1"] for found in (witness.lists[-1][1], offline))
    print(f"F1 after {SETTLING_S} s: {live_f1:.0f}, {live_f1 / offline_f1:.0%} of the command's {offline_f1:.0f}")
    delays_s = []
    for thing in truth:
        if any(verdicts([thing], offline)) and (index := first_in_plain_view(thing, views)) is not None:
            confirmed_s = next((at_s for at_s, found in witness.lists if any(verdicts([thing], found))), math.inf)
            delays_s.append(max(0, confirmed_s - start_s - index))
    quick = sum(delay_s <= SETTLING_S for delay_s in delays_s)
    print(
        f"from plain view to confirmed: {np.median(delays_s):.1f} s at the median; {quick} of {len(delays_s)} in 10 s"
    )
    gaps_s = np.diff([start_s, *sorted(witness.searched_s), start_s + len(views)])
    print(f"searched: {len(witness.searched_s)} views, at most {gaps_s.max():.0f} s apart; {witness.counts}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scene", type=Path)
    parser.add_argument("objects", type=Path, nargs="?")
    parser.add_argument("--laps", action="store_true", help="then play two more laps, with 1 cm and 0.5° of pose error")
    parser.add_argument("--start-up", action="store_true", help="only time the first candidate")
    parser.add_argument("--node", type=shlex.split, default=[sys.executable, "-m", "group3d_ros.node"])
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    views = list(read_views(options.scene))
    keep_dds_private()
    use_large_images()
    rclpy.init(args=[])
    witness, launch_s = Witness(), time.time()
    with running(*options.node, *parameters(options.set)) as node:
        if options.start_up:
            while not witness.has_candidate:
                view = views[int(time.time() - launch_s) % len(views)]
                witness.play(view, 0.2)
            print(f"from launch to the first candidate: {time.time() - launch_s:.1f} s")
            return
        witness.spin_until(witness.connected, 600)
        process = psutil.Process(node.pid)
        ready_s, start_s = cpu_seconds(process), witness.lap(views)
        first_lap_s = cpu_seconds(process) - ready_s
        witness.spin_until(lambda: False, SETTLING_S - 1)
        report_lap(witness, start_s, views, read_boxes(options.scene / "truth.json"), read_lists(options.objects)[0])
        if options.laps:
            rng, laps_s = np.random.default_rng(0), [first_lap_s]
            for _ in range(2):  # the second lap also does what the first left waiting
                again = [replace(view, world_T_camera=with_pose_error(view.world_T_camera, rng)) for view in views]
                before_s = cpu_seconds(process)
                witness.lap(again)
                laps_s.append(cpu_seconds(process) - before_s)
            print("CPU time of each lap: {:.0f} s, {:.0f} s, {:.0f} s".format(*laps_s))


if __name__ == "__main__":
    main()
