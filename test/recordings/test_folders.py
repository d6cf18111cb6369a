import shutil

import cv2
import numpy as np
import pytest
from formats import assert_same_view, depth_units
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from rooms import write_folder

from group3d import Config, read_views
from group3d.errors import InputError, ViewError
from group3d.recordings.folder import SceneFolder
from group3d.recordings.parsing import natural_key, read_intrinsics, read_numbers


@pytest.fixture
def folder(tmp_path, recording):
    return write_folder(tmp_path / "scene", recording[:5])


def assert_reads(folder, recording, names=None):
    assert SceneFolder.matches(folder)
    views = [lazy_view.decode() for lazy_view in SceneFolder(folder).lazy_views()]
    assert names is None or [view.name for view in views] == names
    for view, (original, _) in zip(views, recording[:5], strict=True):
        assert_same_view(view, original)


def rename(folder, color, depth, pose, intrinsic):
    for index in range(5):
        for old, new in ((f"color/{index}.png", color), (f"depth/{index}.png", depth), (f"pose/{index}.txt", pose)):
            (target := folder.parent / "moved" / new(index)).parent.mkdir(parents=True, exist_ok=True)
            (folder / old).rename(target)
    (target := folder.parent / "moved" / intrinsic).parent.mkdir(exist_ok=True)
    (folder / "intrinsic" / "intrinsic_color.txt").rename(target)
    return folder.parent / "moved"


def test_a_folder_reads_back_in_natural_order(tmp_path, recording):
    folder = write_folder(tmp_path, recording)
    (folder / "color" / "._3.png").write_text("left by a Mac")
    pose = folder / "pose" / "2.txt"
    pose.write_text("\ufeff" + "\r\n".join(pose.read_text().splitlines()[:3]), "utf-8")
    views = list(read_views(folder))
    assert [(view.name, view.stamp_ns) for view in views] == [(str(i), i) for i in range(12)]
    for view, (original, _) in zip(views, recording, strict=True):
        np.testing.assert_array_equal(view.rgb, original.rgb)
        np.testing.assert_allclose(view.depth_m, original.depth_m, atol=0.001)
        np.testing.assert_allclose(view.world_T_camera, original.world_T_camera)


def test_depth_with_its_own_intrinsics_is_brought_into_the_colour_frustum(tmp_path, recording):
    view = recording[0][0]
    folder = write_folder(tmp_path, recording[:1])
    cv2.imwrite(str(folder / "depth" / "0.png"), np.roll(view.depth_m * 1000, 7, 1).round().astype(np.uint16))
    np.savetxt(folder / "intrinsic" / "intrinsic_depth.txt", view.intrinsics + [[0, 0, 7], [0, 0, 0], [0, 0, 0]])
    np.testing.assert_allclose(next(read_views(folder)).depth_m[:, :-7], view.depth_m[:, :-7], atol=0.001)


def test_bad_views_are_skipped_by_name(tmp_path, recording, caplog):
    folder = write_folder(tmp_path, recording[:6])
    (folder / "pose" / "0.txt").write_text("-inf " * 16)
    (folder / "pose" / "1.txt").unlink()
    (folder / "color" / "2.png").write_bytes((folder / "color" / "2.png").read_bytes()[:200])
    cv2.imwrite(str(folder / "depth" / "3.png"), np.ones((120, 160), np.uint8))
    (folder / "pose" / "4.txt").write_text("1,0 0,0")
    assert [view.name for view in read_views(folder)] == ["5"]
    for record, cause in zip(caplog.records, ["infinity", "no file named 1", "2.png", "16-bit", "4.txt"], strict=True):
        assert cause in record.getMessage()


