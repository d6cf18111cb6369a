"""The node's threads, commands and corrections, fed directly. No ROS is needed."""

import threading
import time
from contextlib import ExitStack
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from paint import PaintSegmenter, ScriptedProposer
from robot import MS, START, drifting_laps, drive, run, slam_path
from rooms import FURNITURE, Thing, assert_finds, look_at, mapped, orbit, record

from group3d import Detector, SceneMap
from group3d.config import NodeConfig
from group3d.errors import InputError
from group3d.models.stack import Models
from group3d.snapshot import Snapshot
from group3d.types import LazyView
from group3d_ros.status import Status
from group3d_ros.storage import Storage
from group3d_ros.threads.commands import AddLabels, Command, Load, Reconfigure, Reset, Save
from group3d_ros.threads.hysteresis import Hysteresis
from group3d_ros.threads.perception import least_useful
from group3d_ros.threads.pipeline import Pipeline

PATIENCE_S = 60
GIZMO = Thing("gizmo", (0.0, -1.2, 0.3), (0.5, 0.5, 0.6))


class HeldSegmenter(PaintSegmenter):
    """Works only while `free` is set."""

    def __init__(self):
        super().__init__()
        self.free, self.busy = threading.Event(), threading.Event()
        self.free.set()

    def open(self, rgb):
        self.busy.set()
        assert self.free.wait(PATIENCE_S)
        return super().open(rgb)


class Running(Pipeline):
    def __init__(self, llm=None, **settings):
        self.config = NodeConfig(device="cpu", update_period_s=0.05, **settings)
        self.log, self.segmenter = [], HeldSegmenter()
        self.status, self.storage = Status(self.log.append), Storage(self.config, self.log.append)
        detector = Detector(models=Models(self.segmenter, **llm or {}), scene=self.storage.open(self.config))
        publisher = SimpleNamespace(show=lambda *_: None, publish=lambda *_: None)
        super().__init__(detector, self.config, self.status, self.storage, publisher)

    def feed(self, items):
        """As a camera would: no faster than the first stage takes them."""
        for item in items:
            item = LazyView.of(item[0]) if isinstance(item, tuple) else item
            (self.reconstruction.submit if isinstance(item, LazyView) else self.map.send)(item)
            until(lambda: not self.reconstruction.backlog)

    def hold(self, items):
        self.segmenter.free.clear()
        self.segmenter.busy.clear()
        self.feed(items[:1])
        assert self.segmenter.busy.wait(PATIENCE_S)
        self.feed(items[1:])

    def objects(self):
        until(lambda: not self.backlog)
        self.send(Command()).result(PATIENCE_S)
        return self.map.snapshot.objects

    def close(self):
        self.segmenter.free.set()
        self.stop(wait=True)
        self.storage.close()


def until(done):
    deadline_s = time.monotonic() + PATIENCE_S
    while not done():
        assert time.monotonic() < deadline_s
        time.sleep(0.002)


@pytest.fixture
def start():
    threads = set(threading.enumerate())
    with ExitStack() as stack:

        def start(**settings):
            stack.callback((pipeline := Running(**settings)).close)
            return pipeline

        yield start
    assert set(threading.enumerate()) <= threads


def test_the_threads_give_what_the_stages_give_in_turn(start, recording):
    (pipeline := start()).feed(recording)
    detector = Detector(pipeline.config, Models(PaintSegmenter()))
    for view, _ in recording:
        detector.process(view)
    assert [replace(o, id=0) for o in pipeline.objects()] == [replace(o, id=0) for o in detector.finish()]


def test_a_full_queue_keeps_views_from_all_along_the_path(start):
    (pipeline := start(queue_size=6)).hold(record(poses=orbit(40)))
    assert pipeline.backlog == 7
    pipeline.segmenter.free.set()
    assert_finds(pipeline.objects(), FURNITURE)
    assert np.diff(pipeline.map.scene.keyframes.stamp_ns.array).max() <= 12


def test_a_reset_drops_the_views_before_it_and_none_after(start, recording, tmp_path):
    (pipeline := start(map_path=str(tmp_path / "home.g3d"))).hold(recording)
    reset = pipeline.send(Reset())
    until(lambda: pipeline.backlog == 1)
    pipeline.feed(record([GIZMO, FURNITURE[0]]))
    pipeline.segmenter.free.set()
    assert "home.previous.g3d" in reset.result(PATIENCE_S)
    assert_finds(pipeline.objects(), FURNITURE[:1])
    assert len(SceneMap.load(tmp_path / "home.previous.g3d")) == 1 and len(pipeline.map.scene) == 12


