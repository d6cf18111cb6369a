"""The node's inputs over real DDS on loopback: by themselves in this process, then in the node and its launch file."""

import importlib.util
import shutil
import signal
import subprocess
import sys
import threading
import time
import uuid
from dataclasses import replace
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from paint import PaintImage
from robot import (
    BASE_T_CAMERA,
    MS,
    START,
    camera,
    compressed,
    drive,
    encoded,
    header,
    millimetres,
    on,
    placing,
    pose,
    serialised,
    tf,
    without,
    write_bag,
)
from rooms import COLORS, FURNITURE, assert_finds, assert_same, look_at, objects_from, render, write_folder

rclpy = pytest.importorskip("rclpy", reason="needs ROS 2; use scripts/test")

from harness import PATIENCE_S, live, settled
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.qos import qos_profile_sensor_data

from group3d import Config, read_views
from group3d.camera.clock import Clock
from group3d.camera.loop_closure import LoopClosure
from group3d.config import NodeConfig
from group3d.recordings.bag.reader import Bag
from group3d_ros.demo import running
from group3d_ros.inputs.cameras import Cameras
from group3d_ros.outputs.publishers import MAP_QOS
from group3d_ros.player import Player
from group3d_ros.status import Status

HAS_TF = all(map(importlib.util.find_spec, ("tf2_ros", "tf_transformations")))
needs_tf = pytest.mark.skipif(not HAS_TF, reason="tf2_ros and tf_transformations are only in a full ROS 2 installation")
needs_launch = pytest.mark.skipif(
    not importlib.util.find_spec("launch_ros"), reason="`ros2 launch` is only in a full ROS 2 installation"
)


@pytest.fixture(scope="module")
def views(recording):
    return [view for view, _ in recording]


class Driver:
    """Publishes messages of robot.py from a node, each topic from when it is first needed."""

    def __init__(self, node, spin_until, qos=50):
        self.node, self.spin_until, self.qos, self.publishers = node, spin_until, qos, {}

    def offer(self, messages):
        for topic, message in messages:
            if topic not in self.publishers:
                package, _, name = message.__msgtype__.split("/")
                kind = getattr(importlib.import_module(f"{package}.msg"), name)
                self.publishers[topic] = self.node.create_publisher(
                    kind, topic, MAP_QOS if "static" in topic else self.qos
                )

    def send(self, messages, pause_s=0.005):
        self.offer(messages)
        assert self.spin_until(
            lambda: all(self.publishers[t].get_subscription_count() for t, _ in messages), PATIENCE_S
        )
        self.spin_until(lambda: False, 0.3)
        for topic, message in messages:
            self.publishers[topic].publish(serialised(message))
            self.spin_until(lambda: False, pause_s)

    def stop(self, topic):
        self.node.destroy_publisher(self.publishers.pop(topic))


class Rig(Driver):
    """`Cameras` on a bare node in a namespace of its own, and a driver for it."""

    def __init__(self, context, remappings=(), qos=50, **settings):
        namespace, arguments = f"/n{uuid.uuid4().hex}", [word for each in remappings for word in ("-r", each)]
        self.listener = Node("group3d", namespace=namespace, cli_args=["--ros-args", *arguments])
        super().__init__(Node("driver", namespace=namespace, context=context), self.spin_until, qos)
        self.lazy_views, self.log = [], []
        self.status = Status(self.log.append)
        config, clock, self.keyframe_lost = NodeConfig(**settings), Clock(), threading.Event()
        self.loop_closure = LoopClosure(config, clock, self.log.append)
        parts = self.status, clock, self.loop_closure, self.lazy_views.append, self.keyframe_lost
        self.inputs = Cameras(self.listener, config, *parts)
        self.listener.create_timer(0.1, self.inputs.watch)
        self.executor = SingleThreadedExecutor()
        self.executor.add_node(self.listener)

    def spin_until(self, done, timeout_s=PATIENCE_S):
        deadline = time.monotonic() + timeout_s
        while not done() and time.monotonic() < deadline:
            self.executor.spin_once(0.005)
        return done()

    def take(self, count):
        assert self.spin_until(lambda: len(self.lazy_views) >= count, 20), self.log
        taken, self.lazy_views[:] = self.lazy_views[:], []
        return taken

    def hears(self, *words):
        return self.spin_until(lambda: any(all(word in line for word in words) for line in self.log), 20)

    @property
    def values(self):
        return self.status.report({}).values

    def mount(self, camera="optical"):
        return self.loop_closure._logs[camera].base_T_camera


