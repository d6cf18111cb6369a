import gc
import subprocess
import sys
import weakref
from dataclasses import replace

import numpy as np
import pytest
import rooms
import textured
from scipy.spatial.transform import Rotation
from textured import depth_errors, outcomes

from group3d import Config, Mask, SceneMap, read_views
from group3d.depth.reconstructor import Reconstructor, reconstruct
from group3d.depth.stereo.neighbours import RING_FRAMES, WAIT_VIEWS
from group3d.errors import ConfigError, ViewError
from group3d.geometry.mask_depth import fit_to_masks
from group3d.types import LazyView, SkippedView

CPU = Config(device="cpu")


def sideways(count=7, step_m=0.1):
    return [textured.render(rooms.look_at((2.8, step_m * i, 1.5), (0, 0, 0.4)), i)[0] for i in range(count)]


def middle(views, config=CPU, **changes):
    """The outcome for the middle view, with the others as support and no depth."""
    lazy_views = [LazyView.of(replace(view, depth_m=None)) for view in views]
    lazy_views = [
        replace(s, role="keyframe" if i == len(views) // 2 else "support", **changes) for i, s in enumerate(lazy_views)
    ]
    (result,) = outcomes(Reconstructor(config), lazy_views)
    return result


def test_depth_is_dense_and_true_and_surer_where_it_is_truer():
    views = sideways()
    view = middle(views)
    errors = depth_errors(view, views[3])
    assert np.isfinite(errors).mean() > 0.8 and np.nanmedian(errors) < 0.02
    assert view.confidence.shape == view.depth_m.shape and 0 <= view.confidence.min() <= view.confidence.max() < 1
    assert view.confidence[errors < 0.03].mean() > view.confidence[errors > 0.1].mean() + 0.1


def test_a_robot_that_drives_straight_ahead_gets_depth():
    poses = [rooms.look_at((3.2 - 0.04 * i, 0.1, 0.6), (-9, 0.1, 0.6)) for i in range(25)]
    views = [textured.render(pose, i)[0] for i, pose in enumerate(poses)]
    errors = depth_errors(middle(views), views[12])
    assert np.isfinite(errors).mean() > 0.4 and np.nanmedian(errors) < 0.04


def test_poses_that_are_pixels_off_and_changing_exposure_are_made_up_for():
    views, rng = sideways(), np.random.default_rng(0)
    shaken = []
    for view in views:
        pose = view.world_T_camera.copy()
        pose[:3, :3] = pose[:3, :3] @ Rotation.from_euler("xz", rng.normal(0, 0.8, 2), degrees=True).as_matrix()
        shaken.append(replace(view, world_T_camera=pose, rgb=(view.rgb * rng.uniform(0.5, 1)).astype(np.uint8)))
    errors = depth_errors(middle(shaken), views[3])
    assert np.isfinite(errors).mean() > 0.7 and np.nanmedian(errors) < 0.03


@pytest.mark.parametrize("turn_m", [0, 0.2])
def test_a_camera_that_stands_or_only_turns_has_no_parallax(turn_m):
    views = [textured.render(rooms.look_at((2.8, 0, 1.5), (0, turn_m * i, 0.4)), i)[0] for i in range(5)]
    assert "no parallax" in middle(views)


def test_a_pose_that_wanders_while_the_camera_only_turns_gives_no_depth():
    views = [textured.render(rooms.look_at((2.8, 0, 1.5), (0, 0.2 * i, 0.4)), i)[0] for i in range(5)]
    for i, view in enumerate(views):
        view.world_T_camera[1, 3] += 0.08 * i
    assert "parallax" in middle(views)


def test_a_frozen_or_blank_image_gives_no_depth():
    views = sideways()
    assert "stays the same" in middle([replace(view, rgb=views[0].rgb) for view in views])
    assert "texture" in middle([replace(view, rgb=np.zeros_like(view.rgb)) for view in views])


@pytest.mark.parametrize(
    "mistake",
    [np.linalg.inv, lambda pose: pose @ np.diag([1, -1, -1, 1]), lambda pose: pose[:, [2, 0, 1, 3]] * (1, -1, -1, 1)],
    ids=["inverted", "opengl", "body"],
)
def test_poses_in_another_convention_give_no_depth(mistake):
    assert isinstance(middle([replace(v, world_T_camera=mistake(v.world_T_camera)) for v in sideways()]), str)


def test_bad_neighbours_are_left_out_and_a_bad_pose_is_named():
    lazy_views = [LazyView.of(replace(view, depth_m=None)) for view in sideways(5)]
    lazy_views[1] = replace(lazy_views[1], read=SkippedView("1", "cut short").decode)
    lazy_views[3] = replace(lazy_views[3], world_T_camera=np.full((4, 4), np.inf))
    results = outcomes(Reconstructor(CPU), lazy_views)
    assert results[1] == "cut short" and "no rigid transform" in results[3]
    assert [results[i].name for i in (0, 2, 4)] == ["0", "2", "4"]


def test_neighbours_come_from_the_same_camera_and_world():
    lazy_views = [LazyView.of(replace(view, depth_m=None)) for view in sideways(3)]
    lazy_views = [lazy_views[0], replace(lazy_views[1], camera="rear"), replace(lazy_views[2], frame="odom")]
    assert all("no parallax" in result for result in outcomes(Reconstructor(CPU), lazy_views))


def test_the_depth_setting_decides_for_each_view():
    views = sideways(3)
    lazy_views = [LazyView.of(view) for view in views]
    assert [Reconstructor(CPU).push(lazy_view) for lazy_view in lazy_views] == [[each] for each in lazy_views]
    assert middle(views, Config(depth="stereo"), has_depth=True).confidence is not None
    assert "set depth to auto" in middle(views, Config(depth="sensor"))
    with pytest.raises(ConfigError, match="stereo, da3, vggt"):
        Config(depth="sterio")


def test_a_view_waits_a_bounded_time_decodes_nothing_and_memory_stays_flat():
    reconstructor, alive = Reconstructor(CPU), weakref.WeakSet()
    for index in range(300):
        pose = rooms.look_at((0.02 * min(index, 200), 0, 1), (0, 9, 1))
        lazy_view = LazyView(str(index), index % 70, pose, False, lambda: pytest.fail("decoded"))
        alive.add(lazy_view)
        for ready in reconstructor.push(lazy_view):
            assert index - int(ready.name) <= WAIT_VIEWS
    del ready, lazy_view
    gc.collect()
    assert len(alive) <= RING_FRAMES + WAIT_VIEWS
    assert [lazy_view.name for lazy_view in reconstructor.flush()] == [str(i) for i in range(300 - WAIT_VIEWS, 300)]
    reconstructor.reset()
    assert not alive


def test_posed_views_import_neither_open3d_nor_transformers():
    code = (
        "import sys; from group3d import Config; from group3d.depth.reconstructor import Reconstructor;"
        "Reconstructor(Config()); sys.exit('open3d' in sys.modules or 'transformers' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_masks_drop_leaked_depth_and_fill_holes():
    view, _ = rooms.render(rooms.FURNITURE, rooms.orbit(4)[0], width=320)
    depth_m, pixels = np.full((240, 320), 5, np.float32), np.zeros((240, 320), bool)
    pixels[60:120, 60:120] = True
    depth_m[60:120, 60:110], depth_m[80:100, 70:90], depth_m[:20] = 2, np.nan, np.nan
    view = replace(view, depth_m=depth_m, confidence=np.full(depth_m.shape, 0.8))
    fitted = fit_to_masks(view, [Mask("chair", 0.9, pixels), Mask("lamp", 0.9, np.isnan(depth_m) & ~pixels)])
    np.testing.assert_allclose(fitted.depth_m[pixels], 2, rtol=1e-4)
    np.testing.assert_array_equal(fitted.depth_m[~pixels], depth_m[~pixels])
    assert 0 < fitted.confidence[90, 80] < fitted.confidence[65, 65] / 2 and np.isnan(view.depth_m[90, 80])
    with pytest.raises(ViewError, match="confidence"):
        fit_to_masks(replace(view, confidence=np.ones((2, 2))), [])


def test_views_of_low_confidence_are_outvoted():
    """Most views take the table for a part of the chair."""
    things = [rooms.Thing("chair", (0, 0, 0.4), (0.5, 0.5, 0.8)), rooms.Thing("table", (0.5, 0, 0.4), (0.5, 0.5, 0.8))]

    def length_m(doubt):
        scene = SceneMap(CPU)
        poses = [rooms.look_at((0.1 * i - 0.2, -2.5, 1.5), (0.2, 0, 0.4)) for i in range(9)]
        for i, (view, (chair, table)) in enumerate(rooms.record(things, poses)):
            pixels, confidence = (chair.pixels | table.pixels, doubt) if i % 3 else (chair.pixels, 0.9)
            scene.add(replace(view, confidence=np.full(view.depth_m.shape, confidence)), [Mask("chair", 0.8, pixels)])
        return max(scene.update()[0].size[:2])

    assert length_m(0.9) > 0.9 and length_m(0.1) < 0.65


def test_furniture_is_mapped_from_colour_and_poses():
    views, masks = zip(*textured.lap(), strict=True)
    lazy_views = [LazyView.of(replace(view, depth_m=None)) for view in views]
    scene = SceneMap(CPU)
    for view in outcomes(
        Reconstructor(CPU), [replace(s, role="support") if i % 4 else s for i, s in enumerate(lazy_views)]
    ):
        scene.add(view, masks[int(view.name)])
    rooms.assert_finds(scene.update(), rooms.FURNITURE, within_m=0.12)


@pytest.mark.usefixtures("cuda")
def test_cuda_gives_the_depth_of_the_cpu():
    views = sideways()
    on_cpu, on_cuda = middle(views), middle(views, Config(device="cuda"))
    assert np.mean(np.isclose(on_cpu.depth_m, on_cuda.depth_m, rtol=0.005, equal_nan=True)) > 0.97


def test_stereo_agrees_with_a_real_sensor(test_data):
    views = {view.name: view for view in list(read_views(test_data / "scenes" / "hololens_000"))[20:36]}
    estimated = reconstruct((replace(view, depth_m=None) for view in views.values()), CPU)
    found, errors = zip(*((np.isfinite(v.depth_m), depth_errors(v, views[v.name])) for v in estimated), strict=True)
    assert len(found) == len(views) and np.mean(found) > 0.6 and np.nanmedian(errors) < 0.03
