import contextlib
import json
import os
import signal
import subprocess
import sys
from dataclasses import fields

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco
from rooms import FURNITURE, assert_finds, assert_same, write_folder

from group3d import Config, SceneMap, SceneObject, cli
from group3d.cli.settings import gather_config
from group3d.errors import ConfigError


@pytest.fixture
def run(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["group3d", *map(str, arguments)])
        with pytest.raises(SystemExit) as end:
            cli.main()
        return end.value.code, capsys.readouterr()

    return run


@pytest.fixture
def scene(tmp_path, recording):
    """A folder with masks for all views but the last. The bowl has a label full of markup."""
    folder, names = write_folder(tmp_path / "scene", recording), ["table", "chair", "bowl"]
    encode = lambda mask: coco.encode(np.asfortranarray(mask.pixels))["counts"].decode()  # noqa: E731
    document = {
        "images": [{"id": view.name, "file_name": f"{view.name}.png"} for view, _ in recording[:-1]],
        "categories": [{"id": name, "name": name.replace("bowl", r"[/red] $\bowl$")} for name in names],
        "annotations": [
            {
                "image_id": view.name,
                "category_id": m.label,
                "score": 0.05,
                "segmentation": {"size": m.shape, "counts": encode(m)},
            }
            for view, masks in recording[:-1]
            for m in masks
        ],
    }
    (folder / "masks.json").write_text(json.dumps(document))
    return folder


def test_detect_writes_objects_and_a_plan_and_counts_a_bad_view(run, scene, tmp_path, caplog):
    (scene / "pose" / "3.txt").write_text("2 " * 16)
    code, output = run("detect", scene, "--masks", scene / "masks.json", "--out", tmp_path / "a" / "b")
    assert code == 0 and "4 objects from 10 views (1 skipped)" in output.out and "[/red]" in output.out
    assert "skipped view 3: the pose is no rigid transform" in caplog.text
    document = json.loads((tmp_path / "a/b/objects.json").read_text())
    assert document["frame"] == "map" and list(document["objects"][0]) == [field.name for field in fields(SceneObject)]
    assert_finds(
        [SceneObject(**o | {"label": o["label"].strip("$").split("\\")[-1]}) for o in document["objects"]], FURNITURE
    )
    assert np.array(Image.open(tmp_path / "a/b/map.png")).std() > 20

    truth = [item for item in document["objects"] if item["label"] != "chair"] + [
        {"label": "bed", "min": [0] * 3, "max": [1] * 3}
    ]
    (tmp_path / "truth.json").write_text(json.dumps(truth))
    code, output = run("eval", tmp_path / "truth.json", tmp_path / "a/b/objects.json")
    assert code == 0 and output.out.splitlines()[-2].split() == ["mean"] + ["66.7"] * 4
    assert output.out.endswith("precision 100.0, recall 66.7, F1 80.0\n")

    run("detect", scene, "--masks", scene / "masks.json", "--out", tmp_path, "--set", "min_score=1")
    strict = json.loads((tmp_path / "objects.json").read_text())
    assert (strict["objects"], strict["candidates"]) == ([], document["objects"])
    scores = json.loads(run("eval", tmp_path / "truth.json", tmp_path / "objects.json", "--json")[1].out)
    assert (round(scores["mean"]["mAP25"], 1), scores["list"]["F1"]) == (66.7, 0)


def test_a_map_is_continued_and_queried(run, scene, tmp_path):
    detect = "detect", scene, "--masks", scene / "masks.json", "--out", tmp_path
    run(*detect, "--set", "min_views=3")
    before = json.loads((tmp_path / "objects.json").read_text())["objects"]
    run(*detect, "--map", tmp_path / "map.g3d")
    after = json.loads((tmp_path / "objects.json").read_text())["objects"]
    assert {o["id"]: 2 * o["views"] for o in before} == {o["id"]: o["views"] for o in after}
    assert SceneMap.load(tmp_path / "map.g3d").config.min_views == 3

    hits = json.loads(run("query", tmp_path / "map.g3d", "a", "seat", "--near", -2, 1, "--json")[1].out)["hits"]
    assert [round(hit["object"]["center"][0]) for hit in hits] == [-1, 1] and "yaw" in hits[0]["approach"]
    assert "table" in run("query", tmp_path / "map.g3d", "table")[1].out
    assert "Nothing in the map" in run("query", tmp_path / "map.g3d", "couch")[1].out


