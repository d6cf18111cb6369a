import math
from dataclasses import replace

import numpy as np
import pytest
from rooms import Thing, look_at, mapped, noisy_room, record
from shapely import Point, Polygon, box

from group3d import SentenceEncoder
from group3d.config import Config
from group3d.errors import InputError
from group3d.geometry.boxes import footprint
from group3d.query.ground import Grid, Pose2D, keepout_grid
from group3d.query.meaning import relevance
from group3d.vocabulary.words import KNOWN

LABELS = ["chair", "office chair", "sofa", "dining table", "refrigerator", "toilet paper", "gizmo", "bookshelf", "cup"]


def outline(item):
    return Polygon(footprint(item.center, item.size, item.yaw))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("couch", ["sofa"]),
        ("Chairs", ["chair", "office chair"]),
        ("Go to the table.", ["dining table"]),
        ("where's the fridge?", ["refrigerator"]),
        ("the red couch near the window", ["sofa"]),
        ("dining chair", ["chair"]),
        ("book shelf", ["bookshelf"]),
        ("gizmos", ["gizmo"]),
        ("appliance", ["refrigerator"]),
        ("toilet", []),
        ("paper", []),
        ("bed", []),
        ("coffee table", []),
        ("giraffe", []),
        ("find my glasses", []),
    ],
)
def test_names_need_no_model(text, expected):
    found = relevance(text, LABELS, None)
    assert sorted(found, key=found.get, reverse=True) == expected


@pytest.mark.parametrize("request_", ["{}", "go to the {}", "find my {} please", "where is a {}?"])
def test_no_name_loses_letters_to_the_words_around_it(request_):
    for name in sorted(KNOWN | {"ice maker", "ipad", "place mat", "spotlight", "howitzer", "way sign", "wheat"}):
        assert relevance(request_.format(name), [name], None) == {name: 1.0}, name


@pytest.mark.weights
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("something to sit on", {"chair", "office chair", "sofa"}),
        ("where can I keep the milk cold?", {"refrigerator"}),
        ("somewhere to take a shower", set()),
        ("giraffe", set()),
        ("find my glasses", set()),
    ],
)
def test_uses_are_understood_with_the_real_encoder(text, expected, encoder=SentenceEncoder(Config().query_model)):  # noqa: B008
    assert set(relevance(text, LABELS, encoder)) == expected


@pytest.mark.parametrize("arguments", [{"text": " "}, {"text": "a" * 999}, {"near": (math.nan, 0)}, {"limit": 0}])
def test_bad_queries_are_named(recording, arguments):
    with pytest.raises(InputError):
        mapped(recording[:1]).query(**{"text": "chair"} | arguments)


def test_the_nearest_comes_first_and_an_empty_map_has_no_answer(recording):
    scene = mapped(recording)
    assert [round(scene.query("chair", near=(x, 0))[0].object.center[0]) for x in (-3, 3)] == [-1, 1]
    assert len(scene.query("chair", limit=1)) == 1 and scene.query("bed") == mapped([]).query("chair") == []


@pytest.mark.parametrize("seed", range(4))
def test_an_approach_faces_its_object_clear_of_all_and_in_free_space(seed):
    scene, rng = mapped(noisy_room(seed), min_score=0), np.random.default_rng(seed)
    cells = np.kron(rng.choice([0, 100, -1], (12, 12), p=[0.8, 0.1, 0.1]), np.ones((10, 10))).astype(np.int8)
    grid = Grid(cells, 0.07, Pose2D(0, -6, math.pi / 4))
    rows, columns = np.nonzero(cells)
    blocked = ((columns + 0.5 + 1j * (rows + 0.5)) * 0.07) * np.exp(1j * math.pi / 4) - 6j
    for occupancy in (None, grid):
        hits = scene.query("furniture", occupancy=occupancy)
        assert len(hits) >= 6
        for hit in hits:
            x, y, yaw = hit.approach
            assert yaw == pytest.approx(math.atan2(hit.object.center[1] - y, hit.object.center[0] - x), abs=1e-3)
            assert min(outline(item).distance(Point(x, y)) for item in scene.update()) >= 0.3
            assert outline(hit.object).distance(Point(x, y)) < (2.9 if occupancy else 1.5)
            assert not occupancy or np.abs(blocked - complex(x, y)).min() >= 0.3 + 0.035


def test_a_thing_on_a_wall_is_approached_from_the_room_and_a_rug_is_no_obstacle():
    things = [Thing("gizmo", (3.48, 0, 1.4), (0.04, 0.8, 0.6)), Thing("pillow", (2.4, 0, 0.01), (1.8, 2, 0.02))]
    scene = mapped(record(things, [look_at((0, y, 1.4), (3, 0, 0.7)) for y in (-1, 0, 1)]))
    (hit,) = scene.query("gizmo", near=(6, 0))
    assert hit.approach == pytest.approx((2.85, 0, 0), abs=0.1)
    for origin in (Pose2D(-5, -5, 0), Pose2D(500, 0, 0), Pose2D(-500, -500, 0)):
        assert scene.query("gizmo", occupancy=Grid(np.full((200, 200), 100, np.int8), 0.05, origin))[0].approach is None


@pytest.mark.parametrize("far_m", [0, 20_000])
def test_the_keepout_mask_covers_footprints_and_little_else(recording, far_m):
    table, chair = (next(o for o in mapped(recording).update() if o.label == label) for label in ("table", "chair"))
    objects = [table, replace(chair, center=(far_m + 2, far_m, 0.4))]
    grid = keepout_grid(objects, 0.1, Grid(np.zeros((10, 20), np.int8), 1.0, Pose2D(-8, -4, 0)))
    size_m, corners_m = grid.resolution_m, np.argwhere(grid.cells)[:, ::-1] * grid.resolution_m + grid.origin[:2]
    marked = [box(x, y, x + size_m, y + size_m) for x, y in corners_m]
    for item in objects:
        wanted = outline(item).buffer(0.1)
        assert sum(cell.intersection(wanted).area for cell in marked) == pytest.approx(wanted.area)
    assert max(min(outline(item).distance(cell) for item in objects) for cell in marked) < 0.1 + size_m
    assert grid.origin.x <= -8 and grid.cells.size < 17e6 and not keepout_grid([], 0.1).cells.any()
