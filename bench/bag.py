"""How fast bags of 30 Hz RGB-D with TF are read, keyframes decoded, and the memory that takes at two lengths.

scripts/run python bench/bag.py [--size 1280x720] [--seconds 20] [--folder DIR]

Each bag is written first, so it is read from the page cache where that has room. The longer raw one takes
width x height x 150 bytes a second.
"""

import argparse
import multiprocessing
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from group3d import Config
from group3d.geometry.camera import resized_intrinsics
from group3d.recordings.bag.reader import Bag

sys.path.insert(0, str(Path(__file__).parents[1] / "test"))
import robot

KINDS = {
    "MCAP": ("mcap", None, False),
    "SQLite": ("sqlite3", None, False),
    "ROS 1": ("ros1", None, False),
    "MCAP, JPEG and PNG": ("mcap", None, True),
    "MCAP, zstd chunks": ("mcap", "storage", False),
}


def messages(size: tuple[int, int], seconds: float, packed: bool) -> Iterator[tuple[str, object]]:
    """A camera that circles at 0.5 m/s, with TF at 60 Hz."""
    from rooms import look_at  # here, as the process that is measured must not import torch with these

    from group3d import read_views

    view = next(read_views("sample"))
    rgb, depth_m = cv2.resize(view.rgb, size), cv2.resize(view.depth_m, size)
    view = replace(
        view, rgb=rgb, depth_m=depth_m, intrinsics=resized_intrinsics(view.intrinsics, view.rgb.shape, rgb.shape)
    )
    frame = dict(robot.camera(view, 0))
    if packed:
        frame["image"] = robot.compressed(robot.encoded(rgb, ".jpg"), "jpeg")
        frame["depth"] = robot.compressed(
            bytes(12) + robot.encoded(robot.millimetres(depth_m)), "16UC1; compressedDepth"
        )
    yield from robot.drive([], "tf")
    for tick in range(round(60 * seconds) + 1):
        stamp, angle = robot.START + tick * 10**9 // 60, tick / 240
        yield from robot.placing("tf", look_at((2 * np.cos(angle), 2 * np.sin(angle), 1.2), (0, 0, 0.5)), stamp)
        for topic, message in frame.items() if tick % 2 else ():
            yield topic, replace(message, header=robot.header(stamp + 3 * robot.MS, "optical"))


def read(path: Path) -> tuple[float, float, float]:
    """Seconds on the clock and on the CPU, and the process's peak memory in MB."""
    start_s, start_cpu_s = time.perf_counter(), time.process_time()
    for lazy_view in Bag(path, Config()).lazy_views():
        lazy_view.decode()
    peak_kb = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
    return time.perf_counter() - start_s, time.process_time() - start_cpu_s, int(peak_kb) / 1000


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--size", default="1280x720")
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--folder")
    options = parser.parse_args()
    width, height = map(int, options.size.split("x"))
    for name, (form, compression, packed) in KINDS.items():
        for seconds in (options.seconds / 4, options.seconds):
            with tempfile.TemporaryDirectory(dir=options.folder) as folder:
                path = robot.write_bag(
                    Path(folder, "run"), messages((width, height), seconds, packed), form, compression
                )
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                    wall_s, cpu_s, peak_mb = fresh.submit(read, path).result()
            speed = f"{seconds / wall_s:5.1f} x real time ({seconds / cpu_s:5.1f} by CPU time)"
            print(f"{name:20} {seconds:5.0f} s: {speed}, {peak_mb:4.0f} MB", flush=True)


if __name__ == "__main__":
    main()