@pytest.mark.parametrize(
    "layout",
    [
        ("color/{:06}.png", "depth/{}.png", "pose/{:03}.txt", "intrinsics_color.txt"),
        ("Color/IMG_{}.PNG", "DEPTH/img_{}.Png", "Pose/{}.TXT", "Intrinsic/Intrinsic_Color.TXT"),
        ("rgb/cam2_rgb_{}.png", "depth/cam2_depth_{:02}.png", "poses/cam2_{}.csv", "intrinsics/intrinsics.txt"),
        ("frame-{:06}.color.png", "frame-{:06}.depth.png", "frame-{:06}.pose.txt", "camera-intrinsics.txt"),
        ("color/frame-{:06}.color.png", "depth/frame-{:06}.depth.png", "pose/frame-{:06}.pose.txt", "intrinsic.txt"),
    ],
)
def test_other_names_and_numbers(folder, recording, layout):
    moved = rename(folder, *(lambda i, form=form: form.format(5 * i) for form in layout[:3]), layout[3])
    for place in [moved, *filter(lambda path: path.is_dir(), moved.iterdir())]:
        for stray in ("Thumbs.db", ".DS_Store", "._0.png", "notes.txt", "0.png.bak"):
            (place / stray).write_text("stray")
    assert_reads(moved, recording, [layout[0].format(5 * i).split("/")[-1][:-4] for i in range(5)])


def test_names_that_are_times_sort_and_pair_as_numbers(folder, recording):
    times = [9.95, 10.05, 10.25, 10.5, 11]
    forms = ("color/{}.png", "depth/{:.3f}.png", "pose/{:.6f}.txt")
    assert_reads(
        rename(folder, *(lambda i, form=form: form.format(times[i]) for form in forms), "cam_K.txt"), recording
    )


@given(st.lists(st.integers(0, 10**20), unique=True), st.integers(0, 8), st.sampled_from(["", "frame-", "a1_"]))
def test_numbers_sort_by_value(numbers, padding, prefix):
    names = [f"{prefix}{number:0{padding + 1}}" for number in sorted(numbers)]
    assert sorted(set(names), key=natural_key) == names


def test_files_are_never_paired_by_guesswork(folder):
    shutil.copy(folder / "color" / "1.png", folder / "color" / "right_1.png")
    with pytest.raises(ViewError, match="no file named right_1"):
        SceneFolder(folder).read("right_1")
    (folder / "color" / "right_1.png").unlink()
    (folder / "pose" / "0.txt").rename(folder / "pose" / "5.txt")
    with pytest.raises(InputError, match=r"count from 0 but .* from 1"):
        SceneFolder(folder)


