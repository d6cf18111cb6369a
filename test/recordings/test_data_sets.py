import shutil
from dataclasses import replace

import numpy as np
import pytest
import rooms
from formats import arkit_name, assert_same_view, write_arkit, write_sens, write_tum
from PIL import Image

from group3d import Config, SceneMap, read_views
from group3d.errors import InputError, ViewError
from group3d.geometry.camera import rotated_view, sample_points
from group3d.recordings.arkit import ArkitFolder
from group3d.recordings.folder import SceneFolder
from group3d.recordings.scannet import SensFile
from group3d.recordings.tum import TumFolder

FORMATS = {
    "tum": (TumFolder, write_tum),
    "3dod": (ArkitFolder, write_arkit),
    "raw": (ArkitFolder, lambda path, recording: write_arkit(path, recording, raw=True)),
    "sens": (SensFile, lambda path, recording: write_sens(path / "scene.sens", recording, "png").parent),
}


@pytest.fixture(scope="module")
def slide():
    """Steps of 8 cm, so that every third view is a keyframe."""
    return rooms.record(poses=[rooms.look_at((0.08 * i, -3, 1.5), (0.08 * i, 0, 0.4)) for i in range(8)], width=64)


@pytest.mark.parametrize("kind", FORMATS)
def test_each_format_reads_back_and_is_told_from_the_others(tmp_path, recording, kind):
    reader, write = FORMATS[kind]
    path = write(tmp_path / "4077", recording[:4])
    assert [other for other in (SceneFolder, TumFolder, ArkitFolder, SensFile) if other.matches(path)] == [reader]
    lazy_views = list(reader(path, Config()).lazy_views())
    assert [lazy_view.stamp_ns for lazy_view in lazy_views] == sorted({lazy_view.stamp_ns for lazy_view in lazy_views})
    for lazy_view, (original, _) in zip(lazy_views, recording[:4], strict=True):
        assert_same_view(lazy_view.decode(), original)


@pytest.mark.parametrize("kind", FORMATS)
def test_keyframes_are_chosen_by_motion_or_by_name(tmp_path, slide, kind):
    reader, write = FORMATS[kind]
    path = write(tmp_path / "4077", slide)
    names = reader(path).names

    def roles(only=None, **settings):
        source = reader(path, Config(**settings))
        found = {lazy_view.name: lazy_view.role[0] for lazy_view in source.lazy_views(only)}
        assert only or source.count == len(found)
        return "".join(found.get(name, "-") for name in names)

    assert roles() == "k--k--k-" and roles(keyframe_distance_m=0.1) == "k-k-k-k-"
    assert roles(depth="stereo") == "ksskssks" and roles(pose_source="none") == "u" * 8
    assert roles(names[1:3]) == "-kk-----" and roles(names[1:3], pose_source="none") == "skksssss"


@pytest.mark.parametrize("kind", FORMATS)
def test_each_format_gives_the_same_objects(tmp_path, recording, kind):
    direct, read = SceneMap(), SceneMap()
    for (original, masks), view in zip(recording, read_views(FORMATS[kind][1](tmp_path / "1", recording)), strict=True):
        direct.add(original, masks)
        read.add(view, masks)
    rooms.assert_same(read.update(), direct.update(), within_m=0.03)


def test_a_camera_that_stands_still_gives_a_keyframe_now_and_then(tmp_path, slide):
    source = TumFolder(write_tum(tmp_path, slide[:1] * 7, period_s=2), Config(keyframe_period_s=5))
    assert [lazy_view.name for lazy_view in source.lazy_views()] == source.names[::3]


def test_tum_gaps_are_skipped_and_the_next_view_takes_over(tmp_path, slide):
    folder = write_tum(tmp_path, slide, period_s=1)
    for name, lines in (("depth.txt", slice(1, 2)), ("groundtruth.txt", slice(3, 5))):
        kept = (folder / name).read_text().splitlines()
        del kept[lines]
        (folder / name).write_text("\ufeff" + "\r\n".join(kept).replace("/", "\\"), "utf-8")
    source = TumFolder(folder)
    no_depth, no_pose, *lazy_views = source.lazy_views()
    for lazy_view, cause in (
        (no_depth, "depth.txt has nothing within 40 ms"),
        (no_pose, "groundtruth.txt has no pose"),
    ):
        with pytest.raises(ViewError, match=cause):
            lazy_view.decode()
    assert [lazy_view.decode().name for lazy_view in lazy_views] == source.names[2::3] and lazy_views[
        0
    ].stamp_ns == 1305031104_175304000


