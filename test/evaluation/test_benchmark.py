import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest
import rooms
import textured
import typer
from formats import arkit_name, corners, write_arkit, write_masks, write_scannet
from hypothesis import given
from hypothesis import strategies as st
from paint import PaintSegmenter
from scipy.spatial.transform import Rotation

from group3d import Config, SceneMap
from group3d.cli.benchmark import benchmark
from group3d.errors import ConfigError, InputError
from group3d.evaluation import box_iou
from group3d.evaluation.alignment import aligned_boxes, similarity
from group3d.evaluation.classes import LABEL_TABLE, arkit_benchmark, scannet_benchmarks
from group3d.evaluation.scans import ArkitScan, ScanNetScan, find_scans
from group3d.evaluation.scene_runner import BenchmarkOptions, SceneRunner, evenly_spaced
from group3d.models.stack import Models

# id, raw_category, category, count, nyu40id, nyu40class. The counts are made up, and make a bowl rare.
LABELS = [
    (1, "wall", "wall", 9000, 1, "wall"),
    (2, "chair", "chair", 900, 5, "chair"),
    (4, "table", "table", 900, 7, "table"),
    (6, "couch", "couch", 900, 6, "sofa"),
    (10, "office chair", "office chair", 900, 5, "chair"),
    (22, "books", "book", 900, 23, "books"),
    (27, "refrigerator", "refrigerator", 900, 24, "refridgerator"),
    (45, "dining table", "dining table", 1, 7, "table"),
    (1313, "sofa", "sofa", 1, 6, "sofa"),
    (488, "bowl", "bowl", 1, 40, "otherprop"),
    *((1164 + i, f"filler {i}", f"filler {i}", 50, 40, "otherprop") for i in range(13)),
    *((number, f"filler {number}", f"filler {number}", 50, 40, "otherprop") for number in range(46, 108)),
]


def transform(rotation_vector, translation):
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = Rotation.from_rotvec(rotation_vector).as_matrix(), translation
    return pose


def write_data_set(root, recording, count):
    for index in range(count):
        name, aligned_T_world = f"scene{index:04}_00", transform((0, 0, 0.7 + index), (-3, 2, -0.1))
        write_scannet(root / "scans" / name, recording, rooms.FURNITURE, aligned_T_world)
        write_masks(root / "masks" / f"{name}.json", recording)
    rows = [("id", "raw_category", "category", "count", "nyu40id", "nyu40class"), *LABELS]
    (root / LABEL_TABLE).write_text("\n".join("\t".join(map(str, row)) for row in rows))
    return root


@pytest.fixture
def scannet(tmp_path, recording):
    return write_data_set(tmp_path, recording, 2)


def run(data_set, root, *options):
    app = typer.Typer()
    app.command()(benchmark)
    app([data_set, str(root), f"--out={root / 'out'}", f"--masks={root / 'masks'}", *options], standalone_mode=False)
    return json.loads((root / "out" / "summary.json").read_text())


def assert_truth(truth):
    assert [box.label for box in truth] == [thing.label for thing in rooms.FURNITURE]
    for box, thing in zip(truth, rooms.FURNITURE, strict=True):
        np.testing.assert_allclose([box.min, box.max], [corners(thing).min(0), corners(thing).max(0)], atol=1e-4)


def test_scannet_is_scored_in_its_aligned_frame(scannet, capsys):
    assert_truth(ScanNetScan(scannet / "scans" / "scene0001_00").truth())
    summary = run("scannet", scannet)
    assert (summary["scenes"], summary["views"], summary["failed"]) == (2, 24, {})
    assert {title: score["classes"]["mAP50"] for title, score in summary["benchmarks"].items()} == {
        "ScanNet20": {"chair": 100, "table": 100},
        "ScanNet60": {"chair": 100, "table": 100},
        "ScanNet200": {"bowl": 100, "chair": 100, "table": 100},
    }
    assert "2 scenes, 24 views (0 skipped); posed" in capsys.readouterr().out


def test_sideways_arkit_scans_are_scored_and_those_without_truth_left_out(tmp_path, recording):
    scan = write_arkit(tmp_path / "3dod" / "Validation" / "41", recording, sky="Left", things=rooms.FURNITURE)
    write_arkit(scan.with_name("42"), recording[:1])
    write_masks(tmp_path / "masks" / "41.json", recording, [arkit_name(41, i) for i in range(12)], quarter_turns=1)
    (tmp_path / "split.csv").write_text(
        "video_id,visit_id,fold\r\n40,NA,Training\r\n41,NA,Validation\r\n42,7,Validation"
    )
    assert_truth(ArkitScan(scan).truth())
    summary = run("arkitscenes", tmp_path, f"--scenes={tmp_path / 'split.csv'}")
    assert summary["without_truth"] == ["42"]
    assert summary["benchmarks"]["ARKitScenes"]["classes"]["oriented50"] == {"chair": 100, "table": 100}


def test_one_rule_maps_names_to_classes(scannet):
    names = ["sofa", "office chair", "armchair", "dining table", "book", "fridge", "wall", "gizmo"]
    benchmarks = [*scannet_benchmarks(scannet / LABEL_TABLE), arkit_benchmark()]
    assert [[each.class_of(name) for name in names] for each in benchmarks] == [
        ["sofa", "chair", "chair", "table", None, "refrigerator", None, None],
        ["couch", "office chair", "chair", "table", "book", "refrigerator", None, None],
        ["couch", "office chair", "chair", "dining table", "book", "refrigerator", None, None],
        ["sofa", "chair", "chair", "table", None, "refrigerator", None, None],
    ]


