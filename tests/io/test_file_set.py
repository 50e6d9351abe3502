"""The core reads records from many local files in one call, and names the files that it cannot vouch for."""

import itertools
import os
import resource
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support import flipped

import bale
from bale import _core

NO_LIMIT = 1 << 40
SUFFIXES = {"bale": "bale", "tfrecord": "tfrecord", "none": "jsonl"}
every_check = pytest.mark.parametrize("check", SUFFIXES)


def frames_and_payloads(data, check):
    if check == "bale":
        frames = _core.bale_scan_frames(data[16:], 16, NO_LIMIT)[0]
        payloads = frames[frames[:, 0] == 1, 4:] + 16
        return np.stack([payloads[:, 0] - 32, (payloads[:, 1] + 7) // 8 * 8], 1), payloads
    if check == "tfrecord":
        payloads = _core.tfrecord_scan_frames(data, NO_LIMIT)[0]
        return payloads + np.array([-12, 4]), payloads
    ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")) + 1
    return (np.stack([np.append(0, ends[:-1]), ends], 1),) * 2


class Shards:
    """Files of equally many records, whose rows count through all of them."""

    def __init__(self, check, count=5, rows=8, max_kept=0, value=lambda row: "x" * (row % 50)):
        self.check, self.rows, self.set = check, rows, _core.FileSet(count, max_kept)
        self.paths = [Path(f"{index}.{SUFFIXES[check]}") for index in range(count)]
        self.places, self.payloads = np.empty((0, 2), np.int64), []
        for index, path in enumerate(self.paths):
            bale.write(path, [{"id": row, "value": value(row)} for row in range(index * rows, (index + 1) * rows)])
            frames, payloads = frames_and_payloads(data := path.read_bytes(), check)
            self.places = np.concatenate([self.places, frames])
            self.payloads += [data[start:end] for start, end in payloads]
            self.add(index)

    def add(self, index):
        path = self.paths[index]
        stamp = _core.Handle(os.open(path, os.O_RDONLY)).new_stamp()
        self.set.add(index, bytes(path.absolute()), path.stat().st_size, stamp)

    def gather(self, rows, max_size=NO_LIMIT, detaches=True):
        rows = np.array(rows, np.int64)
        return self.set.gather(rows // self.rows, self.places[rows], rows % self.rows, self.check, max_size, detaches)

    def assert_reads(self, rows):
        data, extents, blobs = self.gather(rows)
        for offset, blob in (item for own in blobs for item in own.items()):
            data[offset : offset + len(blob)] = np.frombuffer(blob, np.uint8)
        assert [data[start:end].tobytes() for start, end in extents] == [self.payloads[row] for row in rows]


def open_descriptors():
    return set(map(int, os.listdir("/dev/fd")))


@pytest.fixture
def descriptor_limit():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    yield lambda limit: resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


@every_check
@pytest.mark.parametrize("rows", [[], [7], range(40), range(39, -1, -1), [33, 2, 2, 17, 3, 39, 33, 8]], ids=str)
def test_records_come_in_the_order_asked_for(check, rows):
    Shards(check).assert_reads(rows)


def test_a_repeated_record_gets_memory_of_its_own():
    _, extents, _ = Shards("bale").gather([3, 3])
    assert extents[0, 0] != extents[1, 0]


@pytest.mark.parametrize("check", ["bale", "tfrecord"])
def test_large_values_are_read_straight_into_bytes_and_checked(check):
    shards = Shards(check, value=lambda row: bytes([row]) * (200_000 if row % 3 else 9))
    rows = [31, 1, 3, 2, 20, 21, 31]
    shards.assert_reads(rows)
    blobs = [list(own.values()) for own in shards.gather(rows)[2]]
    assert blobs == [[bytes([row]) * 200_000] if row % 3 else [] for row in rows]
    assert shards.gather(rows, detaches=False)[2] == []
    for at in (0, 100_000):
        intact = shards.paths[2].read_bytes()
        shards.paths[2].write_bytes(flipped(intact, shards.places[20, 0] + at))
        shards.add(2)
        assert shards.gather(rows) == [2]
        shards.paths[2].write_bytes(intact)


@pytest.mark.parametrize("check", ["bale", "tfrecord"])
def test_a_change_to_any_byte_of_a_frame_is_noticed(check):
    shards = Shards(check)
    intact = shards.paths[1].read_bytes()
    for at in range(*shards.places[10]):
        shards.paths[1].write_bytes(flipped(intact, at))
        shards.add(1)
        assert shards.gather([30, 10, 0]) == [1]
    shards.assert_reads([9, 11])


def test_the_frame_of_another_record_is_refused():
    shards = Shards("bale")
    shards.places[10] = shards.places[11]
    assert shards.gather([10, 0]) == [1]


def replace_with_a_copy(path):
    Path("copy").write_bytes(path.read_bytes())
    os.utime("copy", ns=(0, path.stat().st_mtime_ns))
    os.replace("copy", path)


def rewrite(path):
    path.write_bytes(path.read_bytes().replace(b"x", b"y"))
    os.utime(path, (0, 0))


def replace_with_a_pipe(path):
    path.unlink()
    os.mkfifo(path)


@pytest.mark.parametrize("change", [replace_with_a_copy, rewrite, replace_with_a_pipe, Path.unlink])
def test_files_that_changed_are_named(change):
    shards = Shards("none")
    shards.assert_reads(range(40))
    change(shards.paths[3])
    change(shards.paths[1])
    assert shards.gather(range(39, -1, -1)) == [1, 3]
    shards.assert_reads([0, 16, 39])


def test_a_change_is_noticed_in_a_file_that_is_kept_open(descriptor_limit):
    descriptor_limit(2048)
    shards = Shards("none", max_kept=NO_LIMIT)
    shards.assert_reads(range(40))
    rewrite(shards.paths[3])
    os.truncate(shards.paths[4], 10)
    assert shards.gather(range(40)) == [3, 4]


def test_a_file_that_grew_is_read_once_it_has_been_added_again():
    shards = Shards("none")
    with shards.paths[2].open("a") as file:
        file.write("{}\n")
    assert shards.gather([16]) == [2]
    shards.add(2)
    shards.assert_reads([16])


@pytest.mark.parametrize("place", [(9, 8), (0, 1 << 39), (-1, 8), (0, -1)])
def test_a_place_outside_its_file_gets_no_memory(place):
    shards = Shards("none")
    shards.places[10] = place
    assert shards.gather([0, 10]) == [1]


def test_a_frame_over_the_limit_and_files_that_were_not_added_are_named():
    shards = Shards("none")
    assert shards.gather([0, 39], max_size=len(shards.payloads[39]) - 1) == [4]
    files, places = np.array([2, -1, 0, 0]), np.zeros((4, 2), np.int64)
    assert _core.FileSet(2, 0).gather(files, places, files, "none", NO_LIMIT, False) == [-1, 0, 2]


def test_kept_descriptors_are_bounded_leave_the_low_numbers_free_and_are_closed(descriptor_limit):
    descriptor_limit(2048)
    shards = Shards("bale", count=30, rows=2, max_kept=10)
    before = open_descriptors()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(shards.assert_reads, [np.random.default_rng(seed).permutation(60) for seed in range(40)]))
    kept = open_descriptors() - before
    assert len(kept) == 10
    assert min(kept) >= 1024
    del shards
    assert not open_descriptors() & kept


def test_more_files_are_read_than_the_process_may_open(descriptor_limit):
    descriptor_limit(limit := max(open_descriptors()) + 20)
    shards = Shards("none", count=limit + 10, rows=1, max_kept=5)
    shards.assert_reads(range(limit + 10))


def test_a_signal_handler_can_interrupt_a_long_call():
    shards = Shards("none")
    rows = np.zeros(300_000, np.int64)
    arguments = rows, shards.places[rows], rows, "none", NO_LIMIT, False
    before, calls = open_descriptors(), itertools.count(1)

    def interrupt(*_):
        # Signals that waited for the end of the call would be handled as one. A handler can interrupt another.
        if next(calls) == 5:
            raise TimeoutError

    def gather():
        signal.setitimer(signal.ITIMER_REAL, 1e-4, 1e-4)
        shards.set.gather(*arguments)

    previous = signal.signal(signal.SIGALRM, interrupt)
    try:
        with pytest.raises(TimeoutError):
            gather()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert open_descriptors() == before
