import json
import os
import resource
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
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
from group3d.store import rows, version1
from group3d.store.backups import MAX_BACKUPS
from group3d.store.map_file import open_map

CPU = Config(device="cpu")
VERSION_1 = Path(__file__).parents[1] / "maps" / "version1.g3d"
VERSION_2 = VERSION_1.with_stem("version2")


@pytest.fixture
def saved(tmp_path, recording):
    mapped(recording[:4]).save(tmp_path / "map.g3d")
    return tmp_path / "map.g3d"


def rewrite(path, table, change, own_id=1):
    """One row, as another program would write it: with a right checksum."""
    with closing(sqlite3.connect(path)) as database, database:
        cursor = database.execute(f"SELECT * FROM {table} WHERE id = ?", (own_id,))
        row = dict(zip((column[0] for column in cursor.description), cursor.fetchone()[:-1], strict=False))
        change(document := json.loads(row["json"]) if "json" in row else row)
        values = list((row | {"json": json.dumps(document)} if "json" in row else row).values())
        database.execute(f"REPLACE INTO {table} VALUES ({'?, ' * len(values)}?)", (*values, rows.checksum(values)))


def execute(path, statement):
    with closing(sqlite3.connect(path)) as database, database:
        return database.execute(statement).fetchall()


def rewrite_version1(path, change):
    with safe_open(VERSION_1, "np") as file:
        metadata = file.metadata()
    arrays, document = load_file(VERSION_1), json.loads(metadata["document"])
    change(arrays, document, metadata)
    metadata["document"] = json.dumps(document)
    save_file(arrays, path, metadata | {"crc32": version1.checksum(metadata["document"], arrays)})


def contents_of(path):
    """All that the file holds, comparable. Version 1 has no runs and no min_score."""
    with open_map(path) as contents:
        records = [*(each._replace(run=0) for each in contents.keyframes), *contents.fragments]
        records += [(*rows.crop_row(each), *rows.crop_images_row(each)) for each in contents.crops]
        summary = contents.summary.model_dump(exclude={"revision": True, "row_counts": True, "settings": {"min_score"}})
        objects = {item.id: rows.object_row(item, geometry) for item, geometry in contents.objects or ()}
    return summary, objects, [[(v.shape, v.tobytes()) if hasattr(v, "shape") else v for v in row] for row in records]


def assert_refused(path, cause):
    before = path.read_bytes()
    with pytest.raises(InputError, match=cause) as error:
        SceneMap.load(path)
    with pytest.raises(InputError, match="not overwritten"):
        SceneMap(CPU).save(path)
    assert path.read_bytes() == before and "\n" not in str(error.value)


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
    rewrite(
        saved, "summary", lambda doc: doc["settings"].update(min_views=3, gate="label", server_url="http://localhost")
    )
    config = SceneMap.load(saved, Config(gate="groups")).config
    assert (config.min_views, config.gate, config.server_url) == (3, "groups", "")


@pytest.mark.parametrize("path", [VERSION_1, VERSION_2], ids=lambda path: path.stem)
def test_each_released_format_version_opens_whole(path):
    """These files are never written anew: every later release must open them."""
    scene = SceneMap.load(path, CPU)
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


def test_a_version_1_file_is_migrated_whole_by_the_first_save_and_is_itself_kept(tmp_path):
    (path := tmp_path / "home.g3d").write_bytes(VERSION_1.read_bytes())
    scene = SceneMap.load(path, CPU)
    assert path.read_bytes() == VERSION_1.read_bytes() == scene.save(path).read_bytes()
    assert execute(path, "PRAGMA user_version") == [(2,)] and contents_of(path) == contents_of(VERSION_1)


@pytest.mark.parametrize("released", [VERSION_1, VERSION_2], ids=lambda path: path.stem)
@pytest.mark.parametrize("seed", range(40))
def test_a_damaged_file_is_refused_and_never_overwritten(tmp_path, released, seed):
    rng, content = np.random.default_rng(seed), bytearray(released.read_bytes())
    place = rng.integers(1, [len(content), 2_500, len(content), 8][seed % 4])
    if seed % 4:
        content[place] ^= 1 << rng.integers(8)
    else:
        del content[place:]
    (path := tmp_path / "map.g3d").write_bytes(content)
    try:
        found = contents_of(path)
    except InputError:
        assert_refused(path, r"map\.g3d .*(damaged|newer)")
    else:  # SQLite's pages have unused bytes
        assert released == VERSION_2 and seed % 4 in (1, 2) and found == contents_of(released)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda arrays, document, metadata: metadata.update(format="pt"), "no Group3D map"),
        (lambda arrays, document, metadata: document["names"].pop(), "no known name|points nowhere"),
        (lambda arrays, document, metadata: document["view_names"].pop(), "damaged"),
        (lambda arrays, document, metadata: arrays.pop("fragments.score"), "fragments.score"),
        (lambda arrays, document, metadata: arrays["keyframes.depth_shape"].fill(30_000), "do not add up"),
        (lambda arrays, document, metadata: arrays["keyframes.map_T_camera"].fill(np.nan), "malformed"),
        (lambda arrays, document, metadata: arrays["fragments.mask_address"].fill(10**9), "outside the file"),
    ],
)
def test_an_inconsistent_file_of_version_1_is_refused_and_never_overwritten(tmp_path, change, cause):
    rewrite_version1(tmp_path / "map.g3d", change)
    assert_refused(tmp_path / "map.g3d", cause)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda path: execute(path, "PRAGMA user_version = 3"), "version 3, newer than 2; upgrade"),
        (lambda path: execute(path, "PRAGMA application_id = 0"), "no Group3D map"),
        (lambda path: execute(path, "CREATE TRIGGER t AFTER INSERT ON runs BEGIN SELECT 1; END"), "not ours"),
        (lambda path: execute(path, "DELETE FROM fragment_pixels WHERE id = 2"), "do not add up"),
        (lambda path: execute(path, "UPDATE keyframes SET stamp_ns = 5"), "checksum"),
        (lambda path: rewrite(path, "summary", lambda summary: summary["names"].pop()), "points nowhere"),
        (lambda path: rewrite(path, "fragments", lambda row: row.update(mask_top=119)), "outside its image"),
        (lambda path: rewrite(path, "keyframes", lambda row: row.update(intrinsics=bytes(72))), "malformed"),
        (lambda path: rewrite(path, "keyframe_images", lambda row: row.update(depth_mm=b"\xff" * 40)), "malformed"),
    ],
)
def test_a_newer_foreign_or_inconsistent_file_is_refused_and_never_overwritten(saved, change, cause):
    change(saved)
    assert_refused(saved, cause)


