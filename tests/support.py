"""What many tests share."""

import importlib.util
import os
import subprocess
import sys
import textwrap
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest

import bale

GOLDEN = Path(__file__).parent / "golden"


def plain(value):
    """A form in which `==` also compares types, dtypes, shapes, signs of zero and NaNs."""
    kind = type(value).__name__
    if isinstance(value, dict):
        return {plain(key) if not isinstance(key, str) else key: plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    if isinstance(value, tuple):
        return (kind, *map(plain, value))
    if isinstance(value, set | frozenset):
        return kind, tuple(sorted(repr(plain(item)) for item in value))
    if isinstance(value, np.ndarray | np.generic):
        return kind, str(value.dtype), value.shape, value.tobytes()
    if kind == "Tensor":
        return kind, str(value.dtype), tuple(value.shape), repr(value.tolist())
    if isinstance(value, bale.Ragged):
        return kind, [plain(row) for row in value]
    if isinstance(value, float | complex):
        return kind, repr(value)
    return kind, value


def assert_same(got, expected):
    assert plain(got) == plain(expected)


def ints(*values):
    return np.array(values, np.int64)


def floats(*values):
    return np.array(values, np.float32)


def read_until_error(records):
    """The records that came, and the error that stopped them, if any."""
    found = []
    try:
        found.extend(iter(records))
    except bale.BaleError as error:
        return found, error
    return found, None


def flipped(data, at, bits=0x10):
    return data[:at] + bytes([data[at] ^ bits]) + data[at + 1 :]


@contextmanager
def pipe_of(data):
    reading, writing = os.pipe()

    def feed():
        with suppress(BrokenPipeError), open(writing, "wb") as file:
            file.write(data)

    thread = threading.Thread(target=feed)
    thread.start()
    with open(reading, "rb") as file:
        yield file
    thread.join()


def example(name):
    """A script in examples/, as a module."""
    spec = importlib.util.spec_from_file_location(name, Path(__file__).parents[1] / "examples" / f"{name}.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def run_python(code, *arguments, check=True, **options):
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    if check and result.returncode:
        pytest.fail(f"exit status {result.returncode}\n{result.stderr}")
    return result


def measure_memory(code):
    """Run code that prints a number of bytes, which it gets from `peak_memory()`, and return that number."""
    unit = 1 if sys.platform == "darwin" else 1024
    prelude = f"import resource\npeak_memory = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * {unit}\n"
    # On Linux a process starts with its parent's peak, so a small process stands between the code and pytest.
    launcher = "import subprocess, sys; sys.exit(subprocess.call([sys.executable, '-c', sys.argv[1]]))"
    return int(run_python(launcher, prelude + textwrap.dedent(code)).stdout)


def run_bale(*arguments, status=0, **options):
    command = [sys.executable, "-m", "bale", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, timeout=300, **options)
    result.stdout, result.stderr = result.stdout.decode(), result.stderr.decode()
    assert "Traceback" not in result.stderr
    assert result.returncode == status, result.stderr
    return result


def varint(value):
    value %= 2**64
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def delimited(number, *parts):
    """A length-delimited protobuf field."""
    body = b"".join(parts)
    return varint(number << 3 | 2) + varint(len(body)) + body
