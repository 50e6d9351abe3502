"""Threads read a file in ranges that know nothing of where its frames begin."""

import threading
from pathlib import Path

import numpy as np
import pytest
from support import flipped, run_python

import bale
from bale.engine import scan
from bale.formats.base import ranges
from bale.views import files

NAMES = ["data.tfrecord", "data.bale"]


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr(scan, "core_count", lambda: 2)
    monkeypatch.setattr(scan, "reading_threads", lambda: 2)
    monkeypatch.setattr(files, "reading_threads", lambda: 3)


@pytest.fixture
def no_scan(monkeypatch):
    """The ordinary scan takes over only where ranges cannot be joined."""
    monkeypatch.setattr(ranges, "BufferedStream", None)


def blobs_in_batches(path, **options):
    blobs = []
    try:
        for batch in bale.open(path, schema={"blob": bytes}, **options).batches(7):
            blobs += batch["blob"]
    except bale.BaleError as error:
        return blobs, str(error)
    return blobs, None


def blobs_one_by_one(path, stop=10**9, **options):
    """Only a slice is sure to be read by the ordinary scan."""
    blobs = []
    try:
        blobs.extend(record["blob"] for record in bale.open(path, schema={"blob": bytes}, **options)[:stop])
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
    monkeypatch.setattr(scan, "_TASK_SIZE", 1)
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
    monkeypatch.setattr(scan, "_TASK_SIZE", 1)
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


def large_records():
    """With several blobs in a record, blobs in a list, and small records in between."""
    rng = np.random.default_rng(0)
    sizes = rng.choice([10, 49_151, 49_152, 70_000, 150_000], (90, 3), p=[0.1, 0.1, 0.2, 0.3, 0.3]).tolist()
    return [
        {
            "a": [row],
            "blob": rng.bytes(one),
            "m": [row] * 700,
            "more": [rng.bytes(two), b"x", rng.bytes(three)],
            "z": [b"z"],
        }
        for row, (one, two, three) in enumerate(sizes)
    ]


@pytest.mark.parametrize("name", [*NAMES, "data.litdata"])
def test_large_blobs_that_are_read_straight_into_their_objects(name, monkeypatch):
    monkeypatch.setattr(ranges, "RANGE_SIZE", 1_000_000)
    bale.write(name, records := large_records())
    schema = {"a": bale.Field(int, (1,)), "blob": bytes, "more": bale.Field(bytes, (3,))}
    dataset, expected = bale.open(name, schema=schema), [(record["blob"], record["more"]) for record in records]
    assert [pair for batch in dataset.batches(7) for pair in zip(batch["blob"], batch["more"], strict=True)] == expected
    for read in (list(dataset), dataset.take(range(90)), [dataset[row] for row in range(90)]):
        assert [(record["blob"], record["more"]) for record in read] == expected
    assert [blob for batch in dataset.map(dict).batches(7) for blob in batch["blob"]] == [blob for blob, _ in expected]
    bale.convert(bale.open(name).shuffle(), f"copy-{name}", check=True)


@pytest.mark.parametrize("name", NAMES)
def test_damage_in_and_around_large_blobs_is_found(name):
    blobs = write_blobs(name, [60_000] * 4)
    intact = Path(name).read_bytes()
    start = intact.index(blobs[1])
    for at in [*range(start - 130, start + 2), start + 30_000, *range(start + 59_999, start + 60_004)]:
        Path(name).write_bytes(flipped(intact, at))
        found, error = blobs_in_batches(name)
        assert (found, error) == blobs_one_by_one(name) == blobs_one_by_one(name, None)
        assert found == blobs[: len(found)]
        with pytest.raises(bale.CorruptError):
            list(map(bale.open(name).__getitem__, [3, 0, 1, 2]))


@pytest.mark.parametrize("name", [*NAMES, "data.litdata", "data.mds"])
@pytest.mark.parametrize("shard_size", [None, 1, 17])
def test_large_records_are_taken_in_parts_and_keep_their_order(name, shard_size):
    rng = np.random.default_rng(0)
    blobs = [rng.bytes(size) for size in rng.integers(100_000, 300_000, 60)]
    bale.write(name, [{"blob": blob} for blob in blobs], shard_size=shard_size)
    dataset = bale.open(name, schema={"blob": bytes})
    for count in (1, 100, 64, 1, 35, 2):
        rows = rng.integers(0, 60, count).tolist()
        assert [record["blob"] for record in dataset.take(rows)] == [blobs[row] for row in rows]
    assert [record["blob"] for record in dataset] == blobs


@pytest.mark.parametrize("name", NAMES)
def test_damage_far_among_large_records_comes_in_its_turn_and_is_reported_once(name):
    blobs = write_blobs(name, [200_000] * 50)
    intact = Path(name).read_bytes()
    Path(name).write_bytes(flipped(intact, intact.index(blobs[41]) + 99))
    found, error = blobs_one_by_one(name, None)
    assert (found, "record 41" in error) == (blobs[:41], True)
    skipping = bale.open(name, schema={"blob": bytes}, on_damage="skip")
    with pytest.warns(bale.DamageWarning):
        assert [record["blob"] for record in skipping] == blobs[:41] + blobs[42:]
    assert len(skipping.damage) == 1
    dataset = bale.open(name)
    dataset.take(range(40))
    with pytest.raises(bale.CorruptError, match="record 41"):
        dataset.take(range(50))


@pytest.mark.parametrize(
    "sample_of",
    [
        lambda blob: blob,
        lambda blob: {1: blob, 2: "text"},
        lambda blob: (blob, "x" * 60_000, [blob[1:]], {blob[2:]}),
        lambda blob: {"image": bale.Image(b"\xff\xd8\xff" + blob), "audio": bale.Audio(b"fLaC" + blob)},
    ],
)
def test_every_kind_of_large_leaf_in_litdata(sample_of):
    rng = np.random.default_rng(0)
    bale.write("data.litdata", samples := [sample_of(rng.bytes(90_000)) for _ in range(70)])
    dataset = bale.open("data.litdata")
    assert list(dataset) == list(dataset[:70]) == dataset.take(range(70)) == samples
    assert list(dataset.batches(64)) == [bale.collate(samples[:64]), bale.collate(samples[64:])]


def test_a_large_litdata_item_with_wrong_sizes_is_named():
    blobs = [bytes([row]) * 90_000 for row in range(70)]
    bale.write("data.litdata", [{"blob": blob, "more": np.ones(2)} for blob in blobs])
    [chunk] = Path("data.litdata").glob("*.bin")
    intact = chunk.read_bytes()
    chunk.write_bytes(flipped(intact, intact.index(blobs[55]) - 8))
    found, error = blobs_one_by_one("data.litdata", None)
    assert (found, "record 55" in error) == (blobs[:55], True)
    assert blobs_in_batches("data.litdata") == (blobs[:49], error)
