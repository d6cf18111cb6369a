"""The node as a process, over real DDS on loopback."""

import shutil
import signal
import subprocess
import sys
import threading
import weakref
from dataclasses import replace

import numpy as np
import pytest
import textured
from paint import PaintSegmenter
from rooms import FURNITURE, Thing, assert_finds, look_at, orbit, record

rclpy = pytest.importorskip("rclpy", reason="needs ROS 2; use scripts/test")

from functools import partial

from harness import PATIENCE_S, call, live, play, settled
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from rcl_interfaces.srv import SetParameters
from rclpy.parameter import Parameter
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import CameraInfo
from std_srvs.srv import Trigger
from visualization_msgs.msg import Marker, MarkerArray

from group3d.models.stack import Models
from group3d_ros.demo import running
from group3d_ros.msg import ObjectArray
from group3d_ros.node import SUCCESS, Group3DNode
from group3d_ros.outputs.publishers import MAP_QOS
from group3d_ros.player import Player, view_messages
from group3d_ros.srv import AddLabels

WITHOUT_DEPTH = "camera_info", "camera_pose", "image"


def test_views_in_boxes_and_markers_out_then_a_new_name_then_a_reset():
    gizmo = Thing("gizmo", (0.0, -1.2, 0.3), (0.5, 0.5, 0.6))
    recording = record([*FURNITURE, gizmo])
    with live() as player:
        objects = play(player, [step for step in recording for _ in range(2)])
        assert_finds(objects, FURNITURE)
        assert (player.map.header.frame_id, player.counts["images"], player.counts["keyframes"]) == ("map", 24, 12)

        arrays = []  # a viewer that starts late
        player.create_subscription(MarkerArray, "group3d/markers", arrays.append, MAP_QOS)
        assert player.spin_until(lambda: arrays, PATIENCE_S)
        drawn = {(marker.ns, marker.id): marker for marker in arrays[-1].markers if marker.action == Marker.ADD}
        assert len(drawn) == 8
        for item in objects:
            box = drawn["boxes", item.id]
            text = drawn["labels", item.id]
            assert text.text == item.label and 0 < text.scale.x < text.scale.z and len(box.points) == 24
            np.testing.assert_allclose(np.ptp([(p.x, p.y, p.z) for p in box.points], axis=0), item.size)
            assert (box.pose.position.x, box.header.frame_id) == (item.center[0], "map")

        assert not call(player, AddLabels, "add_labels", labels=[""]).success
        added = call(player, AddLabels, "add_labels", labels=["Gizmos", "piano"])
        assert (added.success, added.message) == (True, "gizmo: id 5; piano: none found")
        assert player.spin_until(
            lambda: any(o.label == "gizmo" and o.views > 8 for o in player.map.objects), PATIENCE_S
        )
        ids = {item.id for item in player.map.objects}

        candidates = []
        player.create_subscription(ObjectArray, "group3d/candidates", candidates.append, MAP_QOS)

        def holds(count):
            return candidates and (len(player.map.objects), len(candidates[-1].objects)) == (count, 5 - count)

        for min_score, count in ((1.0, 0), (0.5, 5)):
            parameters = [Parameter("min_score", value=min_score).to_parameter_msg()]
            assert call(player, SetParameters, "set_parameters", parameters=parameters).results[0].successful
            assert player.spin_until(partial(holds, count), PATIENCE_S)

        assert call(player, Trigger, "reset").success
        assert settled(player) == []
        assert {(m.id, m.action) for m in arrays[-1].markers} >= {(old, Marker.DELETE) for old in ids}
        again = play(player, recording)
        assert_finds(again, [*FURNITURE, gizmo])
        assert min(item.id for item in again) > max(ids)


def test_colour_and_poses_are_enough_and_a_camera_that_only_turns_says_so():
    with live("queue_size:=50", "keyframe_distance_m:=0.8", "keyframe_angle_deg:=20.0", topics=WITHOUT_DEPTH) as player:
        for y in (-1, 0, 1):
            player.play(textured.render(look_at((0, 2.5, 1.5), (3 * y, 0, 0.4)))[0], 0.15)
        assert settled(player) == [] and "no parallax" in player.problem
        for view, _ in textured.lap():
            player.play(view, 0.15)
        assert_finds(settled(player), FURNITURE, 0.12)


def test_colour_and_depth_are_enough():
    pytest.importorskip("open3d", exc_type=ImportError)
    with live("pose_source:=none", topics=("camera_info", "depth", "image")) as player:
        for view, _ in textured.lap()[:16]:
            player.play(view, 0.3)
        heights = {item.label: item.max[2] for item in settled(player)}
    assert heights == pytest.approx({"table": 0.7, "bowl": 0.86, "chair": 0.9}, abs=0.06)


def test_bad_views_are_counted_and_the_map_survives(recording):
    def spoil(view, topic, change):
        messages = view_messages(view, player.get_clock().now().to_msg())
        change(messages[topic])
        player.send(messages, 0.3)

    with live() as player:
        play(player, recording[:6])
        view = recording[6][0]
        spoil(view, "image", lambda image: setattr(image, "encoding", "h264"))
        spoil(view, "depth", lambda depth: setattr(depth, "height", 9000))
        spoil(view, "camera_pose", lambda pose: setattr(pose.header, "frame_id", "odom"))
        player.play(replace(recording[7][0], rgb=view.rgb * 0), 0.3)
        spoil(view, "camera_pose", lambda pose: setattr(pose.pose.orientation, "w", 7.0))
        settled(player)
        for cause in ("h264", "9000", "odom", "out of memory", "no rigid transform"):
            assert cause in player.problem
        assert_finds(play(player, recording[6:]), FURNITURE)
        assert player.counts["skipped"] == 5


