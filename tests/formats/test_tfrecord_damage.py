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


def opened(data, name="data.tfrecord", **options):
    Path(name).write_bytes(data)
    return bale.open(name, raw=True, **options)


def repaired(data):
    Path("bad.tfrecord").write_bytes(data)
    report = bale.repair("bad.tfrecord", "good.tfrecord", overwrite=True)
    assert report == bale.verify("bad.tfrecord")
    return list(bale.open("good.tfrecord", raw=True)), report


def test_cut_at_every_length_keeps_every_whole_record():
    for length in range(len(DATA)):
        whole = sum(end <= length for end in STARTS[1:])
        records, error = read_until_error(opened(DATA[:length]))
        assert records == PAYLOADS[:whole] == repaired(DATA[:length])[0]
        if length in STARTS:
            assert error is None
            continue
        assert (type(error), error.path, error.record, error.offset) == (
            bale.CorruptError,
            "data.tfrecord",
            whole,
            STARTS[whole],
        )
        with pytest.raises(bale.CorruptError):
            len(opened(DATA[:length]))


@pytest.mark.parametrize("bits", [0x01, 0xFF])
def test_change_to_every_byte_costs_one_record(bits):
    for at in range(len(DATA)):
        hit = sum(end <= at for end in STARTS[1:])
        records, error = read_until_error(opened(flipped(DATA, at, bits)))
        assert (records, type(error), error.record, error.offset) == (
            PAYLOADS[:hit],
            bale.CorruptError,
            hit,
            STARTS[hit],
        )
        with pytest.raises(bale.CorruptError):
            opened(flipped(DATA, at, bits))[hit]
        records, report = repaired(flipped(DATA, at, bits))
        assert records == PAYLOADS[:hit] + PAYLOADS[hit + 1 :]
        assert [(damage.offset, damage.end) for damage in report.damage] == [(STARTS[hit], STARTS[hit + 1])]
        assert report.unverified == (len(PAYLOADS) - hit - 1 if at - STARTS[hit] < 8 else 0)


@pytest.mark.parametrize("compress", [gzip.compress, zlib.compress])
def test_compressed_file_cut_or_changed_anywhere_is_whole_or_reported(compress):
    data = compress(DATA)
    for bad in [data[:at] for at in range(1, len(data))] + [flipped(data, at) for at in range(len(data))]:
        records, error = read_until_error(opened(bad))
        assert records == PAYLOADS[: len(records)]
        assert error or (records == PAYLOADS and len(bad) == len(data))
        with pipe_of(bad) as pipe:
            assert read_until_error(bale.open(pipe, format="tfrecord", raw=True))[0] == records
        saved, report = repaired(bad)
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
    records, error = read_until_error(opened(data))
    assert (records, error.record, error.offset) == (PAYLOADS, 5, len(DATA))
    assert cause in str(error)
    assert repaired(data)[0] == PAYLOADS


def test_everything_before_a_fault_in_the_deflate_data_is_kept():
    compressor = zlib.compressobj(wbits=31)
    data = compressor.compress(DATA * 3000) + compressor.flush(zlib.Z_FULL_FLUSH) + b"\x07" * 20
    records, report = repaired(data + gzip.compress(DATA))
    assert records == PAYLOADS * 3001
    assert [damage.cause for damage in report.damage] == ["the compressed data is damaged"]


def test_a_cut_file_with_another_joined_to_it():
    assert repaired(DATA[: STARTS[3] + 20] + DATA)[0] == PAYLOADS[:3] + PAYLOADS


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_skipping_warns_once_and_indexes_the_good_records(compress):
    dataset = opened(compress(flipped(DATA, 2)), name="unnamed", on_damage="skip")
    with pytest.warns(bale.DamageWarning, match="unnamed, record 0 at byte 0"):
        assert len(dataset) == 4
    assert list(dataset) == [dataset[i] for i in range(4)] == PAYLOADS[1:]
    assert len(dataset.damage) == 1


def test_batches_yield_all_records_ahead_of_damage_in_a_large_file():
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
    ("content", "looks"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:12\nsize 9\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html><html><body>404</body></html>", "HTML page"),
        (b"\xff\xd8\xff\xe0\x00\x10JFIF" + bytes(100), "JPEG"),
        (gzip.compress(b"<html>denied</html>"), "HTML page"),
        (b"Not Found", "text"),
    ],
)
def test_a_file_of_another_kind_is_named(content, looks, options):
    with pytest.raises(bale.FormatError, match=f"data.tfrecord.*looks like.*{looks}"):
        list(opened(content, **options))


def test_a_record_over_the_limit_is_refused_before_it_is_read():
    records, error = read_until_error(opened(gzip.compress(DATA), max_record_size=30))
    assert (records, type(error), error.record) == (PAYLOADS[:3], bale.LimitError, 3)
