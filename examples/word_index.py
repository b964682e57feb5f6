"""Index some made-up documents, and search them. A few seconds of Python, C library and kernel time."""

from __future__ import annotations

import json
import random
import re
import zlib
from collections import defaultdict


def make_documents(count: int) -> list[str]:
    rng = random.Random(0)
    words = ["".join(rng.choices("etaoinshrdlu", k=rng.randint(3, 9))) for _ in range(20_000)]
    return [" ".join(rng.choices(words, k=2_000)) for _ in range(count)]


def build_index(documents: list[str]) -> dict[str, list[int]]:
    index: dict[str, list[int]] = defaultdict(list)
    for number, text in enumerate(documents):
        for word in set(re.findall(r"\w+", text)):
            index[word].append(number)
    return index


def pack(index: dict[str, list[int]]) -> bytes:
    text = json.dumps(index)
    return zlib.compress(text.encode())


def search(index: dict[str, list[int]], prefix: str) -> list[int]:
    hits = {number for word, numbers in index.items() if word.startswith(prefix) for number in numbers}
    return sorted(hits)


def main() -> None:
    documents = make_documents(1_000)
    index = build_index(documents)
    packed = pack(index)
    found = sum(len(search(index, first + second)) for first in "etaoin" for second in "etaoinshrdlu")
    print(f"{len(index)} words, {len(packed)} bytes packed, {found} hits")


if __name__ == "__main__":
    main()
