import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from group3d import Config, SceneMap
from group3d.errors import ConfigError, InputError, ModelError
from group3d.labels import normalize_label
from group3d.models.replies import parse_groups, parse_names
from group3d.vocabulary import words
from group3d.vocabulary.grouper import TableGrouper
from group3d.vocabulary.groups import constrain

UNHARMED = [
    "bus",
    "glass",
    "glasses",
    "reading glasses",
    "stairs",
    "children's chair",
    "washer/dryer",
    "mattress",
    "blinds",
    "chest of drawers",
    "café",
]
CHANGED = {"Trash_can": "trash can", "boxes": "box", "shelves": "shelf", " Potted  PLANTS\n": "potted plant",
           "benches": "bench", "vases": "vase", "wine glasses": "wine glass", "stoves": "stove", "batteries": "battery",
           "people": "person", "shoes": "shoe", "cases of water bottles": "case of water bottles"}  # fmt: skip


@pytest.mark.parametrize(("text", "name"), [*zip(UNHARMED, UNHARMED, strict=True), *CHANGED.items()])
def test_labels_are_normalised(text, name):
    assert normalize_label(text) == name


@given(st.text() | st.from_regex(r"[a-z]{0,6}(s|es|ies|ves|mens|ses)( of [a-z]+s)?", fullmatch=True))
def test_normalising_twice_changes_nothing(text):
    name = normalize_label(text)
    assert normalize_label(name) == name and name.isprintable()


@pytest.mark.parametrize(
    ("reply", "names"),
    [
        ("", []),
        (" Chairs, table, and a lamp.", ["chair", "table", "lamp"]),
        ("chair, " * 10_000, ["chair"]),
        ("Here are the objects:\n1. **Sofa**\n2) Floor lamp (tall)\n- rug", ["sofa", "floor lamp", "rug"]),
        ("1. Sofa: a red one\n2. Lamp - it is tall", ["sofa", "lamp"]),
        ('```json\n{"objects": ["Trash_can", "3d printer"]}\n```', ["trash can", "3d printer"]),
        ('[{"name": "mug", "count": 2}, 7, null]', ["mug"]),
        ('{"objects": ["desk", "refriger', ["desk"]),
        ("['desk', 'lamp',]", ["desk", "lamp"]),
        ("I'm sorry, but I can't help with that.", []),
        ("<think>maybe a cat, a dog", []),
        ("<think>a cat, or [not]</think>\nbed, pillow", ["bed", "pillow"]),
        ("The main objects in the image are a stove, a sink", ["stove", "sink"]),
        ("kitchen, living room, bedroom, master bathroom, oven", ["oven"]),
        ("broom, mushroom, room divider, cant hook", ["broom", "mushroom", "room divider", "cant hook"]),
        ("bed, ../../etc/passwd, <script>, a very long ramble about many things", ["bed"]),
        ("a1, b1, c1, d1, e1, f1", ["a1", "b1", "c1", "d1", "e1"]),
    ],
)
def test_names_come_out_of_any_reply(reply, names):
    assert parse_names(reply, 5) == names


@given(st.text() | st.text('[]{}",: \nab<think>/`1.'))
def test_no_reply_breaks_the_parsers(reply):
    names = parse_names(reply, 3)
    assert len(set(names)) == len(names) <= 3 and all(name == normalize_label(name) != "" for name in names)
    try:
        groups = parse_groups(reply, ["a", "b"])
    except ModelError:
        groups = []
    assert groups in ([], [["a", "b"]])


@given(st.lists(st.lists(st.sampled_from("abcdefxy"), max_size=4), max_size=5))
def test_groups_are_always_a_partition_of_known_names(answer):
    names = [name for group in parse_groups(json.dumps({"groups": answer}), list("abcdef")) for name in group]
    assert len(names) == len(set(names)) and set(names) <= set("abcdef")


def test_groups_in_prose_are_read_and_nonsense_is_refused():
    names = ["desk", "table", "sofa", "chair", "cup"]
    assert parse_groups("Groups:\n1. Desks, table\n2. seats: sofa, chair", names) == [
        ["desk", "table"],
        ["chair", "sofa"],
    ]
    for reply in ("", "I cannot do that", '[["desk", "tab', json.dumps([names]), json.dumps(names)):
        with pytest.raises(ModelError):
            parse_groups(reply, names)
    with pytest.raises(ModelError, match="each name with itself"):
        parse_groups(json.dumps({"groups": [[name, name] for name in ["name", *names]]}), names)


@given(st.permutations("abcdef"), st.lists(st.sampled_from(["a+b", "b+c", "a+e", "d+f", "c+d"])))
def test_forbidden_pairs_never_share_a_group_and_pinned_ones_do(order, forbids):
    groups = constrain([order[:4], order[4:]], ["e+f"], forbids)
    assert sorted(name for group in groups for name in group) == sorted({name for group in groups for name in group})
    assert any({"e", "f"} <= group for group in groups)
    assert not any(set(pair.split("+")) <= group for pair in forbids for group in groups)


@pytest.mark.parametrize(
    "text",
    [
        '["chair","coffee table"]',
        "['chair', 'coffee table']",
        "('chair', 'coffee table')",
        "\u201cchair\u201d, \u201ccoffee table\u201d",
        "chair;coffee table;",
        "chair\r\ncoffee table\r\n",
        "- chair\n- coffee table",
        "chair\uff0ccoffee table",
        ["chair; coffee table"],
    ],
)
def test_a_list_of_names_is_read_however_it_is_typed(text):
    assert Config(labels=text).labels == ("chair", "coffee table")


def test_a_files_name_is_no_label_and_brackets_within_one_stay():
    with pytest.raises(ConfigError, match="a file's name"):
        Config(labels="lists/labels.txt")
    assert Config(labels="mouse (computer), children's chair").labels == ("mouse (computer)", "children's chair")


def test_pairs_overrule_given_groups():
    config = Config(pin_pairs="Desks+bench", forbid_pairs=["chair+sofa"])
    vocabulary = SceneMap(config, [["chair", "sofa", "stool"], ["desk", "table"]]).vocabulary
    assert vocabulary.group_of("bench") == {"bench", "desk", "table"}
    assert vocabulary.group_of("chair") == {"chair", "stool"}


def test_contradictory_groups_are_refused():
    with pytest.raises(InputError, match="'desk' is in two groups"):
        SceneMap(groups=[["desk", "table"], ["Desks", "bench"]])
    with pytest.raises(InputError, match="single string"):
        SceneMap(groups=["desk", "table"])
    with pytest.raises(ConfigError, match="forbidden"):
        SceneMap(Config(pin_pairs="a+b,b+c", forbid_pairs="a+c"))


def test_the_table_joins_synonyms_but_no_supports_or_attachments():
    groups = TableGrouper().group(["desk", "wall", "door", "floor", "table", "cup", "gizmo", "sofa", "couch", "widget"])
    assert [group for group in groups if len(group) > 1] == [["desk", "table"], ["sofa", "couch"]]


def test_the_word_list_has_each_name_once():
    lines = [
        line for line in Path(words.__file__).with_name("words.txt").read_text().splitlines() if line[:1] not in "#"
    ]
    assert sum(line.partition("|")[0].count(",") + 1 for line in lines) == len(words.CONCEPTS)
    assert len(words.STARTER) == 104 and set(words.STARTER) < words.CONCEPTS.keys()
