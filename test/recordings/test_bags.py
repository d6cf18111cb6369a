"""Bags of each kind: whole, ambiguous and damaged."""

import shutil
import sqlite3
import struct
import tracemalloc
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from robot import (
    MAP_T_ODOM,
    MS,
    START,
    camera,
    compressed,
    drive,
    encoded,
    image,
    millimetres,
    on,
    pose,
    rvl,
    timed,
    without,
    write_bag,
)
from rooms import FURNITURE, assert_finds, assert_same, objects_from, write_folder

from group3d import Config, read_views
from group3d.errors import InputError, ViewError
from group3d.recordings.bag.reader import Bag
from group3d.recordings.bag.scan import zstd

FORMS = [
    ("mcap", None),
    ("mcap", "storage"),
    ("mcap", "file"),
    ("mcap", "message"),
    ("sqlite3", None),
    ("sqlite3", "file"),
    ("sqlite3", "message"),
    ("ros1", None),
    ("ros1", "bz2"),
    ("ros1", "lz4"),
]


@pytest.fixture(scope="module")
def views(recording):
    return [view for view, _ in recording]


def read(path, only=None, **settings):
    """The keyframes' views, and why the others could not be read."""
    found, causes = [], []
    for lazy_view in Bag(path, Config(**settings)).lazy_views(only):
        try:
            found += [lazy_view.decode()] if lazy_view.role == "keyframe" else []
        except ViewError as error:
            causes.append(str(error))
    return found, causes


def assert_equal(found, views):
    for view, original in zip(found, views, strict=True):
        np.testing.assert_array_equal(view.rgb, original.rgb)
        np.testing.assert_allclose(view.depth_m, original.depth_m, atol=0.001)
        np.testing.assert_allclose(view.intrinsics, original.intrinsics)
        np.testing.assert_allclose(view.world_T_camera, original.world_T_camera, atol=1e-9)


def data_file(path):
    return path if path.is_file() else next(file for file in path.iterdir() if file.suffix != ".yaml")


def renamed(messages, **names):
    return [(names.get(topic, topic), message) for topic, message in messages]


@pytest.mark.parametrize(("form", "compression"), FORMS)
def test_each_kind_of_bag_reads_back(tmp_path, views, form, compression, caplog):
    path = write_bag(tmp_path / "run", drive(views, "tf"), form, compression)
    for source in {path, data_file(path)}:
        assert Bag.matches(source)
        found, causes = read(source)
        assert_equal(found, views)
        assert [view.name for view in found] == [str(START + 100 * MS * i) for i in range(12)] and not causes
    assert "WARNING" not in caplog.text and not Bag.matches(tmp_path / "nothing")


def test_a_bag_gives_the_same_objects_as_a_folder(tmp_path, recording, views):
    objects = partial(objects_from, recording)
    expected = objects(read_views(write_folder(tmp_path / "folder", recording)))
    assert_finds(expected, FURNITURE)
    for source in ("topic", "tf", "odometry"):
        assert_same(objects(read(write_bag(tmp_path / source, drive(views, source)))[0]), expected)


@pytest.mark.parametrize("form", ["mcap", "sqlite3", "ros1"])
def test_the_parts_of_a_split_bag_are_read_in_order(tmp_path, views, form):
    messages, folder = drive(views, "tf"), tmp_path / "run #1?"
    folder.mkdir()
    for index in range(11):
        part = data_file(write_bag(tmp_path / f"part{index}", messages[6 * index : 6 * index + 6], form))
        part.rename(folder / f"run_{index}{part.suffix}")
    (folder / f"._run_0{part.suffix}").write_text("left by a Mac")
    assert_equal(read(folder)[0], views)
    shutil.copy(folder / f"run_0{part.suffix}", folder / f"other{part.suffix}")
    with pytest.raises(InputError, match=r"several recordings.*other"):
        read(folder)


