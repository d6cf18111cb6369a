"""What users ask of the node. A command passes each stage in turn, ahead of the views that wait there."""

from __future__ import annotations

from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from group3d.config import NodeConfig

if TYPE_CHECKING:  # the node starts, and refuses a bad parameter, before torch is imported
    from group3d.detector import Detector
    from group3d.perception.pipeline import PerceptionResult
    from group3d_ros.storage import Storage
    from group3d_ros.threads.mapping import MapThread


@dataclass(eq=False)
class Command:
    """By itself it only publishes the map."""

    starts_anew = False
    """Whether the views that wait belong to a map that it replaces."""
    changes_objects = False
    """Whether what follows from it is published with no delay for wavering scores."""
    done: Future[str] = field(default_factory=Future, init=False)
    """The answer, once the map that follows from it is published."""

    def in_reconstruction(self, detector: Detector) -> None:
        if self.starts_anew:
            detector.reconstructor.reset()

    def in_perception(self, detector: Detector) -> None:
        pass

    def in_map(self, thread: MapThread) -> str:
        return ""


class Reset(Command):
    starts_anew = changes_objects = True

    def in_perception(self, detector: Detector) -> None:
        detector.reset_perception()

    def in_map(self, thread: MapThread) -> str:
        return "the map is empty" + thread.replace_map(None)


@dataclass(eq=False)
class Load(Command):
    storage: Storage
    path: Path
    config: NodeConfig
    starts_anew = changes_objects = True

    def in_reconstruction(self, detector: Detector) -> None:
        self._scene = self.storage.load(self.path, self.config)  # first, as a bad file must cost no view
        super().in_reconstruction(detector)

    def in_perception(self, detector: Detector) -> None:
        detector.restart_perception(self._scene.config, self._scene.vocabulary.wanted, self._scene.vocabulary.names)

    def in_map(self, thread: MapThread) -> str:
        return f"loaded {self.path.name}, with {len(self._scene)} keyframes" + thread.replace_map(self._scene)


@dataclass(eq=False)
class Save(Command):
    path: Path

    def in_map(self, thread: MapThread) -> str:
        return f"saved {self.path.name}" + thread.storage.save(thread.scene, self.path)


@dataclass(eq=False)
class Search(Command):
    """Does all of perception's open work, and answers which objects go by these names."""

    names: list[str]
    _result: PerceptionResult | None = field(default=None, init=False)

    def in_perception(self, detector: Detector) -> None:
        self._result = detector.catch_up()

    def in_map(self, thread: MapThread) -> str:
        if self._result:
            thread.integrate(self._result)
        found = thread.detector.answering_to(self.names)
        ids = {name: ", ".join(f"id {item.id}" for item in objects) for name, objects in found.items()}
        return "; ".join(f"{name}: {own or 'none found'}" for name, own in ids.items())


class AddLabels(Search):
    def in_perception(self, detector: Detector) -> None:
        detector.look_for(self.names)
        super().in_perception(detector)

    def in_map(self, thread: MapThread) -> str:
        thread.scene.vocabulary.want(self.names)
        thread.storage.unsaved = True
        return super().in_map(thread)


@dataclass(eq=False)
class Reconfigure(Command):
    map_settings: dict[str, Any]
    changes_objects = True

    def in_map(self, thread: MapThread) -> str:
        thread.scene.reconfigure(**self.map_settings)
        thread.touch()
        return ""
