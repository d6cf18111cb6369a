"""The scans of a downloaded data set, each with its views and the truth from its own files."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, TypeAdapter

from group3d.config import Config
from group3d.errors import InputError, ViewError
from group3d.evaluation.scoring import Box
from group3d.geometry.transforms import check_rigid
from group3d.output.ply import read_vertices
from group3d.recordings import parsing
from group3d.recordings.arkit import ArkitFolder
from group3d.recordings.documents import read_json
from group3d.recordings.folder import SceneFolder
from group3d.recordings.indexed import IndexedRecording
from group3d.recordings.scannet import SensFile
from group3d.types import Array, Vector3


class _Segments(BaseModel):
    segIndices: list[int]


class _Group(BaseModel):
    label: str
    segments: list[int]


class _Aggregation(BaseModel):
    segGroups: list[_Group]


class _Oriented(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    centroid: Vector3
    axesLengths: Vector3
    normalizedAxes: tuple[float, float, float, float, float, float, float, float, float]


class _Shapes(BaseModel):
    obbAligned: _Oriented


class _Annotated(BaseModel):
    label: str
    segments: _Shapes


class _Annotation(BaseModel):
    data: list[_Annotated] = []
    skipped: bool = False


def _box(label: str, points_m: Array, **oriented: Any) -> Box:
    return Box(label=label, min=points_m.min(0).tolist(), max=points_m.max(0).tolist(), **oriented)


@dataclass(frozen=True)
class ScanNetScan:
    path: Path

    def _file(self, ending: str) -> Path:
        return self.path / f"{self.path.name}{ending}"

    def recording(self, config: Config) -> IndexedRecording:
        if not self._file(".sens").exists() and SceneFolder.matches(self.path):
            return SceneFolder(self.path, config)
        if (stream := SensFile(self._file(".sens"), config)).damage:
            raise InputError(stream.damage)
        return stream

    def truth_T_world(self) -> Array:
        """The scan's axis alignment, which makes its walls parallel to x and y."""
        fields = parsing.read_entries(path := self._file(".txt")).get("axisAlignment", [])
        try:
            return check_rigid(parsing.as_pose(parsing.numbers(fields, path), path))
        except ViewError:
            raise InputError(
                f"{path} gives no axisAlignment, as every scan with truth does; download it again"
            ) from None

    def truth(self) -> list[Box] | None:
        """The extent of each instance's vertices."""
        truth_T_world, mesh = self.truth_T_world(), self._file("_vh_clean_2.ply")
        points_m = read_vertices(mesh) @ truth_T_world[:3, :3].T + truth_T_world[:3, 3]
        segments_file = self._file("_vh_clean_2.0.010000.segs.json")
        segments = np.array(read_json(segments_file, TypeAdapter(_Segments), "ScanNet's segments").segIndices)
        if len(segments) != len(points_m):
            raise InputError(
                f"{segments_file} does not fit the {len(points_m)} vertices of {mesh}; download both again"
            )
        groups = read_json(self._file(".aggregation.json"), TypeAdapter(_Aggregation), "ScanNet's instances").segGroups
        owner = np.full(len(segments), -1)
        for index, group in enumerate(groups):  # some scans list an instance twice, and the later one holds
            owner[np.isin(segments, group.segments)] = index
        return [_box(groups[index].label, points_m[owner == index]) for index in np.unique(owner[owner >= 0])]


@dataclass(frozen=True)
class ArkitScan:
    path: Path

    def recording(self, config: Config) -> IndexedRecording:
        return ArkitFolder(self.path, config)

    def truth_T_world(self) -> Array:
        return np.eye(4)

    def truth(self) -> list[Box] | None:
        """None if the annotators skipped the scan."""
        path = self.path / f"{self.path.name}_3dod_annotation.json"
        annotation = read_json(path, TypeAdapter(_Annotation), "ARKitScenes' annotation")
        return None if annotation.skipped or not annotation.data else list(map(self._upright, annotation.data))

    @staticmethod
    def _upright(item: _Annotated) -> Box:
        box = item.segments.obbAligned
        axes, lengths_m = np.reshape(box.normalizedAxes, (3, 3)), np.array(box.axesLengths)
        corners_m = np.array(list(product((-0.5, 0.5), repeat=3))) * lengths_m @ axes + box.centroid
        order = np.roll(range(3), 2 - np.abs(axes[:, 2]).argmax())  # the vertical axis last
        yaw = float(np.arctan2(axes[order[0], 1], axes[order[0], 0]))
        label = re.sub("[-/]", " ", item.label)
        return _box(label, corners_m, center=box.centroid, size=lengths_m[order].tolist(), yaw=yaw)


Scan = ScanNetScan | ArkitScan
_SCANS: dict[str, tuple[type[Scan], str, tuple[str, ...]]] = {
    "scannet": (ScanNetScan, r"scene\d+_\d+", ("scans", ".")),
    "arkitscenes": (ArkitScan, r"\d+", ("3dod/Validation", "raw/Validation", "Validation", ".")),
}


def _listed(path: Path) -> Iterator[str]:
    """ScanNet's split has a name on each line. Apple's has video_id, visit_id and fold."""
    for row in map(parsing.split_fields, parsing.read_text(path).splitlines()):
        if row and not row[0].startswith(("#", "video_id")) and "Training" not in row:
            yield row[0]


def find_scans(data_set: str, root: Path, list_file: Path | None) -> list[Scan]:
    """Those that the file lists, whether they are there or not; without it, all."""
    kind, pattern, places = _SCANS[data_set]
    for folder in (root / place for place in places):
        if names := [path.name for path in parsing.listing(folder) if re.fullmatch(pattern, path.name)]:
            break
    else:
        raise InputError(f"{root} holds no scan of {data_set}; give the folder that has {places[0]}/ in it")
    if list_file:
        names = sorted(set(_listed(list_file)))
        if odd := [name for name in names or [""] if not re.fullmatch(pattern, name)]:
            raise InputError(
                f"{list_file} lists {odd[0][:60]!r}, which is no scan of {data_set}; name one on each line"
            )
    return [kind(folder / name) for name in names]
