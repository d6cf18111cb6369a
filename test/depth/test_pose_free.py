"""Window networks are played by the truth, hidden behind a similarity transform that differs for each window."""

from dataclasses import replace

import numpy as np
import pytest
import rooms
import textured
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from textured import depth_errors, outcomes

from group3d import Config, SceneMap
from group3d.depth.networks import multiview
from group3d.depth.reconstructor import Reconstructor
from group3d.depth.scale import fit_scale_and_shift
from group3d.depth.similarity import Similarity, poses_of
from group3d.depth.tracking.floor import find_floor
from group3d.errors import ConfigError
from group3d.types import LazyView, SkippedView


def random_similarity(rng):
    pose = np.eye(4)
    pose[:3] = np.c_[Rotation.from_quat(rng.normal(size=4)).as_matrix(), rng.normal(0, 5, 3)]
    return Similarity(float(np.exp(rng.uniform(-2, 2))), pose)


class Oracle:
    is_metric = False

    def __init__(self):
        self.truth = {view.name: view for view, _ in textured.lap()}
        self.rng, self.sizes, self.confused_by = np.random.default_rng(0), [], None

    def predict(self, views):
        self.sizes.append(len(views))
        hidden = random_similarity(self.rng)
        confused = any(view.name == self.confused_by for view in views)
        guesses = [(random_similarity(self.rng) if confused else hidden).view(self.truth[view.name]) for view in views]
        return [replace(guess, confidence=np.full(guess.depth_m.shape, 0.8)) for guess in guesses]


@pytest.fixture
def oracle(monkeypatch):
    network = Oracle()
    monkeypatch.setattr(multiview, "load_window_network", lambda config: network)
    return network


def lap_views(role="keyframe", count=72, **missing):
    return [replace(LazyView.of(replace(view, **missing)), role=role) for view, _ in textured.lap()[:count]]


def assert_true_up_to_heading(views, within_m):
    """Heights and tilts must be the true ones. Where the origin lies and where x points is free."""
    truth = [textured.lap()[int(view.name)][0] for view in views]
    estimated, true = poses_of(views), poses_of(truth)
    np.testing.assert_allclose(estimated[:, 2], true[:, 2], atol=within_m)
    np.testing.assert_allclose(Similarity.between(estimated, true, 1.0).poses(estimated), true, atol=within_m)
    assert max(np.nanmedian(depth_errors(*pair)) for pair in zip(views, truth, strict=True)) < within_m


@given(st.integers(0, 10**6))
def test_a_similarity_is_recovered_even_from_a_straight_path(seed):
    hidden = random_similarity(np.random.default_rng(seed))
    poses = np.array([rooms.look_at((x, 0, 1), (x, 5, 0)) for x in (0, 0.3, 0.5)])
    fit = Similarity.between(poses, hidden.poses(poses))
    assert fit.scale == pytest.approx(hidden.scale)
    np.testing.assert_allclose(fit.new_T_scaled, hidden.new_T_scaled, atol=1e-6)


@settings(max_examples=20)
@given(st.integers(0, 10**6), st.sampled_from([1, -1]))
def test_scale_and_shift_are_fitted_through_holes_and_outliers(seed, power):
    rng, true_m = np.random.default_rng(seed), textured.lap()[seed % 72][0].depth_m
    known_m = np.where(rng.random(true_m.shape) < 0.25, rng.uniform(1, 8, true_m.shape), true_m)
    known_m[rng.random(true_m.shape) < 0.5] = np.nan
    depth_m, share = fit_scale_and_shift(10 ** rng.uniform(-2, 2) * (true_m**power + rng.normal()), known_m[::2, ::2])
    assert 0.65 < share < 0.9 and np.median(np.abs(depth_m / true_m - 1)) < 0.02


@settings(max_examples=15)
@given(st.integers(0, 10**6))
def test_the_floor_is_found_in_any_frame_and_scale(seed):
    hidden, views = (
        random_similarity(np.random.default_rng(seed)),
        [view for view, _ in textured.lap()[seed % 60 :][:4]],
    )
    floor = find_floor([hidden.view(view) for view in views])
    assert floor.is_lowest and floor.camera_height == pytest.approx(1.6 * hidden.scale, rel=0.01)
    np.testing.assert_allclose(floor.level_T_frame[2, :3], hidden.new_T_scaled[:3, 2], atol=0.01)


def test_known_poses_scale_each_window_and_only_read_windows_run(oracle):
    reconstructor = Reconstructor(Config(depth="da3"))
    ready = [
        key for lazy_view in lap_views(depth_m=None) for key in reconstructor.push(lazy_view)
    ] + reconstructor.flush()
    assert len(ready) == 72 and not oracle.sizes
    assert_true_up_to_heading([lazy_view.decode() for lazy_view in ready], 1e-4)
    assert len(oracle.sizes) == 6 and max(oracle.sizes) == 16


def test_a_window_without_parallax_or_against_the_poses_has_no_scale(oracle):
    reconstructor = Reconstructor(Config(depth="vggt"))
    assert all("no parallax" in result for result in outcomes(reconstructor, lap_views(count=1) * 3))
    oracle.confused_by = "3"
    assert all("does not match the poses" in result for result in outcomes(reconstructor, lap_views(count=5)))


