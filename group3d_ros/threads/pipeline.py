"""The detector's three stages, running side by side."""

from __future__ import annotations

from concurrent.futures import Future

from group3d.config import NodeConfig
from group3d.detector import Detector
from group3d_ros.status import Status
from group3d_ros.storage import Storage
from group3d_ros.threads.commands import Command
from group3d_ros.threads.mapping import MapThread, Publisher
from group3d_ros.threads.perception import PerceptionThread
from group3d_ros.threads.reconstruction import ReconstructionThread


class Pipeline:
    def __init__(
        self, detector: Detector, config: NodeConfig, status: Status, storage: Storage, publisher: Publisher
    ) -> None:
        self.map = MapThread(detector, config, status, storage, publisher)
        self.perception = PerceptionThread(detector, status, self.map)
        self.reconstruction = ReconstructionThread(detector, status, self.perception)
        for thread in (self.map, self.perception, self.reconstruction):
            thread.start()

    @property
    def backlog(self) -> int:
        """Keyframes that are not in the published map yet. Counted from the front, so that none slips by."""
        return self.reconstruction.backlog + self.perception.backlog + self.map.backlog

    def send(self, command: Command) -> Future[str]:
        self.reconstruction.send(command)
        return command.done

    def stop(self, wait: bool) -> None:
        """Saves the map. Without `wait`, a model that is busy is left to itself."""
        later = self.reconstruction.stop(wait)
        for command in self.perception.stop(wait) + later:
            if command.starts_anew:
                command.done.set_exception(RuntimeError("the node has stopped"))
            else:
                self.map.send(command)
        self.map.stop()
