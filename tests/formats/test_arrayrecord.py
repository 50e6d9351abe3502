"""Reading and writing ArrayRecord files, including golden files from the array_record package and damaged files."""

import gzip
import io
import os
from pathlib import Path

import pytest
from support import GOLDEN, flipped, read_until_error

import bale

PAYLOADS = [bytes([i]) * (i * 1000) for i in range(20)]


def golden_bytes(name):
    """Return a file written by the array_record package. Each one holds `PAYLOADS`, three to a chunk."""
    return gzip.decompress((GOLDEN / f"arrayrecord/{name}.packed").read_bytes())


@pytest.mark.parametrize("codec", ["uncompressed", "zstd", "brotli", "snappy"])
def test_reads_files_written_by_array_record(codec):
    dataset = bale.open(io.BytesIO(golden_bytes(codec)), raw=True)
    assert (len(dataset), list(dataset), list(dataset[4:])) == (20, PAYLOADS, PAYLOADS[4:])
    assert dataset.take([19, 4, 3, 4]) == [dataset[i] for i in (19, 4, 3, 4)] == [PAYLOADS[i] for i in (19, 4, 3, 4)]


def test_the_error_for_transposed_chunks_names_them():
    with pytest.raises(bale.FormatError, match="transposed"):
        list(bale.open(io.BytesIO(golden_bytes("transpose")), raw=True))


def test_payloads_that_are_not_examples_need_raw():
    with pytest.raises(bale.BaleError, match="raw=True"):
        bale.open(io.BytesIO(golden_bytes("zstd")))[7]


@pytest.mark.parametrize("offset", [40_000, 65_536 + 3], ids=["data", "block header"])
def test_damage_loses_only_one_chunk(offset):
    Path("a.array_record").write_bytes(flipped(golden_bytes("uncompressed"), offset))
    records, error = read_until_error(bale.open("a.array_record", raw=True))
    assert (records, error.path, error.record) == (PAYLOADS[:9], "a.array_record", 9)
    with pytest.raises(bale.CorruptError):
        bale.open("a.array_record", raw=True).take([1, 10])
    assert [damage.lost for damage in bale.repair("a.array_record", "b.array_record", raw=True).damage] == [3]
    assert list(bale.open("b.array_record", raw=True)) == PAYLOADS[:9] + PAYLOADS[12:]


@pytest.mark.filterwarnings("ignore::bale.DamageWarning")
@pytest.mark.parametrize("compression", [None, "zstd"])
def test_no_changed_byte_gives_a_wrong_record(compression):
    payloads = [b"one", b"", b"three"]
    bale.write(file := io.BytesIO(), payloads, format="arrayrecord", raw=True, compression=compression)
    for offset in [*range(450), *range(65_536, 65_660)]:
        changed = flipped(file.getvalue(), offset)
        dataset = bale.open(io.BytesIO(changed), raw=True, on_damage="skip")
        records = list(dataset)
        assert records == payloads or (dataset.damage and len(records) == 2 and set(records) < set(payloads)), offset


def test_repair_recovers_records_from_a_file_without_its_index():
    bale.write("a.array_record", PAYLOADS, raw=True)
    os.truncate("a.array_record", 100_000)
    with pytest.raises(bale.CorruptError, match="cut off"):
        len(bale.open("a.array_record", raw=True))
    assert not bale.repair("a.array_record", "b.array_record", raw=True).ok
    assert list(bale.open("b.array_record", raw=True)) == PAYLOADS[:14]


@pytest.mark.parametrize("record", [5, {1: 2}, {"x": {}}, {"x": 2**70}, {"x": 1e300}, {"x": 1j}, {"x": [[1], [1, 2]]}])
def test_schema_errors_name_arrayrecord(record):
    with pytest.raises(bale.SchemaError, match="ArrayRecord"):
        bale.write("x.array_record", [record])
