import errno
import os
import random
from pathlib import Path

import pytest
from support import run_python

from bale.storage.write_behind import NewFileSink


def test_pieces_of_any_size_and_type_arrive_in_order():
    generator, sink, expected = random.Random(0), NewFileSink("x"), bytearray()
    for _ in range(300):
        piece = generator.randbytes(generator.choices([10, 40_000, 700_000, 5 << 20], [20, 20, 20, 1])[0])
        expected += piece
        if generator.random() < 0.95:
            sink.write(piece)
        else:
            sink.write(changing := bytearray(piece))
            changing[:] = bytes(len(piece))
    sink.patch(len(expected) - 3, b"end")
    sink.close()
    assert Path("x").read_bytes() == expected[:-3] + b"end"


def test_an_abandoned_file_is_a_beginning_of_what_was_written():
    sink, data = NewFileSink("x"), os.urandom(20 << 20)
    for start in range(0, len(data), 1 << 18):
        sink.write(data[start : start + (1 << 18)])
    sink.abandon()
    written = Path("x").read_bytes()
    assert written == data[: max(len(written), 1)]


@pytest.mark.parametrize("records", [6, 25, 45, 200])
def test_a_disk_that_fills_behind_the_writers_back_is_an_error(records):
    code = f"""
        import os, resource, bale
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))
        try:
            bale.write("x.tfrecord", [{{"blob": os.urandom(100_000)}}] * {records})
        except OSError as error:
            print(error.errno)
    """
    assert (int(run_python(code).stdout), os.listdir()) == (errno.EFBIG, [])