@pytest.mark.parametrize("seed", range(3))
def test_saving_the_changes_equals_saving_all(tmp_path, seed):
    rng, scene = np.random.default_rng(seed), mapped([], max_keyframes=16)
    for view, masks in noisy_room(seed, 10) + noisy_room(seed + 1, 10):
        scene.add(view, masks)
        if masks and rng.random() < 0.3:
            scene.add_masks(view.name, [Mask("gizmo", 0.95, masks[0].pixels, masks[0])])
        if rng.random() < 0.2:
            scene.correct_poses({view.name: view.world_T_camera + 0.05 * np.eye(4, k=3)})
        if rng.random() < 0.5:
            scene.update()
        scene.save(tmp_path / "changes.g3d")
    scene.update()
    assert len(scene) < 20
    for name in ("changes", "all"):
        scene.save(tmp_path / f"{name}.g3d")
    assert contents_of(tmp_path / "changes.g3d") == contents_of(tmp_path / "all.g3d")


def test_a_save_writes_only_the_new_view(saved, recording, monkeypatch):
    scene, written = SceneMap.load(saved, CPU), []
    monkeypatch.setattr(rows, "checksum", lambda row, checksum=rows.checksum: written.append(row) or checksum(row))
    scene.add(*recording[4])
    scene.save(saved)
    assert len(written) == 2 + 2 * len(recording[4][1]) + 3  # also its run, and the summary as read and as written


def test_a_map_that_another_program_saved_meanwhile_is_kept(saved, recording):
    first, second = SceneMap.load(saved, CPU), SceneMap.load(saved, CPU)
    first.add(*recording[5])
    assert first.save(saved) is None and len(SceneMap.load(second.save(saved))) == 5


def test_a_saved_map_answers_a_query_without_torch():
    command = [sys.executable, "-X", "importtime", "-m", "group3d", "query", VERSION_2, "table"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "table" in result.stdout and not {"torch", "scipy", "cv2"} & set(result.stderr.split())


def in_child(work):
    if not (child := os.fork()):
        try:
            work()
            os._exit(0)
        finally:
            os._exit(1)
    return child


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_hundred_kills_while_saving_lose_no_committed_view(saved, recording):
    rng, interrupted, committed = np.random.default_rng(0), 0, 4
    for _ in range(100):
        scene, (told, tell) = SceneMap.load(saved, CPU), os.pipe()
        assert committed <= len(scene) <= committed + 1
        if len(scene) > 24:
            (scene := mapped(recording[:4])).save(saved)
        committed = len(scene)

        def work(scene=scene, tell=tell):
            for view, masks in recording * 100:
                scene.add(view, masks)
                scene.save(saved)
                os.write(tell, b".")

        child = in_child(work)
        while not Path(f"{saved}-journal").exists():
            assert os.waitpid(child, os.WNOHANG) == (0, 0)
        time.sleep(rng.uniform(0, 0.002))
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        os.close(tell)
        with open(told, "rb") as reports:
            committed += len(reports.read())
        interrupted += Path(f"{saved}-journal").exists()
    assert interrupted > 10


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("earlier", ["its own", "another", "version 1"])
def test_running_out_of_room_keeps_the_last_good_map(saved, recording, earlier):
    if earlier == "version 1":
        saved.write_bytes(VERSION_1.read_bytes())
    before, scene = saved.read_bytes(), mapped([]) if earlier == "another" else SceneMap.load(saved, CPU)
    for view, masks in noisy_room(0):
        scene.add(view, masks)

    def work():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))
        with pytest.raises(InputError, match=r"cannot write .*make room"):
            scene.save(saved)

    assert os.waitpid(in_child(work), 0)[1] == 0
    assert len(SceneMap.load(saved, CPU)) in (4, 20) and saved.read_bytes() == before
    scene.save(saved)
    assert len(SceneMap.load(saved, CPU)) == len(scene) and not list(saved.parent.glob(".*"))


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
