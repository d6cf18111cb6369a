"""The second opinion, with a model that knows the painted rooms' colours."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from paint import PaintAppearance, PaintSegmenter, ScriptedProposer, painted
from rooms import COLORS, FURNITURE, Thing, assert_finds, assert_same, everything, orbit, record

from group3d import Config, Detector, Mask, SceneMap, read_views
from group3d.jpeg import decoded
from group3d.models.loading import Runtime
from group3d.models.name_vectors import read_vectors, shipped_file
from group3d.models.owl import Owl
from group3d.models.siglip import Siglip
from group3d.models.stack import Models
from group3d.perception.crops import attach_crops, without_worn
from group3d.vocabulary.catalogue import BACKGROUND, CATALOGUE, usual_size
from group3d.vocabulary.words import CONCEPTS, STARTERS

GIZMO = Thing("gizmo", (0.0, -1.2, 0.3), (0.5, 0.5, 0.6))
CPU = Config(device="cpu")


class Misnaming(PaintSegmenter):
    """Calls the gizmo a box."""

    def open(self, rgb):
        image, gizmo = super().open(rgb), painted(rgb, "gizmo")

        def segment(names):
            box = [Mask("box", 0.8, gizmo)] if "box" in names and gizmo.any() else []
            return image.segment([name for name in names if name != "gizmo"]) + box

        return SimpleNamespace(segment=segment)


def detect(recording, appearance, proposer=None, scene=None, **settings):
    detector = Detector(
        Config(device="cpu", **settings), Models(Misnaming(), proposer, appearance=appearance), scene=scene
    )
    for view, _ in recording:
        detector.process(view)
    detector.finish()
    return detector


def recorded(recording, appearance, **settings):
    masks = {view.name: masks for view, masks in recording}
    detector = Detector(Config(device="cpu", **settings), Models(None, appearance=appearance), masks=masks)
    for view, _ in recording:
        detector.process(view)
    detector.finish()
    return detector.map


def test_it_settles_rival_names_and_rejects_what_is_no_object():
    patch = Thing("gizmo", (0, 0.3, 0), (1.0, 0.8, 0.002))
    steps = [
        (view, [Mask("suitcase", 0.9, chair.pixels), Mask("chair", 0.6, chair.pixels), Mask("rug", 0.9, floor.pixels)])
        for (view, _), (_, (chair, floor)) in zip(record(FURNITURE[2:3]), record([FURNITURE[2], patch]), strict=True)
    ]
    assert sorted(item.label for item in recorded(steps, None).update()) == ["rug", "suitcase"]
    assert_finds(recorded(steps, PaintAppearance(COLORS | {"floor": (0, 0, 0)})).update(), FURNITURE[2:3])


def test_it_names_a_thing_from_the_catalogue_unless_the_list_is_closed():
    recording, model = record([GIZMO]), PaintAppearance({"plastic crate": COLORS["gizmo"]})
    assert [item.label for item in detect(recording, model).update()] == ["plastic crate"]
    assert [item.label for item in everything(detect(recording, model, labels=["box"]).map)] == ["box"]


def test_a_synonym_from_the_catalogue_is_published_under_the_listed_name_unless_it_was_asked_for():
    recording, model = record([GIZMO]), PaintAppearance({"crate": COLORS["gizmo"]})
    assert [item.label for item in detect(recording, model).update()] == ["box"]
    assert [item.label for item in detect(recording, model, extra_labels=["crate"]).update()] == ["crate"]


def test_what_people_wear_or_hold_is_left_out_and_their_chair_is_not():
    def mask(label, top, bottom, left, right):
        return Mask(
            label, 0.5, np.pad(np.ones((bottom - top, right - left)), ((top, 200 - bottom), (left, 200 - right)))
        )

    person = mask("person", 20, 150, 50, 90)
    person.score = 0.6
    worn = [mask("boot", 150, 160, 55, 75), mask("jacket", 40, 90, 45, 95), mask("cup", 60, 70, 60, 70)]
    others = [mask("chair", 90, 170, 40, 120), mask("shoe", 150, 160, 150, 170), mask("box", 150, 170, 55, 75)]
    assert without_worn([person, *worn, *others], [person]) == [person, *others]
    person.score = 0.4
    assert without_worn(worn, [person]) == worn[2:]


def test_a_name_added_after_a_restart_is_tried_on_every_object_and_embeds_nothing_again(tmp_path):
    first = detect(record([*FURNITURE, GIZMO]), PaintAppearance())
    assert "gizmo" not in {item.label for item in everything(first.map)}
    first.map.save(tmp_path / "map.g3d")
    second = detect([], model := PaintAppearance(), scene=SceneMap.load(tmp_path / "map.g3d", CPU))
    assert everything(second.map) == everything(first.map)
    found = second.add_labels(["Gizmos", "piano"])
    assert_finds(found["gizmo"], [GIZMO])
    assert (found["piano"], model.embedded) == ((), 0)

    second.map.save(tmp_path / "map.g3d")
    (loaded := SceneMap.load(tmp_path / "map.g3d", CPU)).reconfigure()
    assert loaded.update() == second.update() and loaded.query("gizmo")[0].object == found["gizmo"][0]


def test_another_model_embeds_the_kept_crops_anew(recording):
    scene, other = detect(recording, PaintAppearance()).map, PaintAppearance()
    other.name = "other"
    assert_finds(detect([], other, scene=scene).update(), FURNITURE)
    assert other.embedded == len(scene.crops_to_judge()) == 8


@pytest.mark.parametrize(("ablate", "label"), [([], "gizmo"), (["unclear"], "box")])
def test_the_proposer_names_a_crop_that_stays_unclear(ablate, label):
    proposer = ScriptedProposer(lambda rgb, close_up: ["gizmo"] * int(close_up))
    steps = record([GIZMO], orbit(20))
    detector = detect(steps, PaintAppearance(), proposer, ablate=[*ablate, "unexplained", "novelty"])
    assert [item.label for item in everything(detector.map)] == [label]


def test_crops_stay_few_and_outlast_their_keyframes_and_a_regrouping(recording):
    laps = [(replace(view, name=f"{lap} {view.name}"), masks) for lap in range(6) for view, masks in recording]
    scene = recorded(laps, model := PaintAppearance(), max_keyframes=16)
    assert model.embedded <= 24 and len(scene._observed.crops) <= 16
    before = scene.update()
    for gate in ("none", "groups"):
        scene.reconfigure(gate=gate)
        scene.update()
    assert_same(scene.update(), before)
    assert [record.opinion is not None for record in scene.crops_to_judge()] == [True] * 8


def test_judging_along_the_way_gives_what_judging_at_the_end_does(recording, monkeypatch):
    stepwise = recorded(recording, PaintAppearance())
    monkeypatch.setattr("group3d.detector._VIEWS_BETWEEN_UPDATES", 99)
    assert_same(everything(stepwise), everything(recorded(recording, PaintAppearance())))


def test_a_crop_with_a_person_is_the_last_choice(recording):
    (view, (table, *_)), (other_view, (small, *_)) = recording[:2]
    table, small = Mask("table", table.score, table.pixels), Mask("table", 0.1, small.pixels)
    attach_crops(view.rgb, [table], [Mask("person", 0.9, np.roll(table.pixels, 20, 1))])
    attach_crops(other_view.rgb, [small], [Mask("person", 0.9, np.pad([[1]], ((0, 119), (0, 159))))])
    assert table.photo.quality < small.photo.quality
    assert decoded(small.photo.jpeg).shape[1] == pytest.approx(1.3 * small.crop.shape[1], abs=2)


def test_a_failing_model_costs_no_view(recording):
    model = PaintAppearance()
    model.embed_images = lambda *_: 1 / 0
    detector = detect(recording, model)
    assert_finds(detector.update(), FURNITURE)
    assert (detector.perception.problems, detector.unjudged_crops) == ({"appearance model": "division by zero"}, 0)
    assert_finds(recorded(recording, model).update(), FURNITURE)


@pytest.mark.parametrize("place", ["indoor", "office", "lab", "warehouse"])
def test_each_starter_name_is_in_the_catalogue(place):
    assert [name for name in STARTERS[Config(starter=place).starter] if name not in CATALOGUE] == ["person"]
    assert all(size.width_m[0] < size.width_m[1] and size.height_m[0] < size.height_m[1] for size in CATALOGUE.values())
    assert usual_size("red couch") == CATALOGUE["sofa"] and len(CATALOGUE) > 1000


@pytest.mark.weights
def test_the_real_model_agrees_with_its_shipped_vectors_and_looks_within_the_mask():
    model = Siglip(CPU.choice("appearance_model"), Runtime.of(CPU))
    names = ["chair", "table", *list(CATALOGUE)[::200]]
    for name, own in ((model.name, model), (CPU.text_model, Owl(CPU.text_model, Runtime.of(CPU)))):
        shipped = read_vectors(shipped_file(name))
        assert shipped.keys() == {*CATALOGUE, *BACKGROUND, *CONCEPTS}, "run scripts/name_vectors.py"
        np.testing.assert_allclose(own.embed_names(names), own.encode_names(names), atol=1e-3)

    view = next(iter(read_views("sample")))
    left = np.zeros((28, 28), np.uint8)
    left[:, :14] = 255
    one, other, again = model.embed_images([view.rgb] * 3, [left, 255 - left, left])
    assert one @ again > 0.999 > 0.98 > one @ other
