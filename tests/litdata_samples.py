"""Samples that both the tests and the scripts that run litdata use."""

import numpy as np

# Each of these makes litdata's own writer lose or change data.
TRAPS = {
    "list grows": [{"x": [1, 2], "y": 9}, {"x": [1, 2, 3], "y": 9}],
    "list shrinks": [([1, 2], 9), ([1], 9), ([], 9)],
    "empty first": [{"x": [], "y": 1}, {"x": [b"a"], "y": 2}],
    "key order": [{"a": 1, "b": 2}, {"b": 3, "a": 4}],
    "extra key": [{"a": 1}, {"a": 2, "b": 3}, {}],
    "sometimes none": [{"a": None, "b": "x"}, {"a": 1, "b": None}],
    "type changes": [{"a": 1.5, "b": True, "c": 7}, {"a": 2, "b": 5, "c": "7"}],
    "array changes": [[np.ones(2, np.float32)], [np.ones(2, np.int64)], [np.ones((1, 2))]],
    "no leaf": [{"big": 2**70, "odd": "\ud800", "scalar": np.float32(1), "zero": np.array(1), "text": np.array(["a"])}],
    "pdf bytes": [b"%PDF-1.4"],
}


def plain_samples():
    return [
        {
            "id": i,
            "text": f"é{i}",
            "ok": i % 2 == 0,
            "more": (i / 2, [b"b" * i, np.arange(i)]),
            "grid": np.full((2, 2), i, "u1"),
        }
        for i in range(7)
    ]


def rows():
    return [{"id": i, "tags": ["a"] * (i % 3), "pairs": [{"k": 1.5}] * (i % 2)} for i in range(300)]