@pytest.mark.parametrize("pending", ["reset", "load"])
@pytest.mark.parametrize("labels_first", [False, True])
def test_labels_that_are_added_beside_a_pending_reset_or_load(start, recording, tmp_path, pending, labels_first):
    mapped(recording[:1]).save(path := tmp_path / "other.g3d")
    (pipeline := start()).hold(recording[:3])
    commands = [Reset() if pending == "reset" else Load(pipeline.storage, path, pipeline.config), AddLabels(["gizmo"])]
    answers = [pipeline.send(command) for command in commands[:: -1 if labels_first else 1]]
    pipeline.segmenter.free.set()
    for answer in answers:
        answer.result(PATIENCE_S)
    pipeline.feed(record([*FURNITURE, GIZMO]))
    stays = pending == "reset" or not labels_first  # a loaded map brings its own labels
    assert_finds(pipeline.objects(), FURNITURE + [GIZMO] * stays)
    assert pipeline.map.scene.vocabulary.wanted == ["gizmo"] * stays


def test_a_load_that_fails_costs_no_view(start, recording, tmp_path):
    (pipeline := start()).hold(recording)
    with pytest.raises(InputError, match="no map file"):
        pipeline.send(Load(pipeline.storage, tmp_path / "none.g3d", pipeline.config)).result(PATIENCE_S)
    pipeline.segmenter.free.set()
    assert_finds(pipeline.objects(), FURNITURE)
    assert len(pipeline.map.scene) == 12


def test_commands_that_wait_at_the_end_still_reach_the_map(recording, tmp_path):
    pipeline = Running(map_path=str(path := tmp_path / "home.g3d"))
    pipeline.feed(recording[:4])
    pipeline.objects()
    pipeline.hold(recording[4:])
    for command in (AddLabels(["gizmo"]), Reconfigure({"min_views": 3}), Save(tmp_path / "copy.g3d"), reset := Reset()):
        pipeline.send(command)
    pipeline.stop(wait=False)
    pipeline.close()
    for scene in map(SceneMap.load, (path, tmp_path / "copy.g3d")):
        assert (len(scene), scene.vocabulary.wanted, scene.config.min_views) == (4, ["gizmo"], 3)
    assert reset.done.exception(0)


def test_a_second_writer_is_refused_at_its_start(start, tmp_path, recording):
    start(map_path=str(path := tmp_path / "home.g3d"))
    for second in (lambda: Running(map_path=str(path)), lambda: mapped(recording[:1]).save(path)):
        with pytest.raises(InputError, match="another program is writing"):
            second()


@pytest.mark.parametrize("waiting", [False, True])
def test_a_loop_closure_moves_the_keyframes_also_those_that_wait(start, recording, waiting):
    messages, path = drifting_laps(recording)
    items, pipeline = run([*messages, ("corrected_path", slam_path(path))]).stream, start(ablate="novelty")
    pipeline.feed(items[:14])
    assert len(pipeline.objects()) >= 4
    (pipeline.hold if waiting else pipeline.feed)(items[14:])
    until(lambda: pipeline.status.report({}).values.get("corrections"))
    pipeline.segmenter.free.set()
    assert_finds(pipeline.objects(), FURNITURE)
    truth = [view.world_T_camera for view, _ in recording * 2]
    np.testing.assert_allclose(pipeline.map.scene.camera_path(), truth, atol=1e-4)


def test_a_correction_touches_only_its_own_run(start, recording, tmp_path):
    """Simulated time starts again with the node, and then again while it runs. The stamps are the same each time."""
    views, shift = [view for view, _ in recording], np.eye(4, k=3)
    earlier = [(replace(view, stamp_ns=START + 300 * MS * i), masks) for i, (view, masks) in enumerate(recording)]
    mapped([(replace(view, camera="optical"), masks) for view, masks in earlier]).save(tmp_path / "home.g3d")
    path = [(view.stamp_ns, view.world_T_camera + shift) for view, _ in earlier]
    lap = drive(views, "tf", 300)
    pipeline = start(map_path=str(tmp_path / "home.g3d"), ablate="novelty")
    pipeline.feed(run([*lap, *lap, ("corrected_path", slam_path(path))]).stream)
    pipeline.objects()
    poses = np.array([view.world_T_camera for view in views])
    np.testing.assert_allclose(pipeline.map.scene.camera_path(), [*poses, *poses, *(poses + shift)], atol=1e-4)