def test_a_map_in_the_way_is_kept_and_the_note_says_where(run, scene, tmp_path, caplog):
    detect = "detect", scene, "--masks", scene / "masks.json", "--out", tmp_path
    run(*detect)
    first = (tmp_path / "map.g3d").read_bytes()
    run(*detect, "--set", "min_views=99", "--set", "max_depth_m=7")
    assert (tmp_path / "map.previous.g3d").read_bytes() == first and "map.previous.g3d" in caplog.text
    run(*detect, "--map", tmp_path / "map.g3d")
    assert len(list(tmp_path.glob("*.g3d"))) == 2


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, MemoryError])
def test_what_was_mapped_outlasts_a_stop_and_the_rest_follows(run, scene, tmp_path, monkeypatch, stop):
    def add_then_stop(scene_map, view, *arguments, add=SceneMap.add):
        add(scene_map, view, *arguments)
        if view.name == "4" and stop is MemoryError:
            raise MemoryError
        if view.name == "4":
            signal.raise_signal(stop)
            signal.raise_signal(stop)

    detect = "detect", scene, "--masks", scene / "masks.json", "--out"
    with monkeypatch.context() as patch, contextlib.suppress(MemoryError):
        patch.setattr(SceneMap, "add", add_then_stop)
        assert run(*detect, tmp_path)[0] == 128 + stop
    assert len(SceneMap.load(tmp_path / "map.g3d")) == 5
    assert run(*detect, tmp_path, "--map", tmp_path / "map.g3d")[0] == run(*detect, tmp_path / "whole")[0] == 0
    assert_same(SceneMap.load(tmp_path / "map.g3d").update(), SceneMap.load(tmp_path / "whole/map.g3d").update())


def test_finding_nothing_is_a_warning(run, scene, tmp_path, caplog):
    document = json.loads((scene / "masks.json").read_text())
    (scene / "masks.json").write_text(json.dumps(document | {"annotations": []}))
    assert run("detect", scene, "--masks", scene / "masks.json", "--out", tmp_path)[0] == 0
    assert "no object was found" in caplog.text


@pytest.mark.parametrize(
    "text",
    [
        "labels:\n  - chair\n  - table",
        "labels: |\n  chair\n  table",
        "labels: chair,\n  table",
        "/**/group3d:\n  ros__parameters: {labels: [chair, table], autostart: true, use_sim_time: true}",
        "robot:\n  group3d:\n    ros__parameters: {labels: [chair, table]}\n  amcl:\n    ros__parameters: {alpha1: 1}",
    ],
)
def test_settings_files_as_users_write_them(tmp_path, text):
    (tmp_path / "c.yaml").write_text(text)
    assert gather_config(tmp_path / "c.yaml", []) == Config(labels=["chair", "table"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("labels:\n  chair\n  table", "line 2 has several lines"),
        ("labels: " + "[" * 3000 + "]" * 3000, "nested too deeply"),
        ("a: 2027-13-45", "cannot read"),
    ],
    ids=["lines", "deep", "date"],
)
def test_unclear_settings_files_are_refused(tmp_path, text, cause):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(ConfigError, match=cause):
        gather_config(tmp_path / "c.yaml", [])


def test_a_damaged_map_in_the_way_stops_detect_before_the_work(run, scene, tmp_path):
    (tmp_path / "map.g3d").write_bytes(b"half a map")
    message, _ = run("detect", scene, "--masks", scene / "masks.json", "--out", tmp_path)
    assert "not overwritten" in message and (tmp_path / "map.g3d").read_bytes() == b"half a map"


def test_settings_come_from_a_file_and_options_overrule_it(run, scene, tmp_path):
    (tmp_path / "c.yaml").write_text("method: default\nmin_views: 99\nignored_labels: [chairs]")
    options = "--config", tmp_path / "c.yaml", "--set", "min_views=3", "--method", "paper"
    run("detect", scene, "--masks", scene / "masks.json", "--out", tmp_path, *options)
    assert [item["yaw"] for item in json.loads((tmp_path / "objects.json").read_text())["objects"]] == [0, 0]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("detect nowhere", "there is no file or folder nowhere; give"),
        ("detect scene/pose", "is no recording"),
        ("detect scene --set voxel_size=1", "did you mean voxel_size_m?"),
        ("detect scene --set voxel_size_m=-1", "greater than or equal to 0.01"),
        ("detect scene --set voxel_size_m", "KEY=VALUE"),
        ("detect scene --gate open", "'groups', 'label' or 'none'"),
        ("detect scene --device cuda:42", "use device cpu"),
        ("detect scene --config none.yaml", "cannot read none.yaml"),
        ("detect scene --masks scene/pose/0.txt", "is not JSON"),
        ("detect scene --groups scene/masks.json", "lists of names"),
        ("detect sample --masks scene/masks.json", "lists none of the views"),
        ("detect scene --out scene/masks.json", "cannot write to"),
        ("detect scene --masks scene/masks.json --set max_depth_m=0.1", "none of the 11 views is usable"),
        ("detect scene --map none.g3d", "there is no map file none.g3d"),
        ("query scene/masks.json chair", "damaged or no map"),
        ("eval scene/masks.json", "do not pair up"),
    ],
)
def test_bad_input_gets_one_line(run, scene, monkeypatch, arguments, cause):
    monkeypatch.chdir(scene.parent)
    message, _ = run(*arguments.split())
    assert message.startswith("error: ") and cause in message and "\n" not in message
    assert not list(scene.parent.glob("out/*"))


def test_a_failed_download_gets_one_line(tmp_path):
    offline = os.environ | {"HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    command = [sys.executable, "-m", "group3d", "detect", "sample", "--out", tmp_path]
    result = subprocess.run(command, env=offline, capture_output=True, text=True)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1 and "cannot load google/owlvit-base-patch32" in line and "network" in line


def test_help_imports_no_torch():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "group3d", "--help"], capture_output=True, text=True
    )
    assert "detect" in result.stdout and " torch" not in result.stderr
