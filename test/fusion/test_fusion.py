import math
from dataclasses import replace

import numpy as np
import pytest
from rooms import (
    FURNITURE,
    GROUPS,
    Thing,
    assert_finds,
    assert_same,
    everything,
    look_at,
    mapped,
    moved,
    noisy_room,
    orbit,
    record,
    render,
)

from group3d import Mask
from group3d.errors import ViewError
from group3d.fusion import method
from group3d.fusion.overlap import shared_voxels

METHODS = ["default", "paper"]


def voxel_sets(scene):
    lifted = scene._fusion._lifted
    return [set(map(tuple, (lifted.ticks(np.array([i]))[0].T // 64).tolist())) for i in range(len(lifted))]


def algorithm_one(sets, group):
    """The paper's merge, as plainly as it can be written."""

    def extent(index):
        return math.prod(max(axis) - min(axis) + 1 for axis in zip(*sets[index], strict=True))

    clusters = []
    for b in sorted(range(len(sets)), key=extent, reverse=True):
        for members, union in clusters:
            shared = len(union & sets[b])
            if group[members[0]] == group[b] and (
                shared / len(union | sets[b]) >= 0.01 or shared / len(sets[b]) >= 0.1
            ):
                members.append(b)
                union |= sets[b]
                break
        else:
            clusters.append(([b], set(sets[b])))
    return sorted(sorted(members) for members, _ in clusters)


@pytest.mark.parametrize("gate", ["groups", "label", "none"])
@pytest.mark.parametrize("seed", range(4))
def test_the_papers_merge_equals_algorithm_one(seed, gate):
    scene = mapped(noisy_room(seed), method="paper", gate=gate)
    objects = scene.update()
    names = [scene.vocabulary.names[label] for label in scene._observed.fragments.label]
    head = {name: group[0] for group in GROUPS for name in group}
    group = [{"groups": head.get(name, name), "label": name, "none": ""}[gate] for name in names]
    clusters = scene._fusion.cluster_index.clusters.values()
    assert sorted(cluster.fragments.tolist() for cluster in clusters) == algorithm_one(voxel_sets(scene), group)
    if gate == "groups":
        assert objects and all(len({head.get(name, name) for name in item.labels}) == 1 for item in objects)


def test_shared_voxels_equal_set_intersections():
    scene = mapped(noisy_room(0, 6))
    scene.update()
    sets = voxel_sets(scene)
    links = shared_voxels(scene._fusion._lifted, np.arange(9), np.arange(9, len(sets)), np.zeros(len(sets), int))
    expected = [[a, b, len(sets[a] & sets[b])] for a in range(9, len(sets)) for b in range(a) if sets[a] & sets[b]]
    assert sorted(links.tolist()) == expected


def test_the_papers_evidence(recording):
    labels = [("table", 0.9), ("table", 0.7), ("table", 0.5), ("desk", 0.8), ("desk", 0.8)]
    views = [(view, [Mask(*label, masks[0].pixels)]) for (view, masks), label in zip(recording, labels, strict=False)]
    (table,) = mapped(views, method="paper").update()
    assert table.labels == pytest.approx(
        {"table": 0.7 * (1 - math.exp(-1)), "desk": 0.8 * (1 - math.exp(-2 / 3))}, abs=1e-4
    )
    assert (table.label, table.views, table.yaw) == ("table", 5, 0)


def test_boxes_are_oriented_and_in_place(recording):
    objects = mapped(recording).update()
    assert_finds(objects, FURNITURE, 0.04)
    assert next(item.yaw for item in objects if item.label == "table") == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("seed", range(4))
def test_updating_after_every_view_equals_one_update(seed, method):
    recording, scene = noisy_room(seed), mapped([], method=method)
    retired, alive = set(), set()
    for view, masks in recording:
        scene.add(view, masks)
        ids = [item.id for item in everything(scene)]
        assert len(set(ids)) == len(ids)
        now = {cluster.id for cluster in scene._fusion.cluster_index.clusters.values() if cluster.id}
        assert not now & retired
        retired, alive = retired | (alive - now), now
    at_once = mapped(recording, method=method)
    assert_same(scene.update(), at_once.update())
    assert_same(scene.candidates(), at_once.candidates())


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("shift_m", [(0.05, -0.35, 1.0), (10_000, -10_000, 50), (500_000, 5_000_000, 0)])
def test_moving_the_scene_by_whole_voxels_moves_the_boxes(shift_m, method):
    recording = noisy_room(5)
    there = mapped(moved(recording, shift_m), method=method).update()
    assert there
    assert_same(mapped(recording, method=method).update(), there, 0.01, shift_m)


def test_a_second_room_far_off_is_as_exact_and_leaves_the_first_alone(monkeypatch):
    recording = noisy_room(1)
    scene = mapped(recording)
    first = scene.update()
    described, describe = [], method.describe
    monkeypatch.setattr(
        method, "describe", lambda cluster, *rest: described.append(cluster) or describe(cluster, *rest)
    )
    for view, masks in moved(recording, (10_000, 0, 0)):
        scene.add(view, masks)
    both = scene.update()
    assert [item for item in both if item.center[0] < 100] == list(first)
    assert_same(first, [item for item in both if item.center[0] > 100], 0.01, (10_000, 0, 0))
    assert all(cluster.shape.anchor_m[0] > 100 for cluster in described)


@pytest.mark.parametrize("method", METHODS)
def test_empty_maps_work(recording, method):
    assert mapped([], method=method).update() == ()
    nothing = [Mask("chair", 0.9, np.zeros((120, 160))), Mask("wall", 0.9, np.ones((120, 160)))]
    assert mapped([(recording[0][0], nothing)] * 5, method=method).update() == ()


def test_one_view_gives_its_objects(recording):
    assert {item.label for item in mapped(recording[:1]).update()} == {"table", "bowl", "chair"}
    assert mapped(recording[:1], method="paper").update() == ()  # it wants four views


def test_a_single_false_sighting_goes_once_other_views_disagree(recording):
    view, masks = recording[0]
    objects = mapped([(view, [*masks, Mask("gizmo", 0.9, masks[0].pixels)]), *recording[1:]]).update()
    assert_finds(objects, FURNITURE)


def test_touching_chairs_stay_two_despite_a_mask_over_both_and_a_pillow_is_kept():
    things = [Thing("chair", (x, 0, 0.4), (0.5, 0.5, 0.8)) for x in (-0.25, 0.25)]
    things.append(Thing("pillow", (0.25, 0, 0.88), (0.3, 0.3, 0.16)))
    recording = record(things)
    view, masks = recording[3]
    recording[3] = view, [Mask("chair", 0.9, masks[0].pixels | masks[1].pixels)]
    assert_finds(mapped(recording).update(), things)
    assert [item.label for item in mapped(recording, method="paper").update()].count("chair") == 1


def test_a_mask_that_leaks_onto_the_background_does_not_inflate_the_box(recording):
    leaky = [
        (view, [Mask(m.label, 0.8, m.pixels | np.roll(m.pixels, -25, 0)) for m in masks])
        for view, masks in recording[:2]
    ]
    assert_finds(mapped(leaky + recording[2:]).update(), FURNITURE)


def test_a_front_alone_is_completed_back_to_the_wall_but_a_door_stays_thin():
    things = [Thing("cabinet", (3.2, -0.7, 0.45), (0.6, 0.8, 0.9)), Thing("gizmo", (3.48, 0.9, 1.0), (0.04, 0.8, 2.0))]
    poses = [look_at((0.5, y, 0.8), (3, 0, 0.8)) for y in (-0.9, -0.8, -0.7, -0.6, -0.5)]
    assert_finds(mapped(record(things, poses)).update(), things)
    assert all(min(item.size) < 0.15 for item in mapped(record(things, poses), ablate=["hidden"]).update())


def test_a_box_reaches_a_floor_that_is_not_at_zero_and_a_bowl_does_not(recording):
    def without_feet(view, mask):
        rows = np.arange(120)[:, None] < mask.top + 0.8 * len(mask.crop)
        return Mask(mask.label, 0.8, mask.pixels & rows) if mask.label == "chair" else mask

    cut = [(view, [without_feet(view, mask) for mask in masks]) for view, masks in moved(recording, (0, 0, -1.5))]
    bottoms = {item.label: item.min[2] for item in mapped(cut).update()}
    assert bottoms == pytest.approx({"chair": -1.5, "table": -1.5, "bowl": -0.8}, abs=0.03)


def test_a_flat_wall_seen_square_on_survives():
    view, _ = render([], look_at((1.5, 0, 1.3), (3, 0, 1.3)))
    picture = Mask("picture", 0.9, np.pad(np.ones((40, 60)), ((40, 40), (50, 50))))
    for name in METHODS:
        (item,) = mapped([(view, [picture])] * 4, method=name).update()
        assert item.center == pytest.approx((3.5, 0, 1.3), abs=0.03)


def test_ids_last_through_new_views_and_the_older_survives_a_regrouping(recording):
    renamed = [(view, [Mask("desk", 0.8, masks[0].pixels), *masks[1:]]) for view, masks in recording[6:]]
    scene = mapped(recording[:6], groups=[])
    before = {item.id: item.label for item in scene.update()}
    for view, masks in renamed:
        scene.add(view, masks)
    apart = {item.id: item.label for item in everything(scene)}
    assert before.items() < apart.items() and "desk" in apart.values()

    scene.set_groups([["table", "desk"]])
    assert {item.id for item in scene.update()} == before.keys()
    assert_same(scene.update(), mapped(recording[:6] + renamed).update())
    scene.set_groups([])
    (new_id,) = {item.id for item in everything(scene)} - before.keys()
    assert new_id > max(apart)


def test_renamed_masks_equal_those_named_so_from_the_start(recording):
    scene = mapped(recording)
    ids = {item.id for item in scene.update()}
    renamed = [(view, [Mask("desk", 0.9, masks[0].pixels), *masks[1:]]) for view, masks in recording]
    for view, masks in recording:
        scene.add_masks(view.name, [Mask("desk", 0.9, masks[0].pixels, replaces=masks[0])])
    assert {item.id for item in scene.update()} == ids
    assert_same(scene.update(), mapped(renamed).update())


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"world_T_camera": np.eye(4) * 2}, "no rigid transform"),
        ({"world_T_camera": look_at((1e6, 0, 0), (0, 0, 0))}, "km from the first"),
        ({"depth_m": np.full((120, 160), np.nan)}, "no depth lies between"),
        ({"depth_m": np.full((120, 160), 2000, np.uint16)}, "float metres"),
        ({"depth_m": None}, "no depth image"),
        ({"intrinsics": np.zeros((3, 3))}, "intrinsics"),
    ],
)
def test_a_bad_view_changes_nothing(recording, change, cause):
    scene = mapped(recording[:6])
    with pytest.raises(ViewError, match=cause):
        scene.add(replace(recording[6][0], **change), recording[6][1])
    for view, masks in recording[6:]:
        scene.add(view, masks)
    assert scene.update() == mapped(recording).update()


def test_an_update_that_fails_half_way_loses_nothing(recording, monkeypatch):
    scene = mapped(recording)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(method, "voted_shapes", lambda *_: 1 / 0)
        scene.update()
    assert_finds(scene.update(), FURNITURE)


def test_depth_and_masks_may_have_any_resolution():
    large, small = record(poses=orbit(8), width=640), record(poses=orbit(8))
    mixed = [(view, masks) for (view, _), (_, masks) in zip(large, small, strict=True)]
    assert_finds(mapped(mixed).update(), FURNITURE)


@pytest.mark.usefixtures("cuda")
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("seed", range(3))
def test_cuda_gives_the_objects_of_the_cpu(seed, method):
    recording, stepwise = noisy_room(seed), mapped([], method=method, device="cuda")
    for view, masks in recording:
        stepwise.add(view, masks)
        stepwise.update()
    at_once = mapped(recording, method=method, device="cuda").update()
    assert_same(mapped(recording, method=method, device="cpu").update(), at_once, 0.05)
    assert_same(at_once, stepwise.update())
