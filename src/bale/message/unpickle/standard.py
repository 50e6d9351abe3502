"""The standard table of stand-ins, which covers Python's built-in types, NumPy and torch."""

import pickle
from typing import Any

from bale.aliases import Buffer
from bale.errors import UnsafeError
from bale.limits import MAX_RECORD_SIZE
from bale.message.unpickle.numpy_types import NUMPY_STAND_INS
from bale.message.unpickle.reader import PickleReader, Rebuild, arguments_only
from bale.message.unpickle.torch_types import torch_table
from bale.values.image import Image


def _rebuild_bytes(data: bytes | str = b"", encoding: str = "latin1") -> bytes:
    # Calling `bytes` is unsafe: `bytes(n)` allocates any amount, and an encoding's name imports a module.
    if isinstance(data, str) and encoding in ("latin1", "latin-1"):
        return data.encode("latin1")
    return b"" + data  # type: ignore[operator]


def _collection_rebuilder(cls: type) -> Rebuild:
    def rebuild(arguments: tuple[Any, ...], state: Any, elements: Any, pairs: Any, is_new: bool) -> Any:
        items = arguments[0] if arguments else ()
        if not isinstance(items, list | tuple) or state is not None:
            raise ValueError(f"a {cls.__name__} must be built from a list of items")
        return cls([*items, *(elements or ())])

    return rebuild


def _rebuild_dict(arguments: tuple[Any, ...], state: Any, elements: Any, pairs: Any, is_new: bool) -> dict[Any, Any]:
    return dict(*arguments[:1]) | (pairs or {})


def _rebuild_default_dict(
    arguments: tuple[Any, ...], state: Any, elements: Any, pairs: Any, is_new: bool
) -> dict[Any, Any]:
    return dict(pairs or {})


_BUILT_INS: dict[str, Rebuild | None] = {
    "bytes": arguments_only(_rebuild_bytes),
    "bytearray": arguments_only(lambda *arguments: bytearray(_rebuild_bytes(*arguments))),
    "complex": arguments_only(lambda real, imaginary: complex(float(real), float(imaginary))),
    "set": _collection_rebuilder(set),
    "frozenset": _collection_rebuilder(frozenset),
    "list": _collection_rebuilder(list),
    "dict": _rebuild_dict,
    **dict.fromkeys(["int", "long", "float", "str", "unicode", "bool"]),
}


def standard_table(makes_tensors: bool) -> dict[str, Rebuild | None]:
    """Return a new table that formats can extend. Tensors are read as NumPy arrays unless `makes_tensors`."""
    return {
        **{
            f"{module}.{name}": rebuild
            for module in ("builtins", "__builtin__")
            for name, rebuild in _BUILT_INS.items()
        },
        "_codecs.encode": arguments_only(_rebuild_bytes),
        "collections.OrderedDict": _rebuild_dict,
        "collections.Counter": _rebuild_dict,
        "collections.defaultdict": _rebuild_default_dict,
        "collections.deque": _collection_rebuilder(list),
        "io.BytesIO": arguments_only(_rebuild_bytes),
        "PIL.Image.open": arguments_only(Image),
        **NUMPY_STAND_INS,
        **torch_table(makes_tensors),
    }


_READERS = {makes_tensors: PickleReader(standard_table(makes_tensors)) for makes_tensors in (False, True)}


def read_pickle(
    data: Buffer, *, makes_tensors: bool = False, allow_pickle: bool = False, max_size: int = MAX_RECORD_SIZE
) -> Any:
    """Return a pickle's value. With `allow_pickle`, a pickle that is not plain data is passed to `pickle.loads`."""
    try:
        return _READERS[makes_tensors].read(data, max_size)
    except UnsafeError:
        if not allow_pickle:
            raise
        return pickle.loads(data)  # type: ignore[arg-type]
