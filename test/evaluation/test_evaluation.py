import runpy
from dataclasses import asdict

import numpy as np
import pytest

from group3d import Config, SceneMap, read_masks, read_views
from group3d.evaluation import METRICS, Box, box_iou, evaluate, list_scores, mean_ap, read_boxes
from group3d.recordings.documents import read_groups

ROOMS = ["home_sensor", "office_sensor", "home_predicted", "office_predicted"]


def cube(label, x, score=1.0, yaw=0.0):
    return Box(
        label=label, score=score, min=(x, 0, 0), max=(x + 1, 1, 1), center=(x + 0.5, 0.5, 0.5), size=(1, 1, 1), yaw=yaw
    )


def test_overlap_of_aligned_and_turned_boxes():
    others = [cube("a", 0), cube("a", 0.5), cube("a", 0, yaw=np.pi / 4), cube("a", 3)]
    np.testing.assert_allclose(box_iou(others[:1], others, False)[0], [1, 1 / 3, 1, 0], atol=1e-9)
    np.testing.assert_allclose(box_iou(others[:1], others, True)[0], [1, 1 / 3, 0.5**0.5, 0], atol=1e-9)


def test_average_precision_worked_by_hand():
    truth = [cube("chair", 0), cube("chair", 5), cube("bed", 9)]
    found = [cube("chair", 0, 0.9), cube("chair", 0, 0.8), cube("armchair", 5.5, 0.7), cube("lamp", 9, 0.9)]
    table = evaluate([(truth, found), ([], [])])
    assert table["mAP25"] == pytest.approx({"bed": 0, "chair": 100 * (1 + 2 / 3) / 2})
    assert table["mAP50"] == pytest.approx({"bed": 0, "chair": 50})


@pytest.fixture(scope="module")
def results(test_data):
    settings = {"default": {}, "paper": {"method": "paper"}, "ungated": {"method": "paper", "gate": "none"}}
    results = {name: [] for name in settings}
    for folder in (test_data / "scenes" / room for room in ROOMS):
        masks, groups = read_masks(folder / "masks.json"), read_groups(folder / "groups.json")
        scenes = {name: SceneMap(Config(**chosen), groups) for name, chosen in settings.items()}
        for view in read_views(folder):
            for scene in scenes.values():
                scene.add(view, masks[view.name])
        for name, scene in scenes.items():
            results[name].append((read_boxes(folder / "truth.json"), scene.update() + scene.candidates()))
    return results


def test_scores_agree_with_an_independent_scorer(results, test_data):
    independent = runpy.run_path(str(test_data / "tools" / "score.py"))["mean_ap"]
    for scenes in results.values():
        plain = [([box.model_dump() for box in truth], list(map(asdict, found))) for truth, found in scenes]
        expected = {metric: independent(plain, *definition) for metric, definition in METRICS.items()}
        assert mean_ap(evaluate(scenes)) == pytest.approx(expected, abs=0.01)


def test_accuracy_on_the_simulated_rooms(results):
    default, paper, ungated = (mean_ap(evaluate(scenes)) for scenes in results.values())
    assert paper["mAP25"] >= max(47, ungated["mAP25"] + 15)
    assert default["mAP25"] >= 94 and default["mAP50"] >= 87 and default["oriented50"] >= 84


def test_the_confirmed_list_on_the_simulated_rooms_by_both_scorers(results, test_data):
    scenes = [(truth, [o for o in found if o.score >= Config().min_score]) for truth, found in results["default"]]
    plain = [([box.model_dump() for box in truth], list(map(asdict, found))) for truth, found in scenes]
    independent, own = runpy.run_path(str(test_data / "tools" / "score.py"))["listed"], list_scores(scenes)
    assert [independent(plain)[name.lower()] for name in own] == pytest.approx(list(own.values()), abs=0.051)
    assert independent(plain, complete=True)["f1"] >= 93