@pytest.fixture(scope="module")
def other_context():
    """A DDS participant of its own, as a driver has."""
    rclpy.init(args=[], context=(context := rclpy.Context()))
    yield context
    context.shutdown()


@pytest.fixture
def rig(other_context):
    rigs = []
    yield lambda *arguments, **settings: rigs.append(Rig(other_context, *arguments, **settings)) or rigs[-1]
    for each in rigs:
        each.inputs.close()
        assert not list(each.listener.subscriptions)
        each.listener.destroy_node()
        each.node.destroy_node()


def assert_equal(lazy_views, views):
    for lazy_view, view in zip(lazy_views, views, strict=True):
        found = lazy_view.decode()
        np.testing.assert_array_equal(found.rgb, view.rgb)
        np.testing.assert_allclose(found.depth_m, view.depth_m, atol=0.001)
        np.testing.assert_allclose(found.world_T_camera, view.world_T_camera, atol=1e-9)


@pytest.mark.parametrize("qos", [50, qos_profile_sensor_data], ids=["reliable", "best_effort"])
def test_any_qos_and_camera_info_that_was_sent_once_before_the_node_started(rig, views, qos):
    robot = rig(["camera_info:=static_info"], qos)
    robot.offer([("static_info", info := on(drive(views), "camera_info")[0])])
    robot.publishers["static_info"].publish(serialised(info))
    robot.send(without(drive(views), "camera_info"))
    assert_equal(robot.take(12), views)
    values = robot.values
    assert not robot.log and values["images"] == 12 and values["image_hz"] > 0 and values["depth_hz"] > 0


@pytest.mark.parametrize(
    ("remappings", "settings"),
    [
        (["image:=rgb/raw"], {}),
        (["image:=rgb/raw"], {"image_transport": "compressed", "depth_transport": "compressedDepth"}),
        (["image:=rgb/raw/compressed"], {}),
        (["image/compressed:=rgb/raw/compressed"], {"image_transport": "compressed"}),
    ],
)
def test_compressed_topics_are_found_however_they_are_named(rig, views, remappings, settings):
    robot, messages = rig(remappings, **settings), without(drive(views[:3]), "image", "depth")
    for index, view in enumerate(views[:3]):
        stamp, depth = START + index * 100 * MS, bytes(12) + encoded(millimetres(view.depth_m))
        messages.append(("rgb/raw/compressed", compressed(encoded(view.rgb[..., ::-1]), "png", stamp)))
        messages.append(("depth/compressedDepth", compressed(depth, "16UC1; compressedDepth png", stamp)))
    robot.send(messages)
    assert_equal(robot.take(3), views[:3])


def test_the_depths_calibration_is_found_beside_it(rig, views):
    robot, messages = rig(["depth:=orbbec/depth/image_raw"]), without(drive(views[:1]), "depth")
    info, _, depth = (message for _, message in camera(views[0], START))
    robot.send([("orbbec/depth/camera_info", info), ("orbbec/depth/image_raw", depth), *messages])
    assert_equal(robot.take(1), views[:1])


def test_the_profile_for_large_images_opens_no_network_transport():
    profile = ElementTree.parse(Path(__file__).parents[2] / "config" / "large_images.xml")
    assert [kind.text for kind in profile.findall(".//{*}type")] == ["SHM"]


@needs_tf
def test_the_frames_that_are_fixed_to_the_base_are_known(rig, views):
    robot = rig()
    robot.send(drive(views[:2], "tf"))
    robot.take(2)
    fixed = robot.loop_closure.transforms.fixed_to("base_link")
    assert fixed.keys().isdisjoint({"map", "odom"})
    np.testing.assert_allclose(fixed["optical"], BASE_T_CAMERA, atol=1e-9)


def test_depth_is_used_view_by_view_while_it_has_a_publisher(rig, views):
    robot = rig()
    robot.send(without(drive(views[:2]), "depth"))
    assert [lazy_view.has_depth for lazy_view in robot.take(2)] == [False, False]
    assert "depth has no publisher" in robot.status.report({}).notes[0]
    robot.send(drive(views[2:4], start=START + 200 * MS))
    assert_equal(robot.take(2), views[2:4])
    robot.stop("depth")
    robot.send(without(drive(views[4:6], start=START + 400 * MS), "depth"))
    assert [lazy_view.has_depth for lazy_view in robot.take(2)] == [False, False] and not robot.log


