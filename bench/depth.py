"""Stereo and odometry against a scene's own depth and poses.

python bench/depth.py cost SCENE        stereo's time beside the segmenter's, on the same keyframes
python bench/depth.py memory SCENE      resident memory while the scene is played over and over
python bench/depth.py accuracy SCENE    coverage and error on the masks, and mAP if there is a truth.json
python bench/depth.py odometry SCENE    the path's error, and how many of the posed run's objects are found
"""

import argparse
import time
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import psutil
from scipy.optimize import linear_sum_assignment

from group3d import Config, SceneMap, read_masks, read_views
from group3d.cli.settings import gather_config
from group3d.depth.reconstructor import Reconstructor, reconstruct
from group3d.depth.scale import resampled
from group3d.depth.similarity import Similarity, poses_of
from group3d.evaluation import Box, box_iou, evaluate, mean_ap, read_boxes
from group3d.geometry.mask_depth import fit_to_masks
from group3d.models.stack import load_models
from group3d.recordings.documents import read_groups
from group3d.types import LazyView
from group3d.vocabulary.words import STARTER

TIMED_VIEWS = 12
LAPS = 4


def without_depth(views):
    return (replace(view, depth_m=None) for view in views)


def mapped(views, scene: Path, config: Config) -> list[Box]:
    masks, objects = read_masks(scene / "model_masks.json"), SceneMap(config, read_groups(scene / "model_groups.json"))
    for view in views:
        objects.add(view, masks.get(view.name, []))
    return [Box(**asdict(item)) for item in objects.update() + objects.candidates()]


def cost(scene: Path, config: Config) -> None:
    reconstructor, segmenter = (
        Reconstructor(config),
        load_models(config.model_copy(update={"proposer": "none"})).segmenter,
    )
    lazy_views = [
        lazy_view for view in without_depth(read_views(scene)) for lazy_view in reconstructor.push(LazyView.of(view))
    ]
    clocks = []
    for lazy_view in lazy_views[:: max(1, len(lazy_views) // TIMED_VIEWS)]:
        marks = [(time.perf_counter(), time.process_time())]
        view = lazy_view.decode()
        marks.append((time.perf_counter(), time.process_time()))
        masks = segmenter.open(view.rgb).segment(STARTER)
        marks.append((time.perf_counter(), time.process_time()))
        fit_to_masks(view, masks)
        clocks.append(np.diff([*marks, (time.perf_counter(), time.process_time())], axis=0))
    for name, (stereo_s, segmenter_s, fit_s) in zip(("wall", "CPU"), np.mean(clocks[1:], 0).T, strict=True):
        print(
            f"{name}: stereo {stereo_s:.3f} s, fitting to masks {fit_s:.3f} s, segmenter {segmenter_s:.3f} s; "
            f"ratio {(stereo_s + fit_s) / segmenter_s:.3f}"
        )


def memory(scene: Path, config: Config) -> None:
    length = sum(1 for _ in read_views(scene))
    views = (view for _ in range(LAPS) for view in without_depth(read_views(scene)))
    for count, _ in enumerate(reconstruct(views, config), 1):
        if count % (length // 2) == 0:
            print(f"{count} keyframes: {psutil.Process().memory_info().rss / 1e6:.0f} MB", flush=True)


def accuracy(scene: Path, config: Config) -> None:
    sensed, masks = list(read_views(scene)), read_masks(scene / "model_masks.json")
    estimated = list(reconstruct(without_depth(sensed), config))
    print(f"{len(estimated)} of {len(sensed)} views have depth")
    for title, views in (("alone", estimated), ("fitted", [fit_to_masks(v, masks.get(v.name, [])) for v in estimated])):
        depths_m, covered, errors = {view.name: view.depth_m for view in views}, [], []
        for view in sensed:
            shape = view.depth_m.shape
            inside = sum((resampled(mask.pixels, shape) for mask in masks.get(view.name, [])), np.zeros(shape)) > 0
            depth_m = resampled(depths_m.get(view.name, np.full(shape, np.nan)), shape)[inside]
            covered.append(np.isfinite(depth_m))
            errors.append(np.abs(depth_m / view.depth_m[inside] - 1))
        share, error = np.concatenate(covered).mean(), np.nanmedian(np.concatenate(errors))
        print(f"{title}: {share:.1%} of masked pixels, median error {error:.2%}")
    if (scene / "truth.json").exists():
        for title, views in (("sensor", sensed), ("estimated", estimated)):
            scores = mean_ap(evaluate([(read_boxes(scene / "truth.json"), mapped(views, scene, config))]))
            print(title, {metric: round(score, 1) for metric, score in scores.items()})


def odometry(scene: Path, config: Config) -> None:
    posed, start = {view.name: view for view in read_views(scene)}, time.process_time()
    tracked = list(reconstruct((replace(view, world_T_camera=None) for view in posed.values()), config))
    print(f"{len(tracked)} of {len(posed)} views tracked, {(time.process_time() - start) / len(posed):.3f} CPU s each")
    ours, true = poses_of(tracked), poses_of([posed[view.name] for view in tracked])
    aligned = Similarity.between(ours, true, 1.0)
    errors_m = np.linalg.norm((aligned.poses(ours) - true)[:, :3, 3], axis=1)
    tilt_deg = np.degrees(np.arccos(aligned.new_T_scaled[2, 2]))
    print(f"path error: median {np.median(errors_m):.3f} m, most {errors_m.max():.3f} m; tilt {tilt_deg:.1f} degrees")
    wanted, found = mapped(posed.values(), scene, config), mapped(map(aligned.view, tracked), scene, config)
    hits = (box_iou(wanted, found, False) >= 0.25) & [[a.label == b.label for b in found] for a in wanted]
    print(f"{hits[linear_sum_assignment(hits, maximize=True)].sum()} of the posed run's {len(wanted)} objects")


def main() -> None:
    modes = {mode.__name__: mode for mode in (cost, memory, accuracy, odometry)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("mode", choices=modes)
    parser.add_argument(
        "scene", type=Path, help="for accuracy and odometry, with model_masks.json and model_groups.json"
    )
    parser.add_argument("--set", action="append", default=[])
    options = parser.parse_args()
    modes[options.mode](options.scene, gather_config(None, options.set))


if __name__ == "__main__":
    main()
