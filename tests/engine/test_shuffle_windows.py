"""How much a shuffle of blocks mixes, and how checkpoints keep their order."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import bale


@pytest.fixture
def by_class():
    """50 row groups, each of one class."""
    pq.write_table(pa.table({"id": np.arange(5000), "label": np.arange(5000) // 100}), "a.parquet", row_group_size=100)
    return bale.open("a.parquet")


def classes_in(records):
    return len({record["label"] for record in records})


def ids(loader):
    return np.concatenate([batch["id"] for batch in loader]).tolist()


def test_small_data_is_shuffled_fully(by_class):
    assert len(set(next(iter(bale.Loader(by_class, 256, shuffle=True)))["label"].tolist())) > 45
    assert classes_in(by_class.shuffle()[:256]) > 45
    assert classes_in(bale.mix([by_class, by_class], [1, 1])[:256]) > 45


@pytest.mark.parametrize(("blocks", "count"), [(1, 1), (5, 5), (True, 8)])
def test_blocks_is_the_number_that_are_mixed(by_class, blocks, count):
    assert classes_in(by_class.shuffle(blocks=blocks)[:100]) == count
    assert len(set(next(iter(bale.Loader(by_class, 100, shuffle=True, blocks=blocks)))["label"].tolist())) == count


def test_the_sources_of_a_mix_divide_the_window(by_class):
    assert classes_in(bale.mix([by_class[:3000], by_class[3000:]], [3, 1], blocks=8)[:300]) == 8


@pytest.mark.parametrize(("blocks", "error"), [(0, ValueError), (1.5, TypeError)])
def test_other_values_of_blocks_are_refused(by_class, blocks, error):
    with pytest.raises(error, match="blocks must"):
        by_class.shuffle(blocks=blocks)


def test_a_state_keeps_its_window(by_class):
    batches = iter(first := bale.Loader(by_class, 50, shuffle=True, blocks=3))
    next(batches)
    second = bale.Loader(by_class, 50, shuffle=True)
    second.load_state_dict(first.state_dict())
    assert ids(second) == ids(batches)


VIEWS = {
    "shuffle": lambda dataset, **blocks: dataset.shuffle(4, **blocks),
    "mix": lambda dataset, **blocks: bale.mix([dataset, dataset.map(dict)], [1, 2], length=900, **blocks),
}


@pytest.mark.parametrize("make", VIEWS.values(), ids=VIEWS)
def test_a_state_of_the_first_release_keeps_the_order_of_its_views(by_class, make):
    batches = iter(released := bale.Loader(make(by_class, blocks=True), 50))
    next(batches)
    loader = bale.Loader(make(by_class), 50)
    loader.load_state_dict(released.state_dict() | {"version": 1})
    resumed = bale.Loader(make(by_class), 50)
    resumed.load_state_dict(loader.state_dict())
    assert ids(loader) == ids(resumed) == ids(batches)


def test_a_released_state_warns_that_other_slices_of_its_shuffle_have_changed(by_class):
    released = bale.Loader(by_class.shuffle(blocks=True)[1000:], 50)
    loader = bale.Loader(by_class.shuffle()[1000:], 50)
    with pytest.warns(bale.DataWarning, match="Pass blocks=True"):
        loader.load_state_dict(released.state_dict() | {"version": 1})
    assert ids(loader) == ids(released)
