"""Precision and recall of the table and text embeddings, on pairs that the table does not hold.

python bench/grouping.py [tuning|test]
"""

import re
import sys
from pathlib import Path

from group3d import Config
from group3d.labels import normalize_label
from group3d.models.loading import Runtime
from group3d.models.owl import Owl
from group3d.vocabulary.grouper import TableGrouper
from group3d.vocabulary.words import CONCEPTS


def read_pairs(part: str) -> list[tuple[str, str, bool]]:
    text = Path(__file__).with_name("pairs.txt").read_text().split(f"\n[{part}]\n")[1].split("[")[0]
    pairs = [
        (normalize_label(a), normalize_label(b), sign == "=")
        for a, sign, b in re.findall(r"([^;\n]+) ([=!]) ([^;\n]+)", text)
    ]
    return [(a, b, same) for a, b, same in pairs if a not in CONCEPTS or b not in CONCEPTS]


def measure(part: str, owl: Owl) -> tuple[int, float, float]:
    """All names are grouped at once, as one vocabulary."""
    pairs = read_pairs(part)
    names = list(dict.fromkeys(name for pair in pairs for name in pair[:2]))
    groups = TableGrouper(lambda names: owl.embed(names).cpu().numpy()).group(names)
    joined = [same for a, b, same in pairs if any(a in group and b in group for group in groups)]
    return len(pairs), sum(joined) / len(joined), sum(joined) / sum(same for *_, same in pairs)


if __name__ == "__main__":
    config = Config()
    count, precision, recall = measure((sys.argv[1:] or ["test"])[0], Owl(config.text_model, Runtime.of(config)))
    print(f"{count} pairs: precision {precision:.2f}, recall {recall:.2f}")
