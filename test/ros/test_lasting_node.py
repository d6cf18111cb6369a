"""Storage, loop closure, queries and the further outputs of the node."""

import os
import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from rooms import FURNITURE, assert_finds, record
from rooms import mapped as map_of

rclpy = pytest.importorskip("rclpy", reason="needs ROS 2; use scripts/test")

from geometry_msgs.msg import Point
from harness import PATIENCE_S, call, live, play, settled
from nav_msgs.msg import OccupancyGrid, Path
from rcl_interfaces.srv import DescribeParameters, GetParameters, SetParameters
from rclpy.action import ActionServer
from rclpy.parameter import Parameter
from sensor_msgs.msg import Image
from std_msgs.msg import Header
from std_srvs.srv import Trigger

from group3d import Config, SceneMap
from group3d.config import NodeConfig
from group3d.query.ground import Grid, Pose2D
from group3d_ros.demo import running
from group3d_ros.outputs.messages import grid_message, grid_of
from group3d_ros.outputs.publishers import MAP_QOS
from group3d_ros.player import view_messages
from group3d_ros.srv import MapFile, Query


def labels_by_id(objects):
    return {item.id: item.label for item in objects}


def latest(player, kind, name, wanted=lambda message: True):
    messages = []
    subscription = player.create_subscription(kind, f"group3d/{name}", messages.append, MAP_QOS)
    assert player.spin_until(lambda: messages and wanted(messages[-1]), PATIENCE_S)
    player.destroy_subscription(subscription)
    return messages[-1]


def set_parameter(player, name, value):
    parameters = [Parameter(name, value=value).to_parameter_msg()]
    return call(player, SetParameters, "set_parameters", parameters=parameters).results[0]


@pytest.fixture(scope="module")
def mapped(recording):
    with live() as player:
        assert_finds(play(player, recording), FURNITURE)
        yield player


def test_a_map_outlasts_a_kill_a_shutdown_and_a_reset_and_notices_a_change(tmp_path, recording):
    path = tmp_path / "maps" / "home.g3d"
    with live(f"map_path:={path}", "save_period_s:=0.1", exit_code=-signal.SIGKILL) as player:
        before = labels_by_id(play(player, recording))
        player.spin_until(lambda: False, 1)
        player.process.send_signal(signal.SIGKILL)
    with live(f"map_path:={path}") as player:
        assert labels_by_id(settled(player)) == before
        after = play(player, record(FURNITURE[:3]))
        assert_finds(after, FURNITURE[:3])
        assert labels_by_id(after).items() < before.items()

        (tmp_path / "maps" / "link.g3d").symlink_to(tmp_path / "outside.g3d")
        for name in ("../outside", str(tmp_path / "outside"), ".hidden", "link"):
            assert not any(call(player, MapFile, verb, name=name).success for verb in ("save_map", "load_map"))
        assert call(player, MapFile, "save_map", name="copy").success and call(player, Trigger, "reset").success
        assert settled(player) == [] and "no map file" in call(player, MapFile, "load_map", name="none").message
        assert call(player, MapFile, "load_map", name="copy.g3d").success and settled(player) == after
    assert [entry.name for entry in tmp_path.iterdir()] == ["maps"]
    assert list(SceneMap.load(path).update()) == after == list(SceneMap.load(path.with_stem("home.previous")).update())


def test_a_damaged_map_stops_the_node_and_stays_as_it_is(tmp_path):
    (path := tmp_path / "map.g3d").write_bytes(b"half a map")
    command = [sys.executable, "-m", "group3d_ros.node", "--ros-args", "-p", f"map_path:={path}"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S)
    assert result.returncode == 1 and "damaged" in result.stderr and path.read_bytes() == b"half a map"


