"""All that exists while the node is configured, and how its parts are connected."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

import psutil
from rclpy.node import Node

from group3d.camera.clock import Clock
from group3d.camera.loop_closure import LoopClosure
from group3d.camera.packets import Packet
from group3d.config import LIVE_MAP_SETTINGS, NodeConfig
from group3d.detector import Detector
from group3d.device import describe_device
from group3d.models.stack import Models
from group3d.perception.pipeline import checked_labels
from group3d.query.search import keepout, search
from group3d.vocabulary.groups import constrain
from group3d_ros.inputs.cameras import Cameras
from group3d_ros.inputs.occupancy import Occupancy
from group3d_ros.inputs.slam import slam_topics
from group3d_ros.msg import Hit
from group3d_ros.outputs.messages import hit_message
from group3d_ros.outputs.publishers import Publishers
from group3d_ros.parameters import Parameters
from group3d_ros.status import Status
from group3d_ros.storage import Storage
from group3d_ros.threads.commands import Command, Reconfigure
from group3d_ros.threads.pipeline import Pipeline


class Mapper:
    """Cameras -> Pipeline -> Publishers. Its methods are for the executor."""

    def __init__(self, node: Node, parameters: Parameters, status: Status, models: Models | None) -> None:
        self.node, self._parameters, self._status = node, parameters, status
        config, self._clock = parameters.read(), Clock()
        self._cameras: Cameras | None = None
        self._loop_closure = LoopClosure(config, self._clock, status.warn)
        with contextlib.ExitStack() as parts:  # whatever fails, what was built before it is taken down
            self.storage = parts.enter_context(contextlib.closing(Storage(config, status.inform)))
            scene = self.storage.open(config)
            status.inform(describe_device(config.device))
            self._detector = Detector(models=models, scene=scene)
            self._occupancy = Occupancy(node, status)
            self._topics = [self._occupancy.topic, *slam_topics(node, self._on_slam)]
            for topic in self._topics:
                parts.callback(topic.close)
            self._publishers = parts.enter_context(contextlib.closing(Publishers(node, self._occupancy.in_frame)))
            self.pipeline = Pipeline(self._detector, config, status, self.storage, self._publishers)
            self._parts = parts.pop_all()
        self.show_settings()

    @property
    def active(self) -> bool:
        return self._cameras is not None

    def show_settings(self) -> None:
        self._parameters.show(self._detector.map.config)

    def activate(self) -> None:
        config, submit = self.pipeline.map.config, self.pipeline.reconstruction.submit
        lost = self.pipeline.perception.keyframe_lost
        self._cameras = Cameras(self.node, config, self._status, self._clock, self._loop_closure, submit, lost)
        self._publishers.active = True
        self.pipeline.map.send(Command())

    def deactivate(self) -> None:
        if self._cameras:
            self._cameras.close()
        self._cameras, self._publishers.active = None, False

    def close(self, wait: bool) -> bool:
        """Saves the map, and returns False if that fails. Without `wait`, a model that is busy is left to itself."""
        self.deactivate()
        self.pipeline.stop(wait)
        self._parts.close()
        storage, keyframes = self.storage, len(self._detector.map)
        if left := self.pipeline.backlog:
            self._status.warn(
                f"{left} keyframes were still waiting for the models, and their objects are not in the map"
            )
        if storage.path and not storage.unsaved and keyframes:
            self._status.inform(f"the map, with {keyframes} keyframes, is saved in {storage.path}")
        return not (storage.path and storage.unsaved)

    def watch(self) -> None:
        for topic in self._topics:
            topic.follow_publishers()
        if self._cameras:
            self._cameras.watch()

    def configure(self, config: NodeConfig, changes: dict[str, Any]) -> None:
        """Take over settings that may change at run time, or raise ConfigError."""
        if map_settings := {name: value for name, value in changes.items() if name in LIVE_MAP_SETTINGS}:
            in_use = self._detector.map.config.model_copy(update=map_settings | config.model_dump(exclude_unset=True))
            constrain([], in_use.pin_pairs, in_use.forbid_pairs)
            self.pipeline.send(Reconfigure(map_settings)).add_done_callback(self._report_failure)
        self.pipeline.map.config = config
        self.pipeline.map.send(Command())
        if self._cameras:
            self._cameras.configure(config)

    def checked_labels(self, labels: Sequence[str]) -> list[str]:
        """Raises InputError for an unusable name, without waiting for the models."""
        return checked_labels(labels, len(self._detector.perception.names), self._detector.map.config)

    def _report_failure(self, done: Future[str]) -> None:
        if error := done.exception():
            self._status.warn(f"a command failed: {error}")

    def query(self, text: str, near: Sequence[float] | None, limit: int) -> list[Hit]:
        snapshot, settings = self.pipeline.map.snapshot, self.pipeline.map.settings
        occupancy, zones = self._occupancy.in_frame(snapshot.frame), keepout(snapshot, settings)
        hits = search(snapshot, text, settings, self.pipeline.perception.encoder, near, occupancy, limit, zones)
        return [hit_message(hit, snapshot) for hit in hits]

    def gauges(self) -> dict[str, float]:
        stages_s = self.pipeline.perception.stage_s | {"merge": self.pipeline.map.merge_s}
        return {
            "backlog": self.pipeline.backlog,
            "unjudged_crops": self.pipeline.map.unjudged_crops,
            "masks_without_depth": self._detector.map.masks_without_depth.total(),
            "objects": len(self.pipeline.map.snapshot.objects),
            "candidates": len(self.pipeline.map.snapshot.candidates),
            "map_keyframes": len(self._detector.map),
            **{f"{stage}_ms": round(1000 * seconds) for stage, seconds in stages_s.items()},
            "memory_mb": psutil.Process().memory_info().rss // 10**6,
        }

    def _on_slam(self, packet: Packet) -> None:
        if correction := self._loop_closure.receive(packet):
            self.pipeline.map.send(correction)
