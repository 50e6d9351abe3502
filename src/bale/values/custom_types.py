"""Support for types that bale has no encoding for.

Users can `register` an encoding for a class of their own. Other common types, such as dataclasses, are stored as their
`plain_equivalent`.
"""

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

_BUILT_IN_TYPES = (type(None), bool, int, float, complex, str, bytes, list, tuple, set, frozenset, dict, np.ndarray)


def register(cls: type, name: str, encode: Callable[[Any], Any], decode: Callable[[Any], Any]) -> None:
    """Allow messages and `.bale` files to store instances of a class without pickle.

    Args:
        cls: The class. Its subclasses are not covered.
        name: A name that is stored with each value. Programs that read the values must register the same name.
        encode: Converts an instance to any value that bale can store.
        decode: Converts that value back to an instance. It may receive untrusted data.

    Examples:
        >>> from ipaddress import IPv4Address
        >>> bale.register(IPv4Address, "ipv4", str, IPv4Address)
        >>> bale.loads(bale.dumps(IPv4Address("192.0.2.1")))
        IPv4Address('192.0.2.1')
    """
    if not (isinstance(cls, type) and isinstance(name, str) and callable(encode) and callable(decode)):
        raise TypeError("register takes a class, a name and two functions")
    if cls in _BUILT_IN_TYPES or cls.__module__.partition(".")[0] in ("numpy", "bale"):
        raise ValueError(f"bale has its own encoding of {cls.__name__}")
    if not name or name.startswith("bale."):
        raise ValueError('name cannot be empty or begin with "bale."')
    existing = BY_NAME.get(name)
    # Classes are compared by name, because rerunning a notebook cell creates a new class object.
    if existing and (existing.cls.__module__, existing.cls.__qualname__) != (cls.__module__, cls.__qualname__):
        raise ValueError(f"The name {name!r} is already registered for {existing.cls.__qualname__}")
    BY_CLASS[cls] = BY_NAME[name] = Registration(cls, name, encode, decode)


def plain_equivalent(value: Any) -> Any:
    """Return the value that bale stores in place of `value`, or None if there is no such replacement.

    This covers dataclasses, mappings, subclasses of the built-in containers, memory maps, memoryviews, Pillow images,
    and the sparse arrays of SciPy and torch.
    """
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
