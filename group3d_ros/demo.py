"""Starts the node, plays a scene to it over DDS and shows what it found. `scripts/demo` runs this."""

from __future__ import annotations

import contextlib
import json
import math
import os
import random
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import rclpy
import typer
from rclpy.signals import SignalHandlerOptions
from rich.progress import Progress

from group3d.config import Config
from group3d.errors import Group3DError
from group3d.output.floor_plan import floor_plan
from group3d.output.results import print_objects, write_file, write_objects
from group3d.recordings.formats import open_recording, read_views
from group3d.scene_map import SceneMap
from group3d.signals import interrupt_once, on_stop_signals
from group3d.store.backups import back_up
from group3d.store.writer import MapWriter
from group3d.types import SceneObject
from group3d_ros.player import TOPICS, Player, scene_object
from group3d_ros.srv import MapFile
from group3d_ros.threads.hysteresis import HOLD_S

_CONFIG = Path(__file__).resolve().parents[1] / "config"
_SAMPLE_STEP = 3
_SAMPLE_FURNITURE = [
    ("table", -2.17, -0.89),
    ("chair", -1.6, -0.73),
    ("chair", -2.12, -0.27),
    ("chair", -2.16, -1.43),
    ("chair", -2.88, -1.22),
    ("bowl", -1.86, -1.14),
    ("door", -3.43, -3.72),
    ("refrigerator", -1.32, -3.5),
]


def keep_dds_private() -> None:
    """Loopback only, in a domain of its own, so that nothing reaches a robot on the network."""
    os.environ.pop("ROS_STATIC_PEERS", None)
    os.environ.pop("ROS_DISCOVERY_SERVER", None)
    os.environ.update(
        ROS_AUTOMATIC_DISCOVERY_RANGE="LOCALHOST", ROS_DOMAIN_ID=str(random.SystemRandom().randint(50, 100))
    )
    if os.environ.get("ROS_DISTRO") == "humble":
        os.environ["ROS_LOCALHOST_ONLY"] = "1"


def use_large_images() -> None:
    """Without it, on a busy computer an image overwrites the pose before it, which is sent again only 3 s later."""
    os.environ["FASTRTPS_DEFAULT_PROFILES_FILE"] = str(_CONFIG / "large_images.xml")


@contextlib.contextmanager
def running(*command: str, **options: Any) -> Iterator[subprocess.Popen[Any]]:
    """A process that is stopped as by Ctrl-C at the end."""
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.send_signal(signal.SIGINT)
            try:
                process.wait(60)
            except subprocess.TimeoutExpired:
                process.kill()


def _play(player: Player, node: subprocess.Popen[Any], source: str, step: int, rate_hz: float) -> None:
    def wait(done: Callable[[], object]) -> None:
        player.spin_until(lambda: done() or node.poll() is not None, math.inf)
        if node.poll() is not None:
            raise Group3DError("the node stopped; its last line above says why")

    wait(player.connected)
    with Progress(transient=True) as progress:
        views, count = islice(read_views(source), 0, None, step), open_recording(source, Config()).count
        for view in progress.track(views, count and count // step, description="Playing"):
            player.play(view, 1 / rate_hz)
        print("The recording has ended, as the node will remark. Waiting for its models to catch up.")
        task, caught_up = progress.add_task("Mapping"), player.caught_up()

        def mapped() -> bool:
            total = player.counts["keyframes"] - player.counts["dropped"]
            progress.update(task, total=total, completed=total - player.counts["backlog"])
            return caught_up()

        wait(mapped)


def check_result(objects: Sequence[SceneObject], is_plain_sample: bool) -> None:
    """A demo that finds nothing, or misses the sample's furniture, has failed."""
    missing = [
        label
        for label, *xy in _SAMPLE_FURNITURE * is_plain_sample
        if not any(item.label.split()[-1] == label and math.dist(item.center[:2], xy) < 0.25 for item in objects)
    ]
    if missing or not objects:
        raise Group3DError(f"the demo did not find {', '.join(missing) or 'any object'}; see the node's log above")


def _start_anew(map_path: Path) -> None:
    """The node would go on from a map that is there."""
    with contextlib.closing(MapWriter(map_path)) as writer:
        if writer.holds_keyframes():
            print(f"The earlier map is kept as {back_up(map_path)}")
        map_path.unlink(missing_ok=True)


def demo(
    source: Annotated[str, typer.Argument(help="A scene folder.")] = "sample",
    out: Annotated[Path, typer.Option(help="Where objects.json, map.g3d and map.png go.")] = Path("out/demo"),
    rate: Annotated[float, typer.Option(min=0.01, help="Views a second.")] = 10,
    depth: Annotated[bool, typer.Option(help="Play the depth too. Without it, the node uses stereo.")] = True,
    settings: Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A node parameter.")] = None,
) -> None:
    """Play a scene to the real node, with the real models."""
    title = open_recording(source, Config()).title
    is_plain_sample = source == "sample" and depth and not settings
    step = _SAMPLE_STEP if source == "sample" and depth else 1
    _start_anew(out / "map.g3d")
    keep_dds_private()
    use_large_images()
    rclpy.init(args=[], signal_handler_options=SignalHandlerOptions.NO)
    # The sample's views all fit the queue, so that the result does not depend on the computer's speed.
    own = [
        f"map_path={json.dumps(str(out.resolve() / 'map.g3d'), ensure_ascii=False)}",
        *["queue_size=32"] * (step > 1),
    ]
    settings = [*own, *(settings or [])]
    overrides = [word for setting in settings for word in ("-p", setting.replace("=", ":=", 1))]
    with contextlib.ExitStack() as stack:
        stack.callback(rclpy.try_shutdown)
        node = stack.enter_context(running(sys.executable, "-m", "group3d_ros.node", "--ros-args", *overrides))
        has_rviz = shutil.which("rviz2") and (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))
        rviz = stack.enter_context(running("rviz2", "-d", str(_CONFIG / "group3d.rviz"))) if has_rviz else None
        player = Player(topics=[topic for topic in TOPICS if depth or topic != "depth"])
        saver = player.create_client(MapFile, "group3d/save_map")
        _play(player, node, source, step, rate)
        saving = saver.call_async(MapFile.Request(name="map"))
        if not (player.spin_until(saving.done, 120) and saving.result().success):
            raise Group3DError(saving.result().message if saving.done() else "the node did not save its map")
        scene = SceneMap.load(out / "map.g3d")
        player.spin_until(lambda: len(player.map.objects) == len(scene.update()), 2 * HOLD_S)
        objects = [scene_object(message) for message in player.map.objects]
        groups = {message.label: message.group for message in player.map.objects}
        write_objects(out / "objects.json", scene.snapshot())
        write_file(out / "map.png", floor_plan(scene.thumbnail_views(), objects, groups, title))
        print_objects(objects)
        print(f"{len(objects)} objects from {player.counts['mapped']} keyframes ({player.counts['skipped']} skipped)")
        print(f"Wrote {out / 'objects.json'}, {out / 'map.g3d'} and {out / 'map.png'}")
        check_result(objects, is_plain_sample)
        if rviz:
            print("Close RViz to end the demo.")
            rviz.wait()


if __name__ == "__main__":
    on_stop_signals(interrupt_once)
    try:
        typer.run(demo)
    except Group3DError as error:
        sys.exit(f"error: {error}")
