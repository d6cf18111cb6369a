"""From one camera's messages to views, as the node and the bag reader both do it."""

import re
from dataclasses import replace

import cv2
import numpy as np
import pytest
from robot import (
    BASE_T_CAMERA,
    MS,
    START,
    camera,
    drive,
    header,
    image,
    info,
    millimetres,
    on,
    placing,
    pose,
    run,
    tf,
    without,
)
from rooms import FURNITURE, assert_finds, assert_same, look_at, render
from scipy.spatial.transform import Rotation

from group3d import Config, Mask, SceneMap
from group3d.camera.pairing import WAITING_IMAGES
from group3d.camera.pose_source import BODY_T_OPTICAL
from group3d.errors import ConfigError
from group3d.geometry.camera import resized_intrinsics

EVERY = {"keyframe_distance_m": 0}
MOUNT = {"camera_mount": "0.2, 0.05, 0.6, 0, 0, 0"}


@pytest.fixture(scope="module")
def views(recording):
    return [view for view, _ in recording]


def at(x_m):
    return look_at((x_m, -2.5, 1.2), (x_m, 0, 0.4))


def stream(view, seconds=1.0, speed=1.0, depth_every=1, start=START):
    """30 Hz of one picture, from a camera that moves along x. Each frame's depth tells its number."""
    messages = []
    for index in range(round(seconds * 30)):
        stamp, numbered = start + index * 33 * MS, replace(view, depth_m=np.full((6, 8), 1 + index / 1000))
        messages += camera(numbered, stamp)[: 3 - bool(index % depth_every)] + placing(
            "topic", at(speed * index * 0.033), stamp
        )
    return messages


def boxes(lazy_views, recording):
    scene = SceneMap(Config())
    for lazy_view, (_, masks) in zip(lazy_views, recording, strict=True):
        scene.add(lazy_view.decode(), masks)
    return scene.update()


@pytest.mark.parametrize(
    ("source", "settings", "dropped"),
    [
        ("topic", {}, ""),
        ("tf", {}, ""),
        ("tf", MOUNT, "tf_static"),
        ("odometry", {"pose_source": "odometry"}, ""),
        ("odometry", {"pose_source": "odometry", **MOUNT}, "tf_static"),
    ],
)
def test_late_slow_poses_are_waited_for_and_interpolated(views, source, settings, dropped):
    messages = [(*each, START) for each in drive([], source)]
    for now in range(1200):
        messages += [
            (*each, START + now * MS) for each in camera(views[0], START + now * MS) if now % 33 == 0 and now < 990
        ]
        if now % 100 == 0 and now:
            messages += [
                (*each, START + now * MS) for each in placing(source, at(now / 1000 - 0.1), START + (now - 100) * MS)
            ]
    heard = run([each for each in messages if each[0] != dropped], **EVERY, **settings)
    assert len(heard.keyframes) == 30 and not heard.skipped and not heard.warnings
    for lazy_view in heard.keyframes:
        np.testing.assert_allclose(lazy_view.world_T_camera, at((lazy_view.stamp_ns - START) / 1e9), atol=1e-9)
        assert (lazy_view.name, lazy_view.frame, lazy_view.camera) == (str(lazy_view.stamp_ns), "map", "optical")
    if source != "topic":
        np.testing.assert_allclose(
            heard.feed.pose_source.mount("base_link", "optical", START), BASE_T_CAMERA, atol=1e-9
        )


def test_an_image_from_just_before_the_first_pose_is_no_problem_but_another_clock_is(views):
    heard = run([each for index, each in enumerate(drive(views)) if index != 3])
    assert len(heard.lazy_views) == 11 and not heard.skipped
    heard = run([(*each, START) for each in placing("topic", at(0), START + 10**10) + drive(views, "none")])
    assert not heard.lazy_views and len(heard.skipped) == 12 and "use_sim_time" in heard.skipped[0]


def test_a_pose_of_the_base_is_carried_to_the_camera(views):
    messages = drive([], "tf") + camera(views[0], START)
    messages.append(("camera_pose", pose(views[0].world_T_camera @ np.linalg.inv(BASE_T_CAMERA))))
    found = run(messages, pose_frame="/base_link").keyframes[0].world_T_camera
    np.testing.assert_allclose(found, views[0].world_T_camera, atol=1e-9)


