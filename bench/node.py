"""The node's load on 640 x 480 RGB-D at 30 Hz while the real models are busy.

scripts/run python bench/node.py [SECONDS]
"""

import struct
import sys
import time
from dataclasses import replace

import cv2
import psutil
import rclpy
from builtin_interfaces.msg import Time
from rclpy.serialization import serialize_message

from group3d import read_views
from group3d_ros.demo import keep_dds_private, running
from group3d_ros.player import Player, view_messages
from group3d_ros.srv import AddLabels

RATE_HZ = 30


def executor_seconds(process: psutil.Process) -> float:
    return next(thread.user_time + thread.system_time for thread in process.threads() if thread.id == process.pid)


def main(duration_s: float) -> None:
    views = [
        replace(v, depth_m=cv2.resize(v.depth_m, (640, 480), interpolation=cv2.INTER_NEAREST))
        for v in read_views("sample")
    ]
    frames = [{topic: serialize_message(m) for topic, m in view_messages(view, Time()).items()} for view in views]
    keep_dds_private()
    rclpy.init(args=[])
    player = Player()
    client = player.create_client(AddLabels, "group3d/add_labels")
    with running(sys.executable, "-m", "group3d_ros.node", "--ros-args", "-p", "ablate:=novelty") as node:
        player.spin_until(player.connected, 600)
        process, answers_s, peak = psutil.Process(node.pid), [], 0
        start_s, busy_s, count = time.monotonic(), executor_seconds(process), round(duration_s * RATE_HZ)
        for index in range(count):
            stamp = struct.pack("<iI", *divmod(time.time_ns(), 10**9))
            stamped = {topic: cdr[:4] + stamp + cdr[12:] for topic, cdr in frames[index // 3 % len(frames)].items()}
            player.send(stamped, start_s + (index + 1) / RATE_HZ - time.monotonic())
            if index % RATE_HZ == 0:
                asked_s = time.monotonic()
                player.spin_until(client.call_async(AddLabels.Request()).done, 10)
                answers_s.append(time.monotonic() - asked_s)
                peak = max(peak, process.memory_info().rss)
        elapsed_s, busy_s = time.monotonic() - start_s, executor_seconds(process) - busy_s
        player.spin_until(lambda: False, 2)
    print(f"sent {count} frames at {count / elapsed_s:.1f} Hz; the node reports {player.counts}")
    print(f"executor: {busy_s / elapsed_s:.0%} of a core; memory: {peak / 1e9:.2f} GB at the peak")
    print(f"services: {1000 * sorted(answers_s)[len(answers_s) // 2]:.0f} ms, at worst {1000 * max(answers_s):.0f}")


if __name__ == "__main__":
    main(float((sys.argv[1:] or [90])[0]))
