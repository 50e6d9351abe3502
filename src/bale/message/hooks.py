"""The Python functions that the core calls, by name, for values that it does not encode or decode itself.

Such a value is usually stored as an object: a type name and a state, which is any value that bale can store.
"""

import pickle
from collections.abc import Callable
from typing import Any

import numpy as np

from bale.errors import BaleError, CorruptError, FormatError, SchemaError, UnsafeError
from bale.message.dtypes import BYTES_CODE, TEXT_CODE, code_of, dtype_of, has_code
from bale.values.audio import Audio
from bale.values.custom_types import BY_CLASS, BY_NAME, plain_equivalent
from bale.values.image import Image
from bale.values.sparse import Sparse
from bale.values.tensors import array_to_tensor, is_tensor, tensor_to_array
from bale.values.video import Video

__all__ = ["array_to_tensor", "code_of", "dtype_of", "has_code", "reduce", "restore"]

# The kinds of result that `reduce` returns to the core.
_REPLACEMENT, _TENSOR, _OBJECT = range(3)


def reduce(value: Any, allow_pickle: bool, is_key: bool) -> tuple[int, Any]:
    """Tell the core how to store `value`, or raise `SchemaError`. `is_key` is true if the value must stay hashable.

    Returns `(_REPLACEMENT, another value)`, `(_TENSOR, its array)` or `(_OBJECT, (name, state))`.
    """
    if registration := BY_CLASS.get(type(value)):
        return _OBJECT, (registration.name, registration.encode(value))
    if is_tensor(value) and "sparse" not in str(value.layout):
        return _TENSOR, tensor_to_array(value)
    # A NumPy scalar whose dtype has no code is pickled if that is allowed. Otherwise `_name_and_state` raises for it.
    lacks_code = isinstance(value, np.generic) and not isinstance(value, str | bytes) and not has_code(value.dtype)
    if not (allow_pickle and lacks_code):
        name_and_state = _name_and_state(value)
        if name_and_state:
            return _OBJECT, name_and_state
    equivalent = plain_equivalent(value)
    if equivalent is not None and not (is_key and isinstance(equivalent, dict | list | set)):
        return _REPLACEMENT, equivalent
    if allow_pickle:
        import cloudpickle

        return _OBJECT, ("bale.pickle", cloudpickle.dumps(value, 5))
    raise SchemaError(
        f"a value of type {type(value).__name__} cannot be stored. "
        "Give its class an encoding with bale.register, or pass allow_pickle=True"
    )


def _name_and_state(value: Any) -> tuple[str, Any] | None:
    """Return the name and the state of one of bale's built-in object types, or None for any other value."""
    cls = type(value)
    if cls in (Image, Video, Audio):
        return f"bale.{cls.__name__}", value._state()
    if cls is Sparse:
        return "bale.Sparse", [value.indices, value.values, list(value.shape)]
    if cls is bytearray:
        return "bale.bytearray", bytes(value)
    if cls is str:  # The core passes on only strings that contain a lone surrogate.
        return "bale.str", value.encode("utf-8", "surrogatepass")
    if cls is np.str_ or cls is np.bytes_:
        return f"bale.{cls.__name__}", "".join(value) if cls is np.str_ else bytes(memoryview(value))
    if isinstance(value, np.generic):
        return "bale.scalar", [*code_of(value.dtype)[:2], np.array(value).tobytes()]
    return None


def _restore_scalar(code: int, parameter: int, data: bytes) -> Any:
    if code in (BYTES_CODE, TEXT_CODE):
        raise ValueError("strings have their own encoding")
    return np.frombuffer(data, dtype_of(code, parameter, False)).reshape(())[()]


def _require_bytes(state: Any) -> bytes:
    if type(state) is not bytes:
        raise TypeError("its state is not bytes")
    return state


_BUILT_IN_DECODERS: dict[str, Callable[[Any], Any]] = {
    "bale.Image": lambda state: Image._from_pixels(*state) if type(state) is list else Image(state),
    "bale.Video": Video,
    "bale.Audio": Audio,
    "bale.Sparse": lambda state: Sparse(*state),
    "bale.bytearray": lambda state: bytearray(_require_bytes(state)),
    "bale.str": lambda state: _require_bytes(state).decode("utf-8", "surrogatepass"),
    # Adding to "" raises `TypeError` unless the state is a string.
    "bale.str_": lambda state: np.str_("" + state),
    "bale.bytes_": lambda state: np.bytes_(_require_bytes(state)),
    "bale.scalar": lambda state: _restore_scalar(*state),
}


def restore(name: Any, state: Any, allow_pickle: bool) -> Any:
    """Rebuild an object from the name and the state that `reduce` returned."""
    if not isinstance(name, str):
        raise CorruptError("an object in the message has no name")
    if name == "bale.pickle":
        if not allow_pickle:
            raise UnsafeError("the message holds a pickled object. If you trust its source, pass allow_pickle=True")
        return pickle.loads(state)
    decode = BY_NAME[name].decode if name in BY_NAME else _BUILT_IN_DECODERS.get(name)
    if decode is None:
        advice = "Upgrade bale" if name.startswith("bale.") else "Call bale.register with that name first"
        raise FormatError(f"the message holds an object of the unknown type {name!r:.100}. {advice}")
    try:
        return decode(state)
    except BaleError:
        raise
    except Exception as error:
        raise CorruptError(f"a {name} in the message cannot be decoded: {error}") from error
