"""One picture of every confirmed object's best crops, name, score and size, to judge a map by eye.

python bench/audit_sheet.py MAP.g3d SHEET.png [--min-score 0.5]
"""

import argparse
from pathlib import Path

import cv2
import numpy as np

from group3d import Config, SceneMap, SceneObject
from group3d.jpeg import decoded
from group3d.memory.records import CropRecord

SIDE, CROPS, COLUMNS = 130, 2, 7


def outlined(record: CropRecord) -> np.ndarray:
    image = cv2.resize(decoded(record.crop.jpeg), (SIDE, SIDE), interpolation=cv2.INTER_AREA)
    inside = (cv2.resize(record.crop.coverage, (SIDE, SIDE)) > 127).astype(np.uint8)
    return cv2.drawContours(image, cv2.findContours(inside, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0], -1, (0, 255, 0))


def tile(item: SceneObject, records: list[CropRecord]) -> np.ndarray:
    image = np.full((SIDE + 36, CROPS * SIDE + 6, 3), 255, np.uint8)
    for index, record in enumerate(records[:CROPS]):
        image[36:, index * SIDE : (index + 1) * SIDE] = outlined(record)
    size, place = "x".join(f"{m:.1f}" for m in item.size), " ".join(f"{m:.1f}" for m in item.center)
    for row, text in enumerate((f"{item.id} {item.label} {item.score:.2f} v{item.views}", f"{size} at {place}")):
        cv2.putText(image, text, (2, 15 + 16 * row), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (0, 0, 0), 1, cv2.LINE_AA)
    return image


def write_sheet(scene: SceneMap, path: Path) -> None:
    scene.reconfigure()  # a loaded map has no clusters until it merges
    objects = sorted(scene.update(), key=lambda item: (item.label.split()[-1], item.center))
    crops = {cluster.id: cluster.crops for cluster in scene._fusion.cluster_index.published()}
    tiles = [tile(item, crops[item.id]) for item in objects]
    tiles += [np.full_like(tiles[0], 255)] * (-len(tiles) % COLUMNS)
    rows = [np.hstack(tiles[start : start + COLUMNS]) for start in range(0, len(tiles), COLUMNS)]
    cv2.imwrite(str(path), np.vstack(rows)[..., ::-1])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("map", type=Path)
    parser.add_argument("sheet", type=Path)
    parser.add_argument("--min-score", type=float, default=Config().min_score)
    options = parser.parse_args()
    write_sheet(SceneMap.load(options.map, Config(min_score=options.min_score)), options.sheet)
