"""A checkpoint only counts a Budget's batches, so they must stay what a release made them."""

import zlib

import numpy as np
import pytest

import bale

ORDERS = {
    "unshuffled": (500, 1, {}),
    "one window": (500, 1, {"shuffle": True}),
    "fractions": (500, 0.37, {"shuffle": True}),
    "blocks": (500, 1, {"shuffle": True, "blocks": 3}),
    "lanes": (500, 0.37, {"shuffle": True, "blocks": 2, "lanes": 3}),
    "last rank": (500, 1, {"shuffle": True, "rank": 5, "world_size": 6}),
    "runs of rows": (530_000, 1, {"shuffle": True}),
}
RELEASED = {
    "unshuffled": (49, 1046714585),
    "one window": (49, 2668558108),
    "fractions": (24, 1130043436),
    "blocks": (81, 2173432439),
    "lanes": (85, 3612656949),
    "last rank": (9, 757251792),
    "runs of rows": (74, 583015976),
}


def order_of(count, scale, options):
    numbers = np.arange(count)
    with bale.Writer("x.parquet", shard_size=count // 10) as writer:
        writer.write_batch({"id": numbers, "n": (1 + numbers**2 % 997) ** 2 // 1000 * scale})
    options = {"blocks": False} | options if options else options
    loader = bale.Loader(bale.open("x.parquet"), bale.Budget(8 * count, "n"), seed=5, **options)
    loader.set_epoch(2)
    batches = [batch["id"].tolist() for batch in loader]
    return len(batches), zlib.crc32(repr(batches).encode())


@pytest.mark.parametrize("name", ORDERS)
def test_the_batches_are_the_released_ones(name):
    assert order_of(*ORDERS[name]) == RELEASED[name]


def test_a_state_names_its_budget_and_lengths_as_released():
    state = bale.Loader([{"n": 3}, {"n": 300}], bale.Budget(400, "n")).state_dict()
    assert (state["budget"], state["lengths"]) == ("Budget(total=400, field='n', max_records=None)", "743b009b")