def test_no_sequence_of_calls_destroys_a_map(tmp_path, recording):
    map_of(recording).save(path := tmp_path / "home.g3d")
    map_of(recording[:5]).save(tmp_path / "kitchen.g3d")
    with live(f"map_path:={path}") as player:
        assert "home.previous.g3d" in call(player, Trigger, "reset").message
        play(player, recording[:1])
        assert "kitchen.previous.g3d" in call(player, MapFile, "save_map", name="kitchen").message
        assert call(player, Trigger, "reset").success and call(player, Trigger, "reset").success
        for name in ("kitchen.previous", "kitchen", "", "kitchen"):
            assert call(player, MapFile, "load_map", name=name).success
    keyframes = {entry.stem: len(SceneMap.load(entry)) for entry in tmp_path.glob("*.g3d")}
    assert (keyframes["home.previous-1"], keyframes["kitchen.previous"], keyframes["home"]) == (12, 5, 1)


def test_without_a_map_path_a_reset_keeps_the_map_in_the_folder(tmp_path, recording):
    with live(f"map_folder:={tmp_path}") as player:
        play(player, recording[:3])
        assert "replaced.g3d" in call(player, Trigger, "reset").message
    assert len(SceneMap.load(tmp_path / "replaced.g3d")) == 3


def test_a_closed_terminal_saves_the_map_and_the_log_says_what_was_left(tmp_path, recording):
    path = tmp_path / "home.g3d"
    with open(tmp_path / "log", "w") as log, live(f"map_path:={path}", delay_s=2, log=log) as player:
        for view, _ in recording:
            player.play(view, 0.05)
        assert player.spin_until(lambda: player.counts["mapped"] and player.counts["keyframes"] == 12, PATIENCE_S)
        player.process.send_signal(signal.SIGHUP)
        player.process.wait(PATIENCE_S)
    saved, text = len(SceneMap.load(path)), (tmp_path / "log").read_text()
    assert 0 < saved < 12 and f"{12 - saved} keyframes were still waiting" in text and "running on" in text


@pytest.mark.parametrize("locked", ["maps", "maps/home.g3d"])
def test_a_map_that_cannot_be_saved_is_refused_at_the_start(tmp_path, recording, locked):
    (tmp_path / "maps").mkdir()
    map_of(recording[:2]).save(path := tmp_path / "maps" / "home.g3d")
    (tmp_path / locked).chmod(0o555)
    as_a_user = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"] * (os.geteuid() == 0)
    command = [*as_a_user, sys.executable, "-m", "group3d_ros.node", "--ros-args", "-p", f"map_path:={path}"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S)
    assert result.returncode == 1 and "cannot write" in result.stderr


def test_the_parameters_show_the_settings_that_a_map_brings(tmp_path, recording):
    def shown():
        values = call(player, GetParameters, "get_parameters", names=["min_views", "gate"]).values
        return values[0].integer_value, values[1].string_value

    map_of(recording[:2], min_views=5, gate="label").save(tmp_path / "home.g3d")
    map_of(recording[:2], min_views=3, gate="label").save(tmp_path / "other.g3d")
    with live(f"map_path:={tmp_path / 'home.g3d'}", "gate:=groups") as player:
        assert shown() == (5, "groups")
        assert call(player, MapFile, "load_map", name="other").success and shown() == (3, "groups")
        assert set_parameter(player, "min_views", 2).successful
        assert call(player, MapFile, "load_map", name="other").success and shown() == (2, "groups")
    assert SceneMap.load(tmp_path / "home.g3d", Config()).config.min_views == 2


