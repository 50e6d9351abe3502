"""Damage and interrupted writes in `.bale` files.

bale must never return a wrong record, lose a record silently, or harm the records that were written earlier.
"""

import os
import random
import subprocess
import sys
from pathlib import Path

import pytest
from support import flipped, read_until_error, run_python

import bale

RECORDS = [{"id": i, "text": "word " * i} for i in range(6)]


def appended_file(compression):
    """Write `RECORDS` to x.bale in two steps. Returns the file's bytes and its size before the append."""
    bale.write("x.bale", RECORDS[:3], compression=compression, metadata={"a": 1})
    first_size = os.path.getsize("x.bale")
    bale.write("x.bale", RECORDS[3:], append=True)
    return Path("x.bale").read_bytes(), first_size


def read_all(data, name="x.bale"):
    """Read a file with the bytes `data`. Returns the records before the first error, and that error or None."""
    Path(name).write_bytes(data)
    try:
        return read_until_error(bale.open(name))
    except bale.CorruptError as error:
        return [], error


def repair_and_read(name="x.bale"):
    report = bale.repair(name, "saved.bale", overwrite=True)
    records = list(bale.open("saved.bale"))
    assert (report.records, report.unverified) == (len(records), 0)
    return records, report


@pytest.mark.parametrize("compression", ["none", "zstd"])
def test_truncation_at_any_length_is_reported_and_keeps_the_earlier_records(compression):
    data, first_size = appended_file(compression)
    counts = []
    for length in range(len(data)):
        records, error = read_all(data[:length])
        saved, report = repair_and_read()
        assert records == RECORDS[: len(records)]
        assert saved == RECORDS[: len(saved)]
        # A cut at an earlier trailer leaves the file that was there before the append.
        assert (error is None) == report.ok == (length == first_size)
        counts.append(len(saved))
    assert counts == sorted(counts)
    assert set(counts) == ({0, 3, 6} if compression == "zstd" else set(range(7)))


@pytest.mark.parametrize("compression", ["none", "lz4"])
def test_changing_any_byte_loses_at_most_one_frame_and_names_the_lost_records(compression):
    data, _ = appended_file(compression)
    for offset in range(len(data)):
        records, error = read_all(flipped(data, offset), "unnamed")
        assert isinstance(error, bale.CorruptError)
        assert records == RECORDS[: len(records)]
        saved, report = repair_and_read("unnamed")
        [damage] = report.damage
        lost = range(damage.record, damage.record + (damage.lost or 0))
        assert saved == [record for record in RECORDS if record["id"] not in lost]
        assert len(lost) <= (1 if compression == "none" else 3)
        assert damage.offset <= offset < damage.end


def test_random_access_to_a_changed_file_is_right_or_raises():
    data, _ = appended_file("none")
    for offset in range(16, len(data)):
        Path("x.bale").write_bytes(flipped(data, offset))
        for row in (0, 0, 2, 5, 5):
            try:
                record = bale.open("x.bale").take([row])[0]
            except bale.CorruptError:
                continue
            assert record == RECORDS[row]


def test_a_zeroed_disk_page_loses_only_its_own_records():
    bale.write("x.bale", range(100_000))
    data = Path("x.bale").read_bytes()
    Path("x.bale").write_bytes(data[: 4096 * 600] + bytes(4096) + data[4096 * 601 :])
    [damage] = bale.verify("x.bale").damage
    expected = [*range(damage.record), *range(damage.record + damage.lost, 100_000)]
    assert f"records {damage.record} to {damage.record + damage.lost - 1} are lost" in damage.cause
    dataset = bale.open("x.bale")
    assert dataset[damage.record - 1] == damage.record - 1
    with pytest.raises(bale.CorruptError):
        dataset[damage.record]
    assert sum(map(len, read_until_error(dataset.batches(1000))[0])) == damage.record
    dataset = bale.open("x.bale", on_damage="skip")
    with pytest.warns(bale.DamageWarning):
        assert dataset.take(range(len(dataset))) == list(dataset) == expected


@pytest.mark.parametrize("shift", range(8))
def test_a_file_inside_a_damaged_record_is_not_mistaken_for_frames(shift):
    inner, _ = appended_file("none")
    bale.write("x.bale", ["before", bytes(shift) + inner + b"end", "after"], overwrite=True)
    data = Path("x.bale").read_bytes()
    start = data.index(inner)
    Path("x.bale").write_bytes(flipped(data, data.rindex(b"\xba\x1e", 0, start)))
    assert repair_and_read()[0] == ["before", "after"]
    records, error = read_all(data[: start + len(inner)])
    assert (records, type(error)) == (["before"], bale.CorruptError)


ENDLESS_WRITER = """
import sys, bale
with bale.Writer("x.bale", append=True, compression=sys.argv[2]) as writer:
    for i in range(int(sys.argv[1]), 10**9):
        writer.write([i, bytes(i % 5000)])
        if i % 97 == 0:
            writer.flush()
            print(i, flush=True)
"""


@pytest.mark.parametrize("compression", ["none", "zstd"])
def test_flushed_records_survive_killing_a_writer_that_creates_or_appends(compression):
    count, chance = 0, random.Random(0)
    for _ in range(6):
        with subprocess.Popen(
            [sys.executable, "-c", ENDLESS_WRITER, str(count), compression], stdout=subprocess.PIPE
        ) as process:
            flushed = b"".join(process.stdout.readline() for _ in range(chance.randint(1, 20)))
            process.kill()
            flushed = int((flushed + process.stdout.read()).split()[-1])
        if count:
            records, error = read_until_error(bale.open("x.bale"))
            assert (len(records), type(error)) == (count, bale.CorruptError)
        with pytest.raises((bale.CorruptError, FileExistsError), match="bale repair"):
            bale.Writer("x.bale", append=True)
        count = bale.repair("x.bale").records
        assert count > flushed
        assert list(bale.open("x.bale")) == [[i, bytes(i % 5000)] for i in range(count)]
    assert os.listdir() == ["x.bale"]


def test_repair_does_not_replace_a_file_that_is_damaged_in_the_middle():
    data, _ = appended_file("none")
    Path("x.bale").write_bytes(flipped(data, 120))
    with pytest.raises(ValueError, match="needs a dest"):
        bale.repair("x.bale")


def test_a_full_disk_while_appending_leaves_the_file_as_it_was():
    data, _ = appended_file("none")
    code = """
        import resource, signal, bale
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        bale.write("x.bale", [bytes(1000)] * 1000, append=True)
    """
    assert "File too large" in run_python(code, check=False).stderr
    assert (os.listdir(), Path("x.bale").read_bytes()) == (["x.bale"], data)


def test_a_second_writer_is_refused_and_readers_stop_at_the_last_trailer():
    appended_file("none")
    opened_before = bale.open("x.bale")
    with bale.Writer("x.bale", append=True) as writer:
        writer.write("new")
        writer.flush()
        for options in ({"append": True}, {"overwrite": True}):
            with pytest.raises(FileExistsError, match="another writer"):
                bale.Writer("x.bale", **options)
        opened_during = bale.open("x.bale")
        assert (list(opened_during), len(opened_during), bale.verify("x.bale").ok) == (RECORDS, 6, True)
    assert list(opened_before) == list(opened_during) == RECORDS
    assert list(bale.open("x.bale")) == [*RECORDS, "new"]
