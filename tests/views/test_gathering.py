"""Random reads take records from all local shards in one call, with every guarantee of reading one shard."""

import os
import pickle
from pathlib import Path

import numpy as np
import pytest
from support import assert_same, flipped, run_python

import bale
from bale.views.files import Files

ROWS = np.random.default_rng(0).integers(0, 300, 500).tolist()


def write(name, count=300, shard_size=7, **options):
    bale.write(
        name, ({"id": row, "text": f"record {row:05}."} for row in range(count)), shard_size=shard_size, **options
    )
    return sorted(Path().glob(f"{name.partition('.')[0]}-*"))


def ids(records):
    return [record["id"] for record in records]


@pytest.fixture
def shards_read_alone(monkeypatch):
    """The indices of the shards whose own `read` was needed."""
    found, read_shard = set(), Files.read_shard
    monkeypatch.setattr(Files, "read_shard", lambda files, wanted: found.add(wanted.shard) or read_shard(files, wanted))
    return found


@pytest.mark.parametrize("shard_size", [7, None])
@pytest.mark.parametrize("suffix", ["bale", "tfrecord", "jsonl", "tar", "mds", "litdata"])
def test_no_shard_is_asked_for_its_records(suffix, shard_size, shards_read_alone):
    write(f"a.{suffix}", shard_size=shard_size)
    dataset = bale.open(f"a.{suffix}")
    records = list(dataset)
    assert_same(dataset.take(ROWS), [records[row] for row in ROWS])
    batches = bale.Loader(dataset, 32, shuffle=True)
    assert sorted(np.concatenate([batch["id"] for batch in batches]).ravel()) == list(range(300))
    assert_same(pickle.loads(pickle.dumps(dataset)).take(ROWS), dataset.take(ROWS))
    assert not shards_read_alone


def test_an_index_of_many_pages_is_added_in_any_order(shards_read_alone):
    write("a.bale", 30_000, 14_000)
    dataset = bale.open("a.bale")
    for rows in ([29_999], [4096, 4095], [0, 14_000, 13_999], range(29_999, 0, -997)):
        assert ids(dataset.take(rows)) == list(rows)
    assert not shards_read_alone


def test_large_values_come_from_several_shards_on_several_threads():
    bale.write("a.bale", ({"id": row, "blob": bytes([row]) * 400_000} for row in range(60)), shard_size=7)
    dataset, rows = bale.open("a.bale"), [row % 60 for row in ROWS[:50]]
    for _ in range(2):  # The first read tells how large the records are.
        assert dataset.take(rows) == [{"id": row, "blob": bytes([row]) * 400_000} for row in rows]


def test_only_the_shards_that_cannot_be_gathered_are_read_alone(shards_read_alone):
    for index, compression in enumerate([None, "zstd", None]):
        bale.write(f"a-{index}.bale", ({"id": 100 * index + row} for row in range(100)), compression=compression)
    assert ids(bale.open("a-*.bale").take(ROWS)) == ROWS
    assert shards_read_alone == {1}


@pytest.mark.parametrize("suffix", ["bale", "tfrecord"])
def test_a_damaged_record_is_named(suffix):
    path = write(f"a.{suffix}")[10]
    data = path.read_bytes()
    path.write_bytes(flipped(data, data.index(b"record 00073")))
    dataset = bale.open(f"a.{suffix}")
    with pytest.raises(bale.CorruptError, match="checksum") as caught:
        dataset.take([299, 73, 5])
    assert (Path(caught.value.path).name, caught.value.record) == (path.name, 3)
    assert len(dataset.take([299, 74, 5])) == 3


def test_a_record_that_fails_to_decode_is_named():
    path = write("a.jsonl")[10]
    path.write_bytes(path.read_bytes().replace(b'00073."', b"00073.."))
    with pytest.raises(bale.CorruptError) as caught:
        bale.open("a.jsonl").take([299, 73, 5])
    assert (Path(caught.value.path).name, caught.value.record) == (path.name, 3)


def test_max_record_size_holds():
    bale.write("a.bale", [b"small", bytes(5000), b"small"], shard_size=1)
    with pytest.raises(bale.LimitError, match="max_record_size"):
        bale.open("a.bale", max_record_size=1000).take([2, 1, 0])


@pytest.mark.parametrize("suffix", ["bale", "jsonl"])
def test_a_shard_that_is_rewritten_between_reads_is_noticed(suffix):
    path = write(f"a.{suffix}")[10]
    dataset = bale.open(f"a.{suffix}")
    dataset.take(ROWS)
    path.write_bytes(path.read_bytes().replace(b"record", b"RECORD"))
    os.utime(path, (0, 0))
    with pytest.raises(bale.CorruptError, match="changed after the dataset was opened"):
        dataset.take(ROWS)


def test_a_shard_that_grows_is_read_alone_only_once(shards_read_alone):
    path = write("a.jsonl")[10]
    dataset = bale.open("a.jsonl")
    dataset.take(ROWS)
    with path.open("a") as file:
        file.write("{}\n")
    for expected in ({10}, set()):
        shards_read_alone.clear()
        assert ids(dataset.take(ROWS)) == ROWS
        assert shards_read_alone == expected


def test_few_descriptors_suffice_a_replaced_shard_is_noticed_and_closing_frees_them_all():
    write("a.jsonl", shard_size=1)
    code = """
        import glob, os, resource, bale
        resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
        before = len(os.listdir("/dev/fd"))
        with bale.open("a.jsonl") as dataset:
            assert [record["id"] for record in dataset.take(range(299, -1, -1))] == list(range(299, -1, -1))
            with open("other", "w") as file:
                file.write('{"id":999,"text":"record 00999."}\\n')
            os.replace("other", sorted(glob.glob("a-*"))[150])
            try:
                dataset.take(range(300))
            except bale.CorruptError as error:
                print(error.cause)
        print(len(os.listdir("/dev/fd")) - before)
    """
    cause, still_open = run_python(code).stdout.splitlines()
    assert "after the dataset was opened" in cause
    assert still_open == "0"
