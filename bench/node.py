"""The node's load on RGB-D at 30 Hz while its models are busy: memory over time, the executor, and the services.

scripts/run python bench/node.py [--size 1280x720] [--seconds 600] [--tf] [--parked] [--painted DELAY_S] [--set K=V]

With --parked, the camera stands still, and the first minute is not measured.
With --painted, a segmenter that only sleeps takes the place of the real models.
Both sides use config/large_images.xml, unless --stock-dds is given.
"""

import argparse
import struct
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import psutil
import rclpy
from builtin_interfaces.msg import Time
from geometry_msgs.msg import PoseStamped, Transform, TransformStamped, Vector3
from rclpy.serialization import deserialize_message, serialize_message
from std_msgs.msg import Header

from group3d import read_views
from group3d.geometry.camera import resized_intrinsics
from group3d_ros.demo import keep_dds_private, running, use_large_images
from group3d_ros.player import TOPICS, Player, view_messages
from group3d_ros.srv import AddLabels

RATE_HZ = 30
ROOT = Path(__file__).parents[1]


def parameters(settings: list[str]) -> list[str]:
    return ["--ros-args", *(word for setting in settings for word in ("-p", setting.replace("=", ":=", 1)))]


def cpu_seconds(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])


def executor_seconds(process: psutil.Process) -> float:
    return next(thread.user_time + thread.system_time for thread in process.threads() if thread.id == process.pid)


def serialised_frames(size: tuple[int, int]) -> list[dict[str, bytes]]:
    frames = []
    for view in read_views("sample"):
        rgb, depth_m = cv2.resize(view.rgb, size), cv2.resize(view.depth_m, size, interpolation=cv2.INTER_NEAREST)
        view = replace(
            view, rgb=rgb, depth_m=depth_m, intrinsics=resized_intrinsics(view.intrinsics, view.rgb.shape, rgb.shape)
        )
        frames.append({topic: serialize_message(message) for topic, message in view_messages(view, Time()).items()})
    return frames


def tf_sender(player: Player) -> Callable[[bytes], None]:
    """Sends a pose as TF four times over, which makes 120 Hz."""
    from tf2_msgs.msg import TFMessage

    publisher = player.create_publisher(TFMessage, "/tf", 100)

    def send(cdr: bytes) -> None:
        pose = deserialize_message(cdr, PoseStamped).pose
        shift = Vector3(x=pose.position.x, y=pose.position.y, z=pose.position.z)
        for _ in range(4):
            header = Header(stamp=player.get_clock().now().to_msg(), frame_id="map")
            transform = Transform(translation=shift, rotation=pose.orientation)
            link = TransformStamped(header=header, child_frame_id="camera_optical", transform=transform)
            publisher.publish(TFMessage(transforms=[link]))

    return send


def play(
    player: Player, process: psutil.Process, frames: list[dict[str, bytes]], count: int
) -> tuple[list[float], list[float]]:
    """Once a second, the time that a service takes to answer, and the memory in MB."""
    client, answers_s, memory_mb = player.create_client(AddLabels, "group3d/add_labels"), [], []
    client.wait_for_service(60)
    by_tf = "camera_pose" not in player.camera and tf_sender(player)
    start_s = time.monotonic()
    for index in range(count):
        stamp = struct.pack("<iI", *divmod(time.time_ns(), 10**9))
        frame = frames[index // 3 % len(frames)]
        if by_tf:
            by_tf(frame["camera_pose"])
        player.send({topic: b"".join([cdr[:4], stamp, memoryview(cdr)[12:]]) for topic, cdr in frame.items()}, 0)
        if index % RATE_HZ == 0:
            asked_s = time.monotonic()
            player.spin_until(client.call_async(AddLabels.Request()).done, 10)
            answers_s.append(time.monotonic() - asked_s)
            memory_mb.append(process.memory_info().rss / 1e6)
        player.spin_until(lambda: False, start_s + (index + 1) / RATE_HZ - time.monotonic())
    return answers_s, memory_mb


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--size", default="1280x720")
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--painted", metavar="DELAY_S")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--parked", action="store_true")
    parser.add_argument("--stock-dds", action="store_true")
    parser.add_argument("--tf", action="store_true", help="poses by TF, which needs a full ROS 2 installation")
    options = parser.parse_args()
    width, height = map(int, options.size.split("x"))
    frames, count = serialised_frames((width, height)), round(options.seconds * RATE_HZ)
    keep_dds_private()
    if not options.stock_dds:
        use_large_images()
    rclpy.init(args=[])
    player = Player(topics=[topic for topic in TOPICS if not (options.tf and topic == "camera_pose")])
    painted = ROOT / "test" / "ros" / "paint_node.py"
    program = (str(painted), options.painted) if options.painted else ("-m", "group3d_ros.node")
    options.set += ["labels=[chair]"] * bool(options.painted)
    with running(sys.executable, *program, *parameters(options.set)) as node:
        player.spin_until(player.connected, 600)
        process = psutil.Process(node.pid)
        if options.parked:
            play(player, process, frames := frames[:1], 60 * RATE_HZ)
        start_s, busy_s, all_busy_s = time.monotonic(), executor_seconds(process), cpu_seconds(process)
        answers_s, memory_mb = play(player, process, frames, count)
        elapsed_s, busy_s = time.monotonic() - start_s, executor_seconds(process) - busy_s
        all_busy_s = cpu_seconds(process) - all_busy_s
        player.spin_until(lambda: False, 2)
    print(f"sent {count} frames of {options.size} at {count / elapsed_s:.1f} Hz; the node reports {player.counts}")
    print(f"CPU: {all_busy_s / elapsed_s:.0%} of a core, and the executor alone {busy_s / elapsed_s:.0%}")
    tenths = [f"{part.max():.0f}" for part in np.array_split(memory_mb, 10) if len(part)]
    print(f"memory, at its peak in each tenth of the time: {' '.join(tenths)} MB")
    median, most, worst = 1000 * np.percentile(answers_s, [50, 99, 100])
    print(f"services: {median:.0f} ms; 99% within {most:.0f} ms; at worst {worst:.0f} ms")


if __name__ == "__main__":
    main()