@pytest.mark.parametrize(("slam", "below_m"), [("path", 0), ("path", 0.12), ("rtabmap", 0.12)])
def test_a_loop_closure_merges_doubles(recording, slam, below_m):
    """The SLAM's poses are of the base, or of a footprint below it."""
    if slam == "rtabmap":
        rtabmap = pytest.importorskip("rtabmap_msgs.msg", reason="needs RTAB-Map's messages")
    drift, mount = np.eye(4), np.array([[0, 0, 1, 0.2], [-1, 0, 0, 0], [0, -1, 0, 1], [0, 0, 0, 1]])
    base_T_slam = np.eye(4)
    drift[:2, 3], base_T_slam[2, 3] = (0.6, -0.5), -below_m
    with live("camera_mount:=[0.2, 0.0, 1.0, 0.0, 0.0, 0.0]") as player:
        if slam == "rtabmap":
            infos = player.create_publisher(rtabmap.Info, "rtabmap/info", 10)
            assert player.spin_until(infos.get_subscription_count, PATIENCE_S)
        path, laps = Path(header=Header(frame_id="map")), []
        for error in (np.eye(4), drift):
            for view, _ in recording:
                stamp = player.get_clock().now().to_msg()
                base = replace(view, world_T_camera=view.world_T_camera @ np.linalg.inv(mount) @ base_T_slam)
                path.poses.append(view_messages(base, stamp)["camera_pose"])
                if slam == "rtabmap":
                    infos.publish(rtabmap.Info(header=Header(stamp=stamp), ref_id=len(path.poses)))
                player.send(view_messages(replace(view, world_T_camera=error @ view.world_T_camera), stamp), 0.1)
            laps.append(labels_by_id(settled(player)))
        assert laps[1].keys() - laps[0].keys()
        if slam == "rtabmap":
            poses = {"poses_id": list(range(1, 25)), "poses": [entry.pose for entry in path.poses]}
            graph = rtabmap.MapGraph(header=path.header, **poses)
            player.create_publisher(rtabmap.MapGraph, "rtabmap/mapGraph", MAP_QOS).publish(graph)
        else:
            publisher = player.create_publisher(Path, "corrected_path", MAP_QOS)
            publisher.publish(Path(header=Header(frame_id="odom"), poses=path.poses))
            assert player.spin_until(lambda: "ignored the corrected path" in player.problem, PATIENCE_S)
            publisher.publish(path)
        assert player.spin_until(lambda: player.counts.get("corrections"), PATIENCE_S)
        assert_finds(objects := settled(player), FURNITURE)
        assert labels_by_id(objects) == laps[0]


def test_a_query_gives_a_goal_in_the_free_part_of_the_occupancy_map(mapped):
    near = call(mapped, Query, "query", text="a seat", use_position=True, position=Point(x=-3.0)).hits
    assert [round(hit.object.pose.position.x) for hit in near] == [-1, 1]
    absent, bad = (call(mapped, Query, "query", text=text) for text in ("couch", ""))
    assert absent.success and not absent.hits and not bad.success
    assert "set map_folder" in call(mapped, MapFile, "save_map", name="a").message

    for side, topic in ((-1, "rtabmap/map"), (1, "map")):
        publisher = mapped.create_publisher(OccupancyGrid, topic, MAP_QOS)
        cells = np.full((100, 100), 100, np.int8)
        cells[50 + side * np.arange(5, 40)] = 0
        publisher.publish(grid_message(Grid(cells, 0.1, Pose2D(-5, -5, 0)), Header(frame_id="map")))
        mapped.spin_until(lambda: False, 1.5)
        (hit,) = call(mapped, Query, "query", text="go to the table").hits
        assert hit.reachable and hit.approach.header.frame_id == "map" and 0.7 < side * hit.approach.pose.position.y < 2