@pytest.mark.parametrize(
    "text",
    [
        "500 0 319.5\r0 510 239.5\r0 0 1",
        "\ufeff500,0,319.5,0,510,239.5,0,0,1\r\n",
        "# K of 640 x 480\n\n500;0;319,5;\n0;510;239,5;\n0;0;1;\n",
        "Camera matrix\n500\t0\t319,5\t0\n0\t510\t239,5\t0\n0\t0\t1\t0",
        "[[5e2, 0, 319.5], [0, 510, 239.5],\n [0, 0, 1]]",
        "500 0 0\n0 510 0\n319.5 239.5 1",
        "fx,fy,cx,cy\n500,510,319.5,239.5",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_matrices_as_people_save_them(tmp_path, text, encoding):
    (tmp_path / "k.txt").write_bytes(text.encode(encoding))
    assert read_intrinsics(tmp_path / "k.txt").tolist() == [[500, 0, 319.5], [0, 510, 239.5], [0, 0, 1]]


@given(
    st.lists(st.floats(-1e7, 1e7), min_size=12, max_size=12),
    st.sampled_from([(" ", "."), (",", "."), (", ", "."), ("\t", ","), (";", ","), ("  ", ",")]),
    st.sampled_from(["{!r}", "{:.17e}", "{:.0f}"]),
)
def test_numbers_survive_every_spelling(tmp_path_factory, values, marks, form):
    rows = [marks[0].join(form.format(v).replace(".", marks[1]) for v in values[i : i + 4]) for i in (0, 4, 8)]
    (path := tmp_path_factory.getbasetemp() / "numbers.txt").write_text("\n".join(rows))
    assert read_numbers(path).tolist() == [float(form.format(value)) for value in values]


@pytest.mark.parametrize("suffix", ["pgm", "tiff", "npy"])
def test_other_depth_files(folder, recording, suffix):
    for view, _ in recording[:5]:
        (folder / "depth" / f"{view.name}.png").unlink()
        path = folder / "depth" / f"{view.name}.{suffix}"
        if suffix == "npy":
            np.save(path, view.depth_m[..., None])
        else:
            cv2.imwrite(str(path), depth_units(view) if suffix == "pgm" else view.depth_m)
    assert_reads(folder, recording)


def test_calibration_for_each_view_or_in_an_info_file_and_poses_in_one_file(folder, recording):
    for index in range(5):
        shutil.copy(folder / "intrinsic" / "intrinsic_color.txt", folder / "intrinsic" / f"{index}.txt")
    (folder / "intrinsic" / "intrinsic_color.txt").unlink()
    shutil.rmtree(folder / "pose")
    np.savetxt(folder / "traj.txt", [view.world_T_camera.ravel() for view, _ in recording[:5]])
    assert_reads(folder, recording)
    shutil.rmtree(folder / "intrinsic")
    with pytest.raises(InputError, match="intrinsic_color"):
        SceneFolder(folder)
    matrix = "128 0 79.5 0 0 128 59.5 0 0 0 1 0 0 0 0 1"
    (folder / "_info.txt").write_text(f"m_depthShift = 500\nm_calibrationColorIntrinsic = {matrix} \n")
    np.testing.assert_allclose(SceneFolder(folder).read("0").depth_m, 2 * recording[0][0].depth_m, atol=0.002)


def test_resized_images_are_not_read_with_their_old_calibration(folder, recording):
    view = recording[0][0]
    np.savetxt(folder / "intrinsic" / "intrinsic_depth.txt", [[192, 0, 119.5], [0, 192, 89.5], [0, 0, 1]])
    assert_same_view(SceneFolder(folder).read("0"), view)
    Image.fromarray(view.rgb).resize((320, 240)).save(folder / "color" / "0.png")
    with pytest.raises(ViewError, match="do not fit a 320 x 240"):
        SceneFolder(folder).read("0")


@pytest.mark.parametrize(
    "line", ["{s}", "{ns}", "{ms}", "{i} {s}", "{s} color/{i}.png", "{i:04}.png,{ns},ok"], ids=lambda line: line
)
def test_a_file_of_times(folder, line):
    stamps_ns = [1_700_000_000_000_000_000 + 250_000_000 * i for i in (0, 1, 2, 4, 3)]
    lines = [line.format(i=i, s=ns / 10**9, ms=ns // 10**6, ns=ns) for i, ns in enumerate(stamps_ns)]
    (folder / "timestamps.txt").write_text("\n".join(["# time", *lines]))
    lazy_views = list(SceneFolder(folder).lazy_views())
    assert [lazy_view.name for lazy_view in lazy_views] == list("01243") and [
        lazy_view.stamp_ns for lazy_view in lazy_views
    ] == sorted(stamps_ns)


def test_times_that_do_not_fit_are_reported(folder, caplog):
    (folder / "times.txt").write_text("1\n2\n")
    assert list(SceneFolder(folder).stamps_ns.values()) == [0, 1, 2, 3, 4] and "2 times for 5 images" in caplog.text


def test_depth_and_poses_may_be_missing_or_unwanted(folder):
    def summary(only=None, **settings):
        lazy_views = SceneFolder(folder, Config(**settings)).lazy_views(only)
        return [
            (s.role[0], s.has_depth, s.decode().depth_m is not None, s.world_T_camera is not None) for s in lazy_views
        ]

    assert summary({"1"}) == [("k", True, True, True)]
    assert summary(pose_source="none") == [("k", True, True, False)] * 5
    (folder / "depth" / "1.png").write_text("damaged")
    assert summary({"1"}, depth="stereo") == [(role, False, False, True) for role in "sksss"]
    shutil.rmtree(folder / "depth")
    shutil.rmtree(folder / "pose")
    assert summary() == [("k", False, False, False)] * 5
