"""The zip files that `torch.save` writes: a pickle, and a member for each storage that it names."""

import io
import zipfile
from typing import Any

import numpy as np

from bale.aliases import Array
from bale.errors import FormatError, LimitError, UnsafeError
from bale.message.unpickle.reader import PickleReader, of_arguments
from bale.message.unpickle.standard import standard_table
from bale.message.unpickle.torch_types import STORAGES
from bale.runtime.extras import require
from bale.values.tensors import dtype_named


def open_zip(data: bytes, max_size: int) -> zipfile.ZipFile:
    """A member gives no more bytes than it states, so their sum bounds the memory."""
    file = zipfile.ZipFile(io.BytesIO(data))
    if (size := sum(member.file_size for member in file.infolist())) > max_size:
        raise LimitError(f"the value expands to {size} bytes, which is more than max_record_size={max_size}")
    return file


def read_torch_file(data: bytes, *, makes_tensors: bool, allow_pickle: bool, max_size: int) -> Any:
    """With `allow_pickle`, torch itself reads one that is not plain data."""
    try:
        if data.startswith(b"\x80"):
            raise UnsafeError("this is from torch.save before 1.6. If you trust its source, pass allow_pickle=True")
        return _read_as_data(open_zip(data, max_size), makes_tensors, max_size)
    except UnsafeError:
        if not allow_pickle:
            raise
        return require("torch", "torch", "Running torch's pickles").load(io.BytesIO(data), "cpu", weights_only=False)


def _read_as_data(file: zipfile.ZipFile, makes_tensors: bool, max_size: int) -> Any:
    members = {name.partition("/")[2]: name for name in file.namelist()}
    if "byteorder" in members and file.read(members["byteorder"]) != b"little":
        raise FormatError("the tensors were saved on a big-endian machine")
    storages: dict[str, bytes] = {}

    def storage(name: tuple[Any, ...]) -> Array:
        _, kind, key, *_ = name
        if key not in storages:
            storages[key] = file.read(members[f"data/{key}"])
        return np.frombuffer(storages[key], dtype_named(STORAGES[kind.name]))

    table = standard_table(makes_tensors) | dict.fromkeys(STORAGES) | {"pickle.persistent_load": of_arguments(storage)}
    return PickleReader(table).read(file.read(members["data.pkl"]), max_size)
