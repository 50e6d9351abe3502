"""A local file may grow while it is read. Any other change raises an error."""

import os
from pathlib import Path

import pytest

import bale

RECORDS = [{"id": i, "text": "a" * 100} for i in range(30_000)]
READS = {
    "records": lambda dataset: list(dataset),
    "batches": lambda dataset: list(dataset.batches(100)),
    "one": lambda dataset: dataset[15_000],
    "some": lambda dataset: dataset.take([5, 15_000]),
}


def write_old_file(name, records):
    bale.write(name, records, compression="none")
    file = Path(name, "chunk-0-0.bin") if name.endswith("litdata") else Path(name)
    os.utime(file, (0, 0))
    return file


@pytest.mark.parametrize("read", READS)
@pytest.mark.parametrize("suffix", ["bale", "tfrecord", "jsonl", "litdata", "protobuf"])
def test_a_rewrite_of_the_middle_alone_is_noticed(suffix, read):
    records = [{"text": record["text"]} for record in RECORDS]
    file = write_old_file(f"old.{suffix}", records)
    other = write_old_file(f"new.{suffix}", [*records[:15_000], {"text": "b" * 100}, *records[15_001:]])
    dataset = bale.open(f"old.{suffix}")
    for _ in range(2):
        READS[read](dataset)
    with open(file, "r+b") as rewritten:
        rewritten.write(other.read_bytes())
    with pytest.raises(bale.CorruptError, match="changed after the dataset was opened"):
        READS[read](dataset)


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
@pytest.mark.parametrize("is_file_object", [False, True])
def test_a_rewrite_that_is_longer_is_not_mistaken_for_growth(suffix, is_file_object):
    file, other = write_old_file(f"old.{suffix}", RECORDS), write_old_file(f"new.{suffix}", RECORDS[::-1] * 2)
    with open(file, "rb") as opened:
        dataset = bale.open(opened if is_file_object else file)
        assert dataset[0] == RECORDS[0]
        file.write_bytes(other.read_bytes())
        with pytest.raises(bale.CorruptError, match="changed after"):
            list(dataset)


@pytest.mark.parametrize("suffix", ["bale", "tfrecord", "jsonl"])
def test_growing_renaming_and_replacing_do_not_disturb_a_reader(suffix):
    file = write_old_file(f"x.{suffix}", RECORDS)
    records = iter(bale.open(file, schema={"id": int, "text": str}))
    found = [next(records)]
    with open(file, "ab") as growing:
        growing.write(b"more")
    os.chmod(file, 0o600)
    found += [next(records) for _ in range(10_000)]
    bale.write(file, RECORDS[:1], overwrite=True)
    assert [*found, *records] == RECORDS


def test_an_append_that_is_undone_does_not_disturb_readers():
    write_old_file("x.bale", RECORDS)
    before = bale.open("x.bale")
    writer = bale.Writer("x.bale", append=True)
    writer.write({"blob": bytes(1 << 20)})
    during = bale.open("x.bale")
    writer.__exit__(KeyError)
    assert list(before) == list(during) == RECORDS