def test_a_best_effort_camera_with_latched_info_and_a_slow_model():
    recording = record(poses=orbit(40))
    with live("queue_size:=6", delay_s=0.5, qos=qos_profile_sensor_data) as player:
        player.destroy_publisher(player.camera.pop("camera_info"))
        info = view_messages(recording[0][0], player.get_clock().now().to_msg())["camera_info"]
        player.create_publisher(CameraInfo, "camera_info", MAP_QOS).publish(info)
        player.spin_until(lambda: False, 1.5)
        for view, _ in recording:
            messages = view_messages(view, player.get_clock().now().to_msg())
            player.send({topic: messages[topic] for topic in player.camera}, 0.03)
            assert player.counts["backlog"] <= 6 + 2
        assert_finds(settled(player), FURNITURE)  # seen from all sides, as what is kept is spread along the path
        assert player.counts["dropped"] > 10


def test_the_lifecycle_can_be_run_twice_and_models_change_only_while_unconfigured(recording):
    def change(*transitions):
        return all(call(player, ChangeState, "change_state", transition=Transition(id=t)).success for t in transitions)

    def set_labels(value):
        parameters = [Parameter("labels", value=value).to_parameter_msg()]
        return call(player, SetParameters, "set_parameters", parameters=parameters).results[0].successful

    with live("autostart:=false") as player:
        assert not call(player, Trigger, "reset").success and not set_labels(7)
        for labels, things in ((["table"], FURNITURE[:1]), (["chair"], FURNITURE[2:])):
            assert set_labels(labels) and change(Transition.TRANSITION_CONFIGURE, Transition.TRANSITION_ACTIVATE)
            assert not set_labels(["bowl"]) and player.spin_until(player.connected, PATIENCE_S)
            assert_finds(play(player, recording), things)
            assert change(Transition.TRANSITION_DEACTIVATE, Transition.TRANSITION_CLEANUP)
            assert player.spin_until(lambda: not player.connected(), PATIENCE_S)


def test_cleaning_up_frees_the_models_and_leaves_no_thread_or_topic(monkeypatch):
    def load(config):
        loaded.append(weakref.ref(segmenter := PaintSegmenter()))
        return Models(segmenter)

    monkeypatch.setattr("group3d.detector.load_models", load)
    node, loaded = Group3DNode(namespace="unwatched"), []
    before = threading.active_count(), len(list(node.publishers)), len(list(node.subscriptions))
    for _ in range(3):
        for step in ("configure", "activate", "deactivate", "activate", "deactivate", "cleanup"):
            assert getattr(node, f"trigger_{step}")() == SUCCESS
            assert (loaded[-1]() is None) == (step == "cleanup")
    assert (threading.active_count(), len(list(node.publishers)), len(list(node.subscriptions))) == before
    assert node.trigger_shutdown() == SUCCESS
    node.destroy_node()


@pytest.mark.parametrize(
    ("parameter", "cause"),
    [
        ("voxel_size:=0.1", "did you mean voxel_size_m"),
        ("gate:=3", "'groups'"),
        ("labels:=chair table", "write a list"),
    ],
)
def test_a_bad_parameter_ends_the_node_with_one_line(parameter, cause):
    command = [sys.executable, "-m", "group3d_ros.node", "--ros-args", "-p", parameter]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S)
    assert result.returncode == 1 and cause in result.stderr and len(result.stderr.splitlines()) == 1


def test_a_transition_that_fails_says_why(monkeypatch, capfd):
    monkeypatch.setattr("group3d_ros.mapper.Cameras", lambda *_: np.no_such_name)
    node = Group3DNode(Models(PaintSegmenter()), namespace="unwatched")
    assert node.trigger_configure() == SUCCESS and node.trigger_activate() != SUCCESS
    assert node.trigger_cleanup() == SUCCESS
    node.destroy_node()
    log = capfd.readouterr().err
    assert "activate failed" in log and "no_such_name" in log


def test_finding_nothing_is_a_warning_and_qos_overrides_hold(recording):
    overrides = "qos_overrides./camera/rgb.subscription.reliability:=best_effort"
    remaps = ["image:=/camera/rgb"]
    with live("labels:=[bed]", overrides, remaps=remaps, cli_args=["--ros-args", "-r", *remaps]) as player:
        (subscription,) = player.get_subscriptions_info_by_topic("/camera/rgb")
        assert subscription.qos_profile.reliability == qos_profile_sensor_data.reliability
        assert play(player, recording * 2) == [] and "nothing was found in the last" in player.problem


@pytest.mark.weights
def test_the_launch_file_remaps_topics_and_stops_cleanly(tmp_path):
    pytest.importorskip("launch_ros", reason="`ros2 launch` is only in a full ROS 2 installation")
    (tmp_path / "params.yaml").write_text("/**/group3d:\n  ros__parameters:\n    labels: [chair]\n")
    arguments = "namespace:=robot", "image:=/elsewhere/color", f"params:={tmp_path / 'params.yaml'}"
    player = Player(
        namespace="robot", cli_args=["--ros-args", "-r", arguments[1], "-r", "camera_info:=/elsewhere/camera_info"]
    )
    command = shutil.which("ros2"), "launch", "group3d_ros", "detect.launch.py", *arguments
    with running(*command, stdout=subprocess.PIPE, stdin=subprocess.DEVNULL, text=True) as launch:
        assert player.spin_until(player.connected, 600)
        launch.send_signal(signal.SIGINT)
        output = launch.communicate(timeout=PATIENCE_S)[0]
    player.destroy_node()
    assert launch.returncode == 0 and "process has finished cleanly" in output
