"""Records as people have them, with gaps, text and lengths that vary."""

import random
from dataclasses import dataclass
from typing import Any

import numpy as np

from bale import Field


@dataclass
class Workload:
    records: list[dict[str, Any]]
    schema: dict[str, Any]
    batch_size: int


def _vocabulary(size: int, count: int) -> list[str]:
    """`count` words, drawn with the skew of real categories."""
    ranks = np.random.default_rng(size).zipf(1.25, count) % size
    return [f"{rank * 40_503 % 1_000_003:x}-{size}" for rank in ranks.tolist()]


def clicks(count: int = 50_000) -> Workload:
    rng, chance = np.random.default_rng(0), random.Random(0)
    columns: dict[str, list[Any]] = {f"count_{i}": rng.poisson(9, count).astype(float).tolist() for i in range(13)}
    columns |= {f"site_{i}": _vocabulary(10 ** (2 + i % 5) + i, count) for i in range(26)}
    records = [
        {"clicked": row % 2, "seen": rng.integers(0, 10**6, chance.randrange(1, 30))}
        | {name: column[row] for name, column in columns.items() if chance.randrange(8)}
        for row in range(count)
    ]
    schema = {name: Field(str, default="") if "site" in name else Field("float32", default=0) for name in columns}
    return Workload(records, {"clicked": Field(int), "seen": Field("int64", (None,)), **schema}, 1024)


def numbers(count: int = 50_000) -> Workload:
    """A table of 20 integers and 20 floats, without gaps."""
    rng = np.random.default_rng(0)
    columns = {f"id_{i}": rng.integers(0, 10 ** (1 + i % 6), count).tolist() for i in range(20)}
    columns |= {f"value_{i}": rng.random(count, np.float32).tolist() for i in range(20)}
    records = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return Workload(records, {name: Field(int if "id" in name else "float32") for name in columns}, 1024)


def sparse(count: int = 40_000) -> Workload:
    """Each record has 25 of 300 fields."""
    chance = random.Random(0)
    records = [
        {
            f"feature_{i}": chance.randrange(1000) if i % 2 else chance.randrange(64) / 8
            for i in chance.sample(range(300), 25)
        }
        for _ in range(count)
    ]
    return Workload(records, {f"feature_{i}": Field(int if i % 2 else "float32", default=0) for i in range(300)}, 1024)


def boxes(count: int = 60_000) -> Workload:
    rng, names = np.random.default_rng(0), _vocabulary(80, 1000)
    records = [
        {
            "image/source_id": f"{row:012}.jpg",
            "image/object/bbox": rng.random((size, 4), np.float32),
            "image/object/class/label": rng.integers(0, 80, size),
            "image/object/class/text": names[row % 900 : row % 900 + size],
        }
        for row, size in enumerate(rng.integers(0, 15, count).tolist())
    ]
    fields = [Field(str), Field("float32", (None, 4)), Field("int64", (None,)), Field(str, (None,))]
    return Workload(records, dict(zip(records[0], fields, strict=True)), 256)


def words(count: int = 50_000) -> Workload:
    text, lengths = _vocabulary(30_000, 200_000), np.random.default_rng(0).integers(5, 60, count).tolist()
    records = [{"label": row % 5, "words": text[3 * row : 3 * row + size]} for row, size in enumerate(lengths)]
    return Workload(records, {"label": Field(int), "words": Field(str, (None,))}, 256)


def raw(count: int = 100_000) -> Workload:
    pixels = np.random.default_rng(0).integers(0, 256, (count, 28, 28), np.uint8)
    records = [{"label": row % 10, "pixels": picture.tobytes()} for row, picture in enumerate(pixels)]
    return Workload(records, {"label": Field(int), "pixels": Field("uint8", (28, 28), encoding="raw")}, 256)


def sequences(count: int = 3000) -> Workload:
    """SequenceExamples of 20 to 200 steps."""
    rng = np.random.default_rng(0)

    def steps(size: int) -> dict[str, Any]:
        return {
            "state": rng.random((size, 12), np.float32),
            "action": rng.integers(0, 9, size),
            "frame": [rng.bytes(200) for _ in range(size)],
        }

    records = [
        {"context": {"id": row}, "feature_lists": steps(size)} for row, size in enumerate(rng.integers(20, 200, count))
    ]
    lists = {"state": Field("float32", (None, 12)), "action": Field("int64", (None,)), "frame": Field(bytes, (None,))}
    return Workload(records, {"context": {"id": Field(int)}, "feature_lists": lists}, 32)


def _prose(chance: random.Random, words: list[str], least: int, most: int) -> str:
    """With the quotes, line ends and accents that a parser of text must stop for."""
    size = chance.randrange(least, most)
    start = chance.randrange(len(words) - size)
    marks = chance.choices([" ", ".\n", ' "', " \u00e9"], [40, 2, 1, 1], k=size)
    return "".join(word + mark for word, mark in zip(words[start : start + size], marks, strict=True))


def documents(count: int = 30_000) -> list[dict[str, Any]]:
    chance, words = random.Random(0), _vocabulary(30_000, 200_000)
    return [
        {
            "id": f"page-{row}",
            "text": _prose(chance, words, 20, 500),
            "meta": {"score": chance.random(), **({"licence": "cc-by"} if chance.randrange(3) else {})},
        }
        for row in range(count)
    ]


def chats(count: int = 40_000) -> list[dict[str, Any]]:
    chance, words = random.Random(0), _vocabulary(30_000, 200_000)

    def turn(number: int) -> dict[str, str]:
        return {"role": "assistant" if number % 2 else "user", "content": _prose(chance, words, 3, 60)}

    return [{"id": row, "turns": list(map(turn, range(chance.randrange(2, 9))))} for row in range(count)]
