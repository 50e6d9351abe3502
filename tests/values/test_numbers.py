"""Casting doubles to float32, which the core does, for arrays of every memory layout."""

import numpy as np
import pytest

import bale
from bale.values.numbers import cast_exactly

LAYOUTS = {
    "flat": lambda values: values,
    "strided": lambda values: values.repeat(2)[::2],
    "transposed": lambda values: np.stack([values, values[::-1]]).T,
    "unaligned": lambda values: np.frombuffer(b"\0" + values.tobytes(), np.float64, offset=1),
    "big-endian": lambda values: values.astype(">f8"),
    "long": lambda values: np.tile(values, 20_000),
    "single": lambda values: np.array(values[-1]),
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize(("last", "is_rounded"), [(0.5, False), (0.1, True), (1e-60, True), (2.0**24 + 1, True)])
def test_doubles_become_floats_and_only_rounding_is_reported(layout, last, is_rounded):
    doubles = layout(np.array([np.nan, np.inf, -np.inf, -0.0, last]))
    reports = []
    floats = cast_exactly(doubles, np.dtype(np.float32), lambda: reports.append(True))
    assert (floats.shape, floats.tobytes()) == (doubles.shape, doubles.astype(np.float32).tobytes())
    assert reports == [True] * is_rounded


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_a_double_that_overflows_float32_is_rejected(layout):
    with pytest.raises(bale.SchemaError, match=r"-1e\+39 does not fit float32"):
        cast_exactly(layout(np.array([0.1, np.inf, -1e39])), np.dtype(np.float32), pytest.fail)
