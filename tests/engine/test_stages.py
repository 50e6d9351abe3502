"""Where the user's functions run, and that threads and tasks change no batch."""

import os
import random

import numpy as np
import pytest
from support import assert_same

import bale


def with_process(record):
    return {**record, "tokens": np.full(3, os.getpid())}


@pytest.fixture
def numbers():
    bale.write("a.bale", ({"id": number} for number in range(40)))
    return bale.open("a.bale")


def test_workers_run_a_map_beneath_other_views(numbers):
    mapped = numbers.map(with_process)
    stack = bale.concat([bale.mix([mapped, mapped[::2]], [1, 1]), mapped.pack("tokens", 3)])
    processes = np.concatenate([batch["tokens"].ravel() for batch in bale.Loader(stack, 8, workers=1)])
    assert len(processes) == 3 * len(stack)
    assert os.getpid() not in processes


def test_a_map_beneath_a_mix_draws_the_same_numbers_in_workers_and_for_any_batch_size(numbers):
    def draw(record):
        return {**record, "draws": [*record.get("draws", []), random.random()]}

    stack = bale.mix([numbers.map(draw), numbers.map(draw)], [1, 1]).map(draw)
    first, *others = (
        np.concatenate([batch["draws"] for batch in bale.Loader(stack, size, workers=workers)])
        for size, workers in [(8, 0), (5, 0), (8, 1)]
    )
    assert_same(others, [first, first])
    assert len(np.unique(first)) == first.size


@pytest.mark.parametrize(
    "value_of",
    [
        float,
        str,
        lambda n: np.arange(2 + n // 100),
        lambda n: None if n == 150 else n,
        lambda n: {"a": [n] * (n // 250)},
    ],
)
def test_a_batch_is_the_same_whichever_batches_are_read_with_it(value_of):
    records = [{"value": value_of(number)} for number in range(300)]
    bale.write("a.bale", records)
    batches = list(bale.Loader(bale.open("a.bale"), 4))
    assert_same(batches, [bale.collate(records[start : start + 4]) for start in range(0, 300, 4)])