def test_models_see_evenly_spaced_views_that_have_a_pose(tmp_path, recording):
    assert evenly_spaced(list(range(1271)), 128) == list(range(0, 1271, 10)) and evenly_spaced([1, 2], 128) == [1, 2]
    lost = (replace(recording[0][0], world_T_camera=np.full((4, 4), np.nan)), [])
    scan = write_scannet(
        tmp_path / "scene0000_00", [lost, *recording], rooms.FURNITURE, transform((0, 0, 1), (1, 2, 0))
    )
    runner = SceneRunner(Config(labels=["chair", "table"]), BenchmarkOptions(views=6), Models(PaintSegmenter()))
    result = runner.run(ScanNetScan(scan))
    assert (result.views, result.skipped_views, len(result.objects)) == (6, 0, 3)
    assert box_iou(result.objects, result.truth, False).max(1).min() > 0.7


@given(st.lists(st.floats(-1.7, 1.7), min_size=6, max_size=6), st.floats(0.1, 10))
def test_a_similarity_is_recovered_even_from_a_straight_path(values, scale):
    ours = np.array([rooms.look_at((x, 0, 1), (0, 3, 0)) for x in range(4)])
    theirs = ours.copy()
    theirs[:, :3, 3] *= scale
    expected = transform(values[:3], values[3:])
    found_scale, rotation, translation = similarity(ours, expected @ theirs)
    assert found_scale == pytest.approx(scale)
    np.testing.assert_allclose(np.c_[rotation, translation], expected[:3], atol=1e-6)


@pytest.mark.parametrize("method", ["default", "paper"])
def test_a_map_in_a_frame_and_scale_of_its_own_is_aligned(scannet, recording, method):
    scene, map_T_truth = SceneMap(Config(method=method)), transform((0.01, 0, 2.4), (5, 1, -1))
    for view, masks in recording:
        pose = map_T_truth @ view.world_T_camera
        pose[:3, 3] *= 1.25
        scene.add(replace(view, world_T_camera=pose, depth_m=1.25 * view.depth_m), masks)
    boxes, scale = aligned_boxes(scene, {view.name: view.world_T_camera for view, _ in recording})
    truth = [box for box in ScanNetScan(scannet / "scans" / "scene0000_00").truth() if box.label != "bowl"]
    assert scale == pytest.approx(0.8) and box_iou(truth, boxes, False).max(1).min() > 0.75


def test_pose_free_views_are_tracked_without_the_true_poses_and_then_aligned(tmp_path):
    pytest.importorskip("open3d", exc_type=ImportError)
    recording = textured.lap()[:45]
    root = write_data_set(tmp_path, recording, 1)
    write_masks(root / "masks" / "scene0000_00.json", recording[::4])
    summary = run("scannet", root, "--pose-free", "--support")
    assert summary["views"] == 12 and summary["median_scale"] == pytest.approx(1, abs=0.05)
    assert summary["median_scale"] != 1 and summary["benchmarks"]["ScanNet20"]["mean"]["mAP25"] == 100


def test_a_failed_scene_is_reported_and_alone_run_again(scannet, capsys):
    mesh = scannet / "scans" / "scene0000_00" / "scene0000_00_vh_clean_2.ply"
    content = mesh.read_bytes()
    mesh.write_bytes(content[:-100])
    with pytest.raises(InputError, match=r"1 of 2 scenes failed.*scene0000_00_vh_clean_2.ply is no whole"):
        run("scannet", scannet)
    assert "scene0001_00: 4 objects" in capsys.readouterr().out
    mesh.write_bytes(content)
    with pytest.raises(ConfigError, match="made with method = default"):
        run("scannet", scannet, "--method=paper")
    assert run("scannet", scannet, "--device=cpu")["scenes"] == 2
    assert "scene0001_00" not in capsys.readouterr().out


def test_what_is_missing_is_named(scannet):
    with pytest.raises(InputError, match="3dod/Validation/"):
        find_scans("arkitscenes", scannet, None)
    (scannet / "list.txt").write_text("../scene0000_00")
    with pytest.raises(InputError, match="no scan of scannet"):
        find_scans("scannet", scannet, scannet / "list.txt")
    (scannet / LABEL_TABLE).write_text("<html>\n404")
    with pytest.raises(InputError, match="not ScanNet's table"):
        run("scannet", scannet)


def test_two_processes_of_torchrun_resume_after_one_is_killed(tmp_path, recording):
    root = write_data_set(tmp_path, recording, 24)
    shutil.rmtree(root / "scans" / "scene0003_00")
    (root / "list.txt").write_text("\n".join(f"scene{index:04}_00" for index in range(24)))
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--max-restarts=1"]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", "-m", "group3d"]
    command += ["benchmark", "scannet", root, "--out", root / "out", "--masks", root / "masks", "--device", "cpu"]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    with subprocess.Popen(
        [*command, "--scenes", root / "list.txt"], env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as torchrun:
        try:
            while not (early := {path: path.stat().st_mtime_ns for path in root.glob("out/scenes/*.json")}):
                assert torchrun.poll() is None, torchrun.stdout.read().decode()
                time.sleep(0.01)
            workers = psutil.Process(torchrun.pid).children()
            workers[-1].kill()
            output = torchrun.communicate(timeout=300)[0].decode()
        finally:
            torchrun.terminate()
    summary = json.loads((root / "out" / "summary.json").read_text())
    assert len(workers) == 2 and len(early) < 23 and early == {path: path.stat().st_mtime_ns for path in early}
    assert summary["scenes"] == 23 and summary["benchmarks"]["ScanNet200"]["mean"]["mAP50"] == 100
    assert list(summary["failed"]) == ["scene0003_00"] and torchrun.returncode and "1 of 24 scenes failed" in output