def test_settings_are_described_and_change_at_run_time_or_refuse(mapped):
    descriptors = call(
        mapped, DescribeParameters, "describe_parameters", names=list(NodeConfig.model_fields)
    ).descriptors
    for descriptor, field in zip(descriptors, NodeConfig.model_fields.values(), strict=True):
        ranges = descriptor.integer_range or descriptor.floating_point_range
        assert descriptor.description and bool(ranges) == (field.annotation in (int, float))
    assert "clean up first" in set_parameter(mapped, "voxel_size_m", 0.1).reason
    assert not set_parameter(mapped, "queue_size", 0).successful

    assert not any(latest(mapped, OccupancyGrid, "keepout").data)
    assert set_parameter(mapped, "keepout_labels", ["Tables"]).successful
    grid = grid_of(latest(mapped, OccupancyGrid, "keepout", lambda mask: any(mask.data)))
    marked_m = (np.argwhere(grid.cells)[:, ::-1] + 0.5) * grid.resolution_m + grid.origin[:2]
    area_m2 = 1.2 * 0.7 + 2 * (1.2 + 0.7) * 0.4 + np.pi * 0.4**2  # the table, the margin and the robot's radius
    assert np.abs(marked_m.mean(0)).max() < 0.05 and area_m2 < len(marked_m) * grid.resolution_m**2 < 1.15 * area_m2
    for hit in call(mapped, Query, "query", text="furniture").hits:
        goal = hit.approach.pose.position
        assert not hit.reachable or np.abs(marked_m - (goal.x, goal.y)).max(1).min() > grid.resolution_m / 2

    assert set_parameter(mapped, "pin_pairs", ["chair+table"]).successful
    assert len(settled(mapped)) == 4 and len({item.group for item in mapped.map.objects}) == 2
    assert not set_parameter(mapped, "forbid_pairs", ["chair+table"]).successful


def test_the_overlay_and_the_diagnostics(mapped, recording):
    image = latest(mapped, Image, "overlay")
    changed = (np.reshape(image.data, (120, 160, 3)) != recording[-1][0].rgb).any(2)
    assert all(changed[mask.pixels].mean() > 0.9 for mask in recording[-1][1]) and changed.mean() < 0.6
    assert min(mapped.counts[key] for key in ("memory_mb", "models_ms", "merge_ms", "map_keyframes")) > 0


def test_detections(mapped):
    vision = pytest.importorskip("vision_msgs.msg", reason="vision_msgs is only in a full ROS 2 installation")
    detections = latest(mapped, vision.Detection3DArray, "detections").detections
    assert len(detections) == 4
    for detection, item in zip(detections, mapped.map.objects, strict=True):
        best = detection.results[0].hypothesis
        assert (detection.id, best.class_id, best.score) == (str(item.id), item.label, item.score)
        assert (detection.bbox.center, detection.bbox.size, detection.header.frame_id) == (item.pose, item.size, "map")


def test_the_cloud(mapped):
    clouds = pytest.importorskip("sensor_msgs_py.point_cloud2", reason="it is only in a full ROS 2 installation")
    points = clouds.read_points(latest(mapped, clouds.PointCloud2, "cloud"))
    for item in mapped.map.objects:
        own = points[points["id"] == item.id]
        assert len(set(own["rgb"])) == 1 and abs(own["z"].max() - item.max.z) < 0.05
        assert item.min.x - 0.05 < own["x"].min() < own["x"].max() < item.max.x + 0.05


def test_nav2_gets_the_filter_info_and_the_example_clients_goal(mapped):
    actions = pytest.importorskip("nav2_msgs.action", reason="needs Nav2's messages")
    info = latest(mapped, pytest.importorskip("nav2_msgs.msg").CostmapFilterInfo, "keepout_info")
    assert (info.type, info.base, info.multiplier) == (0, 0, 1)
    assert info.filter_mask_topic == f"{mapped.get_namespace()}/group3d/keepout"

    def drive(goal):
        goals.append(goal.request.pose)
        goal.succeed()
        return actions.NavigateToPose.Result()

    goals, server = [], ActionServer(mapped, actions.NavigateToPose, "navigate_to_pose", drive)
    for text, code in (("table", 0), ("bed", 1)):
        arguments = text, "--ros-args", "-r", f"__ns:={mapped.get_namespace()}"
        with running(sys.executable, "-m", "group3d_ros.go_to", *arguments) as client:
            assert mapped.spin_until(lambda: client.poll() is not None, PATIENCE_S) and client.returncode == code
    server.destroy()
    assert goals == [call(mapped, Query, "query", text="table").hits[0].approach]
