"""Hostile and huge input, in a process whose memory and time are capped."""

import gzip
import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import run_python

import bale
from bale.docarray import to_bytes
from bale.io.compression.codecs import compress
from bale.message import json_text as json_text

CAPPED = """
import os, resource, sys
os.environ["OPENBLAS_NUM_THREADS"] = "1"
if sys.platform == "linux":  # macOS does not support limits on memory.
    resource.setrlimit(resource.RLIMIT_DATA, (1 << 29, 1 << 29))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
import bale
try:
    for record in bale.open(sys.argv[1], max_record_size=1 << 24):
        record.decode()
except bale.LimitError:
    print("refused")
"""


def endless(head, filler):
    return gzip.compress(head) + gzip.compress(filler * (1 << 24)) * 100


def huge_frame():
    length = (2**30).to_bytes(8, "little")
    return endless(length + bale._core.tfrecord_masked_crc(length).to_bytes(4, "little"), b"\0")


def packed_document():
    payload = compress(bytes(1 << 28), "zstd")
    return to_bytes([{}], "protobuf")[:9] + len(payload).to_bytes(4) + payload


HOSTILE = {
    "record.tfrecord": huge_frame,
    "line.jsonl": lambda: endless(b'{"a": "', b"x"),
    "cell.csv": lambda: endless(b"a,b\n1,", b"x"),
    "whole.pickle-array": lambda: endless(b"\x80\x04docarray", b"\0"),
    "packed.protobuf": packed_document,
    "deep.jsonl": lambda: b"[" * 200 + b"]" * 200,
    "deeper.jsonl": lambda: b"[" * 200_000 + b"]" * 200_000,
    "deep.pickle-array": lambda: b"\x80\x04cdocarray\nDocumentArray\n(N" + b"\x85" * 200_000 + b"tR.",
    "pixels.jsonl": lambda: b'{"$image": "R0lGODlh/////wAAACwAAAAAAQABAAACAkQBADs="}',
}


@pytest.mark.parametrize("name", HOSTILE)
def test_each_limit_is_reached_before_memory_runs_out(name):
    Path(name).write_bytes(HOSTILE[name]())
    assert run_python(CAPPED, name).stdout == "refused\n"


@pytest.mark.parametrize("value", ["'é\\n' * 100_000_000", "bytes(300_000_000)", "np.zeros((3, 12_500_000))"], ids=str)
def test_a_300_mb_record_goes_through_json_lines_in_3_gb(value):
    code = f"""
        import os, resource, sys
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        if sys.platform == "linux":
            resource.setrlimit(resource.RLIMIT_AS, (3 << 30,) * 2)
        import bale, numpy as np
        value = {value}
        bale.write("x.jsonl", [{{"a": [value]}}])
        if isinstance(value, np.ndarray):
            print(os.path.getsize("x.jsonl") == 4 * value.size + 16)
        else:
            print(list(bale.open("x.jsonl")) == [{{"a": [value]}}])
        os.unlink("x.jsonl")
    """
    assert run_python(code).stdout == "True\n"


def test_a_large_record_has_the_same_json_as_a_small_one(monkeypatch):
    record = {
        "text": 'é"\n' * 9,
        "grid": np.arange(30, dtype=np.float32).reshape(2, 15) / 3,
        "odd": [np.array([np.nan] * 9), np.ones((2, 0)), {}, [], (1, 2.5), b"x" * 9, None, np.float32(1), 2**70],
    }
    line = json_text.write_line(record)
    monkeypatch.setattr(json_text, "_LARGE_RECORD_SIZE", 0)
    monkeypatch.setattr(json_text, "_CHUNK_SIZE", 4)
    assert json.loads(json_text.write_line(record)) == json.loads(line)


def test_zeros_after_a_zstd_chunk_are_not_copied():
    bale.write("x.litdata", [{"id": 1}], compression="zstd")
    with open("x.litdata/chunk-0-0.zstd.bin", "ab") as chunk:
        chunk.write(compress(bytes(1 << 26), "zstd") * 100)
    code = """
        import resource, bale
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 24,) * 2)
        print(bale.open("x.litdata")[0], bale.verify("x.litdata").damage[0].cause)
    """
    assert run_python(code).stdout == "{'id': 1} there are bytes after the chunk's last record\n"


