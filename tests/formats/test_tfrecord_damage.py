"""Truncated and corrupted TFRecord files: damage is always reported, and intact records can be recovered."""

import gzip
import io
import zlib
from pathlib import Path

import numpy as np
import pytest
from support import flipped, pipe_of, read_until_error

import bale

PAYLOADS = [b"first", b"", b"the third record", b"4" * 40, b"last"]
STARTS = np.cumsum([0] + [len(payload) + 16 for payload in PAYLOADS]).tolist()
FILE = io.BytesIO()
bale.write(FILE, PAYLOADS, format="tfrecord", raw=True)
DATA = FILE.getvalue()


def open_bytes(data, name="data.tfrecord", **options):
    Path(name).write_bytes(data)
    return bale.open(name, raw=True, **options)


def repair_bytes(data):
    """Repair a file with the bytes `data`. Returns the recovered records and the report."""
    Path("bad.tfrecord").write_bytes(data)
    report = bale.repair("bad.tfrecord", "good.tfrecord", overwrite=True)
    assert report == bale.verify("bad.tfrecord")
    return list(bale.open("good.tfrecord", raw=True)), report


def test_cut_at_every_length_keeps_every_whole_record():
    for length in range(len(DATA)):
        complete_records = sum(end <= length for end in STARTS[1:])
        records, error = read_until_error(open_bytes(DATA[:length]))
        assert records == PAYLOADS[:complete_records] == repair_bytes(DATA[:length])[0]
        if length in STARTS:
            assert error is None
            continue
        assert (type(error), error.path, error.record, error.offset) == (
            bale.CorruptError,
            "data.tfrecord",
            complete_records,
            STARTS[complete_records],
        )
        with pytest.raises(bale.CorruptError):
            len(open_bytes(DATA[:length]))


@pytest.mark.parametrize("bits", [0x01, 0xFF])
def test_changing_any_byte_loses_only_one_record(bits):
    for offset in range(len(DATA)):
        damaged_record = sum(end <= offset for end in STARTS[1:])
        records, error = read_until_error(open_bytes(flipped(DATA, offset, bits)))
        assert (records, type(error), error.record, error.offset) == (
            PAYLOADS[:damaged_record],
            bale.CorruptError,
            damaged_record,
            STARTS[damaged_record],
        )
        with pytest.raises(bale.CorruptError):
            open_bytes(flipped(DATA, offset, bits))[damaged_record]
        records, report = repair_bytes(flipped(DATA, offset, bits))
        assert records == PAYLOADS[:damaged_record] + PAYLOADS[damaged_record + 1 :]
        assert [(damage.offset, damage.end) for damage in report.damage] == [
            (STARTS[damaged_record], STARTS[damaged_record + 1])
        ]
        assert report.unverified == (len(PAYLOADS) - damaged_record - 1 if offset - STARTS[damaged_record] < 8 else 0)


@pytest.mark.parametrize("compress", [gzip.compress, zlib.compress])
def test_a_compressed_file_cut_or_changed_anywhere_is_read_fully_or_reported(compress):
    data = compress(DATA)
    for bad in [data[:offset] for offset in range(1, len(data))] + [
        flipped(data, offset) for offset in range(len(data))
    ]:
        records, error = read_until_error(open_bytes(bad))
        assert records == PAYLOADS[: len(records)]
        assert error or (records == PAYLOADS and len(bad) == len(data))
        with pipe_of(bad) as pipe:
            assert read_until_error(bale.open(pipe, format="tfrecord", raw=True))[0] == records
        saved, report = repair_bytes(bad)
        assert set(records) <= set(saved) <= set(PAYLOADS)
        assert report.ok == (error is None)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (DATA + bytes(64), "zeros"),
        (gzip.compress(DATA)[:-8], "cut off"),
        (flipped(gzip.compress(DATA), -6), "gzip checksum"),
        (gzip.compress(DATA) + b"junk", "not gzip"),
    ],
)
def test_damage_after_the_last_record_loses_nothing(data, cause):
    records, error = read_until_error(open_bytes(data))
    assert (records, error.record, error.offset) == (PAYLOADS, 5, len(DATA))
    assert cause in str(error)
    assert repair_bytes(data)[0] == PAYLOADS


def test_everything_before_a_fault_in_the_deflate_data_is_kept():
    compressor = zlib.compressobj(wbits=31)
    data = compressor.compress(DATA * 3000) + compressor.flush(zlib.Z_FULL_FLUSH) + b"\x07" * 20
    records, report = repair_bytes(data + gzip.compress(DATA))
    assert records == PAYLOADS * 3001
    assert [damage.cause for damage in report.damage] == ["the compressed data is damaged"]


def test_repair_recovers_a_file_appended_to_a_truncated_one():
    assert repair_bytes(DATA[: STARTS[3] + 20] + DATA)[0] == PAYLOADS[:3] + PAYLOADS


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_skipping_warns_once_and_indexes_the_good_records(compress):
    dataset = open_bytes(compress(flipped(DATA, 2)), name="unnamed", on_damage="skip")
    with pytest.warns(bale.DamageWarning, match="unnamed, record 0 at byte 0"):
        assert len(dataset) == 4
    assert list(dataset) == [dataset[i] for i in range(4)] == PAYLOADS[1:]
    assert len(dataset.damage) == 1


def test_batches_yield_all_records_before_damage_in_a_large_file():
    bale.write("data.tfrecord", ({"id": i, "blob": bytes(1000)} for i in range(9000)))
    data = Path("data.tfrecord").read_bytes()
    Path("data.tfrecord").write_bytes(flipped(data, 5_000_000))
    records, expected = read_until_error(bale.open("data.tfrecord"))
    batches, error = read_until_error(bale.open("data.tfrecord").batches(100))
    assert sum(len(batch["id"]) for batch in batches) == len(records) == error.record
    assert str(error) == str(expected)
    with pytest.warns(bale.DamageWarning):
        batches = list(bale.open("data.tfrecord", on_damage="skip").batches(100))
    assert np.concatenate([batch["id"][:, 0] for batch in batches]).tolist() == [
        i for i in range(9000) if i != error.record
    ]


@pytest.mark.parametrize("options", [{}, {"format": "tfrecord"}])
@pytest.mark.parametrize(
    ("content", "file_type"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:12\nsize 9\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html><html><body>404</body></html>", "HTML page"),
        (b"\xff\xd8\xff\xe0\x00\x10JFIF" + bytes(100), "JPEG"),
        (gzip.compress(b"<html>denied</html>"), "HTML page"),
        (b"Not Found", "text"),
    ],
)
def test_the_error_for_a_file_of_another_type_names_that_type(content, file_type, options):
    with pytest.raises(bale.FormatError, match=f"data.tfrecord.*looks like.*{file_type}"):
        list(open_bytes(content, **options))


def test_a_record_over_the_limit_is_refused_before_it_is_read():
    records, error = read_until_error(open_bytes(gzip.compress(DATA), max_record_size=30))
    assert (records, type(error), error.record) == (PAYLOADS[:3], bale.LimitError, 3)
