"""Memory, temporary files and decoding stay in proportion to the job."""

import errno
import os
import pickle
import tempfile
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import bale
from bale.engine import load
from bale.formats.table.parquet.shard import ParquetShard
from bale.io import scratch

MB = 1 << 20


def blob(number, size):
    return b"%08d" % number + bytes(size)


def table(name, groups, rows, size):
    columns = {"id": range(groups * rows), "blob": [blob(number, size) for number in range(groups * rows)]}
    pq.write_table(pa.table(columns), name, row_group_size=rows, use_dictionary=False, write_batch_size=4)


def ids(batches, size=None):
    found = []
    for batch in batches:
        found += batch["id"].tolist()
        assert size is None or batch["blob"] == [blob(number, size) for number in batch["id"]]
    return found


@pytest.fixture
def spilled(monkeypatch):
    """The size of each copy that goes to a temporary file."""
    sizes, write = [], scratch.write_pieces
    monkeypatch.setattr(scratch, "write_pieces", lambda *arguments: sizes.append(write(*arguments)) or sizes[-1])
    return sizes


@pytest.fixture
def decoded(monkeypatch):
    """The row groups that are decoded."""
    seen, read = [], ParquetShard.read_group

    def read_group(shard, file, group, *rest):
        seen.append(group)
        return read(shard, file, group, *rest)

    monkeypatch.setattr(ParquetShard, "read_group", read_group)
    return seen


def peak_while(batches):
    before, peak = pa.total_allocated_bytes(), 0
    for _ in batches:
        peak = max(peak, pa.total_allocated_bytes() - before)
    return peak


def test_a_mix_keeps_to_one_budget_however_many_sources_it_has():
    table("a.parquet", 2, 40, 100_000)
    mixed = bale.mix([bale.open("a.parquet", memory="32MB") for _ in range(24)], [1] * 24)
    assert peak_while(islice(bale.Loader(mixed, 24, threads=0), 20)) < 40 * MB


def test_a_large_row_group_is_streamed(spilled, decoded):
    table("a.parquet", 1, 1500, 100_000)
    assert peak_while(bale.Loader(bale.open("a.parquet", memory="64MB"), 8)) < 64 * MB
    assert (spilled, decoded) == ([], [0])


def test_a_single_scan_pauses_even_if_the_budget_is_smaller_than_its_buffers(spilled, decoded):
    table("a.parquet", 1, 600, 100_000)
    assert peak_while(bale.Loader(bale.open("a.parquet", memory="32MB"), 8, threads=0)) < 32 * MB
    assert (spilled, decoded) == ([], [0])


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl.gz", "a.tfrecord.gz"])
def test_epochs_in_order_write_no_temporary_file(name, spilled):
    bale.write(name, ({"id": number, "text": "x" * 2000} for number in range(3000)), shard_size=1000)
    part = bale.open(name, memory="4MB").split({"train": 0.9, "test": 0.1})["test"]
    loader = bale.Loader(part, 16)
    first = np.ravel(ids(loader)).tolist()
    assert first == sorted(first) == np.ravel(ids(loader)).tolist()
    assert (len(first), spilled) == (300, [])


def test_a_stream_is_scanned_once_although_it_is_planned_in_pieces(monkeypatch):
    bale.write("a.jsonl.gz", ({"id": number} for number in range(1000)))
    dataset = bale.open("a.jsonl.gz")
    assert len(dataset) == 1000
    scans, cursor = [], load.ScanCursor
    monkeypatch.setattr("bale.engine.plan._MAX_HORIZON_ROWS", 70)
    monkeypatch.setattr(load, "ScanCursor", lambda shard, row: scans.append(row) or cursor(shard, row))
    assert ids(bale.Loader(dataset, 7)) == list(range(1000))
    assert scans == [0]


@pytest.mark.parametrize("name", ["a.parquet", "a.tar.gz"])
def test_the_order_does_not_depend_on_the_budget(name, spilled):
    records = ({"id": number, "blob": blob(number, 10_000)} for number in range(2000))
    bale.write(name, records, shard_size=250)
    roomy = ids(bale.Loader(bale.open(name), 32, shuffle=True), 10_000)
    copied = sum(spilled)
    assert ids(bale.Loader(bale.open(name, memory="4MB"), 32, shuffle=True), 10_000) == roomy
    assert sorted(roomy) == list(range(2000))
    assert 10 * MB < sum(spilled) - 2 * copied < 22 * MB


def test_a_shuffle_decodes_each_row_group_once_across_the_borders_of_its_plan(decoded, monkeypatch):
    table("a.parquet", 40, 50, 10)
    monkeypatch.setattr("bale.engine.plan._MAX_HORIZON_ROWS", 330)
    assert sorted(ids(bale.Loader(bale.open("a.parquet"), 16, shuffle=True, blocks=6), 10)) == list(range(2000))
    assert sorted(decoded) == list(range(40))


def test_a_full_disk_is_an_error_that_names_the_folder(monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    table("a.parquet", 4, 100, 10_000)
    monkeypatch.setattr(os, "pwrite", fail)
    with pytest.raises(OSError, match="set TMPDIR") as caught:
        list(bale.Loader(bale.open("a.parquet", memory="1MB"), 8, shuffle=True))
    assert (caught.value.errno, caught.value.filename) == (errno.ENOSPC, tempfile.gettempdir())


def test_an_error_in_a_spilled_record_names_its_place():
    bale.write("a.jsonl.gz", ({"id": "bad" if number == 777 else number, "pad": "x" * 999} for number in range(2000)))
    dataset = bale.open("a.jsonl.gz", schema={"id": "int64"}, memory=0)
    with pytest.raises(bale.SchemaError) as caught:
        list(bale.Loader(dataset, 8, shuffle=True))
    assert (os.path.basename(caught.value.path), caught.value.record) == ("a.jsonl.gz", 777)


@pytest.mark.parametrize("name", ["a.tfrecord", "a.jsonl", "a.bale", "a.tar", "a.mds", "a.litdata"])
def test_a_used_dataset_pickles_without_its_index(name):
    bale.write(name, ({"id": number} for number in range(20_000)))
    dataset = bale.open(name)
    last = dataset.take(range(0, 20_000, 100))[-1]
    assert len(pickled := pickle.dumps(dataset)) < 20_000
    assert repr(pickle.loads(pickled)[19_900]) == repr(last)
