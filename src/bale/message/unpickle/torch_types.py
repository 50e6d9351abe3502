"""Stand-ins for torch's pickles.

A tensor's storage is the bytes of a whole `torch.save` in the legacy layout: five pickles (a magic number, a version,
facts on the system, the storage's persistent id, its keys), an int64 count of elements, and the data. torch would
unpickle those without restraint.
"""

import math
from typing import Any

import numpy as np

from bale.aliases import Array
from bale.errors import LimitError
from bale.message.unpickle.reader import PickleReader, Rebuild, StandIn, of_arguments
from bale.values.sparse import Sparse
from bale.values.tensors import EXTENDED_DTYPES, array_to_tensor, dtype_named, is_tensor, tensor_to_array

STORAGES = {
    f"torch.{name}Storage": dtype
    for name, dtype in {
        "Bool": "bool",
        "Byte": "uint8",
        "Char": "int8",
        "Short": "int16",
        "Int": "int32",
        "Long": "int64",
        "Half": "float16",
        "BFloat16": "bfloat16",
        "Float": "float32",
        "Double": "float64",
        "ComplexFloat": "complex64",
        "ComplexDouble": "complex128",
        "storage.Untyped": "uint8",
    }.items()
}
_DTYPES = {*STORAGES.values(), "uint16", "uint32", "uint64", *EXTENDED_DTYPES}
_STORAGE_READER = PickleReader({**dict.fromkeys(STORAGES), "pickle.persistent_load": of_arguments(lambda id: id[1:2])})


def _load_storage(data: bytes) -> Array:
    rest, parts = memoryview(data), []
    for _ in range(5):
        part, size = _STORAGE_READER.read_first(rest)
        parts.append(part)
        rest = rest[size:]
    values = np.frombuffer(rest[8:], dtype_named(STORAGES[parts[3][0].name]))
    if not parts[2]["little_endian"] or int.from_bytes(rest[:8], "little") != len(values):
        raise ValueError("a tensor's storage does not match its header")
    return values


def _view(storage: Array, offset: int, shape: Any, strides: Any, metadata: Any) -> Array:
    if type(storage) is not np.ndarray or storage.ndim != 1 or len(shape) > 32:
        raise ValueError("a tensor lacks its storage")
    if any(type(number) is not int or number < 0 for number in (offset, *shape, *strides)):
        raise ValueError("a tensor has an impossible layout")
    count = math.prod(shape)
    if count and offset + sum((n - 1) * step for n, step in zip(shape, strides, strict=True)) >= len(storage):
        raise ValueError("a tensor reaches beyond its storage")
    # An expanded tensor repeats its storage, and could repeat it without end.
    if count > 100 * len(storage) + 1024:
        raise LimitError(f"a tensor expands {len(storage):,} stored values to {count:,}")
    if count == 0:
        return np.empty(shape, storage.dtype)
    items = np.ascontiguousarray(storage).view(f"V{storage.itemsize}")[offset:]
    array = (
        np.ndarray(shape, items.dtype, items, 0, [step * storage.itemsize for step in strides])
        .copy()
        .view(storage.dtype)
    )
    flags = metadata or {}
    array = np.asarray(array.conj()) if flags.get("conj") else array
    return np.asarray(-array) if flags.get("neg") else array


def _dtype_of(dtype: StandIn) -> np.dtype[Any]:
    if dtype.name.removeprefix("torch.") not in _DTYPES:
        raise ValueError("a tensor has no dtype")
    return dtype_named(dtype.name.removeprefix("torch."))


def _as_array(value: Any) -> Any:
    return tensor_to_array(value) if is_tensor(value) else value


def _sparse(layout: str, parts: tuple[Any, ...]) -> Sparse:
    if layout == "torch.sparse_coo":
        return Sparse(_as_array(parts[0]).T, _as_array(parts[1]), parts[2])
    if layout not in ("torch.sparse_csr", "torch.sparse_csc"):
        raise ValueError(f"a tensor has the layout {layout}")
    return compressed_matrix(*map(_as_array, parts[:4]), is_by_rows=layout == "torch.sparse_csr")


def compressed_matrix(bounds: Array, others: Array, values: Array, shape: Any, *, is_by_rows: bool) -> Sparse:
    lengths = np.diff(bounds)
    if (
        bounds[0] != 0
        or bounds[-1] != len(others)
        or (lengths < 0).any()
        or (bounds > len(others)).any()
        or (bounds < 0).any()
    ):
        raise ValueError("a sparse matrix has impossible bounds")
    own = np.repeat(np.arange(len(lengths)), lengths)
    return Sparse(np.stack((own, others) if is_by_rows else (others, own), 1), values, shape)


def torch_table(makes_tensors: bool) -> dict[str, Rebuild | None]:
    finish = array_to_tensor if makes_tensors else np.asarray

    def tensor(storage: Array, offset: int, shape: Any, strides: Any, *others: Any) -> Any:
        return finish(_view(storage, offset, shape, strides, others[2] if others[2:] else None))

    def untyped_tensor(storage: Array, offset: int, shape: Any, strides: Any, *others: Any) -> Any:
        return tensor(storage.view(_dtype_of(others[2])), offset, shape, strides, None, None, *others[3:])

    return {
        **{f"torch.{name}": None for name in _DTYPES},
        "torch.storage._load_from_bytes": of_arguments(_load_storage),
        "torch._utils._rebuild_tensor_v2": of_arguments(tensor),
        "torch._utils._rebuild_tensor_v3": of_arguments(untyped_tensor),
        "torch._utils._rebuild_parameter": of_arguments(lambda data, *others: finish(_as_array(data))),
        "torch._utils._rebuild_sparse_tensor": of_arguments(_sparse),
        "torch.serialization._get_layout": of_arguments(lambda name: "" + name),
        "torch.from_numpy": of_arguments(lambda array: finish(np.ndarray.view(array))),
        "torch.Tensor.view": of_arguments(lambda bits, dtype: finish(_as_array(bits).view(_dtype_of(dtype)))),
        "torch.Size": of_arguments(lambda lengths: tuple(map(int, lengths))),
    }
