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
    expected = interleaved(part.tolist() for part in np.array_split(plain, lanes))

    def ranks(count, size):
        return [
            bale.Loader(dataset, size, shuffle=shuffle, lanes=lanes, rank=r, world_size=count) for r in range(count)
        ]

    before, after = ranks(2, 5), ranks(3, 4)
    assert [ids(islice(loader, 4)) for loader in before] == [expected[0:40:2], expected[1:40:2]]
    for loader in after:
        loader.load_state_dict(before[0].state_dict())
    assert [ids(loader) for loader in after] == [expected[40 + rank :: 3] for rank in range(3)]


def test_a_state_with_other_lanes_is_refused():
    dataset = numbered("x.bale")
    for saved, own in ((None, 4), (4, None), (4, 8)):
        with pytest.raises(ValueError, match=f"lanes={saved}"):
            bale.Loader(dataset, 2, lanes=own).load_state_dict(bale.Loader(dataset, 2, lanes=saved).state_dict())
    with pytest.raises(ValueError, match="lanes must be positive"):
        bale.Loader(dataset, 2, lanes=0)


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_rank_downloads_about_its_share(shuffle):
    bale.write("data/x.bale", ({"id": i, "blob": bytes(2000)} for i in range(6400)), shard_size=50)
    size = sum(entry.stat().st_size for entry in os.scandir("data"))
    with web_server("data") as server:
        dataset = bale.open(f"{server.url}/x@128.bale")
        len(dataset), server.forget()
        assert len(ids(bale.Loader(dataset, 16, shuffle=shuffle, lanes=8, rank=1, world_size=4))) == 1600
    assert server.sent < 0.3 * size


def test_many_ranks_that_shuffle_blocks_are_told_of_lanes():
    dataset = numbered("x.parquet")
    with pytest.warns(bale.DataWarning, match="lanes=4"):
        list(bale.Loader(dataset, 2, shuffle=True, rank=0, world_size=4))
    assert len(list(bale.Loader(dataset, 2, shuffle=True, rank=0, world_size=3))) == 18
