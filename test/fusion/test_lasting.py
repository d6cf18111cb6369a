"""A map that is lived in: changes, loop closures and a memory budget."""

from dataclasses import replace

import numpy as np
import pytest
from rooms import (
    FURNITURE,
    Thing,
    assert_finds,
    assert_same,
    look_at,
    mapped,
    moved,
    noisy_room,
    orbit,
    record,
    transform,
)

from group3d import Config, Mask, SceneMap
from group3d.errors import InputError, ViewError
from group3d.fusion import budget

TABLE, BOWL, CHAIR, OTHER_CHAIR = FURNITURE


def go_on(scene, recording, stepwise=False):
    for view, masks in recording:
        scene.add(view, masks)
        if stepwise:
            scene.update()
    return scene.update()


def ids(objects):
    return {item.id for item in objects}


@pytest.mark.parametrize("left", [[TABLE, BOWL, CHAIR], [TABLE, CHAIR, OTHER_CHAIR], [CHAIR], []])
def test_what_is_taken_away_goes_however_often_it_was_seen(recording, left):
    scene = mapped(recording * 5)
    before = scene.update()
    after = go_on(scene, record(left))
    assert_finds(after, left)
    assert ids(after) <= ids(before)


@pytest.mark.parametrize("shift_m", [0.25, 0.5, 1.2])
@pytest.mark.parametrize("stepwise", [False, True])
def test_a_moved_chair_leaves_no_ghost_and_is_not_outvoted(recording, shift_m, stepwise):
    things = [TABLE, BOWL, replace(CHAIR, center=(1.2, -0.6 - shift_m, 0.45)), OTHER_CHAIR]
    scene = mapped(recording * 4)
    scene.update()
    objects = go_on(scene, record(things), stepwise)
    assert_finds(objects, things)
    assert min(item.score for item in objects) > 0.6
    assert_same(objects, mapped(recording * 4 + record(things)).update())


def test_what_is_hidden_out_of_range_missed_or_without_depth_stays(recording):
    crate = Thing("cabinet", CHAIR.center, (0.8, 0.8, 1.2))
    hidden = [(view, []) for view, _ in record([*FURNITURE, crate])]
    missed = [(view, []) for view, _ in recording]
    away = record(FURNITURE, [look_at((2.5, y, 1.5), (4, y, 1.5)) for y in (-1, 0, 1)] * 3)
    holes = [(replace(view, depth_m=np.where(masks[-1].pixels, np.nan, view.depth_m)), []) for view, masks in recording]
    scene = mapped(recording)
    before = scene.update()
    for later in (hidden, missed, away, holes):
        assert ids(go_on(scene, later * 2)) == ids(before)


def test_views_with_wrong_depth_erase_nothing(recording):
    scene = mapped(recording)
    before = scene.update()
    for scale in (1.05, 1.3):
        assert ids(go_on(scene, [(replace(v, depth_m=v.depth_m * scale), []) for v, _ in recording])) == ids(before)


def test_a_thing_that_comes_back_has_its_id_and_its_sightings(recording):
    def at(second, steps):
        return [(replace(view, stamp_ns=second * 10**9 + view.stamp_ns), masks) for view, masks in steps]

    scene = mapped(at(100, recording))
    before = scene.update()
    gone = go_on(scene, at(200, record([TABLE])))
    assert [(item.first_seen_ns, item.last_seen_ns) for item in gone] == [(100 * 10**9, 200 * 10**9 + 11)]
    assert ids(go_on(scene, at(50, recording))) == ids(before)  # later, whatever the stamps say


def test_a_person_walking_through_leaves_nothing_even_under_a_wrong_name():
    def walk(name):
        steps = []
        for index, pose in enumerate(orbit(24)):
            walker = [Thing("gizmo", (-1.5 + 0.3 * index, -1.5, 0.85), (0.4, 0.3, 1.7))] * (index < 10)
            view, masks = record(FURNITURE + walker, [pose])[0]
            steps.append((view, [Mask(name, 0.9, m.pixels) if m.label == "gizmo" else m for m in masks]))
        return steps

    assert_finds(mapped(walk("People")).update(), FURNITURE)
    assert_finds(mapped(walk("jacket"), min_views=1).update(), FURNITURE)
    assert "person" in {item.label for item in mapped(walk("person")[:1], extra_labels="person").update()}


def test_a_loop_closure_merges_doubles_and_the_older_id_survives(recording):
    drift = transform(0.1, (0.5, -0.4, 0))
    second = [(replace(view, name=f"b{view.name}"), masks) for view, masks in recording]
    scene = mapped(recording)
    first = scene.update()
    drifted = [(replace(view, world_T_camera=drift @ view.world_T_camera), masks) for view, masks in second]
    assert ids(go_on(scene, drifted, stepwise=True)) - ids(first)
    scene.correct_poses({view.name: view.world_T_camera for view, _ in second} | {"never kept": np.eye(4)})
    assert {o.id: o.label for o in scene.update()} == {o.id: o.label for o in first}
    assert_same(scene.update(), mapped(recording + second).update())


