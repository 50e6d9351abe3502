"""Users' own types, and the plain values that stand for other common ones."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from bale.values.image import Image, is_pil_image
from bale.values.sparse import Sparse, as_sparse


class Registration(NamedTuple):
    cls: type
    name: str
    encode: Callable[[Any], Any]
    decode: Callable[[Any], Any]


BY_CLASS: dict[type, Registration] = {}
BY_NAME: dict[str, Registration] = {}

_BUILT_IN = (type(None), bool, int, float, complex, str, bytes, list, tuple, set, frozenset, dict, np.ndarray)


def register(cls: type, name: str, encode: Callable[[Any], Any], decode: Callable[[Any], Any]) -> None:
    """Let messages and `.bale` files hold instances of exactly `cls`, without pickle.

    `encode` returns any value that bale can hold, and `decode` gets it back. `name` is stored with it, so readers must
    register the same name. `decode` may be given hostile data.
    """
    if not (isinstance(cls, type) and isinstance(name, str) and callable(encode) and callable(decode)):
        raise TypeError("register takes a class, a name and two functions")
    if cls in _BUILT_IN or cls.__module__.partition(".")[0] in ("numpy", "bale"):
        raise ValueError(f"bale has its own encoding of {cls.__name__}")
    if not name or name.startswith("bale."):
        raise ValueError('a name cannot be empty or begin with "bale."')
    taken = BY_NAME.get(name)
    # A notebook cell that is run again makes a new class of the same name.
    if taken and (taken.cls.__module__, taken.cls.__qualname__) != (cls.__module__, cls.__qualname__):
        raise ValueError(f"the name {name!r} is registered for {taken.cls.__qualname__}")
    BY_CLASS[cls] = BY_NAME[name] = Registration(cls, name, encode, decode)


def plain_equivalent(value: Any) -> Any:
    """What bale writes in place of a dataclass, named tuple, PIL image and their like. None for anything else."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    for base, plain in ((Mapping, dict), (tuple, tuple), (list, list), (set, set), (frozenset, frozenset)):
        if isinstance(value, base) and type(value) is not plain:
            return plain(value)
    if isinstance(value, np.memmap):
        return np.asarray(value)
    if isinstance(value, memoryview):
        return value.tobytes()
    if is_pil_image(value):
        return Image.from_pil(value)
    return None if isinstance(value, Sparse) else as_sparse(value)
