"""Precision and recall of groupers, on pairs that the word list does not hold.

python bench/grouping.py [tuning|test] [--lists N] [--set server_url=URL --set server_model=NAME]

The pairs are dealt into lists of about 40 names, as a room has. With a server, its LLM groups them too.
"""

import argparse
import re
import time
from pathlib import Path

from group3d.cli.settings import gather_config
from group3d.errors import ModelError
from group3d.labels import normalize_label
from group3d.models.llm import LlmGrouper
from group3d.models.loading import Runtime
from group3d.models.owl import Owl
from group3d.models.protocols import Grouper
from group3d.models.server_chat import ServerChat
from group3d.vocabulary.grouper import TableGrouper
from group3d.vocabulary.words import CONCEPTS

Pair = tuple[str, str, bool]
PAIRS_PER_LIST = 20


def read_pairs(part: str) -> list[Pair]:
    text = Path(__file__).with_name("pairs.txt").read_text().split(f"\n[{part}]\n")[1].split("[")[0]
    pairs = [
        (normalize_label(a), normalize_label(b), sign == "=")
        for a, sign, b in re.findall(r"([^;\n]+) ([=!]) ([^;\n]+)", text)
    ]
    return [(a, b, same) for a, b, same in pairs if a not in CONCEPTS or b not in CONCEPTS]


def measure(name: str, grouper: Grouper, lists: list[list[Pair]]) -> None:
    joined, failures, start_s = [], 0, time.perf_counter()
    for pairs in lists:
        try:
            groups = grouper.group(list(dict.fromkeys(name for pair in pairs for name in pair[:2])))
        except ModelError as error:
            failures += 1
            print(error, flush=True)
        else:
            joined += [same for a, b, same in pairs if any(a in group and b in group for group in groups)]
    precision = sum(joined) / max(1, len(joined))
    recall = sum(joined) / sum(same for pairs in lists for *_, same in pairs)
    each_s = (time.perf_counter() - start_s) / len(lists)
    print(f"{name}: precision {precision:.2f}, recall {recall:.2f}, {failures} failures, {each_s:.0f} s a list")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", nargs="?", default="test", choices=["tuning", "test"])
    parser.add_argument("--lists", type=int, help="only the first N")
    parser.add_argument("--set", action="append", default=[])
    options = parser.parse_args()
    config, pairs = gather_config(None, options.set), read_pairs(options.part)
    count = len(pairs) // PAIRS_PER_LIST
    lists = [pairs[start::count] for start in range(count)][: options.lists]
    print(f"{sum(map(len, lists))} pairs in {len(lists)} lists")
    owl = Owl(config.text_model, Runtime.of(config))
    measure("word list", TableGrouper(owl.embed_names), lists)
    if config.server_url:
        measure(config.server_model, LlmGrouper(ServerChat(config)), lists)
