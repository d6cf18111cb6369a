"""A benchmark run: a result file for each scan, so that it can be shared out and resumed, and the scores over all."""

from __future__ import annotations

import json
import logging
import statistics
from collections.abc import Sequence
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from group3d.config import Config
from group3d.errors import ConfigError, Group3DError, InputError, first_line
from group3d.evaluation.classes import Benchmark
from group3d.evaluation.scans import Scan
from group3d.evaluation.scene_runner import BenchmarkOptions, Result, SceneRunner
from group3d.evaluation.scoring import evaluate, mean_ap
from group3d.evaluation.work_queue import WorkQueue
from group3d.files import prepare_folder
from group3d.output.results import write_file
from group3d.recordings.documents import read_json

# Settings that say where the work is done, and leave its result alone.
_PLACEMENT = {"device", "server_url", "server_timeout_s", "server_requests"}
logger = logging.getLogger(__name__)


def _write(path: Path, document: Any) -> None:
    write_file(path, json.dumps(document, indent=1, default=str).encode())


def _result_file(out: Path, scan: Scan) -> Path:
    return out / "scenes" / f"{scan.path.name}.json"


def _read_result(out: Path, scan: Scan) -> Result | None:
    try:
        return read_json(_result_file(out, scan), TypeAdapter(Result), "a scene's result")
    except InputError:
        return None


def _claim(out: Path, config: Config, run_options: BenchmarkOptions, work_queue: WorkQueue) -> None:
    """Results that were made with other settings must never be mixed into a score."""
    prepare_folder(out / "scenes")
    settings = json.loads(json.dumps(config.model_dump(exclude=_PLACEMENT) | asdict(run_options), default=str))
    if any((out / "scenes").glob("*.json")) and (out / "settings.json").exists():
        earlier = read_json(out / "settings.json", TypeAdapter(dict[str, Any]), "a run's settings")
        for name in (name for name in settings if earlier.get(name, settings[name]) != settings[name]):
            raise ConfigError(f"{out} holds results made with {name} = {str(earlier[name])[:80]}; choose another --out")
    elif work_queue.rank == 0:
        _write(out / "settings.json", settings)


def work(
    scans: Sequence[Scan], out: Path, config: Config, run_options: BenchmarkOptions, work_queue: WorkQueue
) -> dict[str, str]:
    """Run the scans that have no result yet. Returns, once all processes are done, why each failed one did."""
    _claim(out, config, run_options, work_queue)
    runner = cache(
        lambda: SceneRunner(config.model_copy(update={"device": work_queue.device(config.device)}), run_options)
    )
    failures = {}
    for scan in work_queue.share(scans):
        if _read_result(out, scan):
            continue
        name, run = scan.path.name, runner().run  # if the models do not load, no other scan would fare better
        try:
            result = run(scan)
        except Exception as error:  # out of memory, say; it must not cost the other scans
            failures[name] = first_line(error, 600)
            logger.warning("%s failed: %s", name, failures[name], exc_info=not isinstance(error, Group3DError))
            continue
        _write(_result_file(out, scan), result.model_dump())
        found = f"{len(result.objects)} objects from {result.views} views ({result.skipped_views} skipped)"
        print(f"{name}: {'left out, as it has no truth' if result.truth is None else found}", flush=True)
    return work_queue.gather(failures)


def _score(benchmark: Benchmark, results: Sequence[Result]) -> dict[str, Any] | None:
    scenes = [benchmark.renamed(result.truth or [], result.objects) for result in results]
    if not any(truth for truth, _ in scenes):
        return None
    by_class = {metric: table for metric, table in evaluate(scenes, {}).items() if metric in benchmark.metrics}
    return {"mean": mean_ap(by_class), "classes": by_class}


def summarize(
    scans: Sequence[Scan], out: Path, benchmarks: Sequence[Benchmark], failures: dict[str, str]
) -> dict[str, Any]:
    """Score the scans that have a result, and write `summary.json`."""
    results = {scan.path.name: _read_result(out, scan) for scan in scans}
    scored = [result for result in results.values() if result and result.truth is not None]
    unseen = f"its result is not in {out}; give all machines the same shared folder"
    summary = {
        "scenes": len(scored),
        "views": sum(result.views for result in scored),
        "skipped_views": sum(result.skipped_views for result in scored),
        "median_scale": statistics.median([result.scale for result in scored] or [1.0]),
        "without_truth": [name for name, result in results.items() if result and result.truth is None],
        "failed": {name: failures.get(name, unseen) for name, result in results.items() if not result},
        "benchmarks": {each.title: score for each in benchmarks if (score := _score(each, scored))},
    }
    _write(out / "summary.json", summary)
    return summary
