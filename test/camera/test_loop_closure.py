"""Runs, and a SLAM's path as corrections."""

import json
from functools import partial

import numpy as np
import pytest
from formats import write_masks
from robot import drifting_laps, drive, header, make, run, slam_path, write_bag
from rooms import FURNITURE, assert_finds, transform

from group3d import SceneObject, cli
from group3d.camera.clock import Clock
from group3d.camera.correction import PoseCorrection, PoseLog, corrected_pose, infer_path_frame
from group3d.errors import ViewError
from group3d.geometry.trajectory import StampedPose, Trajectory
from group3d.geometry.transforms import motion

SECOND = 10**9


def trajectory(poses, max_gap_s=np.inf):
    return Trajectory("it", max_gap_s, [StampedPose(i * SECOND, partial(np.array, p)) for i, p in enumerate(poses)])


def logged(poses, step_ns):
    log = PoseLog()
    for step, given in enumerate(poses):
        log.add(step * step_ns, given, np.eye(4))
        log.keyframes[step * step_ns] = given
    return log


def test_a_gap_is_bridged_if_it_is_short_or_the_camera_stood_still():
    poses = [transform(0, (x, 0, 0)) for x in (0, 0.04, 1)]
    assert trajectory(poses, 0.5).at(SECOND // 2)[0, 3] == 0.02
    assert trajectory(poses, 1).at(3 * SECOND // 2)[0, 3] == 0.52
    for stamp_ns, cause in (
        (3 * SECOND // 2, "gap of 1.0 s"),
        (3 * SECOND, "ends 1.00 s before"),
        (-1, "starts after"),
    ):
        with pytest.raises(ViewError, match=cause):
            trajectory(poses, 0.5).at(stamp_ns)


def test_cameras_share_a_run_though_the_jump_reaches_them_one_by_one():
    clock, cleared = Clock(), []
    run_of = lambda camera, second: clock.run_of_image(camera, second * SECOND, lambda: None)  # noqa: E731
    clock.before_buffering(100 * SECOND, clear := lambda: cleared.append(1))
    first = [run_of(camera, 100) for camera in "abc"]
    late, second = [run_of("a", 5), run_of("b", 101)][1], [run_of("b", 5), run_of("a", 200), run_of("c", 200)]
    assert {*first, late} == {first[0]} and set(second) == {clock.run} != {first[0]}
    clock.before_buffering(200 * SECOND, clear)
    assert cleared == [1]


def test_a_path_from_the_other_side_of_a_jump_is_not_taken():
    clock = Clock()
    clock.run_of_image("", 100 * SECOND, lambda: None)
    assert [clock.is_of_this_run("path", second * SECOND) for second in (90, 100, 1, 2)] == [True, True, False, False]
    clock.run_of_image("", 2 * SECOND, lambda: None)
    assert [clock.is_of_this_run("path", second * SECOND) for second in (101, 3, 200)] == [False, True, True]


@pytest.mark.parametrize("seed", range(5))
def test_a_sparse_path_corrects_without_flattening_the_cameras_turns(seed):
    rng = np.random.default_rng(seed)
    drift = transform(rng.uniform(-1, 1), rng.normal(size=3))
    truth = [transform(0.5 * np.sin(0.6 * step + seed), (0.05 * step, 0, 0)) for step in range(41)]
    # The given poses jump to the truth at the loop closure.
    log = logged([(drift if step < 25 else np.eye(4)) @ each for step, each in enumerate(truth)], SECOND // 10)
    path = trajectory(truth[:31:10])
    for step, each in enumerate(truth[:31]):
        assert max(motion(corrected_pose(step * SECOND // 10, path, log), each)) < 1e-6
    assert corrected_pose(4 * SECOND, path, log) is corrected_pose(SECOND, path, PoseLog()) is None


@pytest.mark.parametrize("seed", range(5))
def test_the_frame_of_a_slams_path_is_inferred_in_spite_of_its_corrections(seed):
    rng = np.random.default_rng(seed)
    given = [transform(rng.uniform(-3, 3), rng.normal(size=3)) for _ in range(20)]
    log, frames = logged(given, SECOND), [transform(0.3, (0.2, 0, 0.5)), transform(0, (-0.1, 0, -0.05))]
    for base_T_frame in (np.eye(4), *frames, transform(0, (0, 0, -0.08))):
        poses = [transform(0.01 * i, (0.05 * i, 0, 0)) @ each @ base_T_frame for i, each in enumerate(given)]
        np.testing.assert_allclose(infer_path_frame(trajectory(poses), log, frames), base_T_frame, atol=1e-9)
    assert infer_path_frame(trajectory([transform(0, (1, 0, 0)) @ each for each in given]), log, frames) is None


@pytest.mark.parametrize(
    ("source", "change", "cause"),
    [
        ("tf", lambda path: setattr(path.header, "frame_id", "odom"), "it is in 'odom'"),
        ("tf", lambda path: [setattr(each, "header", path.header) for each in path.poses], "share their stamps"),
        ("tf", lambda path: setattr(path.poses[1].pose.orientation, "w", 7.0), "no rigid transform"),
        ("topic", lambda path: None, "place in 'base_link' is unknown"),
    ],
)
def test_an_unusable_path_is_ignored_and_named(recording, source, change, cause):
    change(path := slam_path(drifting_laps(recording)[1]))
    heard = run([*drive([view for view, _ in recording], source), ("corrected_path", path)])
    (correction,) = (item for item in heard.stream if isinstance(item, PoseCorrection))
    assert correction.path is None and cause in heard.warnings[0]


@pytest.mark.parametrize(
    ("slam", "form"), [("path", "mcap"), ("path", "ros1"), ("rtabmap", "sqlite3"), ("plan", "mcap")]
)
def test_a_bags_loop_closure_reaches_the_command(tmp_path, recording, slam, form):
    messages, truth = drifting_laps(recording)
    path = slam_path(truth, in_frame=np.eye(4) if slam == "path" else transform(0, (0, 0, -0.1)))
    if slam == "rtabmap":
        infos = [make("rtabmap/Info", header=header(stamp, "map"), ref_id=i) for i, (stamp, _) in enumerate(truth)]
        nodes = {"poses_id": np.arange(24, dtype=np.int32), "poses": [each.pose for each in path.poses]}
        no_offset = messages[0][1].transforms[0].transform
        messages += [("rtabmap/info", info) for info in infos]
        messages.append(
            ("rtabmap/mapGraph", make("rtabmap/MapGraph", header=path.header, map_to_odom=no_offset, **nodes))
        )
    else:
        messages.append(("corrected_path" if slam == "path" else "plan", path))
    masks = write_masks(tmp_path / "masks.json", recording * 2, [str(stamp) for stamp, _ in truth])
    bag = write_bag(tmp_path / "run", messages, form)
    cli.app(["detect", str(bag), "--masks", str(masks), "--out", str(tmp_path)], standalone_mode=False)
    objects = [SceneObject(**item) for item in json.loads((tmp_path / "objects.json").read_text())["objects"]]
    if slam == "plan":  # Nav2's, which is no correction
        assert all(item.views < 20 for item in objects if item.label == "chair")
    else:
        assert_finds(objects, FURNITURE)
        assert min(item.views for item in objects) >= 20