def test_added_names_are_answered_with_what_was_found_and_min_score_acts_at_once(start):
    (pipeline := start()).feed(record([*FURNITURE, GIZMO]))
    assert_finds(pipeline.objects(), FURNITURE)
    assert pipeline.send(AddLabels(["gizmo", "piano"])).result(PATIENCE_S) == "gizmo: id 5; piano: none found"
    pipeline.send(Reconfigure({"min_score": 1})).result(PATIENCE_S)
    assert (len(pipeline.map.snapshot.objects), len(pipeline.map.snapshot.candidates)) == (0, 5)


def test_an_object_whose_score_wavers_is_held_for_a_while(recording):
    item, hysteresis = mapped(recording).update()[0], Hysteresis()

    def is_published(score, now_s):
        snapshot = Snapshot.of([replace(item, score=score)], 0.5, {}, {})
        steady = hysteresis.steadied(snapshot, 0.5, now_s)
        assert steady is hysteresis.steadied(snapshot, 0.5, now_s) and len(steady.objects + steady.candidates) == 1
        return int(bool(steady.objects))

    scores = {0: 0.45, 1: 0.55, 2: 0.45, 3: 0.55, 4: 0.4, 12: 0.4, 14: 0.4, 15: 0.6, 16: 0.1, 17: 0.4}
    assert [is_published(score, now_s) for now_s, score in scores.items()] == [0, 1, 1, 1, 1, 1, 0, 1, 0, 0]


def test_a_full_queue_keeps_the_far_end_of_a_side_trip():
    path_m = [(0, 0), (0.2, 0), (0.4, 0), (0.4, 1), (0.4, 2), (0.4, 1), (0.4, 0), (0.6, 0), (0.8, 0)]
    queue = [LazyView(f"{x} {y}", 0, look_at((x, y, 1), (x + 1, y, 1)), True, None) for x, y in path_m]
    while len(queue) > 4:
        del queue[least_useful(queue)]
    assert "0.4 2" in [keyframe.name for keyframe in queue]


def test_a_local_proposer_waits_for_a_pause_and_is_freed_afterwards(start, monkeypatch):
    monkeypatch.setattr("group3d_ros.threads.perception.PAUSE_S", np.inf)
    proposer, freed = ScriptedProposer(lambda *_: ["gizmo"]), []
    pipeline = start(llm={"proposer": proposer, "free_proposer": lambda: freed.append(len(proposer.asked))})
    pipeline.feed(record([GIZMO]))
    until(lambda: not pipeline.backlog)
    pipeline.perception._last_motion_s = np.inf  # as on a drive through known rooms
    monkeypatch.setattr("group3d_ros.threads.perception.PAUSE_S", 0)
    time.sleep(0.6)
    assert (proposer.asked, freed, pipeline.map.snapshot.objects) == ([], [], ())
    pipeline.perception._last_motion_s = 0
    until(lambda: freed and pipeline.map.snapshot.objects)
    assert_finds(pipeline.map.snapshot.objects, [GIZMO])
    assert freed[0] == len(proposer.asked) > 0


@pytest.mark.usefixtures("lossless_deferral")
def test_slow_models_leave_poor_views_in_the_backlog_until_the_robot_stands(start, monkeypatch):
    monkeypatch.setattr("group3d_ros.threads.perception.PAUSE_S", np.inf)
    pipeline = start(llm={"is_slow": True}, queue_size=100)
    pipeline.hold(record(poses=orbit(64)))
    pipeline.segmenter.free.set()
    until(lambda: len(pipeline.map.snapshot.objects) == len(FURNITURE))
    assert pipeline.backlog and pipeline.map.scene.keyframes.unsearched
    monkeypatch.setattr("group3d_ros.threads.perception.PAUSE_S", 0)
    assert_finds(pipeline.objects(), FURNITURE)
    assert pipeline.segmenter.opened == len(pipeline.map.scene) and not pipeline.map.scene.keyframes.unsearched
