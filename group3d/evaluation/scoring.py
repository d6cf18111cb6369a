"""Mean average precision of 3D boxes: VOC all-point, pooled over the scenes, averaged over the truth's labels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Annotated

import numpy as np
import shapely
from pydantic import AfterValidator, BaseModel, ConfigDict, TypeAdapter

from group3d.errors import InputError
from group3d.geometry.boxes import footprint
from group3d.io.documents import read_json
from group3d.labels import normalize_label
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


Boxes = Sequence[Box | SceneObject]


def read_boxes(path: str | PathLike[str]) -> list[Box]:
    schema: TypeAdapter[list[Box] | _Objects] = TypeAdapter(list[Box] | _Objects)
    boxes = read_json(path, schema, "objects.json, or a list of objects with label, min and max")
    return boxes if isinstance(boxes, list) else boxes.objects


def _prisms(boxes: Boxes, oriented: bool) -> tuple[Array, Array]:
    """Footprints, and the lowest and highest z."""
    corners, heights = [], []
    for box in boxes:
        center, size, yaw = np.add(box.min, box.max) / 2, np.subtract(box.max, box.min), 0.0
        if oriented and box.center and box.size and box.yaw is not None:
            center, size, yaw = np.array(box.center), np.array(box.size), box.yaw
        corners.append(footprint(center.tolist(), size.tolist(), yaw))
        heights.append((center[2] - size[2] / 2, center[2] + size[2] / 2))
    return shapely.polygons(np.reshape(corners, (-1, 4, 2))), np.reshape(heights, (-1, 2))


def box_iou(these: Boxes, those: Boxes, oriented: bool) -> Array:
    (base_a, z_a), (base_b, z_b) = _prisms(these, oriented), _prisms(those, oriented)
    height = (np.minimum(z_a[:, 1:], z_b[:, 1]) - np.maximum(z_a[:, :1], z_b[:, 0])).clip(0)
    shared = shapely.area(shapely.intersection(base_a[:, None], base_b)) * height
    volumes = shapely.area(base_a)[:, None] * np.diff(z_a) + shapely.area(base_b) * np.diff(z_b)[:, 0]
    return np.asarray(shared / (volumes - shared + 1e-12))


def _precision(scenes: Sequence[tuple[Boxes, Boxes]], threshold: float, oriented: bool) -> float:
    """The average precision of one class, from each scene's (truth, detections) of that class."""
    verdicts = []
    for truth, found in (scene for scene in scenes if scene[1]):
        found, taken = sorted(found, key=lambda box: -box.score), set[int]()
        for box, overlaps in zip(found, box_iou(found, truth, oriented), strict=True):
            hit = bool(truth) and overlaps.max() >= threshold and overlaps.argmax() not in taken
            if hit:
                taken.add(int(overlaps.argmax()))
            verdicts.append((box.score, hit))
    hits = np.array([hit for _, hit in sorted(verdicts, key=lambda verdict: -verdict[0])], bool)
    envelope = np.maximum.accumulate((hits.cumsum() / np.arange(1, len(hits) + 1))[::-1])[::-1]
    return float(envelope[hits].sum()) / sum(len(truth) for truth, _ in scenes)


def evaluate(
    scenes: Sequence[tuple[Boxes, Boxes]], broader: Mapping[str, str] = BROADER
) -> dict[str, dict[str, float]]:
    """For each metric, the average precision in percent of each class. `scenes` holds (truth, detections)."""
    classes = {box.label for truth, _ in scenes for box in truth}
    if not classes:
        raise InputError("the truth holds no object; give the truth file first, then objects.json")
    table: dict[str, dict[str, float]] = {metric: {} for metric in METRICS}
    for label in sorted(classes):
        names = {label} | {narrow for narrow, broad in broader.items() if broad == label and narrow not in classes}
        own = [
            ([t for t in truth if t.label == label], [o for o in found if o.label in names]) for truth, found in scenes
        ]
        for metric, (threshold, oriented) in METRICS.items():
            table[metric][label] = 100 * _precision(own, threshold, oriented)
    return table


def mean_ap(table: dict[str, dict[str, float]]) -> dict[str, float]:
    return {metric: sum(by_class.values()) / len(by_class) for metric, by_class in table.items()}
