"""Scene folders in the layout of ScanNet's export."""

from __future__ import annotations

import logging
import re
import warnings
from collections.abc import Collection, Iterator
from functools import partial
from os import PathLike
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from group3d.config import Config
from group3d.errors import InputError, ViewError, first_line
from group3d.geometry.camera import MAX_PIXELS, check_intrinsics, resized_intrinsics
from group3d.geometry.transforms import check_rigid
from group3d.types import Array, Shot, View

SAMPLE = Path(__file__).parents[1] / "sample" / "studio"
_LAYOUT = "a scene has color/, depth/, pose/ and intrinsic/intrinsic_color.txt"
logger = logging.getLogger(__name__)


def _files(folder: Path, *suffixes: str) -> dict[str, Path]:
    """By stem, in natural order."""
    paths = [p for p in folder.glob("[!.]*") if p.suffix.lower() in suffixes]
    if not paths:
        raise InputError(f"{folder} has no {' or '.join(suffixes)} files; {_LAYOUT}")
    paths.sort(key=lambda p: [int(s) if i % 2 else s for i, s in enumerate(re.split(r"([0-9]+)", p.name))])
    return {path.stem: path for path in paths}


def _read_matrix(path: Path) -> Array:
    try:
        numbers = np.array(path.read_text("utf-8-sig").replace(", ", " ").split(), float)
    except (OSError, ValueError) as error:
        raise ViewError(
            f"cannot read {path}: {first_line(error)}; write a matrix with spaces between numbers"
        ) from None
    if len(numbers) not in (9, 12, 16):
        raise ViewError(f"{path} holds {len(numbers)} numbers; write a 4 x 4 matrix")
    matrix = numbers.reshape(-1, 3 if len(numbers) == 9 else 4)
    return np.vstack([matrix, (0, 0, 0, 1)]) if len(numbers) == 12 else matrix


def _read_image(path: Path, mode: str | None = None) -> Array:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            with Image.open(path, formats=["JPEG", "PNG"]) as image:
                if image.width * image.height > MAX_PIXELS:
                    raise ValueError(f"it has over {MAX_PIXELS // 10**6} megapixels")
                return np.array(image.convert(mode) if mode else image)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise ViewError(f"cannot read {path}: {first_line(error)}; replace or remove it") from None


class SceneFolder:
    """The views of a folder, read on demand. `sample` names the embedded scene."""

    def __init__(self, path: str | PathLike[str], config: Config | None = None) -> None:
        config = config or Config()
        self.path = SAMPLE if str(path) == "sample" else Path(path)
        if not self.path.is_dir():
            raise InputError(f"there is no folder {self.path}; give a scene folder, or 'sample' for the embedded one")
        self._colors = _files(self.path / "color", ".jpg", ".jpeg", ".png")
        has_depth = config.depth in ("auto", "sensor") and (self.path / "depth").is_dir()
        has_poses = config.pose_source != "none" and (self.path / "pose").is_dir()
        self._depths = _files(self.path / "depth", ".png") if has_depth else {}
        self._poses = _files(self.path / "pose", ".txt") if has_poses else {}
        self._order = {name: index for index, name in enumerate(self._colors)}
        self._intrinsics = _read_matrix(self.path / "intrinsic" / "intrinsic_color.txt")[:3, :3]
        depth_file = self.path / "intrinsic" / "intrinsic_depth.txt"
        self._depth_intrinsics = _read_matrix(depth_file)[:3, :3] if has_depth and depth_file.exists() else None
        self.title = self.path.resolve().name
        self.count: int | None = len(self._colors)

    @staticmethod
    def matches(path: Path) -> bool:
        return str(path) == "sample" or (path / "color").is_dir()

    @property
    def names(self) -> list[str]:
        return list(self._colors)

    def shots(self, only: Collection[str] | None = None) -> Iterator[Shot]:
        for name, stamp_ns in self._order.items():
            wanted = only is None or name in only
            if not wanted and self._depths and self._poses:
                continue
            try:
                pose, role = self._pose(name), "keyframe" if wanted else "support"
                yield Shot(name, stamp_ns, pose, bool(self._depths), partial(self.read, name), role)
            except ViewError as error:
                if wanted:
                    yield Shot.unusable(name, str(error))

    def _file(self, kind: str, files: dict[str, Path], name: str) -> Path:
        if name not in files:
            raise ViewError(f"{self.path / kind} has no file named {name}; add it")
        return files[name]

    def _pose(self, name: str) -> Array | None:
        return check_rigid(_read_matrix(self._file("pose", self._poses, name))) if self._poses else None

    def read(self, name: str) -> View:
        """One view, or ViewError."""
        rgb, depth_m = _read_image(self._file("color", self._colors, name), "RGB"), None
        check_intrinsics(self._intrinsics, rgb.shape)
        if self._depths:
            depth_mm = _read_image(self._file("depth", self._depths, name))
            if depth_mm.ndim != 2 or depth_mm.itemsize < 2:
                raise ViewError(f"{self._depths[name]} is not a 16-bit grey image; save depth as 16-bit millimetres")
            depth_m = self._aligned(depth_mm, rgb.shape).astype(np.float32) / 1000
            depth_m[depth_m == 0] = np.nan
        return View(name, self._order[name], rgb, depth_m, self._intrinsics.copy(), self._pose(name))

    def _aligned(self, depth_mm: Array, rgb_shape: tuple[int, ...]) -> Array:
        """The depth over exactly the colour image's field of view."""
        given, wanted = self._depth_intrinsics, resized_intrinsics(self._intrinsics, rgb_shape, depth_mm.shape)
        # A copy of the colour matrix says that the depth is aligned, whatever its resolution.
        if given is None or np.abs(given - wanted).max() < 0.5 or np.array_equal(given, self._intrinsics):
            return depth_mm
        check_intrinsics(given, depth_mm.shape)
        warp = (wanted @ np.linalg.inv(given))[:2]
        return cv2.warpAffine(depth_mm.astype(np.float32), warp, depth_mm.shape[::-1], flags=cv2.INTER_NEAREST)


def read_views(source: str | PathLike[str]) -> Iterator[View]:
    """The views of a scene folder in natural order. An unusable view is skipped with a warning in the log."""
    folder = SceneFolder(source)

    def views() -> Iterator[View]:
        for name in folder.names:
            try:
                yield folder.read(name)
            except ViewError as error:
                logger.warning("skipped view %s: %s", name, error)

    return views()