def test_chained_windows_and_a_camera_height_give_the_true_room(oracle):
    config = Config(depth="da3", camera_height_m=1.6, window_views=8)
    unknown = np.full((3, 3), np.nan)
    views = outcomes(Reconstructor(config), lap_views(depth_m=None, world_T_camera=None, intrinsics=unknown))
    assert len(views) == 72 and max(oracle.sizes) == 8
    assert_true_up_to_heading(views, 0.01)
    np.testing.assert_allclose(views[0].intrinsics, oracle.truth["0"].intrinsics)


def test_sensor_depth_scales_the_chain(oracle):
    assert_true_up_to_heading(outcomes(Reconstructor(Config(depth="da3")), lap_views(world_T_camera=None)), 0.01)


def test_a_metric_network_scales_the_chain(oracle, monkeypatch):
    class MetricDepth:
        is_metric = True

        def predict(self, rgb):
            return next(view.depth_m[::2, ::2] for view in oracle.truth.values() if view.rgb is rgb)

    monkeypatch.setattr("group3d.depth.reconstructor._depth_network", lambda name, config: MetricDepth())
    reconstructor = Reconstructor(Config(depth="da3", metric_model="a/ruler"))
    views = outcomes(reconstructor, lap_views("undecided", depth_m=None, world_T_camera=None))
    assert 10 < len(views) <= 72
    assert_true_up_to_heading(views, 0.03)


def test_a_window_that_does_not_fit_the_chain_is_reported_and_the_chain_goes_on(oracle):
    oracle.confused_by = "20"
    results = outcomes(Reconstructor(Config(depth="da3")), lap_views(world_T_camera=None, count=40))
    lost = [result for result in results if isinstance(result, str)]
    assert len(lost) == 12 and "tracking is lost" in lost[0]
    assert_true_up_to_heading([result for result in results if not isinstance(result, str)], 0.01)


def test_metres_are_never_guessed(oracle):
    (lazy_view,) = lap_views(count=1, depth_m=None, world_T_camera=None)
    with pytest.raises(ConfigError, match=r"camera_height_m.*metric_model"):
        Reconstructor(Config(depth="da3")).push(lazy_view)
    with pytest.raises(ConfigError, match="da3 or vggt"):
        Reconstructor(Config(camera_height_m=1.6)).push(lazy_view)
    with pytest.raises(ConfigError, match="needs poses"):
        Reconstructor(Config(depth="stereo", pose_source="none"))


def test_a_view_without_a_pose_among_posed_ones_is_not_put_into_another_world():
    pytest.importorskip("open3d", exc_type=ImportError)  # the first view starts odometry
    lazy_views = lap_views(count=4)
    lazy_views[::2] = lap_views(count=4, world_T_camera=None)[::2]
    results = outcomes(Reconstructor(Config()), lazy_views)
    assert ["no pose" in str(result) for result in results] == [True, False, True, False]


def test_odometry_maps_the_room_upright():
    pytest.importorskip("open3d", exc_type=ImportError)
    config = Config(pose_source="none", keyframe_distance_m=0.4)
    views = outcomes(Reconstructor(config), lap_views("undecided", world_T_camera=None))
    assert 30 <= len(views) <= 36 and views[0].confidence is None
    assert_true_up_to_heading(views, 0.08)
    scene, true = SceneMap(), poses_of([textured.lap()[int(view.name)][0] for view in views])
    aligned = Similarity.between(poses_of(views), true, 1.0)
    for view in views:
        scene.add(aligned.view(view), textured.lap()[int(view.name)][1])
    rooms.assert_finds(scene.update(), rooms.FURNITURE, within_m=0.1)


def test_lost_tracking_is_reported_and_found_again():
    pytest.importorskip("open3d", exc_type=ImportError)
    lazy_views, (last, _) = lap_views(count=6, world_T_camera=None), textured.lap()[5]
    elsewhere = textured.render(rooms.look_at((0, 0, 1.5), (3, 0, 2)), 90)[0]
    covered = replace(last, name="91", rgb=np.zeros_like(last.rgb))
    strays = [LazyView.of(replace(view, world_T_camera=None)) for view in (elsewhere, covered)]
    results = outcomes(
        Reconstructor(Config()), [SkippedView("bad", "cut short"), *lazy_views, *strays, *lazy_views[:2]]
    )
    failures = [result for result in results if isinstance(result, str)]
    assert [cause.split(",")[0] for cause in failures] == ["cut short", "tracking is lost", "tracking is lost"]
    assert_true_up_to_heading([result for result in results if not isinstance(result, str)], 0.04)


def test_a_camera_at_rest_is_mapped_after_a_bounded_wait_and_only_with_a_floor():
    pytest.importorskip("open3d", exc_type=ImportError)
    wall = replace(textured.render(rooms.look_at((2, 0, 1.3), (9, 0, 1.3)))[0], world_T_camera=None)
    for lazy_view, expected in ((lap_views(count=1, world_T_camera=None)[0], "View("), (LazyView.of(wall), "no floor")):
        reconstructor = Reconstructor(Config())
        (ready,) = [key for _ in range(32) for key in reconstructor.push(replace(lazy_view, role="undecided"))]
        assert str(outcomes(Reconstructor(Config()), [ready])[0]).startswith(expected)


def test_odometry_holds_among_plain_faces():
    pytest.importorskip("open3d", exc_type=ImportError)
    truth = [view for view, _ in rooms.record(poses=rooms.orbit(120)[:20])]
    views = outcomes(Reconstructor(Config()), [LazyView.of(replace(view, world_T_camera=None)) for view in truth])
    ours, true = (np.linalg.inv(poses[0]) @ poses for poses in (poses_of(views), poses_of(truth)))
    np.testing.assert_allclose(ours, true, atol=0.03)
