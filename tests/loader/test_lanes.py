import os
from itertools import islice, zip_longest

import numpy as np
import pytest
from servers import web_server

import bale


def numbered(name, count=103):
    bale.write(name, [{"id": i} for i in range(count)], shard_size=4)
    return bale.open(name, schema={"id": int})


def ids(batches):
    return [number for batch in batches for number in batch["id"].tolist()]


def interleaved(parts):
    return [item for turn in zip_longest(*parts) for item in turn if item is not None]


@pytest.mark.parametrize("lanes", [1, 6, 200])
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("name", ["x.bale", "x.tfrecord.gz", "x.parquet"])
def test_lanes_interleave_the_order_and_resume_on_any_number_of_ranks(name, shuffle, lanes):
    dataset = numbered(name)
    plain = ids(bale.Loader(dataset, 10, shuffle=shuffle))
    expected = ids(bale.Loader(dataset, 10, shuffle=shuffle, lanes=lanes))
    assert sorted(expected) == list(range(103))
    if name == "x.bale" or not shuffle:
        assert expected == interleaved(part.tolist() for part in np.array_split(plain, lanes))

    def ranks(count, size):
        return [
            bale.Loader(dataset, size, shuffle=shuffle, lanes=lanes, rank=r, world_size=count) for r in range(count)
        ]

    before, after = ranks(2, 5), ranks(3, 4)
    assert [ids(islice(loader, 4)) for loader in before] == [expected[0:40:2], expected[1:40:2]]
    for loader in after:
        loader.load_state_dict(before[0].state_dict())
    assert [ids(loader) for loader in after] == [expected[40 + rank :: 3] for rank in range(3)]


@pytest.mark.parametrize(("saved", "own"), [(None, 4), (4, None), (4, 8)])
def test_a_state_brings_its_lanes_and_chosen_ones_take_over_in_the_next_epoch(saved, own):
    dataset = numbered("x.parquet")
    before, after, chosen = (bale.Loader(dataset, 2, shuffle=True, lanes=n) for n in (saved, own, own or saved))
    batches = iter(before)
    next(batches)
    after.load_state_dict(before.state_dict())
    assert ids(after) == ids(batches)
    chosen.set_epoch(1)
    assert ids(after) == ids(chosen)
    with pytest.raises(ValueError, match="lanes must be positive"):
        bale.Loader(dataset, 2, lanes=0)


def test_a_released_state_with_lanes_keeps_its_order():
    loader = bale.Loader(numbered("x.tfrecord.gz"), 4, shuffle=True, seed=3)
    state = loader.state_dict() | {"version": 1, "lanes": 3, "consumed": 8}
    del state["window"]
    loader.load_state_dict(state)
    assert ids(islice(loader, 2)) == [61, 4, 10, 52, 80, 97, 87, 89]
    assert loader.state_dict()["version"] == 1


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_rank_downloads_about_its_share(shuffle):
    bale.write("data/x.bale", ({"id": i, "blob": bytes(2000)} for i in range(6400)), shard_size=50)
    size = sum(entry.stat().st_size for entry in os.scandir("data"))
    with web_server("data") as server:
        dataset = bale.open(f"{server.url}/x@128.bale")
        len(dataset), server.forget()
        assert (
            len(ids(bale.Loader(dataset, 16, shuffle=shuffle, lanes=None if shuffle else 8, rank=1, world_size=4)))
            == 1600
        )
    assert server.sent < 0.3 * size


def test_ranks_get_their_own_blocks_by_default():
    dataset = numbered("x.parquet", 320)
    for rank in range(8):
        loader = bale.Loader(dataset, 2, shuffle=True, rank=rank, world_size=8)
        assert loader.state_dict()["lanes"] == 8
        assert len({number // 4 for number in ids(loader)}) == 10


def test_ranks_that_share_a_block_get_random_parts_of_it():
    bale.write("x.parquet", [{"id": i} for i in range(400)])
    parts = [ids(bale.Loader(bale.open("x.parquet"), 8, shuffle=True, rank=r, world_size=4)) for r in range(4)]
    assert sorted(number for part in parts for number in part) == list(range(400))
    assert all({number // 100 for number in part} == {0, 1, 2, 3} for part in parts)
