"""Conversion between torch tensors and NumPy arrays. torch is imported only when a tensor must be created."""

import functools
import sys
from typing import Any

import numpy as np

from bale.aliases import Array
from bale.errors import SchemaError
from bale.runtime.extras import require

# The dtypes that NumPy lacks, and that torch and ml_dtypes both have under the same name.
EXTENDED_DTYPES = frozenset(
    {"bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu"}
)


def dtype_from_name(name: str) -> np.dtype[Any]:
    """Return `np.dtype(name)`, with added support for bfloat16 and the float8 types."""
    if name == "bfloat16" or name.startswith("float8_"):
        import ml_dtypes  # noqa: F401  (the import registers the names with NumPy)
    return np.dtype(name)


def is_number_dtype(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biufc" or dtype.name == "bfloat16" or dtype.name.startswith("float8_")


def is_tensor(value: object) -> bool:
    """Return whether `value` is a torch tensor, without importing torch."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, getattr(torch, "Tensor", ()))


def tensor_to_array(tensor: Any) -> Array:
    """Return a dense tensor as an array. The array is a view of a CPU tensor, and a copy of any other."""
    torch = sys.modules["torch"]
    name = str(tensor.dtype).removeprefix("torch.")
    try:
        if name not in EXTENDED_DTYPES:
            return tensor.numpy(force=True)  # type: ignore[no-any-return]
        bits = tensor.detach().view(torch.int16 if name == "bfloat16" else torch.uint8)
        return bits.numpy(force=True).view(dtype_from_name(name))  # type: ignore[no-any-return]
    except (TypeError, RuntimeError) as error:
        raise SchemaError(
            f"a {tensor.layout} tensor of {tensor.dtype} on {tensor.device} cannot be converted to an array"
        ) from error


@functools.cache
def _torch() -> Any:
    # `sys.modules` would return a half-initialized torch while another thread is still importing it.
    return require("torch", "torch", 'arrays="torch"')


def array_to_tensor(array: Array) -> Any:
    """Return a tensor that shares the array's memory if possible, or the array itself if torch lacks its dtype."""
    torch = _torch()
    dtype = array.dtype
    is_user_defined = dtype.isbuiltin == 2
    is_extended = is_user_defined and dtype.name in EXTENDED_DTYPES
    if not is_extended and (is_user_defined or dtype.char not in "?bBhHiIlLqQefdFD"):
        return array
    flags = array.flags
    is_shareable = dtype.isnative and flags.writeable and flags.aligned and (flags.c_contiguous or flags.f_contiguous)
    if not is_shareable:
        array = np.array(array, dtype if dtype.isnative else dtype.newbyteorder("="), order="C")
    if is_extended:
        bits = array.view(np.int16 if dtype.itemsize == 2 else np.uint8)
        return torch.from_numpy(bits).view(getattr(torch, dtype.name))
    try:
        return torch.from_numpy(array)
    except ValueError:  # An axis of length 1 may have a negative stride, which torch rejects.
        return torch.from_numpy(np.array(array.tolist(), array.dtype).reshape(array.shape))
