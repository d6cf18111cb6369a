"""Each feature of the map through Python, the command and the node, on a small input and on ten rooms. In seconds.

scripts/run python bench/interfaces.py SCENE [--masks masks.json] [--models]

The small input is the scene's first 16 views; the large one is ten copies of it in a row. The command's times include
its start-up. The node's are from the request to the answer, with test/ros/paint_node.py, which loads no model.
`--models` times instead what needs the real models or stereo, on the first 8 and 32 views.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import rclpy
from fusion import header, row
from rcl_interfaces.srv import SetParameters
from rclpy.parameter import Parameter
from std_srvs.srv import Trigger

from group3d import Config, Detector, SceneMap, evaluation, read_masks, read_views
from group3d.output.export import EXPORTS
from group3d.output.floor_plan import floor_plan
from group3d.output.oblique_view import oblique_view
from group3d.output.scene_geometry import SceneGeometry
from group3d.query.ground import keepout_grid
from group3d_ros.demo import keep_dds_private, running, use_large_images
from group3d_ros.player import Player
from group3d_ros.srv import AddLabels, MapFile, Query

sys.path.insert(0, str(Path(__file__).parents[1] / "test"))
import robot

ROOM_SPACING_M = 12
PHRASE, NAME = "somewhere to put my feet up", "fruit bowl"
NODE = Path(__file__).parents[1] / "test" / "ros" / "paint_node.py"
Timer = Callable[[str, Callable[[], object]], None]


def write_input(folder: Path, scene: Path, masks_file: str, views: int | None, copies: int) -> None:
    coco = json.loads((scene / masks_file).read_text())
    chosen, images, annotations = {image["id"]: image for image in coco["images"][:views]}, [], []
    for part in ("color", "depth", "pose"):
        (folder / part).mkdir(parents=True)
    (folder / "intrinsic").symlink_to(scene / "intrinsic")
    for copy in range(copies):
        for key, image in chosen.items():
            stem = Path(image["file_name"]).stem
            for source in (next(scene.glob(f"{part}/{stem}.*")) for part in ("color", "depth")):
                (folder / source.parent.name / f"{copy}_{source.name}").symlink_to(source)
            pose = np.loadtxt(scene / "pose" / f"{stem}.txt")
            pose[0, 3] += copy * ROOM_SPACING_M
            np.savetxt(folder / "pose" / f"{copy}_{stem}.txt", pose)
            images.append({"id": f"{copy}_{key}", "file_name": f"{copy}_{stem}.jpg"})
        annotations += [
            a | {"image_id": f"{copy}_{a['image_id']}"} for a in coco["annotations"] if a["image_id"] in chosen
        ]
    (folder / "masks.json").write_text(json.dumps(coco | {"images": images, "annotations": annotations}))


def command(*words: object) -> Callable[[], object]:
    return lambda: subprocess.run([sys.executable, "-m", "group3d", *map(str, words)], check=True, capture_output=True)


def call(player: Player, kind: type, service: str, /, **request: object) -> Callable[[], object]:
    def ask() -> None:
        future = client.call_async(kind.Request(**request))
        assert player.spin_until(future.done, 600) and future.result().success

    client = player.create_client(kind, f"group3d/{service}")
    client.wait_for_service(60)
    return ask


def through_command(folder: Path, timed: Timer) -> None:
    out = folder / "out"
    timed("Start", command("--help"))
    timed("Detect with masks", command("detect", folder, "--masks", folder / "masks.json", "--out", out))
    timed("Query", command("query", out / "map.g3d", "chair"))
    timed("Show", command("show", out, "--out", out / "shown.png"))
    timed("Export", command("export", out))
    timed("Evaluate", command("eval", out / "objects.json", out / "objects.json"))


def through_python(folder: Path, timed: Timer) -> None:
    def detect() -> None:
        masks = read_masks(folder / "masks.json")
        for view in read_views(folder):
            scene.add(view, masks[view.name])
        scene.update()

    path = folder / "out" / "map.g3d"
    scene = SceneMap(groups=SceneMap.load(path).vocabulary.given_groups)
    timed("Detect with masks", detect)
    snapshot = scene.snapshot()
    timed("Floor plan", lambda: floor_plan(scene.thumbnail_views(), snapshot.objects, snapshot.groups, ""))
    timed("Query", lambda: scene.query("chair"))
    geometry = partial(SceneGeometry, snapshot, scene.thumbnail_views, 0.03)
    timed("Show", lambda: oblique_view(geometry(), ""))
    timed("Export", lambda: [make(shared) for shared in [geometry()] for make in EXPORTS.values()])
    timed("Keep-out mask", lambda: keepout_grid(snapshot.objects, 0.3, None))
    timed("Evaluate", lambda: evaluation.evaluate([(snapshot.objects, snapshot.objects)]))
    timed("Save", lambda: scene.save(path))
    timed("Load, to the first objects", lambda: SceneMap.load(path).update())
    poses = {view.name: view.world_T_camera + np.eye(4, k=3) * 0.1 for view in scene.thumbnail_views()}
    timed("Correct all poses", lambda: (scene.correct_poses(poses), scene.update()))
    timed("Change min_score", lambda: (scene.reconfigure(min_score=0.3), scene.update()))
    messages = robot.drive(read_views(folder), period_ms=1000)
    bag = robot.write_bag(folder / "bag", messages, "mcap", "storage")
    timed("Read a zstd bag", lambda: sum(1 for _ in read_views(bag)))


def through_node(folder: Path, timed: Timer) -> None:
    player = Player()
    with running(sys.executable, str(NODE), "0", "--ros-args", "-p", f"map_folder:={folder / 'out'}"):
        timed("Start", lambda: player.spin_until(player.connected, 600))
        timed("Load, to the first objects", call(player, MapFile, "load_map", name="map"))
        player.spin_until(player.caught_up(), 600)
        timed("Query", call(player, Query, "query", text="chair"))
        timed("Save", call(player, MapFile, "save_map", name="map"))
        change = Parameter("min_score", value=0.3).to_parameter_msg()
        setter = player.create_client(SetParameters, "group3d/set_parameters")
        setter.wait_for_service(60)
        earlier, _ = player.map, setter.call_async(SetParameters.Request(parameters=[change]))
        timed("Change min_score", lambda: player.spin_until(lambda: player.map is not earlier, 600))
        timed("Reset", call(player, Trigger, "reset"))
    player.destroy_node()


def models_through_command(folder: Path, timed: Timer) -> None:
    out, masks = folder / "out", folder / "masks.json"
    timed("Detect with stereo", command("detect", folder, "--masks", masks, "--depth", "stereo", "--out", folder / "s"))
    timed("Detect with the models", command("detect", folder, "--out", out))
    timed("Query by a phrase", command("query", out, PHRASE))


def models_through_python(folder: Path, timed: Timer) -> None:
    detector = Detector(Config())
    timed("Detect with the models", lambda: (list(map(detector.process, read_views(folder))), detector.finish()))
    timed("Query by a phrase", lambda: detector.map.query(PHRASE, detector.models.encoder))
    timed("Add a name", lambda: detector.add_labels([NAME]))


def models_through_node(folder: Path, timed: Timer) -> None:
    def detect() -> None:
        for view in read_views(folder):
            player.play(view, 0.3)
        player.spin_until(player.caught_up(), 600)

    player = Player()
    with running(sys.executable, "-m", "group3d_ros.node", "--ros-args", "-p", "proposer:=none"):
        player.spin_until(player.connected, 600)
        timed("Detect with the models", detect)
        timed("Query by a phrase", call(player, Query, "query", text=PHRASE))
        timed("Add a name", call(player, AddLabels, "add_labels", labels=[NAME]))
    player.destroy_node()


def main(scratch: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scene", type=Path)
    parser.add_argument("--masks", default="masks.json")
    parser.add_argument("--models", action="store_true")
    options = parser.parse_args()
    keep_dds_private()
    use_large_images()
    rclpy.init(args=[])
    seconds: defaultdict[str, defaultdict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    interfaces = {"Command": through_command, "Python": through_python, "Node": through_node}
    sizes = {"small": (16, 1), "large": (None, 10)}
    if options.models:
        interfaces = {"Command": models_through_command, "Python": models_through_python, "Node": models_through_node}
        sizes = {"small": (8, 1), "large": (32, 1)}
    for size, (views, copies) in sizes.items():
        write_input(scratch / size, options.scene.resolve(), options.masks, views, copies)
        for interface, run in interfaces.items():

            def timed(feature: str, work: Callable[[], object], interface: str = interface) -> None:
                start = time.perf_counter()
                work()
                seconds[feature][interface].append(f"{time.perf_counter() - start:.2f}")

            run(scratch / size, timed)
    header("Small / large", *interfaces)
    for feature, cells in seconds.items():
        row(feature, *(" / ".join(cells[interface]) for interface in interfaces))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
