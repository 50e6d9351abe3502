"""Examples may have their keys in any order, which bale's own writer never produces. Batches must not depend on it."""

import random
import struct

import pytest
from support import assert_same, delimited, varint

import bale
from bale import _core

NAMES = [
    "",
    "a",
    "fifteen_letters",
    "sixteen_letters_",
    "x" * 40 + "1" + "x" * 40,
    "x" * 40 + "2" + "x" * 40,
    "y" * 200,
]


def feature(chance, kind):
    count = chance.choice([1] * 20 + [0, 2, 50])
    if kind == 1:
        return delimited(1, *(delimited(1, chance.randbytes(chance.choice([0, 3, 15, 16, 130]))) for _ in range(count)))
    if kind == 2:
        return delimited(2, delimited(1, *(struct.pack("<f", chance.random()) for _ in range(count))))
    return delimited(3, delimited(1, *(varint(chance.choice([0, 200, 2**40, -1])) for _ in range(count))))


def write(path, rows):
    """Each row is a list of keys and their encoded Features."""
    entries = [[delimited(1, delimited(1, name.encode()), delimited(2, value)) for name, value in row] for row in rows]
    _core.tfrecord_frames([delimited(1, *row) for row in entries]).tofile(path)


@pytest.mark.parametrize("share_shuffled", [0.03, 1])
@pytest.mark.parametrize("share_present", [0.7, 1])
@pytest.mark.parametrize("has_repeats", [False, True])
def test_batches_are_those_of_examples_with_sorted_keys(share_shuffled, share_present, has_repeats):
    chance = random.Random(0)
    kinds = dict(sorted((name + "bfi"[kind - 1] * (kind > 1), kind) for name in NAMES for kind in (1, 2, 3)))
    rows = [
        [(name, feature(chance, kind)) for name, kind in kinds.items() if chance.random() < share_present]
        for _ in range(700)
    ]
    write("sorted.tfrecord", rows)
    rows = [chance.sample(row, len(row)) if chance.random() < share_shuffled else row for row in rows]
    if has_repeats:  # The last value counts.
        rows[400].insert(0, (rows[400][-1][0], feature(chance, 2)))
    write("shuffled.tfrecord", rows)
    for fields in (None, ["af", NAMES[4] + "i", "sixteen_letters_"]):
        found, expected = (bale.open(f"{name}.tfrecord", fields=fields) for name in ("shuffled", "sorted"))
        assert_same(list(found), list(expected))
        for size in (33, 700):
            assert_same(list(found.batches(size)), list(expected.batches(size)))
