"""`Dataset.split` keeps test data out of training."""

import numpy as np
import pytest

import bale


@pytest.fixture
def dataset():
    bale.write("a.bale", ({"id": i, "group": i % 2, "steps": {"x": np.arange(5)}} for i in range(200)))
    return bale.open("a.bale")


def ids(parts):
    return {name: [record["id"] for record in part] for name, part in parts.items()}


def test_the_order_of_the_shares_does_not_matter(dataset):
    usual = ids(dataset.split({"train": 0.8, "val": 0.1, "test": 0.1}))
    reverse = dataset.split({"test": 0.1, "val": 0.1, "train": 0.8})
    assert list(reverse) == ["test", "val", "train"]
    assert ids(reverse) == usual
    assert ids(dataset.split({"b": 1, "a": 1})) == ids(dataset.split({"a": 1, "b": 1}))


def test_a_part_that_would_be_empty_is_refused(dataset):
    with pytest.raises(ValueError, match=r"'test' would be empty.*2 groups"):
        dataset.split({"train": 0.9, "test": 0.1}, by="group")
    with pytest.raises(ValueError, match=r"'test' would be empty.*3 records"):
        dataset[:3].split({"train": 0.9, "test": 0.1})
    assert len(dataset.split({"train": 1, "test": 0})["test"]) == 0


def test_views_that_repeat_data_are_refused(dataset):
    shares = {"train": 0.9, "test": 0.1}
    repeating = bale.mix([dataset[:20], dataset[20:]], [1, 1], length=200)
    for view in (repeating, repeating.shuffle(), bale.concat([dataset, dataset[5:6]]), dataset.select([*range(50), 7])):
        with pytest.raises(ValueError, match="repeats records"):
            view.split(shares)
    with pytest.raises(ValueError, match="Split the episodes first"):
        dataset.windows("steps", {"x": [0, 1]})[10:].split(shares)


def test_views_without_repeats_and_splits_by_key_are_accepted(dataset):
    shares = {"train": 0.5, "test": 0.5}
    windows = dataset.windows("steps", {"x": [0, 1]}, keep=["id"])
    repeating = bale.mix([dataset[:20], dataset[20:]], [1, 1], length=200)
    for parts in (
        bale.mix([dataset[:20], dataset[20:]], [1, 1]).split(shares),
        repeating.split(shares, by="id"),
        windows.split(shares, by="id"),
    ):
        train, test = ids(parts).values()
        assert train
        assert not set(train) & set(test)
    assert sum(map(len, dataset.pack("steps/x", 8).split(shares).values())) == 125
