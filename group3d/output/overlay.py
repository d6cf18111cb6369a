"""An image with its masks and their labels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from group3d.geometry.camera import shrunk
from group3d.output.fonts import font_for
from group3d.output.results import group_color
from group3d.types import Array, Mask

_LONG_SIDE = 960
_FONT_PX = 12


def overlay(rgb: Array, masks: Sequence[Mask], groups: Mapping[str, str]) -> Array:
    canvas, badges = shrunk(rgb, _LONG_SIDE), []
    for mask in sorted(masks, key=lambda mask: -mask.crop.size):
        color = [255 * part for part in group_color(groups.get(mask.label, mask.label))]
        pixels = cv2.resize(mask.pixels.view(np.uint8), canvas.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        inside = pixels.view(bool)
        canvas[inside] = (canvas[inside] + color) / 2
        cv2.drawContours(canvas, cv2.findContours(pixels, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0], -1, color)
        if inside.any():
            badges.append((mask, cv2.boundingRect(pixels)[:2], tuple(map(round, color))))
    image = Image.fromarray(canvas)
    for badge in badges:
        _draw_badge(image, *badge)
    return np.asarray(image)


def _draw_badge(image: Image.Image, mask: Mask, corner: Sequence[int], color: tuple[int, ...]) -> None:
    text = f"{mask.label[:30]} {mask.score:.2f}"
    text = text if font_for(text) else f"{mask.score:.2f}"
    draw, font = ImageDraw.Draw(image), ImageFont.truetype(font_for(text) or "", _FONT_PX)
    width = draw.textlength(text, font) + 4
    left, top = max(0, min(corner[0], image.width - width)), corner[1]
    draw.rectangle((left, top, left + width, top + _FONT_PX + 3), color)
    draw.text((left + 2, top), text, "white", font)
