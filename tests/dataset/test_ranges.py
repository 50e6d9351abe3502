"""Threads read a file in ranges that know nothing of where its frames begin."""

import threading
from pathlib import Path

import numpy as np
import pytest
from support import flipped, run_python

import bale
from bale.shards import ranges
from bale.views import batching

NAMES = ["data.tfrecord", "data.bale"]


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr(batching, "core_count", lambda: 2)
    monkeypatch.setattr(batching, "reading_threads", lambda: 2)


@pytest.fixture
def no_scan(monkeypatch):
    """The ordinary scan takes over only where ranges cannot be joined."""
    monkeypatch.setattr(ranges, "Window", None)


def blobs_in_batches(path, **options):
    blobs = []
    try:
        for batch in bale.open(path, schema={"blob": bytes}, **options).batches(7):
            blobs += batch["blob"]
    except bale.BaleError as error:
        return blobs, str(error)
    return blobs, None


def blobs_one_by_one(path, **options):
    blobs = []
    try:
        blobs.extend(record["blob"] for record in bale.open(path, schema={"blob": bytes}, **options))
    except bale.BaleError as error:
        return blobs, str(error)
    return blobs, None


def write_blobs(name, sizes):
    rng = np.random.default_rng(0)
    bale.write(f"inner-{name}", [{"blob": b"look-alike"}] * 5)
    blobs = [Path(f"inner-{name}").read_bytes() if size is None else rng.bytes(size) for size in sizes]
    bale.write(name, [{"blob": blob} for blob in blobs])
    return blobs


@pytest.mark.parametrize("name", NAMES)
def test_several_threads_load_ranges_at_once(name, no_scan, monkeypatch):
    blobs, load = write_blobs(name, [3000, 10, 500] * 5000), ranges._Range.load
    meeting, loaded = threading.Barrier(2, timeout=30), []

    def load_together(self):
        loaded.append(self)
        if len(loaded) <= 2:
            meeting.wait()
        load(self)

    monkeypatch.setattr(ranges._Range, "load", load_together)
    assert blobs_in_batches(name) == (blobs, None)
    assert len(loaded) > 8


@pytest.mark.parametrize("name", NAMES)
def test_ranges_that_are_longer_than_the_records_need_no_scan(name, no_scan, monkeypatch):
    blobs = write_blobs(name, [1, 30, 5, 90, 2] * 60)
    for size in range(3000, 3200):
        monkeypatch.setattr(ranges, "RANGE_SIZE", size)
        assert blobs_in_batches(name) == (blobs, None)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("inner", [[], [None]], ids=["plain", "with a file inside"])
def test_a_range_may_end_at_any_byte(name, inner, monkeypatch):
    blobs = write_blobs(name, [1, 30, 5, *inner, 90, 2] * 6)
    monkeypatch.setattr(batching, "_TASK_SIZE", 1)
    for size in range(8, 300):
        monkeypatch.setattr(ranges, "RANGE_SIZE", size)
        assert blobs_in_batches(name) == (blobs, None)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("size", [100_000, 200_000, 400_000, 3_000_000])
def test_records_that_reach_far_past_a_range(name, size):
    blobs = write_blobs(name, [size, 10, size + 1] * (4_000_000 // size))
    assert blobs_in_batches(name) == (blobs, None)


@pytest.mark.parametrize("name", NAMES)
def test_damage_reads_as_it_does_without_ranges(name, monkeypatch):
    write_blobs(name, [1, 30, 5, 90, 2] * 4)
    intact = Path(name).read_bytes()
    monkeypatch.setattr(ranges, "RANGE_SIZE", 200)
    monkeypatch.setattr(batching, "_TASK_SIZE", 1)
    for at in range(20, len(intact), 3):
        Path(name).write_bytes(flipped(intact, at))
        assert blobs_in_batches(name) == blobs_one_by_one(name)


@pytest.mark.parametrize("name", NAMES)
def test_the_limit_on_a_record_holds_in_any_range(name, monkeypatch):
    blobs = write_blobs(name, [10] * 20 + [2000] + [10] * 20)
    for size in range(100, 4000, 37):
        monkeypatch.setattr(ranges, "RANGE_SIZE", size)
        found, error = blobs_in_batches(name, max_record_size=1000)
        assert found == blobs[:20]
        assert "max_record_size" in error


def test_a_program_may_exit_while_threads_read_ahead():
    write_blobs("data.bale", [100_000] * 300)
    code = """
import atexit
atexit.register(lambda: print(1 + sum(1 for _ in batches)))
import bale
batches, abandoned = bale.open("data.bale").batches(10), bale.open("data.bale").batches(10)
next(batches), next(abandoned)
"""
    result = run_python(code)
    assert (result.returncode, result.stdout, result.stderr) == (0, "30\n", "")
