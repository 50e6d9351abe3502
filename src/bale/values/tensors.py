"""torch tensors to and from NumPy arrays. torch is imported only to make a tensor."""

import functools
import sys
from typing import Any

import numpy as np

from bale.aliases import Array
from bale.errors import SchemaError
from bale.runtime.extras import require

# The types that torch and ml_dtypes both have, under the same names, but that NumPy lacks.
EXTENDED_DTYPES = frozenset(
    {"bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu"}
)


def dtype_named(name: str) -> np.dtype[Any]:
    """Like `np.dtype`, with bfloat16 and the float8 types."""
    if name == "bfloat16" or name.startswith("float8_"):
        import ml_dtypes  # noqa: F401  (importing it teaches NumPy the names)
    return np.dtype(name)


def is_number_dtype(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biufc" or dtype.name == "bfloat16" or dtype.name.startswith("float8_")


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, getattr(torch, "Tensor", ()))


def tensor_to_array(tensor: Any) -> Array:
    """A view of a dense CPU tensor, or a copy of one from another device."""
    torch = sys.modules["torch"]
    name = str(tensor.dtype).removeprefix("torch.")
    try:
        if name not in EXTENDED_DTYPES:
            return tensor.numpy(force=True)  # type: ignore[no-any-return]
        bits = tensor.detach().view(torch.int16 if name == "bfloat16" else torch.uint8)
        return bits.numpy(force=True).view(dtype_named(name))  # type: ignore[no-any-return]
    except (TypeError, RuntimeError) as error:
        raise SchemaError(f"a {tensor.layout} tensor of {tensor.dtype} on {tensor.device} has no array form") from error


@functools.cache
def _torch() -> Any:
    # Not from sys.modules, where it stands while another thread is still importing it.
    return require("torch", "torch", 'arrays="torch"')


def array_to_tensor(array: Array) -> Any:
    """A tensor that shares the array's memory where torch allows it. Dtypes that torch lacks stay NumPy."""
    torch = _torch()
    dtype = array.dtype
    is_extended = dtype.isbuiltin == 2 and dtype.name in EXTENDED_DTYPES
    if not is_extended and (dtype.isbuiltin == 2 or dtype.char not in "?bBhHiIlLqQefdFD"):
        return array
    flags = array.flags
    if not (dtype.isnative and flags.writeable and flags.aligned and (flags.c_contiguous or flags.f_contiguous)):
        array = np.array(array, dtype.newbyteorder("=") if not dtype.isnative else dtype, order="C")
    if is_extended:
        bits = array.view(np.int16 if dtype.itemsize == 2 else np.uint8)
        return torch.from_numpy(bits).view(getattr(torch, dtype.name))
    try:
        return torch.from_numpy(array)
    except ValueError:  # An axis of length 1 may have a negative stride, which torch refuses.
        return torch.from_numpy(np.array(array.tolist(), array.dtype).reshape(array.shape))
