"""What a new user does first. CI runs this before all else, with an empty model cache."""

import json
import math
import subprocess
import sys

import pytest

pytest.importorskip("rclpy", reason="needs ROS 2; use scripts/test")

from group3d import SceneMap, SceneObject
from group3d.errors import Group3DError
from group3d_ros.demo import check_result

STUDIO = {
    "table": [(-2.17, -0.89), (-4.1, -1.91), (0.82, 1.13)],
    "chair": [(-1.6, -0.73), (-2.12, -0.27), (-2.16, -1.43), (-2.88, -1.22), (0.37, 1.13)],
    "armchair": [(-4.64, -0.36)],
    "sofa": [(-5.14, -1.91)],
    "bowl": [(-1.86, -1.14)],
    "vase": [(-2.49, -0.64)],
    "can": [(0.82, 0.35)],
    "laptop": [(0.82, 1.41)],
    "printer": [(0.82, 0.85)],
    "refrigerator": [(-1.32, -3.5)],
    "cabinet": [(-1.85, -3.53)],
    "microwave": [(-1.85, -3.53)],
    "plant": [(-1.03, 1.81)],
    "door": [(-3.43, -3.72)],
}


def at(objects, noun, xy):
    return [item for item in objects if item.label.split()[-1] == noun and math.dist(item.center[:2], xy) < 0.25]


@pytest.mark.weights
def test_the_demo_finds_the_samples_furniture_with_the_real_models(tmp_path, capfd):
    subprocess.run([sys.executable, "-m", "group3d_ros.demo", "--out", tmp_path], check=True, timeout=900)
    assert "leaked semaphore" not in capfd.readouterr().err
    objects = [SceneObject(**item) for item in json.loads((tmp_path / "objects.json").read_text())["objects"]]
    furniture = [("table", STUDIO["table"][0]), *(("chair", xy) for xy in STUDIO["chair"][:4])]
    furniture += [(noun, STUDIO[noun][0]) for noun in ("bowl", "door", "refrigerator")]
    assert [len(at(objects, *thing)) for thing in furniture] == [1] * 8
    found = sum(bool(at(objects, noun, xy)) for noun, places in STUDIO.items() for xy in places)
    assert len(objects) - found <= 9, objects  # three are misnamed, and four are the sofa's pillows
    assert len(SceneMap.load(tmp_path / "map.g3d")) == 32 and (tmp_path / "map.png").stat().st_size > 10_000

    check_result(objects, is_plain_sample=True)
    with pytest.raises(Group3DError, match="did not find bowl"):
        check_result([item for item in objects if not item.label.endswith("bowl")], is_plain_sample=True)


def test_a_demo_that_finds_nothing_fails():
    with pytest.raises(Group3DError, match="any object"):
        check_result([], is_plain_sample=False)
