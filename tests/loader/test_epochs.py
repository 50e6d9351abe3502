"""Where a loop starts, how an epoch ends, and what a resumed Loader gives."""

import json
import random
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from media_samples import picture_file

import bale


def ids(batches):
    return [number for batch in batches for number in batch["id"].tolist()]


def loader_of(count=20, batch_size=4, **options):
    return bale.Loader([{"id": i} for i in range(count)], batch_size, **options)


def epoch(number):
    loader = loader_of(shuffle=True)
    loader.set_epoch(number)
    return ids(loader)


def test_a_peek_uses_up_nothing_and_a_longer_loop_its_epoch():
    loader = loader_of(shuffle=True)
    assert ids(islice(loader, 1)) == ids(islice(loader, 1)) == epoch(0)[:4]
    assert ids(islice(loader, 2)) == epoch(0)[:8]
    assert (ids(loader), ids(loader)) == (epoch(1), epoch(2))


@pytest.mark.parametrize("through_sampler", [False, True])
def test_set_epoch_restarts_unless_a_state_in_that_epoch_was_just_loaded(through_sampler):
    loader = loader_of(shuffle=True)
    set_epoch = loader.sampler.set_epoch if through_sampler else loader.set_epoch
    list(islice(loader, 2))
    state = loader.state_dict()
    set_epoch(0)
    assert ids(loader) == epoch(0)
    loader.load_state_dict(state)
    next(iter(loader))
    set_epoch(0)
    assert ids(loader) == epoch(0)[8:]
    loader.load_state_dict(state)
    set_epoch(3)
    assert ids(loader) == epoch(3)


@pytest.mark.parametrize("lanes", [None, 8])
@pytest.mark.parametrize("batch_size", [2, 3, 4])
@pytest.mark.parametrize("count", [8, 17, 25, 33, 39, 65])
def test_no_record_is_repeated_to_fill_the_last_step(count, batch_size, lanes):
    ranks = [list(loader_of(count, batch_size, rank=rank, world_size=8, lanes=lanes)) for rank in range(8)]
    assert sorted(ids(batch for own in ranks for batch in own)) == list(range(count))
    assert len(set(map(len, ranks))) == 1
    assert max(len(batch["id"]) for own in ranks for batch in own) <= batch_size


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow"])
def test_skipping_damage_does_not_change_the_order(name):
    bale.write(name, [{"id": i} for i in range(600)], shard_size=200, row_group_size=10)
    before, after = (bale.Loader(bale.open(name, on_damage=way), 10, shuffle=True) for way in ("raise", "skip"))
    seen = ids(islice(before, 20))
    after.load_state_dict(before.state_dict())
    assert sorted(seen + ids(after)) == list(range(600))


@pytest.mark.parametrize("name", ["a.bale", "a.tfrecord"])
def test_a_resumed_batch_has_the_keys_of_the_earlier_ones(name):
    bale.write(name, [{"id": i, **({"rare": [1, 2]} if i < 2 else {})} for i in range(8)])
    before, after = bale.Loader(bale.open(name), 2), bale.Loader(bale.open(name), 2)
    next(batches := iter(before))
    after.load_state_dict(json.loads(json.dumps(before.state_dict())))
    assert repr(next(iter(after))) == repr(next(batches))


def test_a_state_is_refused_by_other_images_with_the_same_names():
    for folder, kind in (("a", "png"), ("copy", "png"), ("b", "JPEG")):
        Path(folder, "cat").mkdir(parents=True)
        Path(folder, "cat", "1.png").write_bytes(picture_file(kind))
    state = bale.Loader(bale.open("a"), 1).state_dict()
    bale.Loader(bale.open("copy", fields=["label"]), 1).load_state_dict(state)
    with pytest.raises(ValueError, match="another dataset"):
        bale.Loader(bale.open("b"), 1).load_state_dict(state)


DRAWS = {"python": random.random, "numpy": np.random.random, "torch": lambda: torch.rand(()).item()}


@pytest.mark.parametrize("first", [0, 30])
@pytest.mark.parametrize("generator", DRAWS)
def test_a_transform_that_uses_a_global_generator_gets_the_same_numbers_on_any_threads(generator, first):
    def transform(number, rng):
        return DRAWS[generator]() if number >= first else 0.0

    runs = [np.concatenate(list(bale.Loader(range(60), 2, transform=transform, threads=n))) for n in (0, 4, 4)]
    assert runs[0].tolist() == runs[1].tolist() == runs[2].tolist()
    assert len(set(runs[0][first:])) == 60 - first


@pytest.mark.parametrize("transform", [lambda number, rng: number, lambda number, rng: number + 0 * random.random()])
def test_the_training_loop_keeps_its_own_random_numbers(transform):
    expected = random.Random(5)
    random.seed(5)
    seen = []
    for batch in bale.Loader(range(60), 2, transform=transform, threads=3):
        assert random.random() == expected.random()
        seen += batch.tolist()
    assert seen == list(range(60))
