from collections import defaultdict

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from group3d.errors import ViewError
from group3d.geometry import box_fitting, camera, transforms, voxels

seeds = st.integers(0, 10**6)


def random_pose(rng):
    return transforms.pose_from_quaternion(rng.normal(size=3), Rotation.from_rotvec(rng.normal(size=3)).as_quat())


@given(seeds, st.floats(0, 1))
def test_interpolation_is_rigid_and_divides_the_motion(seed, fraction):
    rng = np.random.default_rng(seed)
    start, end = random_pose(rng), random_pose(rng)
    between = transforms.interpolate(start, end, fraction)
    transforms.check_rigid(between)
    whole = np.array(transforms.motion(start, end))
    np.testing.assert_allclose(transforms.motion(start, between), fraction * whole, atol=1e-6)
    np.testing.assert_allclose(transforms.motion(between, end), (1 - fraction) * whole, atol=1e-6)


@pytest.mark.parametrize(
    ("pose", "cause"),
    [
        (np.eye(3), "shape"),
        (np.full((4, 4), -np.inf), "infinity"),
        (np.diag([2.0, 2, 2, 1]), "scales"),
        (np.diag([1.0, 1, -1, 1]), "mirrors"),
        (random_pose(np.random.default_rng(0)).T, "transposed"),
    ],
)
def test_a_pose_that_is_not_rigid_is_named(pose, cause):
    with pytest.raises(ViewError, match=cause):
        transforms.check_rigid(pose)


@given(st.integers(2, 2000), st.integers(2, 2000))
def test_resizing_keeps_the_field_of_view(old, new):
    intrinsics = np.array([[500.0, 0, old / 3], [0, 400, old / 2], [0, 0, 1]])
    resized = camera.resized_intrinsics(intrinsics, (old, old), (new, new))
    for old_edge, new_edge in ((-0.5, -0.5), (old - 0.5, new - 0.5)):
        expected = np.linalg.solve(intrinsics, (old_edge, old_edge, 1))
        np.testing.assert_allclose(np.linalg.solve(resized, (new_edge, new_edge, 1)), expected, atol=1e-9)


@given(seeds)
def test_merging_by_voxel_equals_a_dictionary(seed):
    rng = np.random.default_rng(seed)
    ticks, owners = rng.integers(-150, 150, (3, 200)), rng.integers(0, 3, 200)
    cells = defaultdict(list)
    for point, owner in zip(ticks.T, owners, strict=True):
        cells[tuple(np.r_[owner, point // voxels.TICKS_PER_VOXEL])].append(point)
    means, owner, counts = voxels.merge_by_voxel(torch.tensor(ticks).int(), torch.tensor(owners))
    assert means.T.tolist() == [(sum(cells[key]) // len(cells[key])).tolist() for key in sorted(cells)]
    assert list(zip(owner.tolist(), counts.tolist(), strict=True)) == [
        (key[0], len(cells[key])) for key in sorted(cells)
    ]


@given(st.lists(st.lists(st.integers(0, 9), min_size=1, max_size=6).filter(sum), min_size=1, max_size=4))
def test_resampling_stays_in_its_run_and_follows_the_weights(runs):
    weights = torch.tensor([weight for run in runs for weight in run])
    chosen = voxels.resample(weights, torch.tensor([len(run) for run in runs]), 100)
    expected = [100 * weight / sum(run) for run in runs for weight in run]
    assert np.abs(np.bincount(chosen.flatten(), minlength=len(weights)) - expected).max() <= 1


@given(st.floats(0, np.pi / 2), st.floats(0.4, 2), st.floats(0.4, 2))
def test_a_corner_seen_from_outside_gives_the_yaw(yaw, length, width):
    steps = torch.linspace(0, 1, 128)
    corner = torch.stack(
        [torch.cat([steps * length, 0 * steps]), torch.cat([0 * steps, steps * width]), torch.zeros(256)]
    )
    found = box_fitting.best_yaw(box_fitting.rotated(corner[None], torch.tensor([yaw])), torch.zeros(1, 2)).item()
    assert abs((found - yaw + np.pi / 4) % (np.pi / 2) - np.pi / 4) < 0.02


def test_an_island_is_cut_off_but_a_second_half_is_not():
    points = torch.rand(2, 3, 256, generator=torch.Generator().manual_seed(0)) * 0.3
    points[0, 0, :10] += 2
    points[1, 0, :128] += 2
    assert box_fitting.drop_islands(points).sum(1).tolist() == [246, 256]
