"""Scoring boxes against the truth, and the paper's benchmarks."""

from group3d.evaluation.scoring import BROADER, METRICS, Box, Boxes, box_iou, evaluate, mean_ap, read_boxes

__all__ = ["BROADER", "METRICS", "Box", "Boxes", "box_iou", "evaluate", "mean_ap", "read_boxes"]
