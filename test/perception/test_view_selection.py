"""Slow models get the views and crops that teach the map something."""

from dataclasses import replace

import numpy as np
import pytest
from paint import PaintAppearance, PaintSegmenter
from rooms import FURNITURE, assert_finds, mapped, orbit, record

from group3d import Config, Detector, SceneMap
from group3d.fusion import budget
from group3d.models.stack import Models
from group3d.perception import view_selection


@pytest.fixture(scope="module")
def dense():
    return record(poses=orbit(96))


def slow_detector(recording, appearance=None, **settings):
    detector = Detector(Config(device="cpu", **settings), Models(PaintSegmenter(), appearance=appearance, is_slow=True))
    for view, _ in recording:
        detector.process(view)
    return detector


def test_views_that_add_little_are_mapped_for_their_depth_alone(dense):
    sparing, thorough = slow_detector(dense), slow_detector(dense, min_view_gain=0)
    assert_finds(sparing.update(), FURNITURE)
    assert len(sparing.map) == len(thorough.map) == thorough.models.segmenter.opened
    assert len(sparing.map) - len(sparing.map.keyframes.unsearched) == sparing.models.segmenter.opened
    assert sparing.models.segmenter.opened < 0.6 * len(sparing.map)


def test_a_short_recording_is_searched_whole(recording):
    detector = slow_detector([(replace(recording[0][0], name=str(i)), []) for i in range(5)])
    assert detector.map.keyframes.unsearched
    detector.finish()
    assert not detector.map.keyframes.unsearched


@pytest.mark.usefixtures("lossless_deferral")
def test_poor_views_wait_until_the_robot_is_parked_and_then_give_the_thorough_map(dense):
    detector = slow_detector(dense)
    assert not detector.use_spare_time(is_parked=False)
    while result := detector.use_spare_time(is_parked=True):
        detector.integrate(result)
        detector.update()
    thorough = slow_detector(dense, min_view_gain=0).update()
    assert sorted((o.label, o.views, o.score) for o in detector.update()) == sorted(
        (o.label, o.views, o.score) for o in thorough
    )


def test_after_a_rush_the_whole_path_is_searched_evenly(dense):
    detector = slow_detector([])
    for view, _ in dense:
        detector.integrate(detector.perceive(view, is_busy=True))
    assert detector.models.segmenter.opened == 0
    names = [view.name for view, _ in dense]
    searched = sorted(names.index(detector.use_spare_time(is_parked=False).searched.name) for _ in range(8))
    assert np.diff([*searched, searched[0] + len(dense)]).max() <= len(dense) / 4


def test_the_views_that_wait_are_bounded(dense, monkeypatch):
    monkeypatch.setattr(view_selection, "MAX_DEFERRED", 5)
    assert slow_detector(dense).perception.views.deferred == 5


def test_unsearched_keyframes_miss_nothing_also_after_a_restart(recording, tmp_path):
    scene = mapped(recording[:6])
    scores = {item.label: item.score for item in scene.update()}
    for view, _ in recording[6:]:
        scene.add(view, [], is_searched=False)
    scene.save(tmp_path / "map.g3d")
    loaded = SceneMap.load(tmp_path / "map.g3d")
    loaded.reconfigure()
    assert loaded.keyframes.unsearched == set(range(6, len(recording)))
    assert scores and {item.label: item.score for item in loaded.update()} == pytest.approx(scores, abs=0.05)
    late = [(view, [mask for mask in masks if mask.label == "table"]) for view, masks in recording[6:]]
    for view, masks in late:
        loaded.add_masks(view.name, masks)
    at_once = mapped(recording[:6] + late).update()
    assert [item.score for item in loaded.update()] == [item.score for item in at_once]
    assert min(item.score for item in at_once) < min(scores.values()) - 0.05


def test_of_two_keyframes_in_one_place_the_unsearched_one_goes():
    poses = np.repeat(np.array(orbit(10)), 2, axis=0)
    dropped = budget.redundant_keyframes(poses, np.arange(20), 5, [], 3, unsearched=range(1, 20, 2))
    assert len(dropped) == 5 and all(keyframe % 2 for keyframe in dropped)


def test_a_sure_object_is_embedded_once(dense):
    appearance = PaintAppearance()
    assert_finds(slow_detector(dense, appearance).finish(), FURNITURE)
    assert len(FURNITURE) <= appearance.embedded < 2 * len(FURNITURE)