def test_a_slam_that_is_two_seconds_behind_costs_bounded_memory_and_no_coverage(views):
    late = [
        (*each, START + i // 4 * 33 * MS + (each[0] == "camera_pose") * 2800 * MS)
        for i, each in enumerate(stream(views[0], 6))
    ]
    heard = run(sorted(late, key=lambda each: each[2]), **EVERY)
    assert WAITING_IMAGES < len(heard.keyframes) < 180 and not heard.skipped
    assert np.diff([lazy_view.stamp_ns for lazy_view in heard.keyframes]).max() < 150 * MS


@pytest.mark.parametrize("source", ["topic", "tf"])
def test_motion_is_not_guessed_across_a_gap_or_a_bad_pose(views, source):
    messages = drive([], source)
    for second, x_m in enumerate([0, 0.01, 1, 1, 1]):
        messages += placing(source, at(x_m), START + second * 10**9) + camera(
            views[0], START + second * 10**9 + 500 * MS
        )
    broken = (
        on(messages, "tf")[-3].transforms[0].transform.translation
        if source == "tf"
        else on(messages, "camera_pose")[-2].pose.position
    )
    broken.x = np.inf
    heard = run(messages, **EVERY)
    assert len(heard.keyframes) == 1
    for cause, expected in zip(
        heard.skipped, ["gap of 1.0 s", "infinity", "infinity", "ends 0.50 s before"], strict=True
    ):
        assert expected in cause


@pytest.mark.parametrize(
    ("source", "drop", "cause"),
    [
        ("topic", lambda topic, m: topic == "camera_info", "no camera_info has arrived"),
        ("tf", lambda topic, m: topic.startswith("tf"), "nothing has arrived on /tf"),
        ("tf", lambda topic, m: topic == "tf_static", "no frame 'optical'.*camera_mount"),
        ("tf", lambda topic, m: topic == "tf" and m.transforms[0].child_frame_id == "odom", "set map_frame to odom"),
        (
            "tf",
            lambda topic, m: topic == "tf" and m.transforms[0].child_frame_id != "odom",
            "no link leads to 'base_link'",
        ),
    ],
)
def test_what_is_missing_is_named(views, source, drop, cause):
    heard = run([each for each in drive(views, source) if not drop(*each)])
    assert not heard.lazy_views and len(heard.skipped) == 12
    assert re.search(cause, heard.skipped[0])


@pytest.mark.parametrize("offset_ms", [-200, 200])
@pytest.mark.parametrize("period_ms", [33, 1000])
def test_depth_on_another_clock_is_measured_and_can_be_put_right(views, offset_ms, period_ms):
    messages = drive(views * 2, period_ms=period_ms)
    for index, depth in enumerate(on(messages, "depth")):
        depth.header = header(START + (index * period_ms + offset_ms) * MS, "optical")
    messages = [(*each, START + i // 4 * period_ms * MS + i % 4 * MS) for i, each in enumerate(messages)]
    heard = run(messages)
    assert any("200 ms" in text and "depth_offset_s" in text for text in heard.skipped + heard.warnings)
    heard = run(messages, depth_offset_s=-offset_ms / 1000)
    assert len(heard.keyframes) == 24 and not heard.skipped + heard.warnings
    np.testing.assert_allclose(heard.keyframes[9].decode().depth_m, views[9].depth_m, atol=0.001)


def test_with_slower_depth_the_keyframes_are_the_images_that_have_their_own(views):
    heard = run(stream(views[0], 2.9, speed=0.5, depth_every=5))
    assert len(heard.lazy_views) >= 5 and not heard.skipped + heard.warnings
    for lazy_view in heard.lazy_views:
        assert round(1000 * (lazy_view.decode().depth_m[0, 0] - 1)) == (lazy_view.stamp_ns - START) / (33 * MS)


def test_when_the_clock_jumps_back_nothing_from_before_is_used(views):
    again = drive(views[::-1], "tf", 300)[1:]
    heard = run(drive(views, "tf", 300) + again, **EVERY)
    assert not heard.skipped and sum("jumped back" in note for note in heard.notes) == 1
    for lazy_view, view in zip(heard.keyframes, views + views[::-1], strict=True):
        np.testing.assert_allclose(lazy_view.world_T_camera, view.world_T_camera, atol=1e-9)
        np.testing.assert_allclose(lazy_view.decode().depth_m, view.depth_m, atol=0.001)


def test_unstamped_images_are_reported_and_not_given_a_stale_pose(views):
    heard = run(drive(views[:3], period_ms=0, start=0))
    assert len(heard.lazy_views) == 1 and len(heard.skipped) == 2 and "stamp each image" in heard.skipped[0]


def test_a_body_frame_is_reported_by_name_and_a_setting_fixes_it(views):
    messages = drive([replace(view, world_T_camera=view.world_T_camera @ BODY_T_OPTICAL.T) for view in views])
    heard = run(messages)
    assert not heard.lazy_views and "'optical'" in heard.skipped[0] and "camera_axes" in heard.skipped[0]
    np.testing.assert_allclose(
        run(messages, camera_axes="body").lazy_views[3].world_T_camera, views[3].world_T_camera, atol=1e-9
    )


def test_a_camera_may_look_at_the_ceiling_or_lie_on_its_side(views):
    upward, sideways = np.eye(4), views[0].world_T_camera.copy()
    sideways[:3, :3] = sideways[:3, :3] @ Rotation.from_euler("z", 90, degrees=True).as_matrix()
    assert len(run(drive([replace(views[0], world_T_camera=each) for each in (sideways, upward)])).lazy_views) == 2


def test_keyframes_come_by_distance_by_turn_and_by_time(views):
    def chosen(poses, period_ms, **settings):
        heard = run(drive([replace(views[0], world_T_camera=each) for each in poses], period_ms=period_ms), **settings)
        return [(lazy_view.stamp_ns - START) // (period_ms * MS) for lazy_view in heard.lazy_views]

    rotated = look_at((0.21, -2.5, 1.2), (1, 0, 0.4))
    assert chosen([*map(at, (0, 0.1, 0.19, 0.21, 0.3)), rotated], 100) == [0, 3, 5]
    assert chosen([at(0)] * 12, 1000) == [0, 5, 10] and chosen([at(0)] * 12, 1000, keyframe_period_s=0) == [0]


@pytest.mark.parametrize("settings", [{}, {"pose_source": "none", "support_rate_hz": 5}])
def test_blurred_frames_make_way_for_sharp_ones(views, settings):
    messages = stream(views[0], 2.95, speed=0.5)
    for index, message in enumerate(on(messages, "image")):
        message.data = message.data if index % 4 == 3 else cv2.blur(views[0].rgb, (5, 5)).ravel()
    lazy_views = run(messages, **settings).lazy_views
    assert len(lazy_views) >= 6 and all((lazy_view.stamp_ns - START) // (33 * MS) % 4 == 3 for lazy_view in lazy_views)


def test_without_depth_or_poses_frames_come_in_order_at_a_bounded_rate(views):
    messages = without(stream(views[0], 3, speed=0.4), "depth")
    heard = run(messages)
    assert (
        not any(lazy_view.has_depth for lazy_view in heard.lazy_views) and heard.lazy_views[0].decode().depth_m is None
    )
    assert len(heard.keyframes) == 6 and 25 < len(heard.lazy_views) < 37
    assert np.diff([lazy_view.stamp_ns for lazy_view in heard.lazy_views]).min() > 0
    assert len(run(without(stream(views[0], 3, speed=0), "depth")).lazy_views) == 1
    lazy_views = run(messages, pose_source="none").lazy_views
    assert len(lazy_views) == 30 and {(lazy_view.role, lazy_view.world_T_camera) for lazy_view in lazy_views} == {
        ("undecided", None)
    }
    assert "no depth arrives" in run(messages, depth="sensor").skipped[0]
    lazy_view = run(stream(views[0]), depth="stereo").lazy_views[0]
    assert not lazy_view.has_depth and lazy_view.decode().depth_m is not None


def test_depth_in_any_unit_and_at_any_resolution_gives_the_same_boxes(recording, views):
    def found(change):
        messages = drive(views)
        for view, depth in zip(views, on(messages, "depth"), strict=True):
            holed = np.where(np.arange(160) % 40 == 0, 0, millimetres(view.depth_m)).astype(np.uint16)
            vars(depth).update(vars(image(*change(holed))), header=depth.header)
        return boxes(run(messages).lazy_views, recording)

    invalid = np.resize([np.nan, np.inf, -np.inf], (120, 160))
    expected = found(lambda mm: (mm, "16UC1"))
    assert_finds(expected, FURNITURE)
    assert_same(found(lambda mm: (mm, "mono16")), expected)
    assert_same(found(lambda mm: (np.where(mm, mm / np.float32(1000), invalid).astype("f4"), "32FC1")), expected)
    assert_finds(found(lambda mm: (mm.repeat(2, 0).repeat(2, 1), "16UC1")), FURNITURE)


def test_a_wall_seen_square_on_keeps_its_fragment(views):
    flat = replace(views[0], depth_m=np.full((120, 160), 2.0), world_T_camera=look_at((0, 0, 1), (0, 1, 1)))
    scene = SceneMap(Config(min_views=1))
    scene.add(
        run(drive([flat])).lazy_views[0].decode(),
        [Mask("poster", 0.9, np.pad(np.ones((40, 60)), ((40, 40), (50, 50))))],
    )
    np.testing.assert_allclose([item.center for item in scene.update()], [(0, 2, 1)], atol=0.06)


def test_depth_from_another_lens_is_registered_or_refused_with_the_fix(recording, views):
    color_T_depth = np.eye(4)
    color_T_depth[:3] = np.c_[Rotation.from_euler("y", 2, degrees=True).as_matrix(), (0.08, 0.01, 0)]
    messages = [("tf_static", tf("optical", "depth_optical", color_T_depth)), *drive(views)]
    for view, depth in zip(views, on(messages, "depth"), strict=True):
        other = render(FURNITURE, view.world_T_camera @ color_T_depth, width=200)[0]
        vars(depth).update(
            vars(image(other.depth_m[10:-10], "32FC1")), header=replace(depth.header, frame_id="depth_optical")
        )
    own = other.intrinsics - [[0, 0, 0], [0, 0, 10], [0, 0, 0]]
    described = [("depth_camera_info", info(own, (130, 200), frame="depth_optical")), *messages]
    lazy_views = run(described).lazy_views
    errors = np.abs(lazy_views[0].decode().depth_m / views[0].depth_m - 1)
    assert np.isfinite(errors).mean() > 0.8 and np.nanpercentile(errors, 95) < 0.01
    assert_finds(boxes(lazy_views, recording), FURNITURE)
    assert "give depth_camera_info" in run(messages).skipped[0]
    assert "'depth_optical'" in run(without(described, "tf_static")).skipped[0]
    assert len(run(messages, depth_registered=True).lazy_views) == 12


def test_depth_of_another_shape_needs_its_own_camera_info(views):
    view, shift = views[0], [[0, 0, 0], [0, 0, 15], [0, 0, 0]]
    messages = drive([replace(view, depth_m=view.depth_m[15:-15])])
    with pytest.raises(ValueError, match="160 x 90 and the colour 160 x 120"):
        run(messages).lazy_views[0].decode()
    depth_m = (
        run([("depth_camera_info", info(view.intrinsics - shift, (90, 160))), *messages]).lazy_views[0].decode().depth_m
    )
    assert np.isnan(depth_m[:10]).all() and np.median(np.abs(depth_m[45] - view.depth_m[60])) < 0.05


def through(calibration, rgb, topic="image", **settings):
    messages = [
        ("camera_info", calibration),
        (topic, image(rgb, "rgb8")),
        ("depth", image(rgb[..., 0].astype("u2"), "16UC1")),
    ]
    return run([*messages, ("camera_pose", pose(at(0)))], **settings)


K = np.array([[100.0, 0, 81], [0, 101, 58], [0, 0, 1]])
BLANK, NONE = np.ones((120, 160, 3), np.uint8), np.zeros(9)


@pytest.mark.parametrize(
    ("model", "terms"),
    [
        ("plumb_bob", [-0.3, 0.05, 0.01, 0, 0]),
        ("plumb_bob", [-0.3]),
        ("rational_polynomial", [0.1, 0, 0, 0, 0, 0.4, 0.1, 0]),
        ("equidistant", [0.05, 0.01, 0, 0, 0]),
    ],
)
def test_a_distorted_image_is_straightened_unless_it_is_rectified(model, terms):
    project = cv2.fisheye.projectPoints if model == "equidistant" else cv2.projectPoints
    padded = np.array([*terms, *[0.0] * 8])[: 4 if model == "equidistant" else 8]
    u, v = project(np.array([[[0.6, 0.4, 1]]]), np.zeros(3), np.zeros(3), K, padded)[0][0, 0]
    rgb = cv2.circle(BLANK * 0, (round(u), round(v)), 2, (255, 255, 255), -1)
    calibration = info(K, rgb.shape, d=terms, distortion_model=model)
    view = through(calibration, rgb).lazy_views[0].decode()
    for found in (view.rgb[..., 0] > 127, np.isfinite(view.depth_m)):
        np.testing.assert_allclose(np.argwhere(found).mean(0), (98.4, 141), atol=1)
    for heard in (through(calibration, rgb, rectified=True), through(calibration, rgb, "image_rect")):
        np.testing.assert_array_equal(heard.lazy_views[0].decode().rgb, rgb)


def shifted(matrix, x, y):
    return matrix + [[0, 0, x], [0, 0, y], [0, 0, 0]]


DOUBLE = resized_intrinsics(K, (120, 160), (240, 320))


@pytest.mark.parametrize(
    "calibration",
    [
        info(K, (120, 160), k=NONE),
        info(K, (120, 160), k=np.eye(3)),
        info(K, (120, 160), k=NONE + np.nan),
        info(K, (120, 160), k=shifted(K, -81, -58)),
        info(K, (120, 160), p=[0] * 12, r=NONE),
        info(K, (0, 0)),
        info(K, (160, 120)),
        info(K, (480, 640)),
        info(K, (120, 160), d=[0.3] * 5, distortion_model=""),
        info(K, (120, 160), d=[0] * 5, distortion_model="Brown Conrady"),
        info(K, (120, 160), roi=(0, 0, 160, 120), binning_x=1, binning_y=1),
        info(DOUBLE, (240, 320)),
        info(DOUBLE, (240, 320), binning_x=2, binning_y=2),
        info(resized_intrinsics(K, (120, 160), (120, 320)), (120, 320), binning_x=2),
        info(shifted(K, 30, 200), (480, 640), roi=(30, 200, 160, 120)),
        info(shifted(DOUBLE, 30, 200), (480, 640), roi=(30, 200, 320, 240), binning_x=2, binning_y=2),
    ],
)
def test_what_is_usable_of_camera_info_is_used(calibration):
    view = through(calibration, BLANK).lazy_views[0].decode()
    np.testing.assert_allclose(view.intrinsics, K)
    assert view.rgb.all() and np.isfinite(view.depth_m).all()


@pytest.mark.parametrize(
    "calibration",
    [
        info(K * 0, (120, 160)),
        info(-K, (120, 160)),
        info(K * np.nan, (120, 160)),
        info(DOUBLE, (0, 0)),
        info(K / 2, (120, 160)),
        info(shifted(K * 2, 50, 0), (240, 424)),
        info(K, (120, 160), d=[np.nan] * 5),
        info(K, (120, 160), d=[0.5, 0.6], distortion_model="double_sphere"),
    ],
)
def test_nonsense_in_camera_info_is_reported_and_can_be_overridden(calibration):
    heard = through(calibration, BLANK)
    assert not heard.lazy_views and "camera_intrinsics" in heard.skipped[0]
    view = through(calibration, BLANK, camera_intrinsics=[100, 101, 81, 58]).lazy_views[0].decode()
    np.testing.assert_allclose(view.intrinsics, K)


def test_a_rectified_image_is_seen_from_where_r_and_p_say():
    rotation, rectified = Rotation.from_euler("y", 3, degrees=True).as_matrix(), shifted(K, 4, 0)
    projection, point = np.c_[rectified, (-100 * 0.12, 0, 0)], np.array([0.3, 0.2, 2])
    view = through(info(K, (120, 160), r=rotation, p=projection), BLANK, rectified=True).lazy_views[0].decode()
    seen = view.intrinsics @ (np.linalg.inv(view.world_T_camera) @ at(0) @ [*point, 1])[:3]
    np.testing.assert_allclose(seen, projection @ [*rotation @ point, 1], atol=1e-9)


def test_bad_views_are_skipped_one_by_one(views):
    messages = drive(views)
    on(messages, "camera_info")[1].k = on(messages, "camera_info")[1].p[:9] * 0
    on(messages, "camera_info")[1].p *= 0
    on(messages, "depth")[3].data[:] = 0
    on(messages, "camera_pose")[5].pose.position.z = np.inf
    on(messages, "image")[7].height = 9000
    heard = run(messages)
    assert [(lazy_view.stamp_ns - START) // (100 * MS) for lazy_view in heard.lazy_views] == [0, 2, 4, 6, 8, 9, 10, 11]
    for cause in ("focal length", "depth image is empty", "infinity", "9000"):
        assert sum(cause in text for text in heard.skipped) == 1


@pytest.mark.parametrize(
    "settings",
    [
        {"camera_mount": "1,2"},
        {"camera_mount": "0,0,1,0,30,0"},
        {"camera_intrinsics": "0,0,0,0"},
        {"extra_cameras": "a b"},
    ],
)
def test_unusable_settings_are_refused(settings):
    with pytest.raises(ConfigError, match=next(iter(settings))):
        Config(**settings)
