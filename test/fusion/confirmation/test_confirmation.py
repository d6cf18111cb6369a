"""One object for each thing, with a score that only independent evidence raises."""

from dataclasses import replace

import numpy as np
import pytest
from rooms import (
    FURNITURE,
    Thing,
    assert_finds,
    assert_same,
    everything,
    look_at,
    mapped,
    noisy_room,
    orbit,
    record,
    render,
)

from group3d import Config, Mask, SceneMap

TABLE, BOWL, CHAIR, OTHER_CHAIR = FURNITURE


def union(masks):
    return np.any([mask.pixels for mask in masks], 0)


def with_masks(recording, more):
    return [(view, [*masks, *more(index, masks)]) for index, (view, masks) in enumerate(recording)]


def test_a_thing_under_two_unrelated_names_is_one_object_with_a_rival_name(recording):
    scene = mapped(with_masks(recording, lambda i, masks: [Mask("suitcase", 0.7, masks[-1].pixels)] * (i % 3 > 0)))
    assert_finds(scene.update(), FURNITURE)
    assert [item.label for item in scene.candidates()] == ["suitcase"]
    assert [list(item.labels) for item in scene.update() if len(item.labels) > 1] == [["chair", "suitcase"]]


def test_a_rival_that_takes_an_objects_place_takes_its_id():
    def named(label, poses):
        return [(view, [Mask(label, 0.8, masks[0].pixels)]) for view, masks in record([CHAIR], poses)]

    scene, published = mapped([]), []
    for step in named("suitcase", orbit(5)) + named("chair", orbit(12, 2.4)):
        scene.add(*step)
        published += [(item.id, item.label) for item in scene.update()]
    assert list(dict.fromkeys(published)) == [(1, "suitcase"), (1, "chair")]


def test_a_plants_pot_is_a_part_and_a_box_in_a_shelf_is_not():
    whole = Thing("cabinet", (0, 0, 0.45), (0.5, 0.5, 0.9))
    piece = Thing("bowl", (0.11, 0, 0.15), (0.3, 0.3, 0.3))
    for names, expected in ((("plant", "pot"), ["plant"]), (("shelf", "box"), ["box", "shelf"])):
        steps = [
            (view, [Mask(names[0], 0.8, union(masks)), *(Mask(names[1], 0.6, m.pixels) for m in masks[1:])])
            for view, masks in record([whole, piece])
        ]
        assert sorted(item.label for item in mapped(steps).update()) == expected


@pytest.mark.parametrize("seed", range(4))
def test_scores_are_on_one_scale_whatever_the_segmenters(seed):
    recording = noisy_room(seed)
    faint = [(view, [Mask(m.label, m.score / 8, m.pixels) for m in masks]) for view, masks in recording]
    assert_same(everything(mapped(recording)), everything(mapped(faint)))


@pytest.mark.parametrize("seed", range(4))
def test_one_threshold_parts_objects_from_candidates_also_in_a_saved_map(seed, tmp_path):
    found = everything(scene := mapped(noisy_room(seed), min_views=1))
    scene.save(tmp_path / "map.g3d")
    assert all(item.labels[item.label] == item.score == max(item.labels.values()) for item in found)
    for min_score in (0, 0.2, 0.9, 1):
        scene.reconfigure(min_score=min_score)
        for each in (scene, SceneMap.load(tmp_path / "map.g3d", Config(min_score=min_score))):
            assert everything(each) == found
            assert each.update() == tuple(item for item in found if item.score >= min_score)
    assert scene.query("chair") == [] and mapped(noisy_room(seed), method="paper", min_score=1).candidates() == ()


def test_late_masks_that_outscore_a_view_give_what_they_would_have_from_the_start(recording):
    def late(masks):
        return [Mask("gizmo", 1.0, masks[0].pixels)]

    scene = mapped(recording)
    before = scene.update()
    for view, masks in recording:
        scene.add_masks(view.name, late(masks))
    assert_same(everything(scene), everything(mapped(with_masks(recording, lambda _, masks: late(masks)))))
    assert scene.query("chair")[0].score < min(item.score for item in before)


