import csv
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image
from rooms import mapped

from group3d import Mask, SceneMap
from group3d.cli.show import export, show
from group3d.errors import InputError
from group3d.output import viewer
from group3d.output.floor_plan import draw_labels, floor_plan
from group3d.output.fonts import font_for
from group3d.output.ply import read_vertices
from group3d.output.results import group_color
from group3d.output.scene_geometry import SceneGeometry

NAMES = {"table": '=hyperlink("x";@a1)', "bowl": '$\\bad{, "碗"$', "chair": "chair"}
FAR_M = np.array([500_000, 5_000_000, 100])


@pytest.fixture(scope="module")
def scene(recording):
    scene = SceneMap()
    for view, masks in recording:
        pose = view.world_T_camera.copy()
        pose[:3, 3] += FAR_M
        scene.add(replace(view, world_T_camera=pose), [Mask(NAMES[m.label], m.score, m.pixels) for m in masks])
    return scene


@pytest.fixture
def map_file(scene, tmp_path, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    scene.save(tmp_path / "map.g3d")
    return tmp_path / "map.g3d"


@pytest.fixture
def open3d():
    return pytest.importorskip("open3d", exc_type=ImportError)


@pytest.mark.parametrize("display", ["", "stale"])
def test_without_a_screen_a_picture_shows_the_room_and_its_boxes(scene, map_file, monkeypatch, display):
    monkeypatch.setenv("DISPLAY", display)
    monkeypatch.setitem(sys.modules, "open3d", None)
    show(map_file.parent)
    pixels = np.array(Image.open(map_file.with_name("map_3d.png")).convert("RGB")).reshape(-1, 3).astype(int)
    assert ((pixels[:, 1] > 230) & (pixels[:, 0] < 60)).mean() > 0.003  # the green table, which no wall may hide
    for group in set(scene.vocabulary.group_names().values()):
        assert (np.abs(pixels - np.multiply(group_color(group), 255)).max(1) < 3).sum() > 100


def test_missing_system_libraries_are_named_and_a_picture_saved(map_file, monkeypatch, caplog):
    (map_file.parent / "open3d.py").write_text("raise OSError('libusb-1.0.so.0: cannot open shared object file')")
    monkeypatch.syspath_prepend(map_file.parent)
    monkeypatch.delitem(sys.modules, "open3d", raising=False)
    monkeypatch.setattr(viewer, "has_screen", lambda: True)
    show(map_file)
    assert "sudo apt install libusb-1.0-0" in caplog.text and map_file.with_name("map_3d.png").exists()


def test_the_window_gets_points_boxes_and_path(scene, open3d):
    layers = {
        name: geometry
        for name, geometry, shown in viewer.layers(
            open3d, SceneGeometry(scene.snapshot(), scene.thumbnail_views, 0.1), FAR_M
        )
        if shown
    }
    assert (len(layers["boxes"].lines), len(layers["camera path"].lines)) == (4 * 12, 11)
    assert layers["points"].has_colors() and np.abs(layers["points"].points).max() < 3.6


def test_open3d_reads_the_ply_files(scene, map_file, open3d):
    export(map_file)
    cloud = open3d.io.read_point_cloud(str(map_file.with_name("cloud.ply")))
    np.testing.assert_allclose(np.abs(cloud.points - FAR_M).max(0)[:2], 3.5, atol=0.1)
    assert np.asarray(cloud.colors).max(0) == pytest.approx(250 / 255, abs=0.02)
    boxes = open3d.io.read_line_set(str(map_file.with_name("boxes.ply")))
    lengths_m = np.linalg.norm(np.diff(np.asarray(boxes.points)[np.asarray(boxes.lines)], axis=1), axis=2).reshape(
        4, 12
    )
    np.testing.assert_allclose(lengths_m[:, [0, 1, 8]], [item.size for item in scene.update()], atol=1e-6)
    ids = open3d.t.io.read_point_cloud(str(map_file.with_name("objects.ply"))).point["object_id"].numpy()[:, 0]
    points_m = read_vertices(map_file.with_name("objects.ply"))
    for item in scene.update():
        assert np.abs(points_m[ids == item.id].mean(0) - item.center).max() < 0.3


def test_labels_stay_text_in_the_csv(scene, map_file):
    export(map_file, out := map_file.parent / "new" / "things.CSV")
    assert out.read_bytes().startswith(b"\xef\xbb\xbf")
    rows = list(csv.DictReader(out.read_text("utf-8-sig").splitlines()))
    assert {row["label"] for row in rows} == {"chair", NAMES["bowl"], "'=hyperlink(\"x\";'@a1)"}
    assert [(int(row["id"]), float(row["center_y_m"])) for row in rows] == [(o.id, o.center[1]) for o in scene.update()]


def test_maps_without_objects_or_views(tmp_path, recording):
    (scene := SceneMap()).save(path := tmp_path / "map.g3d")
    export(path)
    assert len((tmp_path / "objects.csv").read_text().splitlines()) == 1
    assert b"element vertex 0" in (tmp_path / "boxes.ply").read_bytes()
    with pytest.raises(InputError, match="holds no view"):
        show(path, tmp_path / "a.png")
    scene.add(recording[0][0], [])
    scene.save(path)
    show(path, tmp_path / "a.png")
    assert np.array(Image.open(tmp_path / "a.png").convert("L")).std() > 20
    with pytest.raises(InputError, match=r"no \.png"):
        show(path, path)


@pytest.mark.filterwarnings("error:Glyph")
@pytest.mark.parametrize("label", ["\u6905\u5b50", "\U000e0100\U0010fffd"], ids=["chinese", "in no font"])
def test_a_label_is_drawn_in_a_font_that_has_it_or_else_its_id(recording, label):
    item, axes = replace(mapped(recording).update()[0], label=label), FigureCanvasAgg(Figure()).figure.gca()
    draw_labels(axes, [item], {label: label})
    assert axes.texts[0].get_text() == (label if font_for(label) else f"#{item.id}")
    assert floor_plan([recording[0][0]], [item], {label: label}, label) and not font_for("\U0010fffd")


@pytest.mark.parametrize("command", ["show", "export"])
def test_looking_at_a_saved_map_needs_no_torch(command, scene, map_file):
    scene.update()
    scene.save(map_file)
    words = [sys.executable, "-X", "importtime", "-m", "group3d", command, map_file]
    result = subprocess.run(words, capture_output=True, text=True, check=True)
    assert "Wrote" in result.stdout and "torch" not in result.stderr.split()
