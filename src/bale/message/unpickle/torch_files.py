"""Reading the zip files that `torch.save` writes. Each holds a pickle, and one member for each tensor storage."""

import io
import zipfile
from typing import Any

import numpy as np

from bale.aliases import Array
from bale.errors import FormatError, LimitError, UnsafeError
from bale.message.unpickle.reader import PickleReader, arguments_only
from bale.message.unpickle.standard import standard_table
from bale.message.unpickle.torch_types import STORAGE_DTYPES
from bale.runtime.extras import require
from bale.values.tensors import dtype_from_name


def open_zip(data: bytes, max_size: int) -> zipfile.ZipFile:
    """Open a zip file in memory, or raise `LimitError` if its members expand to more than `max_size` bytes.

    `zipfile` never returns more bytes than a member declares, so the declared sizes bound the memory.
    """
    file = zipfile.ZipFile(io.BytesIO(data))
    size = sum(member.file_size for member in file.infolist())
    if size > max_size:
        raise LimitError(f"the value expands to {size} bytes, which is more than max_record_size={max_size}")
    return file


def read_torch_file(data: bytes, *, makes_tensors: bool, allow_pickle: bool, max_size: int) -> Any:
    """Return the saved value. With `allow_pickle`, a file that is not plain data is passed to `torch.load`."""
    try:
        if data.startswith(b"\x80"):
            raise UnsafeError(
                "the file has the format of torch.save before 1.6, which bale cannot read safely. "
                "If you trust its source, pass allow_pickle=True"
            )
        return _read_as_data(open_zip(data, max_size), makes_tensors, max_size)
    except UnsafeError:
        if not allow_pickle:
            raise
        return require("torch", "torch", "Running torch's pickles").load(io.BytesIO(data), "cpu", weights_only=False)


def _read_as_data(file: zipfile.ZipFile, makes_tensors: bool, max_size: int) -> Any:
    # All members are in one folder, whose name varies.
    members = {name.partition("/")[2]: name for name in file.namelist()}
    if "byteorder" in members and file.read(members["byteorder"]) != b"little":
        raise FormatError("the tensors were saved on a big-endian machine")
    storages: dict[str, bytes] = {}

    def load_storage(persistent_id: tuple[Any, ...]) -> Array:
        _, storage_class, key, *_ = persistent_id
        if key not in storages:
            storages[key] = file.read(members[f"data/{key}"])
        return np.frombuffer(storages[key], dtype_from_name(STORAGE_DTYPES[storage_class.name]))

    table = standard_table(makes_tensors) | dict.fromkeys(STORAGE_DTYPES)
    table["pickle.persistent_load"] = arguments_only(load_storage)
    return PickleReader(table).read(file.read(members["data.pkl"]), max_size)
