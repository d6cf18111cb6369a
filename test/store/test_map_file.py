import json
import os
import resource
import signal
import time
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
from rooms import FURNITURE, assert_finds, mapped, moved, noisy_room, record
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from group3d import Config, Mask, SceneMap
from group3d.errors import InputError
from group3d.fusion.engine import Fusion
from group3d.store import map_file
from group3d.store.backups import MAX_BACKUPS

CPU = Config(device="cpu")
VERSION_1 = Path(__file__).parents[1] / "maps" / "version1.g3d"


@pytest.fixture
def saved(tmp_path, recording):
    mapped(recording[:4]).save(tmp_path / "map.g3d")
    return tmp_path / "map.g3d"


def rewrite(path, change):
    """As another program would write it, with a right checksum."""
    with safe_open(path, "np") as file:
        metadata = file.metadata()
    arrays, document = load_file(path), json.loads(metadata["document"])
    change(arrays, document, metadata)
    metadata["document"] = json.dumps(document)
    save_file(arrays, path, metadata | {"crc32": map_file._checksum(metadata["document"], arrays)})


@pytest.mark.parametrize("settings", [{}, {"method": "paper"}, {"max_keyframes": 12, "voxel_size_m": 0.04}])
@pytest.mark.parametrize("seed", range(2))
def test_going_on_from_a_file_equals_never_having_stopped(tmp_path, seed, settings):
    recording = moved(noisy_room(seed, 10) + noisy_room(seed + 1, 10), (5e5, 0, 3))
    running, stopping = mapped([], **settings), mapped([], **settings)
    for index, (view, masks) in enumerate(recording):
        running.add(view, masks)
        stopping.add(view, masks)
        if index % 3 == 0:
            stopping.save(tmp_path / "map.g3d")
            stopping = SceneMap.load(tmp_path / "map.g3d", CPU)
        if index % 2:
            assert stopping.update() == running.update()
    assert running.update() and stopping.config == running.config
    np.testing.assert_array_equal(np.hstack(stopping.cloud()), np.hstack(running.cloud()))


def test_saved_objects_serve_until_anything_changes(tmp_path, recording, monkeypatch):
    scene, path = mapped(recording), tmp_path / "map.g3d"
    hits = scene.query("chair")
    scene.save(path)
    with monkeypatch.context() as patch:
        patch.setattr(Fusion, "update", None)
        SceneMap.load(path, CPU).save(path)
        assert SceneMap.load(path, CPU).query("chair") == hits and SceneMap.load(path).update() == scene.update()
    assert {item.yaw for item in SceneMap.load(path, Config(ablate="yaw")).update()} == {0}
    for change in (
        lambda each: each.add(*recording[0]),
        lambda each: each.add_masks("1", recording[1][1]),
        lambda each: each.correct_poses({view.name: view.world_T_camera for view, _ in moved(recording, (1, 0, 0))}),
        lambda each: each.set_groups([["table", "bowl", "chair"]]),
        lambda each: each.clear(),
    ):
        before = (loaded := SceneMap.load(path, CPU)).snapshot()
        change(loaded)
        assert (loaded.update(), loaded.snapshot().groups) != (before.objects, before.groups)


def test_an_empty_map_and_odd_text_survive(tmp_path, recording):
    scene, (view, masks) = SceneMap(CPU, [["tür", "../a\\b"]], frame="wörld"), recording[0]
    scene.save(tmp_path / "[a].g3d")
    assert SceneMap.load(tmp_path / "[a].g3d").update() == ()
    scene.add(replace(view, name="\udcff\n"), [Mask('tür "', 0.5, masks[0].pixels)])
    scene.save(tmp_path / "[a].g3d")
    loaded = SceneMap.load(tmp_path / "[a].g3d", CPU)
    assert (loaded.frame, loaded.update()) == ("wörld", scene.update()) and "\udcff\n" in loaded
    assert loaded.vocabulary.group_of("tür") == {"tür", "../a\\b"}


def test_settings_that_were_set_overrule_the_files_and_it_chooses_no_server(saved):
    rewrite(saved, lambda _, doc, __: doc["settings"].update(min_views=3, gate="label", server_url="http://localhost"))
    config = SceneMap.load(saved, Config(gate="groups")).config
    assert (config.min_views, config.gate, config.server_url) == (3, "groups", "")


def test_the_first_format_version_opens_whole():
    """This file is never written anew: every later release must open it."""
    scene = SceneMap.load(VERSION_1, CPU)
    assert (len(scene), scene.frame, scene.config.pin_pairs) == (20, "world", ("bowl+cup",))
    assert scene.vocabulary.wanted == ["gizmo"] and scene.vocabulary.group_of("table") == {"table", "desk"}
    assert_finds(scene.update(), FURNITURE[:3], 0.1)
    scene.reconfigure()  # so that the objects come from the memories
    assert_finds(objects := scene.update(), FURNITURE[:3], 0.1)
    expected = json.loads(VERSION_1.with_suffix(".json").read_text())
    assert {o.id: {key: asdict(o)[key] for key in expected[0]} for o in objects} == {o["id"]: o for o in expected}
    for view, masks in record([replace(FURNITURE[3], center=(0, -1.5, 0.45))] + FURNITURE[:3]):
        scene.add(view, masks)
    assert max(item.id for item in scene.update()) == 9


