"""Values on their way to another process. Large ones go through a file in memory, with their arrays not pickled."""

import contextlib
import os
import pickle
from typing import Any

from bale import _core
from bale.io.scratch import write_pieces

# A pickle; or the path of a file, and where in it the pickle and each of its buffers lie.
Parcel = bytes | tuple[str, list[tuple[int, int]]]

# A pipe takes this much in one write.
_LARGEST_PICKLE = 32 << 10


def make_folders() -> list[str]:
    """The second is for when the first is full, as it soon is in a container."""
    import tempfile

    places = ["/dev/shm", None] if os.access("/dev/shm", os.W_OK) else [None]
    return [tempfile.mkdtemp(prefix="bale-", dir=place) for place in places]


def remove_folders(folders: list[str]) -> None:
    import shutil

    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)


def wrapped(value: Any, folders: list[str] | None) -> Parcel:
    import cloudpickle

    buffers: list[memoryview] = []

    def stays_in_pickle(buffer: pickle.PickleBuffer) -> bool:
        if folders is None or buffer.raw().nbytes <= _LARGEST_PICKLE:
            return True
        buffers.append(buffer.raw())
        return False

    data: bytes = cloudpickle.dumps(value, 5, stays_in_pickle)
    if folders is None or (not buffers and len(data) <= _LARGEST_PICKLE):
        return data
    parts, starts = [memoryview(data), *buffers], [0]
    for part in parts:
        starts.append(starts[-1] + -(-len(part) // 64) * 64)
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


def unwrapped(parcel: Parcel) -> Any:
    """May be called once."""
    if isinstance(parcel, bytes):
        return pickle.loads(parcel)
    path, places = parcel
    data = _core.new_buffer(places[-1][1]).data
    with open(path, "rb") as file:
        os.unlink(path)
        file.readinto(data)
    first, *buffers = (data[start:end] for start, end in places)
    return pickle.loads(first, buffers=buffers)
