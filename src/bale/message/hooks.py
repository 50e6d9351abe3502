"""What the core calls for the values that it does not handle itself."""

import pickle
from collections.abc import Callable
from typing import Any

import numpy as np

from bale.errors import BaleError, CorruptError, FormatError, SchemaError, UnsafeError
from bale.message.dtypes import code_of, dtype_of, has_code
from bale.values.image import Image
from bale.values.recordings import Audio, Video
from bale.values.registered import BY_CLASS, BY_NAME, plain_equivalent
from bale.values.sparse import Sparse
from bale.values.tensors import array_to_tensor, is_tensor, tensor_to_array

__all__ = ["array_to_tensor", "code_of", "dtype_of", "has_code", "reduce", "restore"]

_REPLACEMENT, _TENSOR, _OBJECT = range(3)


def reduce(value: Any, allow_pickle: bool, is_key: bool) -> tuple[int, Any]:
    """A value to write in place of `value`, the array of a tensor, or an object's name and state."""
    if registration := BY_CLASS.get(type(value)):
        return _OBJECT, (registration.name, registration.encode(value))
    if is_tensor(value) and "sparse" not in str(value.layout):
        return _TENSOR, tensor_to_array(value)
    lacks_code = isinstance(value, np.generic) and not isinstance(value, str | bytes) and not has_code(value.dtype)
    if not (allow_pickle and lacks_code) and (named := _name_and_state(value)):
        return _OBJECT, named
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
    kind = type(value)
    if kind in (Image, Video, Audio):
        return f"bale.{kind.__name__}", value._state()
    if kind is Sparse:
        return "bale.Sparse", [value.indices, value.values, list(value.shape)]
    if kind is bytearray:
        return "bale.bytearray", bytes(value)
    if kind is str:  # It holds a lone surrogate.
        return "bale.str", value.encode("utf-8", "surrogatepass")
    if kind is np.str_ or kind is np.bytes_:
        return f"bale.{kind.__name__}", "".join(value) if kind is np.str_ else bytes(memoryview(value))
    if isinstance(value, np.generic):
        return "bale.scalar", [*code_of(value.dtype)[:2], np.array(value).tobytes()]
    return None


def _scalar(code: int, parameter: int, data: bytes) -> Any:
    if code in (64, 65):
        raise ValueError("strings have their own encoding")
    return np.frombuffer(data, dtype_of(code, parameter, False)).reshape(())[()]


def _only_bytes(state: Any) -> bytes:
    if type(state) is not bytes:
        raise TypeError("its state is not bytes")
    return state


_BUILT_IN: dict[str, Callable[[Any], Any]] = {
    "bale.Image": lambda state: Image._of_pixels(*state) if type(state) is list else Image(state),
    "bale.Video": Video,
    "bale.Audio": Audio,
    "bale.Sparse": lambda state: Sparse(*state),
    "bale.bytearray": lambda state: bytearray(_only_bytes(state)),
    "bale.str": lambda state: _only_bytes(state).decode("utf-8", "surrogatepass"),
    "bale.str_": lambda state: np.str_("" + state),
    "bale.bytes_": lambda state: np.bytes_(_only_bytes(state)),
    "bale.scalar": lambda state: _scalar(*state),
}


def restore(name: Any, state: Any, allow_pickle: bool) -> Any:
    if not isinstance(name, str):
        raise CorruptError("an object in the message has no name")
    if name == "bale.pickle":
        if not allow_pickle:
            raise UnsafeError("the message holds a pickled object. If you trust its source, pass allow_pickle=True")
        return pickle.loads(state)
    decode = BY_NAME[name].decode if name in BY_NAME else _BUILT_IN.get(name)
    if decode is None:
        advice = "Upgrade bale" if name.startswith("bale.") else "Call bale.register with that name first"
        raise FormatError(f"the message holds an object of the unknown type {name!r:.100}. {advice}")
    try:
        return decode(state)
    except BaleError:
        raise
    except Exception as error:
        raise CorruptError(f"a {name} in the message cannot be decoded: {error}") from error