def test_views_from_one_place_and_further_laps_add_no_confidence(recording):
    patch = Mask("gizmo", 0.8, np.pad(np.ones((20, 20)), ((5, 95), (70, 70))))
    false = with_masks(recording, lambda index, _: [patch] * (index == 0))
    for once, repeats in ((false[:1], 60), (false, 5)):
        scores = [sorted(o.score for o in everything(mapped(steps, min_views=1))) for steps in (once, once * repeats)]
        assert scores[1] == pytest.approx(scores[0], abs=0.02)
    assert_finds(mapped(false + false[:1] * 60).update(), FURNITURE)


@pytest.mark.parametrize(
    ("label", "target", "positions"),
    [
        ("picture", (3.5, 0, 1.3), [(1.5, y, 1.3) for y in np.linspace(-1, 1, 8)]),
        ("picture", (3.5, 0, 1.3), [(1.5, 0, 1.3)] * 8),
        ("rug", (0, 0, 0), [pose[:3, 3] for pose in orbit(8, 1.5)]),
    ],
)
def test_a_flat_thing_that_is_taken_away_goes_but_not_in_the_dark(label, target, positions):
    size = (0.002, 0.8, 0.6) if label == "picture" else (1.2, 0.8, 0.002)
    poses = [look_at(position, target) for position in positions]
    there = [
        (view, [Mask(label, 0.8, masks[0].pixels)]) for view, masks in record([Thing("gizmo", target, size)], poses)
    ]
    bare = record([], poses)
    dark = [(replace(view, rgb=view.rgb // 20), []) for view, _ in bare]
    assert [item.label for item in mapped(there * 5 + bare[:1] + there + bare[:2]).update()] == [label]
    assert len(mapped(there * 5 + dark).update()) == 1
    assert everything(mapped(there * 5 + bare)) == ()
    assert len(mapped(there * 5 + bare + there).update()) == 1


def test_a_name_of_the_wrong_size_is_not_confirmed(recording):
    scene = mapped([(view, [Mask("bed", 0.8, masks[1].pixels)]) for view, masks in recording])
    assert scene.update() == () and len(scene.candidates()) == 1


def test_a_table_top_alone_gets_its_legs():
    top = Thing("table", (0, 0, 0.73), (1.2, 0.7, 0.04))
    (table,) = mapped(record([top])).update()
    assert (table.min[2], table.max[2]) == pytest.approx((0, 0.75), abs=0.03)
    assert everything(mapped(record([top]), ablate="legs"))[0].min[2] > 0.6


def test_masks_over_a_whole_row_of_chairs_do_not_join_them():
    chairs = [Thing("chair", (x, 0, 0.4), (0.5, 0.5, 0.8)) for x in (-0.55, 0, 0.55)]
    steps = [
        (view, masks if index % 3 == 0 else [Mask("chair", 0.8, union(masks))])
        for index, (view, masks) in enumerate(record(chairs, orbit(24)))
    ]
    assert_finds(mapped(steps).update(), chairs)


def test_a_weaker_mask_over_two_cabinets_does_not_join_them():
    units = [Thing("cabinet", (3.2, 0, z), (0.6, 0.8, 0.6)) for z in (0.3, 1.5)]
    poses = [look_at((0.3, y, 1.1), (3.2, 0, 0.9)) for y in np.linspace(-1.5, 1.5, 10)]
    steps = [
        (view, [Mask("cabinet", 0.5, union(masks)), masks[index % 2]])
        for index, (view, masks) in enumerate(record(units, poses))
    ]
    assert any(item.size[2] > 1.5 for item in mapped(steps, ablate="rows").update())
    assert sum(item.size[2] < 0.7 for item in everything(mapped(steps))) == 2


@pytest.mark.parametrize(("label", "depth_m"), [("cabinet", 0.35), ("gizmo", 0.04)])
def test_a_built_in_unit_gets_its_usual_depth_behind_its_front(label, depth_m):
    front = Thing("gizmo", (3.49, 0, 1.7), (0.02, 0.8, 0.6))
    poses = [look_at((1.5, y, 1.4), front.center) for y in (-0.5, 0, 0.5)]
    (unit,) = mapped([(view, [Mask(label, 0.8, masks[0].pixels)]) for view, masks in record([front], poses)]).update()
    assert (unit.min[0], unit.max[0]) == pytest.approx((3.48, 3.48 + depth_m), abs=0.04)


def test_a_sink_gets_the_basin_that_its_counter_hides():
    rim = Thing("gizmo", (0, 0, 0.9), (0.5, 0.4, 0.02))
    (sink,) = mapped([(view, [Mask("sink", 0.8, masks[0].pixels)]) for view, masks in record([rim])]).update()
    assert (sink.min[2], sink.max[2]) == pytest.approx((0.69, 0.91), abs=0.03)


def test_a_sliver_of_depth_in_a_large_mask_is_not_confirmed():
    def with_sliver(view, mask):
        sliver = mask.pixels & (np.arange(mask.shape[0])[:, None] < mask.top + 5)
        sliver &= np.abs(np.arange(mask.shape[1]) - mask.shape[1] / 2) < 4
        return replace(view, depth_m=np.where(mask.pixels & ~sliver, np.nan, view.depth_m)), [mask]

    poses = [look_at((1.2, y, 1.3), (3, 0, 1.3)) for y in (-0.3, 0, 0.3)]
    steps = record([Thing("gizmo", (3, 0, 1.3), (0.1, 1.2, 0.8))], poses)
    scene = mapped([with_sliver(view, masks[0]) for view, masks in steps])
    assert (len(mapped(steps).update()), len(scene.update()), len(scene.candidates())) == (1, 0, 1)


@pytest.mark.parametrize(("plain_views", "label"), [(5, "lamp"), (1, "light")])
def test_synonyms_votes_go_partly_to_the_plainest(plain_views, label):
    steps = [
        (view, [Mask("lamp" if index < plain_views else "light", 0.8, masks[0].pixels)])
        for index, (view, masks) in enumerate(record([Thing("gizmo", (0, 0, 0.25), (0.3, 0.3, 0.5))]))
    ]
    (scene := mapped(steps)).set_groups([["lamp", "light"]])
    assert [item.label for item in scene.update()] == [label]


def test_what_shows_through_a_thin_thing_is_not_part_of_it():
    poses = [look_at((1, y, 1.3), (2, 0, 1.3)) for y in (-0.1, 0, 0.1)]
    slats = [Thing("gizmo", (2, y, 1.3), (0.02, 0.07, 0.4)) for y in (-0.15, -0.05, 0.05, 0.15)]
    outline = Thing("gizmo", (2, 0, 1.3), (0.02, 0.37, 0.4))
    steps = [(render(slats, pose)[0], render([outline], pose)[1]) for pose in poses]
    assert_finds(mapped(steps).update(), [outline])


def test_small_things_a_centimetre_apart_stay_apart():
    boxes = [Thing("gizmo", (3.3, 0.11 * i, 0.7 + 0.13 * j), (0.1, 0.1, 0.12)) for i in range(-3, 4) for j in range(3)]
    objects = mapped(
        record(boxes, [look_at((2.2, y, 0.9), (3.3, 0, 0.8)) for y in (-0.4, -0.1, 0.2, 0.5)], 240)
    ).update()
    places = sorted((round(item.center[1] / 0.11), round((item.center[2] - 0.7) / 0.13)) for item in objects)
    assert places == [(i, j) for i in range(-3, 4) for j in range(3)]


def test_masks_without_depth_are_counted(recording):
    holes = [
        (replace(view, depth_m=np.where(masks[1].pixels, np.nan, view.depth_m)), masks) for view, masks in recording
    ]
    assert mapped(holes).masks_without_depth == {"bowl": 12}
