"""Models for the painted rooms of `rooms.py`. They stand behind the real protocols, to test what lies around them."""

import time

import cv2
import numpy as np
from rooms import COLORS, WALL
from scipy import ndimage

from group3d import Mask


def painted(rgb, name):
    """Plainly, or under the pattern of `textured.py`, which keeps a colour's hue."""
    if name not in COLORS:
        return np.zeros(rgb.shape[:2], bool)
    hue = rgb / rgb.max(2, keepdims=True).clip(1)
    return (rgb == COLORS[name]).all(2) | (np.abs(hue - (0.4 + 0.6 * np.sign(COLORS[name]))) < 0.1).all(2)


class PaintSegmenter:
    """Finds a name by its colour, and fails on an all-black image."""

    revisits_per_view = 2

    def __init__(self, delay_s=0.0):
        self.delay_s, self.opened = delay_s, 0

    def open(self, rgb):
        if not rgb.any():
            raise RuntimeError("CUDA out of memory")
        time.sleep(self.delay_s)
        self.opened += 1
        return PaintImage(rgb)


class PaintImage:
    def __init__(self, rgb):
        self.rgb = rgb

    def segment(self, names):
        masks = []
        for name in names:
            regions, count = ndimage.label(painted(self.rgb, name))
            masks += [Mask(name, 0.8, regions == i) for i in range(1, count + 1) if np.sum(regions == i) > 20]
        return masks


class ScriptedProposer:
    def __init__(self, answer):
        self.answer, self.asked = answer, []

    def propose(self, rgb, close_up):
        self.asked.append((rgb, close_up))
        return self.answer(rgb, close_up)


class PaintAppearance:
    """Sees a crop's colour within its mask. `hues` gives the colour that each name stands for."""

    name, logit_scale = "paint", 15.0

    def __init__(self, hues=COLORS):
        self.hues, self.embedded = hues, 0

    def embed_images(self, images, coverages):
        self.embedded += len(images)
        means = [
            np.average(cv2.resize(rgb, coverage.shape).reshape(-1, 3), 0, (coverage.ravel() / 255) ** 4 + 1e-9)
            for rgb, coverage in zip(images, coverages, strict=True)
        ]
        return np.array([self._vector(mean) for mean in means])

    def embed_names(self, names):
        hues = {"wall": WALL, **self.hues}
        return np.array([self._vector(hues[name]) if name in hues else np.zeros(8) for name in names])

    def _vector(self, color):
        return np.eye(8)[int(np.dot(np.greater(color, 125), (1, 2, 4)))]