def test_a_correction_moves_the_latest_use_of_a_name_and_a_bad_one_nothing(recording):
    scene = mapped(recording * 2)
    before, pose = scene.camera_path(), transform(1, (1, 2, 3))
    with pytest.raises(ViewError, match="no rigid transform"):
        scene.correct_poses({"0": pose, "1": 2 * pose})
    with pytest.raises(InputError, match="none of these views"):
        scene.correct_poses({"00": pose})
    scene.correct_poses({"3": pose})
    before[15] = pose
    np.testing.assert_allclose(scene.camera_path(), before, atol=1e-5)


def test_the_budget_holds_and_costs_no_object_its_only_evidence(recording):
    gizmo = Thing("gizmo", (0.0, -1.2, 0.3), (0.5, 0.5, 0.6))
    laps = [step for lap in range(8) for step in record([*FURNITURE, gizmo], orbit(12, 2.8 + 0.02 * lap))]
    laps = [
        (replace(view, stamp_ns=index), [m for m in masks if m.label != "gizmo" or index in (8, 9)])
        for index, (view, masks) in enumerate(laps)
    ]
    scene = mapped(laps[:12], max_keyframes=24)
    before = scene.update()
    for step in laps[12:]:
        objects = go_on(scene, [step])
        assert len(scene) <= 24 and ids(objects) == ids(before)
    assert {o.id: o.first_seen_ns for o in objects} == {o.id: o.first_seen_ns for o in before}
    assert_finds([item for item in objects if item.label != "gizmo"], FURNITURE)
    assert_same(objects, mapped(laps, max_keyframes=24).update())


def test_dropping_the_views_that_saw_through_a_thing_does_not_bring_it_back(recording):
    scene = mapped(recording + record([TABLE]), max_keyframes=30)
    away = record(
        [TABLE], [look_at((2.5, y, 1.5), (4, y + rotation, 1.5)) for y in range(-3, 4) for rotation in (-2, 0, 2)]
    )
    assert_finds(go_on(scene, away * 4), [TABLE])


def test_a_crowded_place_is_thinned_long_before_the_budget(monkeypatch):
    monkeypatch.setattr(budget, "MAX_KEYFRAMES_PER_PLACE", 16)
    recording, scene, most = record(poses=orbit(5, 1.9)), mapped([]), 0
    for step in recording * 30:
        scene.add(*step)
        most = max(most, len(scene))
    assert most == 16 and len(scene.update()) == len(mapped(recording).update())


def test_no_place_outgrows_its_limit_when_the_camera_visits_several(monkeypatch):
    monkeypatch.setattr(budget, "MAX_KEYFRAMES_PER_PLACE", 16)
    scene, most = mapped([]), 0
    for step in noisy_room(0, 5) * 30:
        scene.add(*step)
        cameras_m = scene.camera_path()[:, :3, 3]
        most = max(most, (np.abs(cameras_m - cameras_m[:, None]) < budget.PLACE_M).all(2).sum(1).max())
    assert most <= 1.5 * 16


@pytest.mark.parametrize("strays", [1, 3])
def test_wild_first_poses_cost_no_good_view(recording, strays, caplog):
    scene, refused = mapped([]), 0
    for step in moved(recording[:strays], (1e5, 0, 0)) + recording + moved(recording[:2], (1e5, 0, 0)):
        try:
            scene.add(*step)
        except ViewError:
            refused += 1
    assert (len(scene), refused) == (12, strays + 2) and "skipped view 0" in caplog.text
    assert_same(scene.update(), mapped(recording).update())


def test_a_map_whose_objects_need_every_keyframe_refuses_more(recording):
    steps = [(view, [Mask(f"thing {i}", 0.9, masks[0].pixels)]) for i, (view, masks) in enumerate(recording)]
    scene = mapped(steps[:8], max_keyframes=8, min_views=1, min_score=0)
    with pytest.raises(ViewError, match="raise max_keyframes"):
        scene.add(*steps[8])
    assert len(scene.update()) == 8


@pytest.mark.parametrize("seed", range(10))
def test_thinning_spares_what_objects_need(seed):
    rng = np.random.default_rng(seed)
    poses = np.array([transform(0, rng.integers(0, 3, 3)) for _ in range(60)])
    sightings = [set(rng.choice(60, rng.integers(1, 12)).tolist()) for _ in range(10)]
    dropped = budget.redundant_keyframes(poses, np.arange(5, 60), rng.integers(1, 60), sightings, 3)
    assert dropped and min(dropped) >= 5 and len(set(dropped)) == len(dropped)
    for views in sightings:
        assert len(views.difference(dropped)) >= min(3, len(views)) and max(views) not in dropped


@pytest.mark.usefixtures("cuda")
def test_cuda_notices_changes_thins_and_saves_as_the_cpu_does(recording, tmp_path):
    steps = recording * 2 + record([TABLE, replace(CHAIR, center=(1.2, -0.9, 0.45))])
    scene = mapped(steps, device="cuda", max_keyframes=30)
    assert_same(scene.update(), mapped(steps, max_keyframes=30).update(), 0.05)
    scene.save(tmp_path / "map.g3d")
    assert SceneMap.load(tmp_path / "map.g3d", Config(robot_radius_m=1)).update() == scene.update()
    assert len(scene.cloud()[0]) > 1000
