"""An image with its masks and their labels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from group3d.geometry.camera import shrunk
from group3d.io.results import group_color
from group3d.types import Array, Mask

_LONG_SIDE = 960
_FONT, _FONT_SCALE = cv2.FONT_HERSHEY_SIMPLEX, 0.45


def overlay(rgb: Array, masks: Sequence[Mask], groups: Mapping[str, str]) -> Array:
    picture, badges = shrunk(rgb, _LONG_SIDE), []
    for mask in sorted(masks, key=lambda mask: -mask.crop.size):
        color = [255 * part for part in group_color(groups.get(mask.label, mask.label))]
        pixels = cv2.resize(mask.pixels.view(np.uint8), picture.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        inside = pixels.view(bool)
        picture[inside] = (picture[inside] + color) / 2
        cv2.drawContours(picture, cv2.findContours(pixels, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0], -1, color)
        if inside.any():
            badges.append((f"{mask.label[:30]} {mask.score:.2f}", cv2.boundingRect(pixels), color))
    for text, (left, top, _, _), color in badges:
        (width, height), below = cv2.getTextSize(text, _FONT, _FONT_SCALE, 1)
        left = max(0, min(left, picture.shape[1] - width - 4))
        cv2.rectangle(picture, (left, top), (left + width + 4, top + height + below + 2), color, cv2.FILLED)
        cv2.putText(picture, text, (left + 2, top + height + 1), _FONT, _FONT_SCALE, (255, 255, 255), 1, cv2.LINE_AA)
    return picture
