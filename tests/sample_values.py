"""One of every kind of value. The golden files of version 1 hold `version_1()`, so it must never change."""

import ml_dtypes
import numpy as np
import torch

import bale


def version_1():
    grid = np.arange(24).reshape(2, 3, 4)
    plain_dtypes = "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16"
    other_dtypes = [">i4", ">f8", "S3", "U2", ">U2", "M8[ms]", "m8[3D]", ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn]
    return {
        "constants": [None, True, False],
        "integers": [0, -1, -33, 127, 128, 2**16, 2**32, -(2**63), 2**63, 2**64, -(2**63) - 1, 10**40],
        "floats": [0.5, -0.0, float("inf"), float("nan"), 1 - 2j],
        "text": ["", "é😀", "lone \ud800", "x" * 300, "é" * 9000],
        "bytes": [b"", b"\0", bytearray(b"ab"), b"y" * 17000],
        "containers": [(), (1, (2,)), [], {}, {3, "a", (1, 2)}, frozenset({b"z" * 17000})],
        "keys": {1: 1, None: 2, (1, "a"): 3, b"k": 4, 0.5: 5, "\udc80": 6},
        "dtypes": [np.arange(3).astype(dtype) for dtype in [*plain_dtypes.split(), *other_dtypes]],
        "layouts": [grid, np.asfortranarray(grid), grid[::-1, :, ::2], np.array(5), np.empty((0, 3)), np.arange(300.0)],
        "packable": [np.arange(20) * step for step in (1, 300, 70_000, 2**32, -1)] + [np.arange(17, dtype=np.int32)],
        "scalars": [np.float32(1), np.float64(2), np.True_, np.uint64(3), np.str_("a"), np.bytes_(b""), np.str_("")],
        "more scalars": [np.datetime64("2020-01-02"), np.timedelta64(5, "s"), ml_dtypes.bfloat16(1.5)],
        "tensors": [torch.arange(6).reshape(2, 3).T, torch.tensor(1.5), torch.ones(2, dtype=torch.bfloat16)],
        "media": [
            bale.Image(b"\xff\xd8\xff"),
            bale.Video(b"v"),
            bale.Audio(b"a"),
            bale.Sparse([[0, 1]], [2.0], (2, 2)),
        ],
    }


def make_object(name, state):
    return bale.Sparse(*state) if name == "bale.Sparse" else getattr(bale, name.removeprefix("bale."))(state)


def make_tensor(array):
    return torch.tensor(array.astype("f4")).bfloat16() if array.dtype == ml_dtypes.bfloat16 else torch.tensor(array)
