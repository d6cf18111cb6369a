"""All that exists while the node is configured, and how its parts are connected."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import psutil
from rclpy.node import Node

from group3d.config import LIVE_MAP_SETTINGS, NodeConfig
from group3d.depth.reconstructor import Reconstructor
from group3d.device import describe_device
from group3d.models.stack import Models, load_models
from group3d.query.search import keepout, search
from group3d.types import Array, LazyView
from group3d.vocabulary.groups import constrain
from group3d_ros.inputs.cameras import Inputs
from group3d_ros.inputs.corrections import Corrections
from group3d_ros.inputs.occupancy import Occupancy
from group3d_ros.map_thread import MapThread
from group3d_ros.msg import Hit
from group3d_ros.outputs.messages import hit_message
from group3d_ros.outputs.publishers import Outputs
from group3d_ros.parameters import Parameters
from group3d_ros.perception_thread import PerceptionThread
from group3d_ros.status import Status


class Mapper:
    """Camera topics -> Inputs -> Workers -> Keeper -> Outputs. Its methods are for the executor."""

    def __init__(self, node: Node, parameters: Parameters, status: Status, models: Models | None) -> None:
        self._node, self._parameters, self._status, config = node, parameters, status, parameters.read()
        self._inputs: Inputs | None = None
        with contextlib.ExitStack() as parts:  # whatever fails, what was built before it is taken down
            self._occupancy, self._corrections = (
                Occupancy(node, status),
                Corrections(node, config, status, self._fixed_frames),
            )
            self._topics = [self._occupancy.topic, *self._corrections.topics]
            for topic in self._topics:
                parts.callback(topic.close)
            self._outputs = parts.enter_context(contextlib.closing(Outputs(node, self._occupancy.in_frame)))
            self.map_thread = MapThread(config, status, self._corrections, self._outputs)
            parts.callback(self.map_thread.stop)
            status.inform(describe_device(config.device))
            models = models or load_models(config)
            self.workers = PerceptionThread(self.map_thread, models, Reconstructor(config), status, self._reopen)
            self._parts = parts.pop_all()
        self.show_settings()

    @property
    def active(self) -> bool:
        return self._inputs is not None

    @property
    def executor(self) -> Any:
        return self._node.executor

    def show_settings(self) -> None:
        self._parameters.show(self.map_thread.scene.config)

    def activate(self) -> None:
        self._inputs = Inputs(self._node, self.map_thread.config, self._status, self._emit, self._track)
        self._outputs.active = True
        self.map_thread.call(lambda: None)  # publishes the map at once

    def deactivate(self) -> None:
        if self._inputs:
            self._inputs.close()
        self._inputs, self._outputs.active = None, False

    def close(self, wait: bool) -> bool:
        """Saves the map, and returns False if that fails. Without `wait`, a model that is busy is left to itself."""
        self.deactivate()
        self.workers.stop(wait)
        self.map_thread.stop()
        self._parts.close()
        storage = self.map_thread.storage
        if left := self.workers.backlog:
            self._status.warn(f"{left} keyframes were still waiting for the models, and are not in the map")
        if storage.path and not storage.unsaved and len(self.map_thread.scene):
            self._status.inform(f"the map, with {len(self.map_thread.scene)} keyframes, is saved in {storage.path}")
        return not (storage.path and storage.unsaved)

    def watch(self) -> None:
        for topic in self._topics:
            topic.follow_publishers()
        if self._inputs:
            self._inputs.watch()

    def configure(self, config: NodeConfig, changes: dict[str, Any]) -> None:
        """Take over settings that may change at run time, or raise ConfigError."""
        if merging := {name: value for name, value in changes.items() if name in LIVE_MAP_SETTINGS}:
            in_use = self.map_thread.scene.config.model_copy(update=merging)
            constrain([], in_use.pin_pairs, in_use.forbid_pairs)
            self.map_thread.call(lambda: self.map_thread.reconfigure(merging))
        self.map_thread.config = config
        self.map_thread.call(lambda: None)
        if self._inputs:
            self._inputs.configure(config)

    def query(self, text: str, near: Sequence[float] | None, limit: int) -> list[Hit]:
        snapshot, config = self.map_thread.snapshot, self.map_thread.scene.config
        occupancy, zones = self._occupancy.in_frame(snapshot.frame), keepout(snapshot, self.map_thread.settings)
        hits = search(snapshot, text, config, self.workers.encoder, near, occupancy, limit, zones)
        return [hit_message(hit, snapshot) for hit in hits]

    def gauges(self) -> dict[str, float]:
        stages_s = self.workers.stage_s | {"merge": self.map_thread.merge_s}
        return {
            "backlog": self.workers.backlog,
            "objects": len(self.map_thread.snapshot.objects),
            "map_keyframes": len(self.map_thread.scene),
            **{f"{stage}_ms": round(1000 * seconds) for stage, seconds in stages_s.items()},
            "memory_mb": psutil.Process().memory_info().rss // 10**6,
        }

    def _emit(self, lazy_view: LazyView) -> None:
        if lazy_view.role == "keyframe":
            self._corrections.mark_keyframe(lazy_view.camera, lazy_view.stamp_ns)
        self.workers.submit(lazy_view)

    def _fixed_frames(self, frame: str) -> list[Array]:
        return list(inputs.fixed_frames(frame).values()) if (inputs := self._inputs) else []

    def _reopen(self) -> None:
        if inputs := self._inputs:
            inputs.reopen()

    def _track(self, camera: str, stamp_ns: int, world_T_camera: Array) -> None:
        mount = self._inputs.frame_T_camera(self._corrections.frame, camera) if self._inputs else None
        self._corrections.track(camera, stamp_ns, world_T_camera, mount)