def test_skewed_depth_and_silent_topics_are_named_with_the_fix(rig, views):
    robot, messages = rig(extra_cameras=["rear"]), drive(views, period_ms=1000)
    for index, depth in enumerate(on(messages, "depth")):
        depth.header = header(START + (1000 * index + 200) * MS, "optical")
    robot.send(messages)
    assert robot.hears("/depth", "200 ms", "depth_offset_s")
    assert robot.hears("nothing arrives on", "/rear/image", "remap rear/image to one of", "/image")
    values = robot.values
    assert values["skew_ms"] == 200 and [n for key, n in values.items() if key.startswith("skipped: the stamps")] == [
        12
    ]


def test_two_cameras_feed_one_stream_of_views(rig, views):
    robot = rig(extra_cameras=["rear"], pose_source="topic", path_frame="rear_optical")
    rear = [(f"rear/{topic}", message) for topic, message in drive(views[6:])]
    for _, message in rear:
        message.header.frame_id = message.header.frame_id.replace("optical", "rear_optical")
    robot.send([each for pair in zip(drive(views[:6]), rear, strict=True) for each in pair])
    lazy_views = sorted(robot.take(12), key=lambda lazy_view: lazy_view.camera)
    assert_equal(lazy_views, views)
    assert len({lazy_view.name for lazy_view in lazy_views}) == 12
    np.testing.assert_array_equal(robot.mount("rear_optical"), np.eye(4))
    assert robot.mount() is None and len({lazy_view.run for lazy_view in lazy_views}) == 1


def test_odometry_with_a_given_mount_then_new_settings_then_a_lost_keyframe(rig, views):
    robot = rig(pose_source="odometry", camera_mount=[0.2, 0.05, 0.6, 0, 0, 0])
    robot.send(without(drive(views[:3], "odometry"), "tf_static"))
    assert_equal(robot.take(3), views[:3])
    np.testing.assert_allclose(robot.mount(), BASE_T_CAMERA)
    robot.inputs.configure(NodeConfig(keyframe_distance_m=50, keyframe_angle_deg=180))
    robot.keyframe_lost.set()
    robot.send(without(drive(views[3:6], "odometry", 300, START + 300 * MS), "tf_static"))
    assert_equal(robot.take(1), views[3:4])


@pytest.mark.skipif(HAS_TF, reason="tf2_ros is installed")
def test_without_tf2_a_view_that_needs_it_says_so(rig, views):
    robot = rig()
    robot.send(drive(views[:1], "none"))
    assert robot.hears("tf2_ros", "publish camera_pose")


def at(x_m):
    return look_at((x_m, -2.5, 1.2), (0, 0, 0.4))


@needs_tf
@pytest.mark.parametrize("source", ["tf", "odometry"])
def test_late_slow_poses_are_interpolated_also_when_the_clock_jumps_back(rig, views, source):
    robot = rig(keyframe_distance_m=0, pose_source=source)
    for speed in (1, -0.5):
        messages = drive([], source)
        for now in range(1600):
            messages += camera(views[0], START + now * MS) if now % 66 == 0 and now < 1400 else []
            messages += placing(source, at(speed * (now / 1000 - 0.1)), START + (now - 100) * MS) * (now % 100 == 0)
        robot.send(messages)
        for lazy_view in robot.take(22):
            np.testing.assert_allclose(
                lazy_view.world_T_camera, at(speed * (lazy_view.stamp_ns - START) / 1e9), atol=0.001
            )
    np.testing.assert_allclose(robot.mount(), BASE_T_CAMERA, atol=1e-9)
    assert not robot.log


@needs_tf
def test_a_missing_link_is_named_then_tf_serves_until_camera_pose_has_a_publisher(rig, views):
    robot = rig(["/tf:=elsewhere", "/tf_static:=elsewhere_static"])

    def send(messages):
        robot.send([(topic.replace("tf", "elsewhere"), message) for topic, message in messages])

    send([(t, m) for t, m in drive(views[:2], "tf") if t != "tf" or m.transforms[0].child_frame_id != "base_link"])
    assert robot.hears("'map' to 'optical'", "no link leads to 'base_link'") and robot.spin_until(
        lambda: robot.values["skipped"] == 2
    )
    send(drive(views[2:4], "tf", start=START + 200 * MS))
    assert_equal(robot.take(2), views[2:4])
    stamp = START + 400 * MS
    send([*drive(views[4:5], "tf", start=stamp), ("camera_pose", pose(views[9].world_T_camera, stamp))])
    assert_equal(robot.take(1), [replace(views[4], world_T_camera=views[9].world_T_camera)])


