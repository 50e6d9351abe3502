"""Pickles values for another process, passing large ones through shared memory.

A small value becomes an ordinary pickle. A large one is written to a file, preferably in /dev/shm, with its arrays as
out-of-band buffers. Only the file's path then goes through the pipe.
"""

import contextlib
import os
import pickle
from typing import Any

from bale import _core
from bale.io.scratch import write_pieces

# Either a pickle, or the path of a file with the byte ranges of the pickle and of each of its buffers.
Pickled = bytes | tuple[str, list[tuple[int, int]]]

# Up to this many bytes go through the pipe, which takes them in one write.
_MAX_INLINE_SIZE = 32 << 10
_ALIGNMENT = 64


def make_folders() -> list[str]:
    """Create the folders for `dumps`: one in /dev/shm if possible, and one on disk.

    The folder on disk is used when /dev/shm is full, which happens quickly in a container.
    """
    import tempfile

    parents = ["/dev/shm", None] if os.access("/dev/shm", os.W_OK) else [None]
    return [tempfile.mkdtemp(prefix="bale-", dir=parent) for parent in parents]


def remove_folders(folders: list[str]) -> None:
    import shutil

    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)


def dumps(value: Any, folders: list[str] | None) -> Pickled:
    """Pickle `value`, into the first of `folders` that has room if it is large. Without folders, return bytes."""
    import cloudpickle

    buffers: list[memoryview] = []

    def stays_in_pickle(buffer: pickle.PickleBuffer) -> bool:
        if folders is None or buffer.raw().nbytes <= _MAX_INLINE_SIZE:
            return True
        buffers.append(buffer.raw())
        return False

    data: bytes = cloudpickle.dumps(value, 5, stays_in_pickle)
    if folders is None or (not buffers and len(data) <= _MAX_INLINE_SIZE):
        return data
    parts, starts = [memoryview(data), *buffers], [0]
    for part in parts:
        starts.append(starts[-1] + -(-len(part) // _ALIGNMENT) * _ALIGNMENT)
    for folder in folders:
        path = os.path.join(folder, os.urandom(8).hex())
        try:
            with open(path, "xb") as file:
                write_pieces(file.fileno(), 0, zip(starts, parts, strict=False))
            break
        except OSError:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)
            if folder == folders[-1]:
                raise
    return path, [(start, start + len(part)) for start, part in zip(starts, parts, strict=False)]


def loads(pickled: Pickled) -> Any:
    """Unpickle what `dumps` returned. This deletes the file, so it may be called only once for each value."""
    if isinstance(pickled, bytes):
        return pickle.loads(pickled)
    path, ranges = pickled
    data = _core.new_buffer(ranges[-1][1]).data
    with open(path, "rb") as file:
        os.unlink(path)
        file.readinto(data)
    first, *buffers = (data[start:end] for start, end in ranges)
    return pickle.loads(first, buffers=buffers)