@pytest.mark.parametrize("seed", range(40))
def test_a_damaged_file_is_refused_and_never_overwritten(tmp_path, seed):
    rng, content = np.random.default_rng(seed), bytearray(VERSION_1.read_bytes())
    place = rng.integers(1, [len(content), 2_500, len(content), 8][seed % 4])
    if seed % 4:
        content[place] ^= 1 << rng.integers(8)
    else:
        del content[place:]
    (path := tmp_path / "map.g3d").write_bytes(content)
    with pytest.raises(InputError, match=r"map\.g3d .*(damaged|newer)"):
        SceneMap.load(path)
    with pytest.raises(InputError, match="not overwritten"):
        SceneMap(CPU).save(path)
    assert path.read_bytes() == content


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda arrays, document, metadata: metadata.update(version="2"), "version 2, newer than 1; upgrade"),
        (lambda arrays, document, metadata: metadata.update(format="pt"), "no Group3D map"),
        (lambda arrays, document, metadata: document["names"].pop(), "points nowhere"),
        (lambda arrays, document, metadata: document["view_names"].pop(), "malformed"),
        (lambda arrays, document, metadata: arrays.pop("fragments.score"), "fragments.score"),
        (lambda arrays, document, metadata: arrays["keyframes.depth_shape"].fill(30_000), "do not add up"),
        (lambda arrays, document, metadata: arrays["keyframes.map_T_camera"].fill(np.nan), "malformed"),
        (lambda arrays, document, metadata: arrays["fragments.mask_address"].fill(10**9), "outside the file"),
    ],
)
def test_a_newer_or_inconsistent_file_is_refused_and_never_overwritten(saved, change, cause):
    rewrite(saved, change)
    with pytest.raises(InputError, match=cause):
        SceneMap.load(saved)
    with pytest.raises(InputError, match="not overwritten"):
        SceneMap(CPU).save(saved)


def in_child(work):
    if not (child := os.fork()):
        try:
            work()
            os._exit(0)
        finally:
            os._exit(1)
    return child


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_hundred_kills_while_saving_never_cost_the_map(saved, recording):
    scenes, rng, caught = [mapped(recording[:4]), mapped(recording)], np.random.default_rng(0), set()
    for _ in range(100):
        child = in_child(lambda: [scene.save(saved) for scene in scenes[::-1] * 10_000])
        while not (partial := {path.name for path in saved.parent.glob(".*.partial")} - caught):
            assert os.waitpid(child, os.WNOHANG) == (0, 0)
        time.sleep(rng.uniform(0, 0.01))
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        caught |= partial | {path.name for path in saved.parent.glob(".*.partial")}
        assert len(SceneMap.load(saved, CPU)) in (4, 12)
    scenes[0].save(saved)
    assert list(saved.parent.iterdir()) == [saved]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_running_out_of_room_keeps_the_last_good_map(saved, recording):
    before, scene = saved.read_bytes(), mapped(recording)

    def work():
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(before), len(before)))
        with pytest.raises(InputError, match=r"cannot write .*make room"):
            scene.save(saved)

    assert os.waitpid(in_child(work), 0)[1] == 0
    assert saved.read_bytes() == before and list(saved.parent.iterdir()) == [saved]


def test_names_that_are_ignored_on_loading_go_and_the_whole_map_is_kept(tmp_path, recording):
    (scene := mapped(recording, extra_labels="person")).add_masks("0", [Mask("person", 1, recording[0][1][0].pixels)])
    scene.update()
    scene.save(path := tmp_path / "map.g3d")
    assert SceneMap.load(path, Config(ablate="changes")).vocabulary.names == scene.vocabulary.names
    loaded = SceneMap.load(path, Config(ignored_labels="chair,person"))
    assert_finds(loaded.update(), FURNITURE[:2])
    assert SceneMap.load(loaded.save(path, back_up=True)).update() == scene.update()


def test_backups_are_bounded_and_keep_the_earliest_and_the_largest(tmp_path, recording):
    path, sizes = tmp_path / "home.g3d", [2, 12, *[1] * 15, 3]
    for step, size in enumerate(sizes):
        scene = mapped(moved(recording[:size], (step, 0, 0)))
        assert bool(scene.save(path, back_up=True)) == (step > 0)
        assert scene.save(path, back_up=True) is SceneMap.load(path).save(path, back_up=True) is None
    keyframes = {entry.stem: len(SceneMap.load(entry)) for entry in tmp_path.iterdir()}
    assert len(keyframes) == 1 + MAX_BACKUPS
    assert [keyframes[f"home{end}"] for end in ("", ".previous", ".previous-1", ".previous-2")] == [3, 1, 2, 12]
