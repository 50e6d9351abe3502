"""`bale.collate` and `Ragged`."""

import numpy as np
import pytest
import torch
from support import assert_same, floats, ints

import bale
from bale import Ragged


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        ([1, 2], ints(1, 2)),
        ([True, False], np.array([True, False])),
        ([np.float32(1), np.float32(2)], floats(1, 2)),
        (["a", "b"], ["a", "b"]),
        ([1, 0.5], [1, 0.5]),
        ([1, True], [1, True]),
        ([1, 2**70], [1, 2**70]),
        ([ints(1), floats(1)], [ints(1), floats(1)]),
        ([ints(1, 2), ints(3, 4)], ints([1, 2], [3, 4])),
        ([ints(1, 2), ints()], Ragged([1, 2], [0, 2, 2])),
        ([[1, 2], [3]], Ragged([1, 2, 3], [0, 2, 3])),
        ([["a"], []], [["a"], []]),
        ([(1, "a"), (2, "b")], (ints(1, 2), ["a", "b"])),
        ([{"a": {"b": 1}}, {"a": {"b": 2}, "c": 3}], {"a": {"b": ints(1, 2)}, "c": [None, 3]}),
        ([torch.ones(2), torch.zeros(2)], torch.tensor([[1.0, 1], [0, 0]])),
    ],
)
def test_collate_chooses_an_array_a_ragged_or_a_list(records, expected):
    assert_same(bale.collate(records), expected)


def test_a_ragged_can_be_indexed_sliced_and_padded():
    ragged = Ragged([1, 2, 3, 4], [0, 1, 1, 4])
    assert len(ragged) == 3
    assert_same(ragged[-1], ints(2, 3, 4))
    assert_same(ragged[1:], Ragged([2, 3, 4], [0, 0, 3]))
    assert_same(ragged.pad(-1), ints([1, -1, -1], [-1, -1, -1], [2, 3, 4]))
    assert ragged.pad(length=5).shape == (3, 5)
    with pytest.raises(ValueError, match="longest row has 3"):
        ragged.pad(length=2)
    with pytest.raises(IndexError):
        ragged[3]


def test_rows_that_differ_on_several_axes_keep_their_shapes():
    rows = [ints([1, 2]), ints([3], [4])]
    ragged = bale.collate(rows)
    assert_same(list(ragged), rows)
    assert_same(ragged.pad(), ints([[1, 2], [0, 0]], [[3, 0], [4, 0]]))


def test_ragged_tensors_pad_to_a_tensor():
    assert_same(bale.collate([torch.ones(2), torch.ones(1)]).pad(), torch.tensor([[1.0, 1], [1, 0]]))
