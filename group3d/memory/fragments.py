"""The fragment memory: each mask with its label, score and cleaned depth samples, in its camera's frame."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import groupby

import cv2
import numpy as np
import torch

from group3d.config import Config
from group3d.geometry.camera import nearest_pixels
from group3d.geometry.mask_depth import crop_on_grid
from group3d.memory.append_only import AppendOnlyTensor
from group3d.memory.keyframes import Keyframes
from group3d.memory.records import FragmentRecord
from group3d.types import Array, Mask

MIN_SAMPLES = 8
SMALL_SAMPLES = 450  # a small mask is never thinned below this
SAMPLES_PER_VOXEL = 1.4  # along each image axis
BULK_RANK = 0.4  # masks leak more onto what is behind than onto what is in front
REACH_PER_DIAGONAL = 0.5
REACH_MM = 50
Sampler = Callable[[Array, Array, float], Array | None]


class Fragments:
    """Columns with one row for each fragment, and the pools on the device that they point into."""

    def __init__(self, config: Config, keyframes: Keyframes, device: torch.device) -> None:
        self._config, self._keyframes = config, keyframes
        self._table = AppendOnlyTensor(torch.int64, 13)
        """The columns below, and its mask's top, left, height and width."""
        self.next_id = 0
        self.score = AppendOnlyTensor(torch.float64)
        self.confidence = AppendOnlyTensor(torch.float64)
        """The mean over its samples; 1 for a sensor's depth."""
        self.samples = AppendOnlyTensor(torch.int16, 3, device=device)
        """Column, row and depth in millimetres."""
        self.mask_bits = AppendOnlyTensor(torch.uint8, device=device)
        """Images on the keyframe's depth grid, each bit of which is one fragment's mask."""
        self.best_score: dict[int, float] = {}
        """Of each keyframe that has a fragment."""
        self._renamed: list[int] = []
        """Fragments whose label, or whose keyframe's best score, changed since fusion last looked."""

    def __len__(self) -> int:
        return len(self._table)

    @property
    def keyframe(self) -> Array:
        return self._table.array[:, 0]

    @property
    def label(self) -> Array:
        return self._table.array[:, 1]

    @property
    def sample_range(self) -> Array:
        """Start and count in `samples`."""
        return self._table.array[:, 2:4]

    @property
    def mask_address(self) -> Array:
        """Offset in `mask_bits`, and bit."""
        return self._table.array[:, 4:6]

    @property
    def object_id(self) -> Array:
        """The id of the object that it was last part of, or 0. So ids outlast all that is derived."""
        return self._table.array[:, 6]

    @property
    def id(self) -> Array:
        """Ascending. Unlike its index, a fragment's id stays when others are dropped."""
        return self._table.array[:, 8]

    @property
    def first_seen_ns(self) -> Array:
        """Its keyframe's stamp, or that of an earlier sighting of its object that was dropped."""
        return self._table.array[:, 7]

    def mask_windows(self, fragments: Array) -> Array:
        """N x 2 x 2: the low and high corner of each mask, on its keyframe's depth grid."""
        return self._table.array[fragments, 9:].reshape(-1, 2, 2).cumsum(1)

    def add(
        self, keyframe: int, masks: Sequence[Mask], labels: Sequence[int], confidence: Array | None, sample: Sampler
    ) -> dict[Mask, int]:
        """Store the masks of one keyframe, and return their fragments' ids. Those with too little depth have none.

        `confidence` is on the keyframe's depth grid. Without it, the keyframe's mean holds.
        """
        seen_in, records = self._keyframes.record(keyframe), list[FragmentRecord]()
        depth_mm, voxel_px_mm = seen_in.depth_mm, 1000 * self._config.voxel_size_m * seen_in.intrinsics[0, 0]
        ids: dict[Mask, int] = {}
        grids = {shape: list(map(nearest_pixels, shape, depth_mm.shape)) for shape in {mask.shape for mask in masks}}
        for mask, label in zip(masks, labels, strict=True):
            crop, (rows, columns) = crop_on_grid(mask, *grids[mask.shape])
            crop = crop.view(np.uint8)
            samples = sample(crop, depth_mm[rows, columns], voxel_px_mm) if crop.size else None
            if samples is None:
                continue
            samples[0] += columns.start
            samples[1] += rows.start
            mean = seen_in.confidence if confidence is None else float(confidence[samples[1], samples[0]].mean())
            head = self.next_id + len(records), seen_in.id, label, mask.score, mean, 0, seen_in.stamp_ns
            records.append(FragmentRecord(*head, rows.start, columns.start, crop, samples.T))
            ids[mask] = records[-1].id
        if records:
            self._append(keyframe, records)
        return ids

    def extend(self, records: Iterable[FragmentRecord]) -> None:
        """Of keyframes that are in the memory."""
        for keyframe_id, own in groupby(records, lambda record: record.keyframe_id):
            self._append(int(self._keyframes.id.array.searchsorted(keyframe_id)), list(own))

    def _append(self, keyframe: int, records: list[FragmentRecord]) -> None:
        _, height, width = self._keyframes.layout.array[keyframe].tolist()
        planes, table, start = np.zeros((-(-len(records) // 8), height, width), np.uint8), [], len(self.samples)
        for index, record in enumerate(records):
            (plane, bit), (rows, columns) = divmod(index, 8), record.mask.shape
            window = planes[plane, record.top : record.top + rows, record.left : record.left + columns]
            window |= record.mask * np.uint8(1 << bit)
            pools = start, len(record.samples), len(self.mask_bits) + plane * height * width, bit
            place = record.top, record.left, rows, columns
            table.append((keyframe, record.label, *pools, record.object_id, record.first_seen_ns, record.id, *place))
            start += len(record.samples)
        self.samples.extend(np.concatenate([record.samples for record in records]))
        self.mask_bits.extend(planes.ravel())
        self.score.extend(np.array([record.score for record in records]))
        self.confidence.extend(np.array([record.confidence for record in records]))
        self._table.extend(np.array(table))
        self.next_id = max(self.next_id, records[-1].id + 1)
        if keyframe in self.best_score:
            self._renew_best_score(keyframe)
        else:
            self.best_score[keyframe] = max(record.score for record in records)

    def _renew_best_score(self, keyframe: int) -> None:
        own = np.flatnonzero(self.keyframe == keyframe)
        if (best := float(self.score.array[own].max())) != self.best_score[keyframe]:
            self.best_score[keyframe] = best
            self._renamed += own.tolist()

    def rename(self, keyframe: int, old: tuple[int, float], new: tuple[int, float]) -> None:
        """Give the keyframe's fragment with this (label, score) another. Its mask may have left no fragment."""
        matches = (self.keyframe == keyframe) & (self.label == old[0]) & (self.score.array == old[1])
        for fragment in np.flatnonzero(matches)[:1].tolist():
            self.label[fragment], self.score.array[fragment] = new
            self._renamed.append(fragment)
            self._renew_best_score(keyframe)

    def take_renamed(self) -> Array:
        renamed, self._renamed = self._renamed, []
        return np.array(renamed, int)

    def record(self, fragment: int) -> FragmentRecord:
        keyframe, label, start, count, offset, bit, object_id, first_seen_ns, own_id, top, left, rows, columns = (
            self._table.array[fragment].tolist()
        )
        width = int(self._keyframes.layout.array[keyframe, 2])
        bits = self.mask_bits.rows(offset + top * width, rows * width).reshape(rows, width)[:, left : left + columns]
        keyframe_id = int(self._keyframes.id.array[keyframe])
        scores = float(self.score.array[fragment]), float(self.confidence.array[fragment])
        head = own_id, keyframe_id, label, *scores, object_id, first_seen_ns
        return FragmentRecord(*head, top, left, (bits >> bit) & 1, self.samples.rows(start, count))

    def mutable_state(self) -> Array:
        """A row for each fragment: its id, and all that can change of it."""
        score = self.score.array.view(np.int64)
        return np.stack([self.id, self.label, self.object_id, self.first_seen_ns, score]).T


def sample_depth(mask: Array, depth_mm: Array, voxel_px_mm: float) -> Array | None:
    """The mask's pixels that are off depth edges, as densely as the voxels need: 3 x N."""
    inside: Array = mask & (depth_mm > 0)
    if (count := cv2.countNonZero(inside)) < MIN_SAMPLES:
        return None
    mean_mm = cv2.mean(depth_mm, inside)[0]
    step = max(1, min(int(voxel_px_mm / SAMPLES_PER_VOXEL / mean_mm), int((count / SMALL_SAMPLES) ** 0.5)))
    rows, columns = np.nonzero(inside[::step, ::step].view(bool))
    samples = np.array([columns * step, rows * step, depth_mm[::step, ::step][rows, columns]], np.int16)
    return samples if samples.shape[1] >= MIN_SAMPLES else None


def without_smears(samples: Array, diagonal_rad: float) -> Array | None:
    """Drops what shows through the gaps of a thin thing: an object is about as deep as it looks wide."""
    depth_mm, rank = samples[2], int(BULK_RANK * samples.shape[1])
    bulk_mm = float(np.partition(depth_mm, rank)[rank])
    samples = samples[:, np.abs(depth_mm - bulk_mm) < REACH_PER_DIAGONAL * diagonal_rad * bulk_mm + REACH_MM]
    return samples if samples.shape[1] >= MIN_SAMPLES else None
