"""Scoring boxes against the truth, and the paper's benchmarks."""

from group3d.evaluation.scoring import (
    BROADER,
    METRICS,
    Box,
    Boxes,
    box_iou,
    evaluate,
    list_scores,
    mean_ap,
    read_boxes,
    read_lists,
)

__all__ = [
    "BROADER",
    "METRICS",
    "Box",
    "Boxes",
    "box_iou",
    "evaluate",
    "list_scores",
    "mean_ap",
    "read_boxes",
    "read_lists",
]
