"""The core builds batches on the guess that each record is like the one before."""

import random

import numpy as np
import pytest
from support import assert_same

import bale

USUAL = {"a": 1, "b" * 30: 300, "c": 0.5, "text": b"x", "d": 70_000, "vector": np.arange(3), "e" * 9: 2**40, "f": 1.5}


def records_with_odd_ones(chance):
    records = [
        {
            name: chance.randrange(8 ** chance.randrange(12)) if type(value) is int else value
            for name, value in USUAL.items()
        }
        for _ in range(150)
    ]
    for row in chance.sample(range(150), chance.randrange(6)):
        items, at = list(records[row].items()), chance.randrange(len(USUAL))
        name, value = items.pop(at)
        odd = [[], [("new", 5), (name, value)], [(name[:-1] + "z", value)]]
        odd += [[(name, other)] for other in (-1, 2**62, 0.25, b"y", np.arange(2))]
        records[row] = dict(items[:at] + chance.choice(odd) + items[at:])
    return records


def cells(batch):
    """An absent feature may be None or an empty row."""
    return [
        (name, [None if cell is None or np.size(cell) == 0 else cell for cell in column])
        for name, column in batch.items()
    ]


@pytest.mark.parametrize("name", ["data.tfrecord", "data.bale"])
@pytest.mark.parametrize("fields", [None, ["a", "text", "f"]])
def test_batches_equal_collated_records_wherever_an_odd_one_falls(name, fields):
    for seed in range(200):
        bale.write(name, records_with_odd_ones(random.Random(seed)), overwrite=True)
        dataset = bale.open(name, fields=fields)
        [batch] = dataset.batches(150)
        assert_same(cells(batch), cells(bale.collate(list(dataset))))
