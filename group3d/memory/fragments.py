"""The fragment memory: each mask with its label, score and cleaned depth samples, in its camera's frame."""

from __future__ import annotations

from collections.abc import Sequence

import cv2
import numpy as np
import torch

from group3d.config import Config
from group3d.geometry.camera import nearest_pixels
from group3d.geometry.mask_depth import crop_on_grid
from group3d.memory.append_only import AppendOnlyTensor, run_starts
from group3d.memory.keyframes import Keyframes
from group3d.memory.records import FragmentRecords
from group3d.types import Array, Mask

MIN_SAMPLES = 8
SMALL_SAMPLES = 450  # a small mask is never thinned below this
SAMPLES_PER_VOXEL = 1.4  # along each image axis


class Fragments:
    """Columns with one row for each fragment, and the pools on the device that they point into."""

    def __init__(self, config: Config, keyframes: Keyframes, device: torch.device) -> None:
        self._config, self._keyframes = config, keyframes
        self._table = AppendOnlyTensor(torch.int64, 8)
        self.score = AppendOnlyTensor(torch.float64)
        self.confidence = AppendOnlyTensor(torch.float64)
        """The mean over its samples; 1 for a sensor's depth."""
        self.samples = AppendOnlyTensor(torch.int16, 3, device=device)
        """Column, row and depth in millimetres."""
        self.mask_bits = AppendOnlyTensor(torch.uint8, device=device)
        """Images on the keyframe's depth grid, each bit of which is one fragment's mask."""
        self.renamed: list[int] = []
        """Fragments whose label changed since fusion last looked."""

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
    def first_seen_ns(self) -> Array:
        """Its keyframe's stamp, or that of an earlier sighting of its object that was dropped."""
        return self._table.array[:, 7]

    def add(self, keyframe: int, masks: Sequence[Mask], labels: Sequence[int], confidence: Array | None) -> None:
        """Store the masks of one keyframe. Those with too little depth leave no fragment.

        `confidence` is on the keyframe's depth grid. Without it, the keyframe's mean holds.
        """
        depth_mm = self._keyframes.depth_image(keyframe)
        voxel_px_mm = 1000 * self._config.voxel_size_m * self._keyframes.intrinsics.array[keyframe, 0, 0]
        grids = {shape: list(map(nearest_pixels, shape, depth_mm.shape)) for shape in {mask.shape for mask in masks}}
        planes = np.zeros((-(-len(masks) // 8), *depth_mm.shape), np.uint8)
        stamp_ns, overall = int(self._keyframes.stamp_ns.array[keyframe]), self._keyframes.confidence.array[keyframe]
        table: list[tuple[int, ...]] = []
        scores, clouds, start = [], [], len(self.samples)
        for mask, label in zip(masks, labels, strict=True):
            crop, window = crop_on_grid(mask, *grids[mask.shape])
            crop = crop.view(np.uint8)
            samples = self._sample(crop, depth_mm[window], voxel_px_mm)
            if samples is None:
                continue
            plane, bit = divmod(len(table), 8)
            planes[plane][window] |= crop * np.uint8(1 << bit)
            samples[0] += window[1].start
            samples[1] += window[0].start
            clouds.append(samples)
            scores.append(mask.score)
            address = len(self.mask_bits) + plane * depth_mm.size, bit
            table.append((keyframe, label, start, samples.shape[1], *address, 0, stamp_ns))
            start += samples.shape[1]
        if table:
            self.samples.extend(np.concatenate(clouds, 1).T)
            self.mask_bits.extend(planes[: plane + 1].ravel())
            self.score.extend(np.array(scores))
            means = [overall if confidence is None else confidence[v, u].mean() for u, v, _ in clouds]
            self.confidence.extend(np.array(means, float))
            self._table.extend(np.array(table))

    def rename(self, keyframe: int, old: tuple[int, float], new: tuple[int, float]) -> None:
        """Give the keyframe's fragment with this (label, score) another. Its mask may have left no fragment."""
        matches = (self.keyframe == keyframe) & (self.label == old[0]) & (self.score.array == old[1])
        for fragment in np.flatnonzero(matches)[:1].tolist():
            self.label[fragment], self.score.array[fragment] = new
            self.renamed.append(fragment)

    def records(self, kept: Array, keyframes_kept: Array) -> FragmentRecords:
        """These fragments, with their keyframes numbered by position in `keyframes_kept`."""
        offsets, first, plane = np.unique(self.mask_address[kept, 0], return_index=True, return_inverse=True)
        sizes = self._keyframes.layout.array[self.keyframe[kept[first]], 1:].prod(1)
        return FragmentRecords(
            keyframe=keyframes_kept.searchsorted(self.keyframe[kept]),
            label=self.label[kept],
            score=self.score.array[kept],
            confidence=self.confidence.array[kept],
            object_id=self.object_id[kept],
            first_seen_ns=self.first_seen_ns[kept],
            sample_count=self.sample_range[kept, 1],
            samples=self.samples.runs(*self.sample_range[kept].T),
            mask_address=np.c_[run_starts(sizes)[plane], self.mask_address[kept, 1]],
            mask_bits=self.mask_bits.runs(offsets, sizes),
        )

    def restore(self, records: FragmentRecords) -> None:
        """Fill an empty memory."""
        for column in ("score", "confidence", "samples", "mask_bits"):
            getattr(self, column).extend(getattr(records, column))
        where = np.c_[run_starts(records.sample_count), records.sample_count, records.mask_address]
        self._table.extend(np.c_[records.keyframe, records.label, where, records.object_id, records.first_seen_ns])

    def _sample(self, crop: Array, depth_mm: Array, voxel_px_mm: float) -> Array | None:
        """The mask's pixels that are off depth edges, as densely as the voxels need: 3 x N."""
        if not crop.size:
            return None
        if self._config.method == "paper":
            crop = cv2.erode(crop, np.ones((3, 3), np.uint8), borderValue=(0,))
        inside: Array = crop & (depth_mm > 0)
        if (count := cv2.countNonZero(inside)) < MIN_SAMPLES:
            return None
        mean_mm = cv2.mean(depth_mm, inside)[0]
        step = max(1, min(int(voxel_px_mm / SAMPLES_PER_VOXEL / mean_mm), int((count / SMALL_SAMPLES) ** 0.5)))
        rows, columns = np.nonzero(inside[::step, ::step].view(bool))
        samples = np.array([columns * step, rows * step, depth_mm[::step, ::step][rows, columns]], np.int16)
        if self._config.method == "paper" and len(rows):
            low, high = np.percentile(samples[2], (5, 95))
            samples = samples[:, (samples[2] >= low) & (samples[2] <= high)]
        return samples if samples.shape[1] >= MIN_SAMPLES else None
