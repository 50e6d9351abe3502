"""TensorFlow's TensorProto, as `tf.io.serialize_tensor` and `tf.make_tensor_proto` write it.

Fields: 1 dtype; 2 shape {2 repeated dim {1 size}}; 4 little-endian row-major data; or one typed list instead.
"""

import math
from collections import defaultdict

import numpy as np

from bale import _core
from bale.aliases import Array
from bale.errors import FormatError, LimitError, SchemaError
from bale.values.tensors import dtype_named

_STRING = 7
# For each dtype code: its name, the field of its typed list, and how that list stores one item (None for varints).
_DTYPES: dict[int, tuple[str, int, str | None]] = {
    1: ("float32", 5, "<f4"),
    2: ("float64", 6, "<f8"),
    3: ("int32", 7, None),
    4: ("uint8", 7, None),
    5: ("int16", 7, None),
    6: ("int8", 7, None),
    _STRING: ("object", 8, None),
    8: ("complex64", 9, "<c8"),
    9: ("int64", 10, None),
    10: ("bool", 11, None),
    14: ("bfloat16", 13, None),
    17: ("uint16", 7, None),
    18: ("complex128", 12, "<c16"),
    19: ("float16", 13, None),
    22: ("uint32", 16, None),
    23: ("uint64", 17, None),
    24: ("float8_e5m2", 18, "u1"),
    25: ("float8_e4m3fn", 18, "u1"),
}


def parse_tensor(message: bytes, max_size: int) -> Array:
    """A new array. A string tensor gives an array of bytes objects."""
    try:
        return _parse(message, max_size)
    except FormatError as error:
        raise SchemaError(f"the bytes are not a serialized tensor ({error.cause})") from None
    except ValueError as error:
        raise SchemaError(f"the bytes are not a valid serialized tensor ({error})") from None


def _last_integer(values: list[bytes]) -> int:
    return int(_core.decode_varints(b"\0" + b"".join(values))[-1])


def _parse(message: bytes, max_size: int) -> Array:
    fields: defaultdict[int, list[bytes]] = defaultdict(list)
    for number, value in _core.wire_fields(message):
        fields[number].append(value)
    code = _last_integer(fields[1])
    if code not in _DTYPES:
        raise FormatError(f"dtype code {code} is not a type of numbers or strings")
    name, list_field, stored_as = _DTYPES[code]
    dtype = dtype_named(name)
    dimensions = [value for number, value in _core.wire_fields(b"".join(fields[2])) if number == 2]
    shape = [_last_integer([size for number, size in _core.wire_fields(dim) if number == 1]) for dim in dimensions]
    if min(shape, default=0) < 0 or len(shape) > 32:
        raise FormatError("its shape is unknown or impossible")
    count = math.prod(shape)
    if math.prod(filter(None, shape)) * dtype.itemsize > max_size:
        raise LimitError(f"a tensor of shape {tuple(shape)} is larger than max_record_size={max_size}")

    if fields[4] and fields[4][-1] and code != _STRING:
        stored = np.frombuffer(fields[4][-1], np.uint8 if name == "bool" else dtype)
        return stored.astype(dtype).reshape(shape)
    if code == _STRING:
        listed = np.array(fields[list_field], object)
    elif stored_as:
        listed = np.frombuffer(b"".join(fields[list_field]), stored_as).view(dtype)
    else:
        listed = _core.decode_varints(b"".join(fields[list_field]))
        listed = listed.astype(np.uint16).view(dtype) if list_field == 13 else listed.astype(dtype)
    # As in TensorFlow, a short list repeats its last value, and an empty one means zeros.
    values = np.full(count, b"", object) if code == _STRING else np.zeros(count, dtype)
    values[: len(listed)] = listed[:count]
    if 0 < len(listed) < count:
        values[len(listed) :] = listed[-1:]
    return values.reshape(shape)