def test_no_changed_byte_of_a_parquet_footer_ends_the_process():
    code = """
        import contextlib, io, bale, pyarrow as pa, pyarrow.parquet as pq
        pq.write_table(pa.table({"a": [1, None], "b": [["x"], []]}), file := io.BytesIO(), store_schema=False)
        data = file.getvalue()
        for at in range(len(data) - 8 - int.from_bytes(data[-8:-4], "little"), len(data)):
            for bits in (1, 2, 4, 32, 128):
                changed = data[:at] + bytes([data[at] ^ bits]) + data[at + 1 :]
                with contextlib.suppress(bale.BaleError):
                    bale.verify(io.BytesIO(changed))
                    assert len(list(bale.open(io.BytesIO(changed), schema="stored"))) == 2
        print("done")
    """
    assert run_python(code).stdout == "done\n"


@pytest.mark.parametrize(
    "work",
    [
        "bale.verify(paths)",
        "[started() for _ in bale.open(paths, fields=[]).batches(999)]",
        "bale.convert(paths, 'y.jsonl', workers=2)",
    ],
)
def test_ctrl_c_stops_a_long_call(work):
    bale.write("x.bale", ({"id": i} for i in range(300_000)))
    code = f"""if True:
        import bale, bale.runtime.progress, functools, signal
        # A shell's background jobs start with the signal ignored.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        started = functools.cache(lambda: print(flush=True))
        bale.runtime.progress.Progress.advance = lambda *_: started()
        paths = ['x.bale'] * 20_000
        {work}
    """
    with subprocess.Popen(
        [sys.executable, "-c", code], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        try:
            assert process.communicate(timeout=30)[1].endswith("KeyboardInterrupt\n")
        finally:
            process.kill()


def test_opening_and_dropping_files_swallows_no_interrupt():
    bale.write("x.bale", [1])
    code = """
        import signal, bale
        bale.open("x.bale")[0]
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for _ in range(300):
            try:
                signal.setitimer(signal.ITIMER_REAL, 2e-3)
                for _ in range(1000):
                    bale.open(["x.bale"] * 100, format="bale")[99]
                raise SystemExit("an interrupt was lost")
            except KeyboardInterrupt:
                pass
    """
    assert "KeyboardInterrupt" not in run_python(code).stderr


@pytest.mark.parametrize(
    ("ready", "work"),
    [
        ("value = [0.5] * 5_000_000", "bale.dumps(value)"),
        ("message = bale.dumps([0.5] * 5_000_000)", "bale.loads(message)"),
        ("data = pickle.dumps([0.5] * 2_000_000)", "bale._core.unpickle(data, print, frozenset(), 2**31)"),
        ("extents = np.tile([0, 1], (500_000, 1))", "bale._core.read_extents(file.fileno(), extents)"),
    ],
)
def test_signals_are_handled_inside_one_long_call_of_the_core(ready, work):
    code = f"""
        import pickle, signal, sys, numpy as np, bale
        file, handled = open(sys.executable, "rb"), []
        {ready}
        signal.signal(signal.SIGALRM, lambda *_: handled.append(1))
        signal.setitimer(signal.ITIMER_REAL, 1e-4, 1e-4)
        {work}
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(len(handled))
    """
    # Signals that wait for the end of the call are handled as one.
    assert int(run_python(code).stdout) > 10


@pytest.mark.large
@pytest.mark.parametrize("name", ["x.tfrecord", "x.bale", "x.litdata"])
def test_ten_thousand_shards_with_256_handles(name):
    code = f"""
        import resource, bale
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        bale.write({name!r}, ({{"id": i}} for i in range(20_000)), shard_size=2)
        batches = bale.Loader(bale.open({name!r}, schema={{"id": int}}), 500, shuffle=True)
        print(sorted(i for batch in batches for i in batch["id"]) == list(range(20_000)), bale.verify({name!r}).records)
    """
    assert run_python(code).stdout == "True 20000\n"