@needs_tf
def test_tf_is_not_interpolated_across_a_gap_or_a_bad_transform(rig, views):
    robot, messages = rig(keyframe_distance_m=0), drive([], "tf")
    for second, x_m in enumerate([0, 0.01, 1, 1, 1, 1]):
        messages += placing("tf", at(x_m), START + second * 10**9) + camera(views[0], START + second * 10**9 + 500 * MS)
    on(messages, "tf")[7].transforms[0].transform.translation.x = np.nan
    robot.send(messages)
    assert robot.hears("gap of 1.0 s") and robot.hears("no rigid transform") and robot.hears("ends 0.50 s before")
    assert [lazy_view.stamp_ns - START for lazy_view in robot.take(2)] == [500 * MS, 4500 * MS]


def test_one_recording_gives_the_same_objects_as_a_folder_a_bag_and_live_topics(tmp_path, recording, views):
    # With the masks that the node's segmenter gives, which leaves out slivers.
    objects = partial(objects_from, [(view, PaintImage(view.rgb).segment(COLORS)) for view, _ in recording])
    expected = objects(read_views(write_folder(tmp_path / "folder", recording)))
    assert_finds(expected, FURNITURE)
    assert_same(
        objects(
            lazy_view.decode() for lazy_view in Bag(write_bag(tmp_path / "bag", drive(views)), Config()).lazy_views()
        ),
        expected,
    )
    with live("ablate:=novelty", "use_sim_time:=true", topics=()) as player:
        driver = Driver(player, player.spin_until)
        driver.send(drive(views, period_ms=200), 0.01)
        assert_same(found := settled(player), expected)
        driver.send(drive(views, period_ms=200), 0.01)  # the bag loops
        assert {(item.id, item.label) for item in settled(player)} == {(item.id, item.label) for item in found}
        assert (player.counts["keyframes"], player.counts["skipped"]) == (24, 0)


def launch_file():
    spec = importlib.util.spec_from_file_location("detect", Path(__file__).parents[2] / "launch" / "detect.launch.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


@needs_launch
def test_presets_and_topic_arguments_become_remappings():
    def remapped(**arguments):
        remappings, extra = launch_file().camera_remappings(arguments)
        return dict(remappings), extra

    assert remapped() == ({}, [])
    assert remapped(image="/a/rgb/compressed")[0] == {"image": "/a/rgb/compressed", "camera_info": "/a/camera_info"}
    assert remapped(camera="zed", depth="/d")[0] == {
        "image": "zed/zed_node/rgb/color/rect/image",
        "camera_info": "zed/zed_node/rgb/color/rect/camera_info",
        "depth": "/d",
    }
    topics, extra = remapped(camera="oak", camera_name="/front, /rear")
    assert (topics["image"], topics["camera2/depth"], extra) == (
        "/front/rgb/image_raw",
        "/rear/stereo/image_raw",
        ["camera2"],
    )
    with pytest.raises(RuntimeError, match="use one of realsense"):
        remapped(camera="kinect")


@needs_launch
@needs_tf
def test_one_launch_maps_from_a_realsense_as_it_comes_with_tf_in_a_namespace(views):
    color_T_depth = np.eye(4)
    color_T_depth[0, 3] = 0.015
    links = [tf("base_link", "optical", BASE_T_CAMERA), tf("optical", "depth_optical", color_T_depth)]
    messages = [("tf_static", replace(links[0], transforms=[link.transforms[0] for link in links]))]
    for index, view in enumerate(views):
        stamp, other = START + index * 100 * MS, render(FURNITURE, view.world_T_camera @ color_T_depth)[0]
        parts = [m for _, m in camera(view, stamp)[:2] + camera(other, stamp, "depth_optical")[::2]]
        topics = "color/camera_info", "color/image_raw", "depth/camera_info", "depth/image_rect_raw"
        messages += [(f"camera/camera/{topic}", m) for topic, m in zip(topics, parts, strict=True)]
        messages += placing("tf", view.world_T_camera, stamp)
    player, painted = (
        Player(topics=(), namespace="robot1"),
        f"{sys.executable} {Path(__file__).with_name('paint_node.py')} 0",
    )
    command = shutil.which("ros2"), "launch", "--launch-prefix", painted, "group3d_ros", "detect.launch.py"
    arguments = "camera:=realsense", "namespace:=robot1", "use_sim_time:=true", "map_frame:=map"
    with running(*command, *arguments, stdout=subprocess.PIPE, stdin=subprocess.DEVNULL, text=True) as launch:
        Driver(player, player.spin_until).send(messages, 0.01)
        objects = settled(player)
        launch.send_signal(signal.SIGINT)
        output = launch.communicate(timeout=PATIENCE_S)[0]
    player.destroy_node()
    assert_finds(objects, FURNITURE)
    assert "come from TF" in output and "come from /robot1/camera/camera/depth/image_rect_raw" in output
    assert launch.returncode == 0 and "process has finished cleanly" in output
