import json

import numpy as np
import pytest
from formats import write_masks
from hypothesis import given
from hypothesis import strategies as st

from group3d import Mask, read_masks
from group3d.errors import InputError


def coco_file(tmp_path, segmentation, **annotation):
    images = [{"id": 1, "file_name": "C:\\scan\\007.jpg", "height": 4, "width": 6}, {"id": 2, "file_name": "a/8.png"}]
    annotations = [{"image_id": 1, "category_id": 5, "segmentation": segmentation, **annotation}]
    document = {"images": images, "categories": [{"id": 5, "name": "Trash_cans"}], "annotations": annotations}
    (tmp_path / "masks.json").write_text(json.dumps(document), "utf-16")
    return tmp_path / "masks.json"


@pytest.mark.parametrize("segmentation", [{"size": [4, 6], "counts": [4, 8, 12]}, [[1, 0, 3, 0, 3, 4, 1, 4]]])
def test_coco_masks_in_each_form(tmp_path, segmentation):
    masks = read_masks(coco_file(tmp_path, segmentation, score=0.01))
    assert masks.keys() == {"007", "8"} and masks["8"] == []
    assert (masks["007"][0].label, masks["007"][0].score) == ("trash can", 0.01)
    assert masks["007"][0].pixels.tolist() == [[False, True, True, False, False, False]] * 4


@pytest.mark.parametrize(
    ("segmentation", "annotation", "cause"),
    [
        ({"size": [10**5, 10**5], "counts": "0"}, {}, "its size"),
        ({"size": [4, 6], "counts": [4, 800]}, {}, "annotation 0"),
        ([[1, 0, 3, 0, 3, 4]], {"score": 87}, "score in"),
        ([[1, 0, 3, 0, 3, 4]], {"category_id": 6}, "not listed"),
        ({"size": [4, 6], "counts": [4, 8]}, {}, "do not add up"),
        ({"size": [4, 6], "counts": "48"}, {}, "do not add up"),
        ({"size": [4, 6], "counts": "48o"}, {}, "no run lengths"),
        ([[0, 0, 12, 12] * 50_000], {}, "outline"),
        (None, {}, "segmentation"),
    ],
)
def test_bad_coco_is_refused_by_cause(tmp_path, segmentation, annotation, cause):
    with pytest.raises(InputError, match=cause):
        read_masks(coco_file(tmp_path, segmentation, **annotation))


@given(st.integers(1, 300), st.integers(1, 300), st.floats(0, 1), st.integers(1, 40))
def test_compressed_run_lengths_read_back(tmp_path_factory, height, width, share, grain):
    pixels = (np.random.default_rng(0).random((height, width)) < share)[np.arange(height) // grain][
        :, np.arange(width) // grain
    ]
    path = write_masks(tmp_path_factory.getbasetemp() / "runs.json", [(None, [Mask("a", 1, pixels)])], ["0"])
    np.testing.assert_array_equal(read_masks(path)["0"][0].pixels, pixels)


def test_names_with_dots_and_ids_of_mixed_types(tmp_path):
    files = ["rgb/1305.25.png", "1305.5", "frame-000012.color.JPG", "frame-000013.color"]
    images = [{"id": str(i), "file_name": name} for i, name in enumerate(files)]
    annotations = [{"image_id": 1.0, "category_id": "5", "segmentation": {"size": [2, 2], "counts": [0, 4]}}]
    document = {"images": images, "categories": [{"id": 5, "name": "cup"}], "annotations": annotations}
    (tmp_path / "masks.json").write_text(json.dumps(document))
    counts = {name: len(masks) for name, masks in read_masks(tmp_path / "masks.json").items()}
    assert counts == {"1305.25": 0, "1305.5": 1, "frame-000012.color": 0, "frame-000013.color": 0}
    document["categories"].append({"id": 5, "name": "bed"})
    (tmp_path / "masks.json").write_text(json.dumps(document))
    with pytest.raises(InputError, match="share the id 5"):
        read_masks(tmp_path / "masks.json")


def test_a_small_file_of_vast_masks_is_refused_before_it_is_decoded(tmp_path):
    document = json.loads(coco_file(tmp_path, {"size": [7000, 7000], "counts": [0, 49_000_000]}).read_bytes())
    (tmp_path / "masks.json").write_text(json.dumps(document | {"annotations": document["annotations"] * 1000}))
    with pytest.raises(InputError, match="over 4 GB"):
        read_masks(tmp_path / "masks.json")


@pytest.mark.parametrize("empty", [[], [[]], [[1, 1, 2, 2]], None])
def test_an_annotation_without_a_mask_is_skipped(tmp_path, empty, caplog):
    document = json.loads((path := coco_file(tmp_path, [[1, 0, 3, 0, 3, 4]])).read_bytes())
    document["annotations"].insert(0, document["annotations"][0] | {"segmentation": empty})
    path.write_text(json.dumps(document))
    assert len(read_masks(path)["007"]) == 1 and "skipped 1 annotations" in caplog.text
