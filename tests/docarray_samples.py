"""Documents that both the tests and the scripts that run docarray use."""

import numpy as np

V1 = [
    {
        "id": "a",
        "text": "é",
        "weight": 0.5,
        "mime_type": "text/plain",
        "embedding": np.float32([1, 2]),
        "tags": {"n": 1.0, "deep": {"list": [None, True, "x"]}},
        "scores": {"cosine": {"value": 0.25, "op_name": "cos"}},
        "chunks": [{"id": "b", "parent_id": "a", "granularity": 1, "blob": b"\0\1"}],
        "matches": [{"id": "c", "adjacency": 1, "location": [1.0, 2.0]}],
    },
    {"id": "d", "tensor": np.arange(6, dtype="i2").reshape(2, 3), "embedding": [1.5, 2.5]},
]
V2 = [
    {
        "id": "a",
        "count": -5,
        "data": b"x",
        "vector": np.ones(2),
        "meta": {"k": None, "t": (1, 2)},
        "parts": [{"id": "p", "text": "é"}],
    },
    {"id": "b", "count": 0, "meta": {}, "parts": []},
]
