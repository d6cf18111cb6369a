"""Grounded SAM 2: a text-prompted box finder, and SAM 2 for the mask in each box."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import box_iou, nms
from transformers import Sam2Config, Sam2Model
from transformers.image_utils import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

from group3d.geometry.camera import shrunk
from group3d.jpeg import decoded, encoded
from group3d.models.loading import Runtime, pretrained
from group3d.types import Array, Mask

SAM_PIXELS = 448  # a fifth of the training area, and its attention windows tile this size with no padding
SAME_BOX_IOU = 0.6
MAX_BOXES = 40
REST_SCORES = 4 / 3  # of the threshold, as the best of a thousand names scores higher by chance
_CPU_BOXES = 6  # each takes 15 MB in the decoder, and more at once are no faster
_KEPT_SIDE = 800  # enough for SAM, and many frames are kept


class Boxes(Protocol):
    def find(self, names: Sequence[str]) -> tuple[Tensor, Tensor]:
        """Boxes (N x 4, corners as shares of the image) and their scores (N x names)."""


class BoxFinder(Protocol):
    min_score: float
    revisits_per_view: int

    def open(self, rgb: Array) -> Boxes: ...


def to_pixels(logits: Tensor, shape: tuple[int, ...]) -> Array:
    """Mask logits (N x h x w) as masks of the image's size."""
    return (functional.interpolate(logits[None].float(), shape[:2], mode="bilinear")[0] > 0).cpu().numpy()


class Sam2:
    def __init__(self, name: str, runtime: Runtime) -> None:
        config = pretrained(Sam2Config, name)
        config.prompt_encoder_config.image_size = SAM_PIXELS
        config.vision_config.backbone_feature_sizes = [[SAM_PIXELS // stride] * 2 for stride in (4, 8, 16)]
        self._runtime, self._model = runtime, runtime.model(Sam2Model, name, config=config)
        runtime.settle(self._model)
        self._latest: tuple[Array, list[Tensor]] | None = None

    def _encode(self, rgb: Array) -> list[Tensor]:
        """The latest image's encoding is kept, as the proposer's names for it come right after the first masks."""
        if self._latest is None or self._latest[0] is not rgb:
            pixels = self._runtime.pixels(rgb, (SAM_PIXELS, SAM_PIXELS), IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)
            self._latest = rgb, self._model.get_image_embeddings(pixels)
        return self._latest[1]

    @torch.inference_mode()
    def masks(self, rgb: Array, boxes: Tensor) -> Array:
        batch = _CPU_BOXES if self._runtime.device.type == "cpu" else MAX_BOXES
        return np.concatenate([self._decode(rgb, some) for some in boxes.split(batch)])

    def _decode(self, rgb: Array, boxes: Tensor) -> Array:
        prompts = (boxes[None] * SAM_PIXELS).to(self._runtime.device)
        output = self._model(image_embeddings=self._encode(rgb), input_boxes=prompts, multimask_output=False)
        logits = output.pred_masks[0, :, 0]
        # Speckle far outside the box would be lifted onto other objects.
        place = (torch.arange(logits.shape[-1], device=logits.device) + 0.5) * (SAM_PIXELS / logits.shape[-1])
        low, high = prompts[0, :, :2, None] - 8, prompts[0, :, 2:, None] + 8
        columns, rows = ((place > low) & (place < high)).unbind(1)
        return to_pixels(logits.masked_fill(~(rows[:, :, None] & columns[:, None]), -8), rgb.shape)


class GroundedSam:
    def __init__(self, finder: BoxFinder, sam: Sam2, min_score: float) -> None:
        self.finder, self.sam, self.min_score = finder, sam, min_score or finder.min_score
        self.revisits_per_view = finder.revisits_per_view
        self._latest: GroundedImage | None = None

    def open(self, rgb: Array) -> GroundedImage:
        if self._latest:
            self._latest.compress()
        self._latest = GroundedImage(self, rgb)
        return self._latest


class GroundedImage:
    """Each box goes to the name that fits it best so far."""

    def __init__(self, segmenter: GroundedSam, rgb: Array) -> None:
        self._segmenter, self._candidates = segmenter, segmenter.finder.open(rgb)
        self._image: Array | bytes = shrunk(rgb, _KEPT_SIDE)
        self._boxes, self._masks = torch.zeros((0, 4)), list[Mask]()

    def compress(self) -> None:
        """Most images are never asked again."""
        if not isinstance(self._image, bytes):
            self._image = encoded(self._image)

    @torch.inference_mode()
    def segment(self, names: Sequence[str]) -> list[Mask]:
        table, renamed = self._best_boxes(names, self._segmenter.min_score), []
        overlaps = box_iou(table[:, :4], self._boxes)
        is_known = (overlaps > SAME_BOX_IOU).any(1)
        for row, own_overlaps in zip(table[is_known], overlaps[is_known], strict=True):
            if row[4] > (earlier := self._masks[index := int(own_overlaps.argmax())]).score:
                self._masks[index] = Mask(names[int(row[5])], float(row[4]), earlier.pixels, earlier)
                renamed.append(self._masks[index])
        return renamed + self._new_masks(table[~is_known], names)

    @torch.inference_mode()
    def segment_rest(self, names: Sequence[str]) -> list[Mask]:
        table = self._best_boxes(names, min(1, REST_SCORES * self._segmenter.min_score))
        return self._new_masks(table[~(box_iou(table[:, :4], self._boxes) > SAME_BOX_IOU).any(1)], names)

    def _best_boxes(self, names: Sequence[str], min_score: float) -> Tensor:
        """Rows of a box, its score and the index of its name."""
        boxes, scores = self._candidates.find(names)
        table = torch.cat([boxes, *(part[:, None].float() for part in scores.max(1))], 1).cpu()
        table = table[table[:, 4] >= min_score]
        return table[nms(table[:, :4], table[:, 4], SAME_BOX_IOU)[:MAX_BOXES]]

    def _new_masks(self, table: Tensor, names: Sequence[str]) -> list[Mask]:
        if not len(table):
            return []
        rgb = decoded(self._image) if isinstance(self._image, bytes) else self._image
        pixels = self._segmenter.sam.masks(rgb, table[:, :4])
        masks = [Mask(names[int(row[5])], row[4], mask) for row, mask in zip(table.tolist(), pixels, strict=True)]
        self._boxes, self._masks = torch.cat([self._boxes, table[:, :4]]), self._masks + masks
        return masks
