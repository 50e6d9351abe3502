"""array-record reads what bale writes, and the reverse."""

import numpy as np
import pytest
from array_record.python.array_record_data_source import ArrayRecordDataSource
from array_record.python.array_record_module import ArrayRecordReader
from originals import write_array_record

import bale

CHANCE = np.random.default_rng(0)
PAYLOADS = [CHANCE.bytes(size // 2) * 2 for size in [0, 200_000, *CHANCE.integers(0, 900, 3000).tolist()]]


@pytest.mark.parametrize("codec", ["uncompressed", "zstd:3", "brotli:1", "snappy"])
@pytest.mark.parametrize(
    "layout", ["group_size:1", "group_size:7", "group_size:500,pad_to_block_boundary", "group_size:65536"]
)
def test_bale_reads_each_codec_and_grouping(tmp_path, codec, layout):
    write_array_record(tmp_path / "a", PAYLOADS, f"{layout},{codec}")
    dataset, picks = bale.open(tmp_path / "a", raw=True), CHANCE.integers(0, len(PAYLOADS), 2000).tolist()
    assert (len(dataset), list(dataset), list(dataset[1234:])) == (len(PAYLOADS), PAYLOADS, PAYLOADS[1234:])
    assert dataset.take(picks) == [dataset[i] for i in picks] == [PAYLOADS[i] for i in picks]
    assert [payload for batch in dataset.batches(100) for payload in batch] == PAYLOADS


def test_a_chunk_of_many_empty_records_is_padded(tmp_path):
    write_array_record(tmp_path / "a", [b""] * 200_000, "group_size:65490,zstd")
    assert list(bale.open(tmp_path / "a", raw=True)) == [b""] * 200_000


@pytest.mark.parametrize("compression", [None, "zstd"])
@pytest.mark.parametrize("payloads", [PAYLOADS, [b""] * 100_000, [b"one"]], ids=len)
def test_array_record_reads_what_bale_writes(tmp_path, compression, payloads):
    bale.write(path := str(tmp_path / "a.array_record"), payloads, raw=True, compression=compression)
    assert ArrayRecordReader(path).read_all() == payloads
    assert ArrayRecordDataSource([path])[len(payloads) - 1] == payloads[-1]


def test_uncompressed_files_are_the_same_wherever_a_chunk_meets_a_block(tmp_path):
    for payloads in [[], PAYLOADS, *([bytes(size), b"next"] for size in range(65_200, 65_500))]:
        write_array_record(tmp_path / "a", payloads, "group_size:1,uncompressed,max_parallelism:1")
        bale.write(tmp_path / "b.array_record", payloads, raw=True, overwrite=True)
        assert (tmp_path / "b.array_record").read_bytes() == (tmp_path / "a").read_bytes()
        assert list(bale.open(tmp_path / "a", raw=True)) == payloads
