"""A batch of named tuples is a named tuple of columns."""

from typing import Any, NamedTuple

import numpy as np
import pytest

import bale


class Pair(NamedTuple):
    x: Any
    y: Any


def to_pair(record, rng=None):
    return Pair(np.full(2, record["n"]), {"inner": Pair(record["n"], "text")})


@pytest.fixture
def dataset():
    bale.write("a.bale", [{"n": n} for n in range(4)], shard_size=3)
    return bale.open("a.bale")


BATCHES = {
    "collate": lambda dataset: bale.collate(map(to_pair, dataset)),
    "map": lambda dataset: next(dataset.map(to_pair).batches(4)),
    "concat": lambda dataset: next(bale.concat([dataset[:1].map(to_pair), dataset[1:].map(to_pair)]).batches(4)),
    "list": lambda dataset: next(iter(bale.Loader(list(map(to_pair, dataset)), 4))),
    "transform": lambda dataset: next(iter(bale.Loader(dataset, 4, transform=to_pair))),
}


@pytest.mark.parametrize("how", BATCHES)
def test_a_batch_keeps_the_class_at_every_level(dataset, how):
    batch = BATCHES[how](dataset)
    assert (type(batch), type(batch.y["inner"])) == (Pair, Pair)
    assert (batch.x.shape, batch.y["inner"].x.tolist(), batch.y["inner"].y) == ((4, 2), [0, 1, 2, 3], ["text"] * 4)


def test_a_batch_from_worker_processes_keeps_the_class(dataset):
    class Local(NamedTuple):
        n: int

    [batch] = bale.Loader(dataset, 4, transform=lambda record, rng: Local(record["n"]), workers=1)
    assert batch.n.tolist() == [0, 1, 2, 3]


def test_arrays_inside_named_tuples_become_tensors(dataset):
    torch = pytest.importorskip("torch")
    mapped = bale.open("a.bale", arrays="torch").map(to_pair)
    for batch in (next(mapped.batches(4)), next(iter(bale.Loader(mapped, 4)))):
        assert (type(batch.x), type(batch.y["inner"].x)) == (torch.Tensor, torch.Tensor)


def test_a_batch_of_named_tuples_is_written_as_tuples():
    with bale.Writer("a.parquet") as writer:
        writer.write_batch({"pair": Pair(np.arange(2), ["a", "b"])})
    assert list(bale.open("a.parquet")) == [{"pair": (0, "a")}, {"pair": (1, "b")}]
