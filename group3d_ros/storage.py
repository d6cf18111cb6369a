"""The node's map files."""

from __future__ import annotations

import re
import time
from pathlib import Path

from group3d.config import NodeConfig
from group3d.errors import ConfigError, InputError
from group3d.io.results import prepare_folder
from group3d.scene_map import SceneMap


class Storage:
    def __init__(self, config: NodeConfig) -> None:
        self.path = Path(config.map_path).expanduser() if config.map_path else None
        self._folder = Path(config.map_folder).expanduser() if config.map_folder else self.path and self.path.parent
        self.unsaved, self._saved_s = False, time.monotonic()

    def open(self, config: NodeConfig) -> SceneMap:
        """The map at `map_path`, or a new one."""
        if self.path and self.path.exists():
            return self.load(self.path, config)
        if self.path:
            prepare_folder(self.path.parent)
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

    def save_if_due(self, scene: SceneMap, period_s: float) -> None:
        if self.path and self.unsaved and time.monotonic() - self._saved_s >= period_s:
            self._saved_s = time.monotonic()
            scene.save(self.path)
            self.unsaved = False

    def set_aside(self, scene: SceneMap) -> None:
        """The map that a reset or a load is about to replace at `map_path`."""
        if self.path and len(scene):
            scene.save(self.path.with_name(f"{self.path.stem}.previous.g3d"))
