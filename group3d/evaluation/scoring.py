"""3D boxes against the truth, pooled over scenes: as a ranking (VOC all-point mAP), and as a plain list."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from os import PathLike
from typing import Annotated

import numpy as np
import shapely
from pydantic import AfterValidator, BaseModel, ConfigDict, TypeAdapter

from group3d.errors import InputError
from group3d.labels import normalize_label
from group3d.recordings.documents import read_json
from group3d.types import Array, SceneObject, Vector3

METRICS = {"mAP25": (0.25, False), "mAP50": (0.5, False), "oriented25": (0.25, True), "oriented50": (0.5, True)}

# A detection whose label the truth never uses counts under its broader name.
BROADER = {
    **dict.fromkeys(["office chair", "armchair"], "chair"),
    **dict.fromkeys(["dining table", "side table", "coffee table", "desk"], "table"),
    **dict.fromkeys(["cupboard", "kitchen cabinet", "file cabinet", "dresser", "wardrobe"], "cabinet"),
    "couch": "sofa",
    "bookshelf": "shelf",
    "potted plant": "plant",
    "bin": "trash can",
    "floor lamp": "lamp",
    "cushion": "pillow",
    "painting": "picture",
    "poster": "picture",
    "stove": "cooktop",
    "carpet": "rug",
    "mug": "cup",
}


class Box(BaseModel):
    """An entry of `objects.json` or of a truth file. Without `yaw`, the oriented box is the aligned one."""

    model_config = ConfigDict(allow_inf_nan=False)

    label: Annotated[str, AfterValidator(normalize_label)]
    score: float = 1.0
    min: Vector3
    max: Vector3
    center: Vector3 | None = None
    size: Vector3 | None = None
    yaw: float | None = None


class _Objects(BaseModel):
    objects: list[Box]
    candidates: list[Box] = []


Boxes = Sequence[Box | SceneObject]


def read_lists(path: str | PathLike[str]) -> tuple[list[Box], list[Box]]:
    """The objects and the candidates."""
    schema: TypeAdapter[list[Box] | _Objects] = TypeAdapter(list[Box] | _Objects)
    boxes = read_json(path, schema, "objects.json, or a list of objects with label, min and max")
    return (boxes, []) if isinstance(boxes, list) else (boxes.objects, boxes.candidates)


def read_boxes(path: str | PathLike[str]) -> list[Box]:
    return read_lists(path)[0]


def _prisms(boxes: Boxes, oriented: bool) -> tuple[Array, Array]:
    """The corners of the footprints, and the lowest and highest z."""
    rows = [
        (*box.center, *box.size, box.yaw)
        if oriented and box.center and box.size and box.yaw is not None
        else (*np.add(box.min, box.max) / 2, *np.subtract(box.max, box.min), 0)
        for box in boxes
    ]
    center, size, yaw = np.split(np.reshape(rows, (-1, 7)), (3, 6), 1)
    x, y = np.array([(-1, 1, 1, -1), (-1, -1, 1, 1)])[:, None] * size.T[:2, :, None] / 2
    corners = np.stack([x * np.cos(yaw) - y * np.sin(yaw), x * np.sin(yaw) + y * np.cos(yaw)], 2)
    return corners + center[:, None, :2], center[:, 2:] + size[:, 2:] * (-0.5, 0.5)


def box_iou(these: Boxes, those: Boxes, oriented: bool, wanted: Array | bool = True) -> Array:
    """For all pairs, or those that are `wanted`; the others get 0."""
    (base_a, z_a), (base_b, z_b) = _prisms(these, oriented), _prisms(those, oriented)
    height = (np.minimum(z_a[:, 1:], z_b[:, 1]) - np.maximum(z_a[:, :1], z_b[:, 0])).clip(0)
    near = ((base_a.min(1)[:, None] < base_b.max(1)) & (base_a.max(1)[:, None] > base_b.min(1))).all(2)
    i, j = np.nonzero(near & (height > 0) & wanted)
    a = shapely.polygons(base_a[i])
    b = shapely.polygons(base_b[j])
    iou = np.zeros(height.shape)
    shared = shapely.area(shapely.intersection(a, b)) * height[i, j]
    volumes = shapely.area(a) * np.diff(z_a)[i, 0] + shapely.area(b) * np.diff(z_b)[j, 0]
    iou[i, j] = shared / (volumes - shared + 1e-12)
    return iou


def _hits(truth: Boxes, found: Boxes, labels: list[str]) -> Array:
    """Detections x metrics. They come best first, and each true box counts for the first that fits it best."""
    hits = np.zeros((len(found), len(METRICS)), bool)
    if truth and found:
        same = np.array(labels)[:, None] == np.array([box.label for box in truth])
        overlaps = [box_iou(found, truth, oriented, same) for oriented in (False, True)]
        for column, (threshold, oriented) in enumerate(METRICS.values()):
            close = np.flatnonzero(overlaps[oriented].max(1) >= threshold)
            hits[close[np.unique(overlaps[oriented][close].argmax(1), return_index=True)[1]], column] = True
    return hits


def counted_as(label: str, known: Collection[str]) -> str:
    """The truth's label that a detection's stands for: itself, its broader name or what it ends in. Else empty."""
    endings = (label.split(" ", start)[-1] for start in range(1, label.count(" ") + 1))
    return next((name for name in (label, BROADER.get(label, ""), *endings) if name in known), "")


def _true_counts(scenes: Sequence[tuple[Boxes, Boxes]]) -> Counter[str]:
    if not (counts := Counter(box.label for truth, _ in scenes for box in truth)):
        raise InputError("the truth holds no object; give the truth file first, then objects.json")
    return counts


def verdicts(truth: Boxes, found: Boxes) -> list[bool | None]:
    """Whether each detection, best first, is right at an IoU of 0.25. None if the truth has no thing of its kind."""
    known = {box.label for box in truth}
    labels = [counted_as(box.label, known) for box in found]
    return [bool(hits[0]) if label else None for label, hits in zip(labels, _hits(truth, found, labels), strict=True)]


def list_scores(scenes: Sequence[tuple[Boxes, Boxes]]) -> dict[str, float]:
    """Precision, recall and F1 in percent, of the detections as a plain list."""
    true, counts = _true_counts(scenes).total(), Counter[bool | None]()
    for truth, found in scenes:
        counts.update(verdicts(truth, sorted(found, key=lambda box: -box.score)))
    right, listed = counts[True], counts[True] + counts[False]
    shares = {"precision": right / max(listed, 1), "recall": right / true, "F1": 2 * right / (listed + true)}
    return {name: 100 * share for name, share in shares.items()}


def evaluate(
    scenes: Sequence[tuple[Boxes, Boxes]], broader: Mapping[str, str] | None = None
) -> dict[str, dict[str, float]]:
    """For each metric, the average precision in percent of each class. `scenes` holds (truth, detections).

    A benchmark gives its own `broader` names, and then no other label counts.
    """
    counts, judged = _true_counts(scenes), defaultdict[str, list[tuple[float, Array]]](list)
    for truth, found in scenes:
        found = sorted(found, key=lambda box: -box.score)
        if broader is None:
            labels = [counted_as(box.label, counts) for box in found]
        else:
            labels = [box.label if box.label in counts else broader.get(box.label, "") for box in found]
        for box, label, hit in zip(found, labels, _hits(truth, found, labels), strict=True):
            judged[label].append((box.score, hit))
    table: dict[str, dict[str, float]] = {metric: {} for metric in METRICS}
    for label, count in sorted(counts.items()):
        hits = np.reshape([hit for _, hit in sorted(judged[label], key=lambda v: -v[0])], (-1, len(METRICS)))
        precision = hits.cumsum(0) / np.arange(1, len(hits) + 1)[:, None]
        for metric, area in zip(METRICS, (np.maximum.accumulate(precision[::-1])[::-1] * hits).sum(0), strict=True):
            table[metric][label] = 100 * float(area) / count
    return table


def mean_ap(table: dict[str, dict[str, float]]) -> dict[str, float]:
    return {metric: sum(by_class.values()) / len(by_class) for metric, by_class in table.items()}