@pytest.mark.parametrize("form", ["mcap", "sqlite3", "ros1"])
def test_a_bag_that_was_written_a_topic_at_a_time(tmp_path, views, form):
    messages = sorted(((topic, m, now) for now, topic, m in timed(drive(views, "tf", 2000))), key=lambda each: each[0])
    assert_equal(read(write_bag(tmp_path / "run", messages, form))[0], views)


@pytest.mark.parametrize(("form", "compression"), FORMS)
def test_a_bag_whose_recorder_was_killed_is_read_as_far_as_it_goes(tmp_path, views, form, compression, caplog):
    rng = np.random.default_rng(0)
    noisy = [replace(view, rgb=rng.integers(0, 256, view.rgb.shape, np.uint8)) for view in views * 2]
    file = data_file(path := write_bag(tmp_path / "run", drive(noisy, "tf"), form, compression))
    (path / "metadata.yaml").unlink() if path.is_dir() else None
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 3 // 4])
    found, _ = read(path)
    assert 15 <= len(found) <= 19 and "as far as its data goes" in caplog.text
    assert_equal(found, noisy[: len(found)])


@pytest.mark.parametrize("compression", [None, "lz4"])
def test_the_open_chunk_of_a_ros1_recorder_is_read(tmp_path, views, compression):
    path = write_bag(tmp_path / "run", drive(views[:2]), "ros1", compression)
    data, chunk = bytearray(path.read_bytes()), 13 + 4096
    length_at = chunk + 4 + struct.unpack_from("<I", data, chunk)[0]
    end = length_at + 4 + struct.unpack_from("<I", data, length_at)[0]
    data[length_at : length_at + 4] = bytes(4)
    (active := tmp_path / "run.bag.active").write_bytes(data[:end])
    assert_equal(read(active)[0], views[:2])


def test_what_sqlite_has_only_logged_is_read(tmp_path, views):
    file, killed = data_file(write_bag(tmp_path / "run", drive(views), "sqlite3")), tmp_path / "killed"
    database = sqlite3.connect(file, isolation_level=None)
    rows = database.execute("SELECT * FROM messages WHERE id > 8").fetchall()
    database.executescript("DELETE FROM messages WHERE id > 8; PRAGMA journal_mode = WAL")
    database.executemany("INSERT INTO messages VALUES (?, ?, ?, ?)", rows)
    shutil.copytree(file.parent, killed)
    database.close()
    assert_equal(read(killed)[0], views)


