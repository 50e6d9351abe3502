"""Stand-ins for the globals in torch's pickles.

torch pickles a tensor's storage as the bytes of a complete `torch.save` in the legacy layout. That is five pickles (a
magic number, a version, system information, the storage's persistent id and the storage keys), an int64 count of
elements, and the data. torch would load those inner pickles without restriction, so bale parses them itself.
"""

import math
from typing import Any

import numpy as np

from bale.aliases import Array
from bale.errors import LimitError
from bale.message.unpickle.reader import PickleReader, Rebuild, StandIn, arguments_only
from bale.values.sparse import Sparse
from bale.values.tensors import EXTENDED_DTYPES, array_to_tensor, dtype_from_name, is_tensor, tensor_to_array

STORAGE_DTYPES = {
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
_DTYPES = {*STORAGE_DTYPES.values(), "uint16", "uint32", "uint64", *EXTENDED_DTYPES}
_STORAGE_READER = PickleReader(
    {**dict.fromkeys(STORAGE_DTYPES), "pickle.persistent_load": arguments_only(lambda id: id[1:2])}
)


def _load_storage(data: bytes) -> Array:
    """Return the elements of a storage in the legacy layout."""
    rest, parts = memoryview(data), []
    for _ in range(5):
        part, size = _STORAGE_READER.read_first(rest)
        parts.append(part)
        rest = rest[size:]
    system_info, storage_class = parts[2], parts[3][0]
    values = np.frombuffer(rest[8:], dtype_from_name(STORAGE_DTYPES[storage_class.name]))
    if not system_info["little_endian"] or int.from_bytes(rest[:8], "little") != len(values):
        raise ValueError("a tensor's storage does not match its header")
    return values


def _copy_strided(storage: Array, offset: int, shape: Any, strides: Any, metadata: Any) -> Array:
    """Copy the elements that a tensor's offset, shape and strides select from `storage`, after validating them."""
    if type(storage) is not np.ndarray or storage.ndim != 1 or len(shape) > 32:
        raise ValueError("a tensor lacks its storage")
    if any(type(number) is not int or number < 0 for number in (offset, *shape, *strides)):
        raise ValueError("a tensor has an invalid offset, shape or stride")
    count = math.prod(shape)
    if count:
        last_index = offset + sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))
        if last_index >= len(storage):
            raise ValueError("a tensor reaches beyond its storage")
    # A stride of 0 repeats elements, so a tiny storage could otherwise expand without limit.
    if count > 100 * len(storage) + 1024:
        raise LimitError(f"a tensor expands {len(storage):,} stored values to {count:,}")
    if count == 0:
        return np.empty(shape, storage.dtype)
    items = np.ascontiguousarray(storage).view(f"V{storage.itemsize}")[offset:]
    byte_strides = [stride * storage.itemsize for stride in strides]
    array = np.ndarray(shape, items.dtype, items, 0, byte_strides).copy().view(storage.dtype)
    # torch applies conjugation and negation lazily, as flags.
    flags = metadata or {}
    array = np.asarray(array.conj()) if flags.get("conj") else array
    return np.asarray(-array) if flags.get("neg") else array


def _to_numpy_dtype(dtype: StandIn) -> np.dtype[Any]:
    if dtype.name.removeprefix("torch.") not in _DTYPES:
        raise ValueError("a tensor has no dtype")
    return dtype_from_name(dtype.name.removeprefix("torch."))


def _as_array(value: Any) -> Any:
    return tensor_to_array(value) if is_tensor(value) else value


def _rebuild_sparse(layout: str, parts: tuple[Any, ...]) -> Sparse:
    if layout == "torch.sparse_coo":
        return Sparse(_as_array(parts[0]).T, _as_array(parts[1]), parts[2])
    if layout not in ("torch.sparse_csr", "torch.sparse_csc"):
        raise ValueError(f"a tensor has the layout {layout}")
    return sparse_from_compressed(*map(_as_array, parts[:4]), is_by_rows=layout == "torch.sparse_csr")


def sparse_from_compressed(offsets: Array, indices: Array, values: Array, shape: Any, *, is_by_rows: bool) -> Sparse:
    """Validate a CSR matrix, or a CSC matrix if not `is_by_rows`, and convert it to a `Sparse`."""
    lengths = np.diff(offsets)
    has_valid_ends = offsets[0] == 0 and offsets[-1] == len(indices)
    if not has_valid_ends or (lengths < 0).any() or (offsets > len(indices)).any() or (offsets < 0).any():
        raise ValueError("a sparse matrix has invalid offsets")
    major_indices = np.repeat(np.arange(len(lengths)), lengths)
    coordinates = (major_indices, indices) if is_by_rows else (indices, major_indices)
    return Sparse(np.stack(coordinates, 1), values, shape)


def torch_table(makes_tensors: bool) -> dict[str, Rebuild | None]:
    """Return the stand-ins for torch. Tensors are read as NumPy arrays unless `makes_tensors`."""
    to_output = array_to_tensor if makes_tensors else np.asarray

    def rebuild_tensor(storage: Array, offset: int, shape: Any, strides: Any, *others: Any) -> Any:
        # The other arguments are requires_grad, the backward hooks and, optionally, metadata.
        metadata = others[2] if len(others) > 2 else None
        return to_output(_copy_strided(storage, offset, shape, strides, metadata))

    def rebuild_untyped_tensor(storage: Array, offset: int, shape: Any, strides: Any, *others: Any) -> Any:
        # Here the dtype comes between the backward hooks and the metadata.
        return rebuild_tensor(storage.view(_to_numpy_dtype(others[2])), offset, shape, strides, None, None, *others[3:])

    return {
        **{f"torch.{name}": None for name in _DTYPES},
        "torch.storage._load_from_bytes": arguments_only(_load_storage),
        "torch._utils._rebuild_tensor_v2": arguments_only(rebuild_tensor),
        "torch._utils._rebuild_tensor_v3": arguments_only(rebuild_untyped_tensor),
        "torch._utils._rebuild_parameter": arguments_only(lambda data, *others: to_output(_as_array(data))),
        "torch._utils._rebuild_sparse_tensor": arguments_only(_rebuild_sparse),
        "torch.serialization._get_layout": arguments_only(lambda name: "" + name),
        "torch.from_numpy": arguments_only(lambda array: to_output(np.ndarray.view(array))),
        "torch.Tensor.view": arguments_only(
            lambda bits, dtype: to_output(_as_array(bits).view(_to_numpy_dtype(dtype)))
        ),
        "torch.Size": arguments_only(lambda lengths: tuple(map(int, lengths))),
    }