@pytest.mark.parametrize(("name", "fx"), [("rgbd_dataset_freiburg2_desk", 520.9), ("mine", 525)])
def test_tum_takes_the_calibration_of_its_kinect(tmp_path, slide, name, fx):
    folder = write_tum(tmp_path / name, slide[:1])
    (folder / "calibration.txt").unlink()
    with pytest.raises(ViewError, match="write fx fy cx cy"):
        next(TumFolder(folder).lazy_views()).decode()
    Image.new("RGB", (640, 480)).save(next((folder / "rgb").iterdir()))
    assert next(TumFolder(folder).lazy_views()).decode().intrinsics[0, 0] == fx


@pytest.mark.parametrize("quarter_turns", range(4))
def test_a_turned_view_shows_the_same_points(recording, quarter_turns):
    view = replace(recording[0][0], intrinsics=np.array([[120, 0, 70], [0, 140, 65], [0, 0, 1]]))
    rotated = rotated_view(view, quarter_turns)
    expected = np.rot90(sample_points(view, 160, 30), quarter_turns)
    np.testing.assert_allclose(sample_points(rotated, rotated.rgb.shape[1], 30), expected, atol=1e-5)


@pytest.mark.parametrize(("sky", "quarter_turns"), [("Left", 1), ("Down", 2), ("Right", 3)])
def test_arkit_is_turned_upright_unless_views_are_asked_for_by_name(tmp_path, recording, sky, quarter_turns):
    scan, view = write_arkit(tmp_path / "Validation" / "4077", recording[:2], sky=sky), recording[0][0]
    lazy_view = next(ArkitFolder(scan).lazy_views())
    assert_same_view(lazy_view.decode(), view)
    np.testing.assert_allclose(lazy_view.world_T_camera, view.world_T_camera, atol=1e-6)
    assert_same_view(
        next(ArkitFolder(scan).lazy_views({arkit_name(4077, 0)})).decode(), rotated_view(view, quarter_turns)
    )
    (scan / "4077_frames" / "lowres_wide.traj").unlink()
    (tmp_path / "metadata.csv").write_text(f"video_id,visit_id,sky_direction,fold\n4077,NA,{sky},Validation\n")
    np.testing.assert_array_equal(next(ArkitFolder(scan).lazy_views()).decode().rgb, view.rgb)


def test_raw_arkit_drops_unsure_depth_and_prefers_its_vga_images(tmp_path, recording):
    scan, name = write_arkit(tmp_path / "4077", recording[:2], raw=True), arkit_name(4077, 0)
    Image.fromarray(np.tile(np.arange(160, dtype=np.uint8) % 3, (120, 1))).save(scan / "confidence" / f"{name}.png")
    sharp = write_arkit(tmp_path / "vga" / "4077", rooms.record(poses=rooms.orbit(1), width=320), raw=True)
    shutil.move(sharp / "lowres_wide", scan / "vga_wide")
    shutil.move(sharp / "lowres_wide_intrinsics", scan / "vga_wide_intrinsics")
    (view,) = (lazy_view.decode() for lazy_view in ArkitFolder(scan).lazy_views())
    assert view.rgb.shape == (240, 320, 3) and view.intrinsics[0, 0] == 256
    assert (np.isnan(view.depth_m) == (np.arange(160) % 3 == 0)).all()
    assert_same_view(next(ArkitFolder(scan).lazy_views({arkit_name(4077, 1)})).decode(), recording[1][0])


@pytest.mark.parametrize(("color", "depth"), [("jpeg", "zlib"), ("raw", "raw")])
def test_sens_with_lost_tracking_and_a_broken_end(tmp_path, recording, color, depth):
    lost = (replace(recording[1][0], world_T_camera=np.full((4, 4), -np.inf)), [])
    path = write_sens(tmp_path / "a.SENS", [recording[0], lost, *recording[2:4]], color, depth, period_us=33_000)
    path.write_bytes(path.read_bytes()[:-100])
    lazy_views = list(SensFile(path).lazy_views())
    assert [lazy_view.name for lazy_view in lazy_views] == list("0123") and lazy_views[2].stamp_ns == 99_000_000
    assert_same_view(lazy_views[2].decode(), recording[2][0], color_error=6)
    for lazy_view, cause in ((lazy_views[1], "infinity"), (lazy_views[3], "after 3 of 4 frames")):
        with pytest.raises(ViewError, match=cause):
            lazy_view.decode()
    shutil.copy(path, tmp_path / "b.sens")
    with pytest.raises(InputError, match="name one"):
        SensFile(tmp_path)
