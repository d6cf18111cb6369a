"""`group3d benchmark`: the paper's tables from a downloaded data set."""

from __future__ import annotations

from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from group3d.cli import options
from group3d.errors import ConfigError, InputError

if TYPE_CHECKING:
    from group3d.config import Config
    from group3d.evaluation.classes import Benchmark
    from group3d.evaluation.scene_runner import BenchmarkOptions


class DataSet(str, Enum):
    scannet = "scannet"
    arkitscenes = "arkitscenes"


def benchmark(
    data_set: Annotated[DataSet, typer.Argument(help="scannet scores ScanNet20, 60 and 200 from one run.")],
    root: Annotated[Path, typer.Argument(help="The folder that the data set was downloaded to.")],
    out: Annotated[Path, typer.Option(help="Where results go. A run goes on from those it finds.")] = Path("benchmark"),
    scenes: Annotated[Path | None, typer.Option(help="Only these, such as scannetv2_val.txt.")] = None,
    pose_free: Annotated[bool, typer.Option("--pose-free", help="Estimate the poses too.")] = False,
    views: Annotated[int, typer.Option(min=1, help="Evenly spaced views of each scene.")] = 128,
    support: Annotated[bool, typer.Option("--support", help="Let other frames help with depth and poses.")] = False,
    masks: Annotated[Path | None, typer.Option(help="A folder of SCENE.json (COCO) to use in place of models.")] = None,
    groups: options.Groups = None,
    method: options.Method = None,
    gate: options.Gate = None,
    profile: options.Profile = None,
    depth: options.Depth = None,
    device: options.Device = None,
    config: options.SettingsFile = None,
    settings: options.Settings = None,
) -> None:
    """Score the method on ScanNet or ARKitScenes. Under torchrun, the processes share out the scenes."""
    from group3d.cli.settings import gather_config

    given = {"method": method, "gate": gate, "profile": profile, "depth": depth, "device": device}
    chosen = gather_config(config, settings or [], **given, pose_source="none" if pose_free else None)
    if masks and not masks.is_dir():
        raise ConfigError(f"--masks {masks} is no folder; give one with a file SCENE.json for each scene")
    from group3d.evaluation.scene_runner import BenchmarkOptions
    from group3d.recordings.documents import read_groups

    run_options = BenchmarkOptions(views, support, masks and masks.resolve(), read_groups(groups) if groups else None)
    _run(data_set.value, root, scenes, out, chosen, run_options)


def _benchmarks(data_set: str, root: Path) -> list[Benchmark]:
    from group3d.evaluation.classes import LABEL_TABLE, arkit_benchmark, scannet_benchmarks

    if data_set == "arkitscenes":
        return [arkit_benchmark()]
    for folder in (root, root.resolve().parent):
        if (folder / LABEL_TABLE).exists():
            return scannet_benchmarks(folder / LABEL_TABLE)
    raise InputError(f"{root} has no {LABEL_TABLE}; download it with ScanNet's script and --label_map")


def _run(
    data_set: str, root: Path, list_file: Path | None, out: Path, config: Config, run_options: BenchmarkOptions
) -> None:
    from group3d.evaluation.benchmark import summarize, work
    from group3d.evaluation.scans import find_scans
    from group3d.evaluation.work_queue import WorkQueue

    scans = find_scans(data_set, root, list_file)
    benchmarks = _benchmarks(data_set, root)
    work_queue = WorkQueue()
    failures = work(scans, out, config, run_options, work_queue)
    if work_queue.rank:
        return
    summary = summarize(scans, out, benchmarks, failures)
    _print(summary, config)
    print(f"Wrote {out / 'summary.json'}")
    if failed := summary["failed"]:
        name, cause = next(iter(failed.items()))
        raise InputError(f"{len(failed)} of {len(scans)} scenes failed and are not in the scores. {name}: {cause}")
    if not summary["benchmarks"]:
        raise InputError("no scene has truth in the benchmark's classes; choose other scenes")


def _print(summary: dict[str, Any], config: Config) -> None:
    from rich.console import Console
    from rich.table import Column, Table

    if scores := summary["benchmarks"]:
        columns = ["classes", *next(iter(scores.values()))["mean"]]
        table = Table("benchmark", *(Column(column, justify="right") for column in columns), box=None)
        for title, score in scores.items():
            table.add_row(title, str(len(score["classes"]["mAP25"])), *(f"{ap:.1f}" for ap in score["mean"].values()))
        Console().print(table)
    poses = f"pose-free, scaled by {summary['median_scale']:.2f}" if config.pose_source == "none" else "posed"
    depth = "the sensor's if there is any" if config.depth == "auto" else config.depth
    views = f"{summary['views']} views ({summary['skipped_views']} skipped)"
    print(f"{summary['scenes']} scenes, {views}; {poses}; method: {config.method}; depth: {depth}")
