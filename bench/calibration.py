"""Fits the weights of the score to saved maps, and checks them on scenes that were left out.

python bench/calibration.py TRUTH.json MAP.g3d [TRUTH.json MAP.g3d ...] [--complete TRUTH.json ...]

Maps with one truth file are one scene. Give each scene with few and with many views, and either all maps with an
appearance model or none. Under a `--complete` truth, which lists every thing, an object of any other name is false,
unless it is a usual part, such as a sofa's pillow.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from group3d import SceneMap
from group3d.evaluation import Box, read_boxes
from group3d.evaluation.scoring import verdicts
from group3d.fusion.confirmation.confidence import Cues, probability

RIDGE = 0.3
BINS = 0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.01
PARTS = {"pillow", "blanket", "book", "vase", "pot", "fruit", "apple", "banana", "orange"}


class Rows(NamedTuple):
    """One for each judged object."""

    cues: np.ndarray
    kept: np.ndarray
    """The share of its own score that its rivals leave it."""
    is_right: np.ndarray

    def scores(self, weights: np.ndarray) -> np.ndarray:
        return expit(self.cues @ weights) * self.kept


def rows_of(scene: SceneMap, truth: list[Box], is_complete: bool) -> Rows:
    scene.reconfigure()  # a loaded map has no clusters until it merges
    found = scene.update() + scene.candidates()
    cues = {cluster.id: cluster.cues for cluster in scene._fusion.cluster_index.published()}
    judged = [
        (item, bool(is_right))
        for item, is_right in zip(found, verdicts(truth, found), strict=True)
        if is_right is not None or (is_complete and item.label not in PARTS)
    ]
    table = np.array([cues[item.id] for item, _ in judged])
    kept = np.array([item.score / max(probability(cues[item.id]), 1e-4) for item, _ in judged])
    return Rows(table, kept.clip(1e-3, 1), np.array([is_right for _, is_right in judged]))


def joined(parts: list[Rows]) -> Rows:
    return Rows(*map(np.concatenate, zip(*parts, strict=True)))


def fitted(rows: Rows) -> np.ndarray:
    def loss(weights: np.ndarray) -> float:
        scores = rows.scores(weights).clip(1e-9, 1 - 1e-9)
        return -np.log(np.where(rows.is_right, scores, 1 - scores)).sum() + RIDGE * np.square(weights[1:]).sum() / 2

    return minimize(loss, np.zeros(rows.cues.shape[1])).x


def reliability(name: str, scores: np.ndarray, is_right: np.ndarray) -> None:
    """For each range of scores: their mean, the share that is right, and their number."""
    bins = [np.digitize(scores, BINS) == index for index in range(1, len(BINS))]
    cells = [f"{scores[b].mean():.2f}: {is_right[b].mean():.2f} ({b.sum()})" if b.any() else "" for b in bins]
    print(f"| {name} | {' | '.join(cells)} |")


def report(maps: list[tuple[Path, str, Rows]]) -> None:
    """Each map comes with its truth file, and the kind of map that it is pooled with."""
    truths = {truth for truth, _, _ in maps}
    without = {truth: fitted(joined([rows for other, _, rows in maps if other != truth])) for truth in truths}
    for kind in sorted({kind for _, kind, _ in maps}):
        own = [(rows.scores(without[truth]), rows.is_right) for truth, other, rows in maps if other == kind]
        reliability(kind, *map(np.concatenate, zip(*own, strict=True)))
    print(Cues(*fitted(joined([rows for _, _, rows in maps])).round(1).tolist()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--complete", nargs="*", type=Path, default=[])
    options, maps = parser.parse_args(), []
    for truth, path in zip(options.files[::2], options.files[1::2], strict=True):
        scene = SceneMap.load(path)
        kind = "Up to 48 views" if len(scene) <= 48 else "More views"
        maps.append((truth, kind, rows_of(scene, read_boxes(truth), truth in options.complete)))
    report(maps)


if __name__ == "__main__":
    main()
