"""Open-vocabulary 3D object mapping from camera images."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from group3d.config import Config
    from group3d.depth.reconstructor import reconstruct
    from group3d.detector import Detector
    from group3d.errors import Group3DError
    from group3d.models.sentences import SentenceEncoder
    from group3d.recordings.formats import read_views
    from group3d.recordings.masks import read_masks
    from group3d.scene_map import SceneMap
    from group3d.types import Mask, SceneObject, View

__all__ = [
    "Config",
    "Detector",
    "Group3DError",
    "Mask",
    "SceneMap",
    "SceneObject",
    "SentenceEncoder",
    "View",
    "read_masks",
    "read_views",
    "reconstruct",
]

# By default torch's threads wait for each other by spinning, which is many times slower when a SLAM has some of the
# cores. This counts only if torch is not imported yet.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")

_MODULES = {
    "Config": "config",
    "Detector": "detector",
    "Group3DError": "errors",
    "Mask": "types",
    "SceneMap": "scene_map",
    "SceneObject": "types",
    "SentenceEncoder": "models.sentences",
    "View": "types",
    "read_masks": "recordings.masks",
    "read_views": "recordings.formats",
    "reconstruct": "depth.reconstructor",
}


def __getattr__(name: str) -> Any:
    # Deferred, so that `group3d --help` does not wait for torch.
    if name not in _MODULES:
        raise AttributeError(f"module 'group3d' has no attribute {name!r}")
    return getattr(import_module(f"group3d.{_MODULES[name]}"), name)
