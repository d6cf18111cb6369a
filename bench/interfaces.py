"""Each feature of the map through Python, the command and the node, on a small input and on ten rooms. In seconds.

scripts/run python bench/interfaces.py SCENE [--masks masks.json]

The small input is the scene's first 16 views; the large one is ten copies of it in a row. The command's times include
its start-up. The node's are from the request to the answer, with test/ros/paint_node.py, which loads no model.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np
import rclpy
from fusion import header, row
from std_srvs.srv import Trigger

from group3d import SceneMap, evaluation, read_masks, read_views
from group3d.output.export import EXPORTS
from group3d.output.floor_plan import floor_plan
from group3d.output.oblique_view import oblique_view
from group3d.output.scene_geometry import SceneGeometry
from group3d_ros.demo import keep_dds_private, running
from group3d_ros.player import Player
from group3d_ros.srv import MapFile, Query

ROOM_SPACING_M = 12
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


def through_command(folder: Path, timed: Timer) -> None:
    def command(*words: object) -> Callable[[], object]:
        return lambda: subprocess.run(
            [sys.executable, "-m", "group3d", *map(str, words)], check=True, capture_output=True
        )

    out = folder / "out"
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
    timed("Show", lambda: oblique_view(SceneGeometry(scene, 0.03), ""))
    timed(
        "Export",
        lambda: [make(scene_geometry) for scene_geometry in [SceneGeometry(scene, 0.03)] for make in EXPORTS.values()],
    )
    timed("Evaluate", lambda: evaluation.evaluate([(snapshot.objects, snapshot.objects)]))
    timed("Save", lambda: scene.save(path))
    timed("Load, to the first objects", lambda: SceneMap.load(path).update())
    poses = {view.name: view.world_T_camera + np.eye(4, k=3) * 0.1 for view in scene.thumbnail_views()}
    timed("Correct all poses", lambda: (scene.correct_poses(poses), scene.update()))


def through_node(folder: Path, timed: Timer) -> None:
    def call(kind: type, service: str, /, **request: object) -> Callable[[], object]:
        def ask() -> None:
            future = client.call_async(kind.Request(**request))
            assert player.spin_until(future.done, 600) and future.result().success

        client = player.create_client(kind, f"group3d/{service}")
        client.wait_for_service(60)
        return ask

    player = Player()
    with running(sys.executable, str(NODE), "0", "--ros-args", "-p", f"map_folder:={folder / 'out'}"):
        player.spin_until(player.connected, 600)
        timed("Load, to the first objects", call(MapFile, "load_map", name="map"))
        player.spin_until(player.caught_up(), 600)
        timed("Query", call(Query, "query", text="chair"))
        timed("Save", call(MapFile, "save_map", name="map"))
        timed("Reset", call(Trigger, "reset"))
    player.destroy_node()


def main(scratch: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scene", type=Path)
    parser.add_argument("--masks", default="masks.json")
    options = parser.parse_args()
    keep_dds_private()
    rclpy.init(args=[])
    seconds: defaultdict[str, defaultdict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    interfaces = {"Command": through_command, "Python": through_python, "Node": through_node}
    for size, (views, copies) in {"small": (16, 1), "large": (None, 10)}.items():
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
