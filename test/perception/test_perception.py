import threading
from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import textured
import torch
from paint import PaintSegmenter, ScriptedProposer, painted
from rooms import COLORS, FURNITURE, Thing, assert_finds, look_at, orbit, record

from group3d import Config, Detector, Mask, SceneMap
from group3d.errors import ConfigError, InputError, ModelError
from group3d.models.stack import Models
from group3d.query.meaning import relevance
from group3d.vocabulary.groups import extended
from group3d.vocabulary.words import CONCEPTS, STARTER

GIZMO = Thing("gizmo", (0.0, -1.2, 0.3), (0.5, 0.5, 0.6))


def detect(recording, proposer=None, models=None, **settings):
    detector = Detector(Config(device="cpu", **settings), models or Models(PaintSegmenter(), proposer))
    for view, _ in recording:
        detector.process(view)
    return detector


def what_is_there(rgb, close_up):
    names = sorted(COLORS, key=lambda name: -painted(rgb, name).sum())
    return [name for name in names if painted(rgb, name).any()][: 1 if close_up else 5]


def test_the_starter_vocabulary_finds_furniture(recording):
    assert_finds(detect(recording).finish(), FURNITURE)


def test_views_without_depth_wait_for_their_neighbours():
    detector = detect([(replace(view, depth_m=None), []) for view, _ in textured.lap()[:14]])
    waiting = 14 - len(detector.map)
    assert {item.label for item in detector.finish()} == {"table", "bowl", "chair"}
    assert waiting > 0 and len(detector.map) == 14


def test_a_closed_list_finds_nothing_else(recording):
    assert Config(labels="Chairs").choice("proposer") == "none"
    assert_finds(detect(recording, labels="Chairs").finish(), FURNITURE[2:])
    with pytest.raises(ConfigError, match="nothing to look for"):
        detect([], starter="none")


def test_a_proposed_name_is_admitted_only_once_it_is_found(recording):
    detector = detect(recording, ScriptedProposer(lambda *_: ["refrigerator", "table", "wall"]), starter="none")
    assert list(detector.perception.names) == ["table"]
    assert_finds(detector.finish(), FURNITURE[:1])


@pytest.mark.parametrize(("ablate", "least", "most"), [([], 5, 6), (["revisit"], 1, 2)])
def test_an_object_in_early_views_is_found_under_a_name_that_arrives_later(ablate, least, most):
    near = [look_at((x, -2.8, 1.4), GIZMO.center) for x in (-1.2, -0.6, 0, 0.6, 1.2)]
    recording = record([GIZMO], [*near, look_at((0, 1.5, 1.4), GIZMO.center)])
    last = recording[-1][0].rgb
    proposer = ScriptedProposer(lambda rgb, _: ["gizmo"] * np.array_equal(rgb, last))
    detector = detect(recording[:5], proposer, starter="none", ablate=[*ablate, "unexplained"], min_views=1)
    assert detector.finish() == ()
    detector.process(recording[-1][0])
    (gizmo,) = detector.finish()
    assert least <= gizmo.views <= most


def test_a_proposed_name_is_barred_only_if_a_query_for_it_finds_a_starter_name(recording):
    class Recorder(PaintSegmenter):
        def open(self, rgb):
            return SimpleNamespace(segment=lambda names: asked.update(names) or [])

    asked = set()
    detect(recording[:1], models=Models(Recorder(), ScriptedProposer(lambda *_: list(CONCEPTS))))
    barred = {name for name in CONCEPTS.keys() - asked if not Config().ignores(name)}
    assert {"freezer", "dryer", "jar", "tray"} < asked and {"couch", "fridge", "dining chair"} < barred
    assert [name for name in barred if not relevance(name, STARTER, None)] == []


def test_a_name_added_at_run_time_is_looked_for_in_earlier_views():
    detector = detect(record([*FURNITURE, GIZMO]))
    ids = {item.id for item in detector.finish()}
    detector.add_labels(["Gizmos"])
    assert_finds(detector.finish(), [*FURNITURE, GIZMO])
    assert ids < {item.id for item in detector.finish()}
    with pytest.raises(InputError, match="empty"):
        detector.add_labels([" "])


@pytest.mark.parametrize("ablate", [[], ["unexplained"]])
def test_the_proposer_is_shown_a_thing_that_no_object_explains(ablate):
    proposer = ScriptedProposer(lambda rgb, close_up: what_is_there(rgb, True) * close_up)
    labels = ["table", "chair", "bowl"]
    objects = detect(record([*FURNITURE, GIZMO]), proposer, starter="none", extra_labels=labels, ablate=ablate).finish()
    assert_finds(objects, FURNITURE + [GIZMO] * (not ablate))
    assert all(painted(rgb, "gizmo").mean() > 0.2 for rgb, close_up in proposer.asked if close_up)


@pytest.mark.parametrize("verdict", ["desk", "table"])
def test_the_proposer_settles_a_contested_label(verdict):
    class Undecided(PaintSegmenter):
        def open(self, rgb):
            frame, label = super().open(rgb), ["table", "desk"][self.opened % 2]
            frame.segment = lambda names: [Mask(label, 0.8, painted(rgb, "table"))] * (label in names)
            return frame

    proposer = ScriptedProposer(lambda _, close_up: [verdict] * close_up)
    models = Models(Undecided(), proposer)
    detector = detect(record(FURNITURE[:1]), models=models, starter="none", extra_labels="desk,table")
    assert [item.label for item in detector.finish()] == [verdict]
    assert detector.perception.questions["contested"] == 1


