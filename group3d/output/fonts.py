"""A font that has a label's letters."""

from __future__ import annotations

from contextlib import suppress
from functools import lru_cache

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font


@lru_cache(1024)
def font_for(text: str) -> str | None:
    """The file of Matplotlib's own font, else of one of the system's. None if none can write the text."""
    if _can_write(default := font_manager.findfont("DejaVu Sans"), text):
        return default
    return next((path for path in sorted(font_manager.findSystemFonts()) if _can_write(path, text)), None)


def _can_write(path: str, text: str) -> bool:
    with suppress(OSError, RuntimeError):
        font = FT2Font(path)
        return font.scalable and all(font.get_char_index(ord(letter)) for letter in text)
    return False
