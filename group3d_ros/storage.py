"""The node's map files."""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from pathlib import Path

from group3d.config import NodeConfig
from group3d.errors import ConfigError, InputError
from group3d.files import prepare_folder
from group3d.scene_map import SceneMap
from group3d.store.writer import MapWriter


class Storage:
    def __init__(self, config: NodeConfig, inform: Callable[[str], object]) -> None:
        self._inform = inform
        self.path = Path(config.map_path).expanduser() if config.map_path else None
        self._folder = Path(config.map_folder).expanduser() if config.map_folder else self.path and self.path.parent
        self.unsaved, self._saved_s = False, time.monotonic()
        self._writer = MapWriter(self.path) if self.path else None

    def close(self) -> None:
        if self._writer:
            self._writer.close()

    def open(self, config: NodeConfig) -> SceneMap:
        """The map at `map_path`, or a new one."""
        if self.path and self.path.exists():
            return self.load(self.path, config)
        return SceneMap(config, frame=config.map_frame)

    @staticmethod
    def load(path: Path, config: NodeConfig) -> SceneMap:
        if config.pose_source == "none":
            raise ConfigError(f"without poses the camera has no place in the map {path}; give poses, or a new map_path")
        return SceneMap.load(path, config)

    def named(self, name: str) -> Path:
        """The file that a caller means. Anyone on the ROS graph can call, so it cannot lie outside the folder."""
        if not name and self.path:
            return self.path
        if not self._folder:
            raise ConfigError("the node has no folder for maps; set map_folder or map_path")
        path = self._folder / f"{name.removesuffix('.g3d')}.g3d"
        if not re.fullmatch(r"\w[\w .+-]{0,99}", name) or path.resolve().parent != self._folder.resolve():
            raise InputError(f"{name[:100]!r} names no file in map_folder; give a plain name, such as kitchen")
        if not self._folder.exists():
            prepare_folder(self._folder)
        return path

    def save(self, scene: SceneMap, path: Path) -> str:
        """Returns a remark on the map that was there, if that was another."""
        is_own = self._writer and path.resolve() == self._writer.path.resolve()
        if backup := scene.save(self._writer if self._writer and is_own else path, back_up=True):
            self._inform(f"the earlier {path.name} is kept as {backup}")
        return f"; the earlier map is kept as {backup.name}" if backup else ""

    def save_if_due(self, scene: SceneMap, period_s: float) -> str:
        if not (self.path and self.unsaved and time.monotonic() - self._saved_s >= period_s):
            return ""
        self._saved_s = time.monotonic()
        remark, self.unsaved = self.save(scene, self.path), False
        return remark

    def set_aside(self, scene: SceneMap) -> str:
        """Save the map that a reset or a load is about to replace. At `map_path`, the next save backs it up."""
        if self.path or not (self._folder and len(scene)):
            return self.save_if_due(scene, 0)
        self.save(scene, self.named("replaced"))
        return "; the earlier map is kept as replaced.g3d"