def test_a_camera_that_stands_still_stops_costing_time_except_under_the_papers_method(recording):
    for method, views, questions in (("default", 7, 1), ("paper", 30, 30)):
        models = Models(PaintSegmenter(), ScriptedProposer(what_is_there))
        detector = detect(recording[:1] * 30, models=models, method=method, starter="none")
        assert (models.segmenter.opened, len(detector.map), len(models.proposer.asked)) == (views, views, questions)


def test_a_place_that_was_seen_enough_is_looked_at_again_later(recording):
    emptied = [(replace(view, stamp_ns=120 * 10**9), []) for view, _ in record(FURNITURE[:3])]
    detector = detect(recording * 7)
    assert len(detector.map) < 70
    for view, _ in emptied:
        detector.process(view)
    assert_finds(detector.finish(), FURNITURE[:3])


def test_a_continued_map_keeps_its_names_and_groups(tmp_path):
    first = detect(record([GIZMO]), starter="none", extra_labels="gizmo")
    first.add_labels(["bowl"])
    first.finish()
    first.map.set_groups([["gizmo", "widget"], ["bowl", "desk"]])
    first.map.save(tmp_path / "map.g3d")
    scene = SceneMap.load(tmp_path / "map.g3d", Config(device="cpu", labels=[], starter="none", extra_labels="table"))
    second = Detector(models=Models(PaintSegmenter()), scene=scene)
    assert set(second.perception.names) == {"gizmo", "bowl", "table"}
    for view, _ in record():
        second.process(view)
    second.finish()
    assert {"table", "bowl"} <= set(scene.vocabulary.names)
    assert scene.vocabulary.given_groups == [["gizmo", "widget"], ["bowl", "desk"]]


def test_groups_that_are_set_while_mapping_stay_and_new_names_join_them():
    detector = detect(record([GIZMO, FURNITURE[2]]), extra_labels="gizmo")
    detector.map.set_groups([["gizmo", "chair"]])
    for view, _ in record():
        detector.process(view)
    detector.finish()
    assert "table" in detector.map.vocabulary.names and detector.map.vocabulary.given_groups == [["gizmo", "chair"]]
    assert extended([["a", "b"]], ["x"], [["c", "b", "x"], ["d", "e"]]) == [["a", "b", "c"], ["d", "e"]]


def test_many_keyframes_without_a_mask_are_reported_until_there_is_one(recording, caplog):
    detector = detect(record([]))
    assert caplog.text.count("nothing was found in the last 10 keyframes") == 1 and detector.perception.blindness
    detector.process(recording[0][0])
    assert not detector.perception.blindness


def test_a_failing_segmenter_costs_one_view_and_a_failing_proposer_none(recording):
    detector = detect(recording[:6], ScriptedProposer(lambda *_: 1 / 0))
    with pytest.raises(ModelError, match="out of memory"):
        detector.process(replace(recording[6][0], rgb=np.zeros((120, 160, 3), np.uint8)))
    for view, _ in recording[6:]:
        detector.process(view)
    assert_finds(detector.finish(), FURNITURE)
    assert detector.perception.problems == {"proposer": "division by zero"}


def test_a_slow_or_failing_grouper_holds_up_nothing_and_the_last_good_groups_stay():
    class Grouper:
        release = threading.Event()

        def group(self, names):
            assert self.release.wait(30)
            if "gizmo" in names:
                raise ModelError("500")
            return [["bowl", "chair"]]

    detector = detect(record([*FURNITURE, GIZMO], orbit(10)), models=Models(PaintSegmenter(), None, Grouper(), True))
    ids = {item.id for item in detector.map.update()}
    assert detector.map.vocabulary.group_of("bowl") == {"bowl"}
    Grouper.release.set()
    assert {item.id for item in detector.finish()} == ids
    detector.add_labels(["gizmo"])
    detector.finish()
    assert detector.map.vocabulary.group_of("bowl") == {"bowl", "chair"}
    assert detector.perception.problems == {"grouper": "500"}


@pytest.mark.parametrize("settings", [{"revisit_views": 8}, {"starter": "none", "extra_labels": ["door"]}])
def test_in_a_recording_a_local_proposer_is_asked_along_the_way(settings):
    models = Models(PaintSegmenter(), ScriptedProposer(lambda *_: ["gizmo"]), free_proposer=lambda: None)
    assert_finds(detect(record([GIZMO]), models=models, **settings).update(), [GIZMO])


def test_in_a_short_recording_a_local_proposer_is_asked_once_at_the_end():
    proposer = ScriptedProposer(lambda *_: ["gizmo"])
    detector = detect(record([GIZMO]), models=Models(PaintSegmenter(), proposer, free_proposer=lambda: None))
    assert not proposer.asked
    assert_finds(detector.finish(), [GIZMO])
    assert len(proposer.asked) == 1


def test_threads_bounds_torch_and_opencv_and_0_leaves_them():
    before = torch.get_num_threads(), cv2.getNumThreads()
    try:
        for threads in (3, 0):
            detect([], threads=threads)
            assert (torch.get_num_threads(), cv2.getNumThreads()) == (3, 3)
    finally:
        torch.set_num_threads(before[0])
        cv2.setNumThreads(before[1])
