"""The data that the figures refer to."""

from typing import Any

import numpy as np

BATCH_SIZE = {"tabular": 1024, "tokens": 1024, "embeddings": 1024, "images": 64}
NAMES = tuple(BATCH_SIZE)
# The number of records for jobs in which the peer would need minutes for a whole workload.
FEW_RECORDS = 20_000


def columns(name: str, scale: float = 1.0) -> dict[str, Any]:
    """One workload as arrays and lists of bytes. `scale` multiplies the number of records."""
    rng = np.random.default_rng(0)
    if name == "tabular":  # click logs: 40 single numbers
        n = int(200_000 * scale)
        dense = {f"dense_{i}": rng.random(n, dtype=np.float32) for i in range(13)}
        categories = {f"cat_{i}": rng.integers(0, 10 ** (1 + i % 7), n) for i in range(26)}
        return {"label": rng.integers(0, 2, n), **dense, **categories}
    if name == "tokens":  # language modelling: integers of mixed size
        n = int(10_000 * scale)
        return {"id": np.arange(n), "tokens": rng.zipf(1.2, (n, 2048)) % 50_000}
    if name == "embeddings":  # retrieval: a passage and its vector
        n = int(50_000 * scale)
        text = [b"passage %d " % i * 12 for i in range(n)]
        return {"id": np.arange(n), "text": text, "embedding": rng.random((n, 768), dtype=np.float32)}
    if name == "images":  # blobs the size of ImageNet's JPEGs, not decoded
        n = int(3_000 * scale)
        labels = rng.integers(0, 1000, n)
        return {"label": labels, "image": [rng.bytes(size) for size in rng.integers(60_000, 160_000, n)]}
    raise ValueError(f"no workload is named {name!r}")


def messages() -> dict[str, dict[str, Any]]:
    """Three RPC payloads: no arrays, small arrays, and 9.6 MB of arrays."""
    rng = np.random.default_rng(0)
    embedding, tokens = rng.random(768, dtype=np.float32), rng.integers(0, 50_000, 128)
    return {
        "small": {"id": 123, "prompt": "hello world " * 5, "temperature": 0.7, "stop": ["a", "b"], "stream": True},
        "embed": {"id": 1, "text": "x" * 100, "embedding": embedding, "tokens": tokens},
        "batch": {
            "id": 1,
            "images": rng.random((16, 3, 224, 224), dtype=np.float32),
            "labels": rng.integers(0, 1000, 16),
        },
    }


def records(table: dict[str, Any]) -> list[dict[str, Any]]:
    """The same data as dicts, with single numbers as Python's."""
    lists = [column.tolist() if getattr(column, "ndim", 0) == 1 else list(column) for column in table.values()]
    return [dict(zip(table, row, strict=True)) for row in zip(*lists, strict=True)]
