import numpy as np
import pytest
import torch
from support import assert_same

import bale

ROWS = [[1, 2, 3], [], [4]]


@pytest.mark.parametrize(
    "column", [ROWS, [np.int64(row) for row in ROWS], bale.collate(ROWS), bale.Ragged([9, 1, 2, 3, 4], [1, 4, 4, 5])]
)
def test_any_column_is_padded_on_either_side(column):
    assert_same(bale.pad(column, -1), np.int64([[1, 2, 3], [-1, -1, -1], [4, -1, -1]]))
    assert_same(bale.pad(column, length=4, side="left"), np.int64([[0, 1, 2, 3], [0, 0, 0, 0], [0, 0, 0, 4]]))
    with pytest.raises(ValueError, match=r"longest row has 3 .* row 0"):
        bale.pad(column, length=2)


@pytest.mark.parametrize("gather", [list, bale.collate])
@pytest.mark.parametrize("convert", [np.float32, torch.Tensor, list])
def test_the_axis_that_varies_is_padded(gather, convert):
    rows = [[[1], [2]], [[3, 4], [5, 6]]]
    column = gather([convert(row) for row in rows])
    padded = bale.pad(column, length=3, side="left", axis=-1 if convert is list and gather is not list else None)
    assert padded.tolist() == [[[0, 0, 1], [0, 0, 2]], [[0, 3, 4], [0, 5, 6]]]
    assert torch.is_tensor(padded) == (convert is torch.Tensor)
    assert bale.pad(gather([convert([[1, 2]]), convert([[3, 4]] * 2)]), length=5).shape == (2, 5, 2)


def test_ragged_pads_channels_by_samples():
    assert bale.collate([np.ones((2, 5)), np.ones((2, 9))]).pad(length=16).shape == (2, 2, 16)


def test_rows_that_do_not_show_the_axis_need_it():
    assert bale.pad(np.ones((3, 1, 5)), length=8).shape == (3, 1, 8)
    for column in (np.ones((2, 2, 5)), [np.ones((1, 3)), np.ones((2, 5))]):
        assert bale.pad(column).shape == (2, 2, 5)
        assert bale.pad(column, length=8, axis=-1).shape == (2, 2, 8)
        with pytest.raises(ValueError, match="Pass axis="):
            bale.pad(column, length=8)


def test_integers_widen_only_for_a_value_that_needs_it():
    tokens = [np.uint16([65535, 1]), np.uint16([2])]
    assert_same(bale.pad(tokens, 7), np.uint16([[65535, 1], [2, 7]]))
    assert_same(bale.collate(tokens).pad(-100), np.int64([[65535, 1], [2, -100]]))
    assert bale.pad(np.ones((2, 2), np.uint16), np.int8(-100)).dtype == np.int64
    assert bale.pad([torch.ones(1, dtype=torch.bfloat16)], -np.inf, length=2).tolist() == [[1, -np.inf]]


@pytest.mark.parametrize(("dtype", "value"), [("i4", 0.5), ("i4", np.nan), ("u8", -1), ("f2", -1e9)])
def test_a_value_that_would_change_is_refused(dtype, value):
    with pytest.raises(ValueError, match="does not fit"):
        bale.pad([np.ones(1, dtype)], value)


def test_nested_and_empty_lists():
    assert bale.pad([[[1], [2, 3]], []]).tolist() == [[[1, 0], [2, 3]], [[0, 0], [0, 0]]]
    assert_same(bale.pad([[], []], length=1), np.int64([[0], [0]]))
    assert bale.pad([], length=4).shape == bale.collate(ROWS)[:0].pad(length=4).shape == (0, 4)


@pytest.mark.parametrize(
    ("column", "message"),
    [([[1], None], "Row 1"), (["a"], "Row 0"), ({}, "one column"), (np.ones(3), "no rows"), ([[1], [[1]]], "Row 0")],
)
def test_what_has_no_rows_of_numbers_is_refused(column, message):
    with pytest.raises((TypeError, ValueError), match=message):
        bale.pad(column)