def test_a_damaged_chunk_loses_only_its_own_views(tmp_path, views, caplog):
    path = write_bag(tmp_path / "run", drive(views), "ros1", "bz2")
    data = bytearray(path.read_bytes())
    start = [at for at in range(len(data)) if data[at : at + 4] == b"BZh9"][2]
    data[start + 100 : start + 120] = bytes(20)
    path.write_bytes(data)
    found, _ = read(path)
    numbers = [(view.stamp_ns - START) // (100 * MS) for view in found]
    assert 8 <= len(set(numbers)) == len(numbers) < 12 and numbers[-1] == 11 and "damaged" in caplog.text


def test_bad_views_are_skipped_and_counted(tmp_path, views):
    messages = drive(views)
    on(messages, "camera_pose")[0].pose.position.x = np.inf
    vars(on(messages, "depth")[4]).update(height=0, width=0, data=np.zeros(0, np.uint8))
    on(messages, "image")[8].data = on(messages, "image")[8].data[:1000]
    found, causes = read(write_bag(tmp_path / "run", messages))
    assert_equal(found, [view for index, view in enumerate(views) if index % 4])
    assert [word in cause for cause, word in zip(causes, ["infinity", "0 x 0", "1000 bytes"], strict=True)] == [
        True
    ] * 3


def test_only_the_views_that_are_asked_for_are_keyframes(tmp_path, views):
    names = [str(START + 100 * MS * i) for i in (1, 2, 7)]
    still = write_bag(tmp_path / "still", drive([views[0]] * 12))
    assert [lazy_view.name for lazy_view in Bag(still, Config()).lazy_views(names)] == names
    lazy_views = list(Bag(write_bag(tmp_path / "flat", without(drive(views), "depth")), Config()).lazy_views(names))
    assert [lazy_view.name for lazy_view in lazy_views if lazy_view.role == "keyframe"] == names and len(
        lazy_views
    ) == 12


def realsense(views):
    """All that `ros2 bag record -a` gets from the driver."""
    messages = []
    for topic, message in drive(views, "tf"):
        stamp = START + len(on(messages, "c/color/image_raw")) * 100 * MS
        if topic == "camera_info":
            elsewhere = camera(replace(views[0], intrinsics=views[0].intrinsics * 0.9), stamp, "depth_optical")
            messages += renamed(elsewhere, camera_info="c/depth/camera_info", depth="c/depth/image_rect_raw")[::2]
            messages += [("c/infra1/image_rect_raw", image(views[0].rgb[..., 0], "mono8", stamp, "infra_optical"))]
            messages += [("c/color/image_raw/compressed", compressed(encoded(views[0].rgb), "png", stamp))]
            messages += [("c/aligned_depth_to_color/camera_info", message), ("goal_pose", pose(np.eye(4), stamp))]
        messages.append((topic, message))
        messages = renamed(
            messages,
            image="c/color/image_raw",
            camera_info="c/color/camera_info",
            depth="c/aligned_depth_to_color/image_raw",
        )
    return messages


def test_the_topics_of_one_camera_are_found_among_all_that_its_driver_publishes(tmp_path, views):
    assert_equal(read(write_bag(tmp_path / "all", realsense(views)))[0], views)
    unaligned = without(realsense(views), "c/aligned_depth_to_color/image_raw")
    (found,) = Bag(write_bag(tmp_path / "unaligned", unaligned), Config()).cameras
    assert (found.depth, found.depth_camera_info) == ("/c/depth/image_rect_raw", "/c/depth/camera_info")


def test_compressed_topics_and_latched_ones_that_were_recorded_late(tmp_path, views):
    messages = without(drive(views, "tf", 1000), "image", "depth", "camera_info", "tf_static")
    for index, view in enumerate(views):
        stamp, depth = START + index * 10**9, bytes(12) + rvl(millimetres(view.depth_m))
        messages.append(("rgb/image/compressed", compressed(encoded(view.rgb[..., ::-1]), "png", stamp), stamp))
        messages.append(("depth/image/compressedDepth", compressed(depth, "16UC1; compressedDepth rvl", stamp), stamp))
    messages += [(*each, START + 11 * 10**9) for each in renamed(drive(views, "tf")[:2], camera_info="rgb/camera_info")]
    assert_equal(read(write_bag(tmp_path / "run", messages), image_topic="rgb/image")[0], views)


def test_several_cameras_are_listed_and_can_feed_one_map(tmp_path, views):
    def side(name, own):
        return [(f"{name}/{topic}", message, now) for now, topic, message in timed(drive(own))]

    path = write_bag(tmp_path / "run", side("front", views[:6]) + side("rear", views[6:]))
    with pytest.raises(InputError, match="set image_topic to one of /front/image, /rear/image"):
        read(path)
    with pytest.raises(InputError, match="no such topic as /top; set image_topic to one of"):
        read(path, image_topic="/top")
    assert_equal(read(path, image_topic="/rear/image")[0], views[6:])
    found, _ = read(path, image_topic="/front/image,/rear/image")
    assert_equal(sorted(found, key=lambda view: (len(view.name), view.name)), views)
    assert len({view.name for view in found}) == 12


def test_a_camera_does_not_borrow_the_depth_or_calibration_of_another(tmp_path, views):
    messages = [(f"{side}/{topic}", m) for side in ("front", "rear") for topic, m in camera(views[0], START, side)]
    (found,) = Bag(
        write_bag(tmp_path / "a", without(messages, "front/depth")), Config(image_topic="front/image")
    ).cameras
    assert found.depth is None
    with pytest.raises(InputError, match="no CameraInfo for /front/image"):
        read(write_bag(tmp_path / "b", without(messages, "front/camera_info")), image_topic="front/image")


def test_tf_in_a_namespace_is_found_and_another_robots_is_left_alone(tmp_path, views):
    messages = [(f"one/{topic}", m, now) for now, topic, m in timed(drive(views, "tf"))]
    messages += [(f"two/{topic}", m, now + 1) for now, topic, m in timed(drive(views[::-1], "tf")) if "tf" in topic]
    assert_equal(read(write_bag(tmp_path / "run", messages))[0], views)


def test_without_a_map_frame_the_root_of_the_tree_serves(tmp_path, views, caplog):
    messages = [(t, m) for t, m in drive(views, "tf") if t != "tf" or m.transforms[0].child_frame_id != "odom"]
    lazy_views = list(Bag(path := write_bag(tmp_path / "run", messages), Config()).lazy_views())
    assert {lazy_view.frame for lazy_view in lazy_views} == {"odom"} and "made in 'odom'" in caplog.text
    np.testing.assert_allclose(MAP_T_ODOM @ lazy_views[5].world_T_camera, views[5].world_T_camera, atol=1e-9)
    with pytest.raises(InputError, match=r"knows no 'world'.*set map_frame to odom"):
        read(path, map_frame="world")


def test_without_any_poses_they_are_left_to_be_estimated(tmp_path, views, caplog):
    lazy_views = list(Bag(write_bag(tmp_path / "run", drive(views, "none")), Config()).lazy_views())
    assert [(lazy_view.role, lazy_view.has_depth) for lazy_view in lazy_views] == [
        ("undecided", True)
    ] * 12 and "no poses" in caplog.text


@pytest.mark.parametrize(
    ("source", "change", "cause"),
    [
        ("tf", lambda messages: without(messages, "tf_static"), "no frame 'optical'"),
        ("tf", lambda messages: without(messages, "camera_info"), "no CameraInfo for /image"),
        ("tf", lambda messages: without(messages, "image"), "no colour image"),
        (
            "odometry",
            lambda messages: messages + renamed(messages[-1:], odom="vio"),
            "pose_topic to one of /odom, /vio",
        ),
    ],
)
def test_a_bag_that_lacks_something_is_refused_at_once(tmp_path, views, source, change, cause):
    with pytest.raises(InputError, match=cause):
        Bag(write_bag(tmp_path / "run", change(drive(views[:2], source))), Config())


def test_odometry_needs_the_mount(tmp_path, views):
    path = write_bag(tmp_path / "run", without(drive(views, "odometry"), "tf_static"))
    assert all("'base_link' to 'optical'" in cause and "camera_mount" in cause for cause in read(path)[1])
    assert not read(path)[0]
    assert_equal(read(path, camera_mount="0.2, 0.05, 0.6, 0, 0, 0")[0], views)


def test_a_recording_of_the_realsense_sdk_opens(test_data):
    path = test_data / "bags" / "realsense_single_depth_color_640x480.bag"
    (lazy_view,) = Bag(path, Config(max_skew_s=0.2)).lazy_views()
    view = lazy_view.decode()
    assert view.rgb.shape == (480, 640, 3) and view.intrinsics[0, 0] == pytest.approx(613.2, abs=0.1)
    assert np.isfinite(view.depth_m).mean() > 0.3 and "102 ms" in read(path)[1][0]


def test_memory_does_not_grow_with_the_length_of_a_bag(tmp_path, views):
    def peak(repeats):
        path = write_bag(tmp_path / f"run{repeats}", drive(views * repeats, "topic", 1000))
        tracemalloc.start()
        count = sum(1 for _ in Bag(path, Config()).lazy_views())
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert count == 12 * repeats
        return used

    assert peak(30) < 1.2 * peak(5)


def test_a_message_that_unpacks_without_end_is_skipped(tmp_path, views):
    file = data_file(write_bag(tmp_path / "run", drive(views), "sqlite3", "message"))
    with sqlite3.connect(file) as database:
        database.execute("UPDATE messages SET data = ? WHERE id = 6", [zstd.compress(bytes(300_000_000))])
    database.close()
    found, causes = read(file)
    assert len(found) == 11 and "damaged" in causes[0]
