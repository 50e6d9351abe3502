import gc
import os
import subprocess
import sys
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from servers import web_server
from support import run_python

import bale
from bale.formats.base.payloads import PayloadBlock

RECORDS = [{"id": i, "blob": i.to_bytes(2) * 500} for i in range(1000)]
NAMES = ["x.bale", "x.tfrecord", "x.tfrecord.gz", "x.jsonl", "x.parquet", "x.arrow", "x.litdata"]


def write(name, count, shards):
    """Returns the size of the files."""
    rng = np.random.default_rng(0)
    records = ({"id": i, "text": rng.bytes(2000).hex()} for i in range(count))
    bale.write(f"data/{name}", records, shard_size=count // shards)
    return sum(path.stat().st_size for path in Path("data").rglob("*") if path.is_file())


def source(server, name, shards):
    return f"{server.url}/{name.replace('.', f'@{shards}.', 1)}"


def ids(batches):
    return [int(number) for batch in batches for number in np.ravel(batch["id"])]


def test_take_merges_ranges_and_a_shuffled_epoch_reads_each_byte_about_once():
    bale.write("x.bale", RECORDS * 40)
    with web_server(".") as server:
        dataset = bale.open(f"{server.url}/x.bale")
        dataset[0], server.requests.clear()
        assert (dataset.take(range(0, 1000, 7)), len(server.requests)) == (RECORDS[::7], 1)
        assert sum(len(batch["id"]) for batch in bale.Loader(dataset, 500, shuffle=True)) == 40_000
        assert sum(end - start for start, end in server.requests) < 1.1 * os.path.getsize("x.bale")


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("shards", [1, 40])
@pytest.mark.parametrize("name", NAMES)
def test_a_pass_keeps_many_requests_in_flight_and_reads_each_byte_about_once(name, shards):
    size = write(name, 8000, shards)
    with web_server("data", delay=0.05) as server:
        url, options = source(server, name, shards), {}
        if name == "x.litdata":  # A folder needs a listing.
            url, options = f"s3://{name}", {"storage_options": {"anon": True, "endpoint_url": server.url}}
        dataset = bale.open(url, **options)
        passes = [
            lambda: ids(dataset.batches(100)) == list(range(8000)),
            lambda: ids(dataset) == list(range(8000)),
            lambda: bale.convert(dataset, name) == 8000,
            lambda: bale.verify(url, **options).records == 8000,
        ]
        for is_right in passes:
            server.forget()
            assert is_right()
            assert server.most_at_once >= 4
            assert server.sent < (2.2 if name == "x.jsonl" else 1.2) * size


@pytest.mark.parametrize("name", ["x.bale", "x.tfrecord", "x.parquet"])
def test_shards_are_opened_counted_and_taken_from_at_the_same_time(name):
    write(name, 2000, 20)
    with web_server("data", delay=0.1) as server:
        dataset = bale.open(source(server, name, 20))
        for is_right in (lambda: True, lambda: len(dataset) == 2000):
            assert is_right()
            assert server.most_at_once >= 8
            server.forget()
        assert ids(dataset.take(range(50, 2000, 100))) == list(range(50, 2000, 100))
        assert server.most_at_once >= 8


def test_a_glance_costs_little_and_reading_ahead_keeps_to_its_budget():
    write("x.bale", 10_000, 4)
    with web_server("data") as server:
        dataset = iter(bale.open(source(server, "x.bale", 4), read_ahead="4MB"))
        assert ids(islice(dataset, 10)) == list(range(10))
        assert server.sent < 3e6
        for done in range(1010, 9000, 1000):
            assert ids(islice(dataset, 1000))[-1] == done - 1
            assert server.sent < done * 4100 + 5e6


def test_only_the_wanted_columns_of_parquet_are_fetched():
    size = write("x.parquet", 8000, 2)
    with web_server("data") as server:
        assert ids(bale.open(source(server, "x.parquet", 2), fields=["id"]).batches(500)) == list(range(8000))
    assert server.sent < size / 20


def test_an_unfinished_pass_survives_fork_and_lets_python_exit():
    write("x.bale", 8000, 8)
    code = """
        import os, sys, bale
        records = iter(bale.open(sys.argv[1]))
        first = [next(records)["id"] for _ in range(500)]
        if not os.fork():
            os._exit(first + [record["id"] for record in records] != list(range(8000)))
        assert os.wait()[1] == 0 and next(records)["id"] == 500
    """
    with web_server("data", delay=0.05) as server:
        assert "Error" not in run_python(code, source(server, "x.bale", 8)).stderr


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux is asked to prefetch")
@pytest.mark.parametrize("shards", [1, 20])
@pytest.mark.parametrize("name", ["x.bale", "x.tfrecord"])
def test_records_on_a_slow_disk_are_prefetched_together(name, shards):
    write(name, 2000, shards)
    subprocess.run(["cc", "-shared", "-fPIC", Path(__file__).with_name("slow_disk.c"), "-o", "slow.so"], check=True)
    code = """
        import ctypes, numpy as np, bale
        is_slow, prefetches = (ctypes.c_int.in_dll(ctypes.CDLL(None), name) for name in ("is_slow", "prefetches"))
        dataset, wanted = bale.open("data"), np.random.default_rng(0).permutation(1000)[:300] * 2
        dataset.take(range(1, 2000, 2))
        is_slow.value, prefetches.value = 1, 0
        assert [int(np.ravel(record["id"])[0]) for record in dataset.take(wanted)] == wanted.tolist()
        print(prefetches.value)
    """
    assert int(run_python(code, env=os.environ | {"LD_PRELOAD": os.path.abspath("slow.so")}).stdout) >= 280


def test_what_an_epoch_has_fetched_is_freed_without_the_collector():
    write("x.bale", 8000, 4)
    with web_server("data") as server:
        dataset = bale.open(source(server, "x.bale", 4))
        gc.collect()
        gc.disable()
        try:
            assert len(ids(bale.Loader(dataset, 100, shuffle=True))) == 8000
            # A thread may not have let go of its last one yet.
            assert sum(type(item) is PayloadBlock for item in gc.get_objects()) <= 4
        finally:
            gc.enable()
