"""One spelling for each category name."""

import re
import unicodedata
from functools import lru_cache

# Plural in form, one thing in meaning.
_INVARIANT = frozenset(
    "binoculars blinds clothes earphones eyeglasses goggles headphones jeans pants pliers scissors series shorts "
    "stairs sunglasses tongs trousers tweezers canvas atlas christmas gas lens thermos chassis tennis trellis "
    "iris electronics cosmetics".split()
)
_IRREGULAR = {
    "people": "person", "children": "child", "men": "man", "women": "woman", "mice": "mouse", "feet": "foot",
    "teeth": "tooth", "geese": "goose", "cacti": "cactus", "cactuses": "cactus", "buses": "bus", "lenses": "lens",
    "canvases": "canvas", "thermoses": "thermos", "tomatoes": "tomato", "potatoes": "potato", "mangoes": "mango",
    "cookies": "cookie", "hoodies": "hoodie", "movies": "movie", "brownies": "brownie", "neckties": "necktie",
    "smoothies": "smoothie", "plushies": "plushie", "beanies": "beanie", "menus": "menu", "cpus": "cpu",
    "niches": "niche",
}  # fmt: skip
_EYEGLASSES = re.compile(r"(?!.*\b(drinking|wine|beer|water|shot|champagne|cocktail) glasses)((?!of )\S+ )*glasses")
_ENDINGS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"(ss|us|'s)$", r"\1"),
        (r"(shel|lea|loa|hal|scar|cal|wol)ves$", r"\1f"),
        (r"knives$", "knife"),
        (r"(..[^aeiou])ies$", r"\1y"),
        (r"(ss|sh|ch|[oie]x|zz)es$", r"\1"),
        (r"(?<=[a-z]{2})s$", ""),
    ]
]


def _singular(word: str) -> str:
    if word in _INVARIANT or word in _IRREGULAR:
        return _IRREGULAR.get(word, word)
    for pattern, replacement in _ENDINGS:
        if pattern.search(word):
            return pattern.sub(replacement, word)
    return word


@lru_cache(maxsize=8192)
def normalize_label(text: str) -> str:
    """Lower case, single spaces, no control characters, singular: `Trash_cans` becomes `trash can`."""
    text = unicodedata.normalize("NFC", text.lower()).replace("_", " ").replace("\u2019", "'")
    words = "".join(c if c.isprintable() else " " for c in text).split()
    if words and not _EYEGLASSES.fullmatch(" ".join(words)):
        head = words.index("of", 1) - 1 if "of" in words[1:] else -1  # "chests of drawers"
        words[head] = _singular(words[head])
    return " ".join(words)
