"""Stand-ins for built-in values, NumPy and torch."""

import pickle
from typing import Any

from bale.aliases import MAX_RECORD_SIZE, Buffer
from bale.errors import UnsafeError
from bale.message.unpickle.numpy_types import NUMPY
from bale.message.unpickle.reader import PickleReader, Rebuild, of_arguments
from bale.message.unpickle.torch_types import torch_table
from bale.values.image import Image


def _bytes(data: bytes | str = b"", encoding: str = "latin1") -> bytes:
    # bytes(n) would allocate, and another codec's name would be imported.
    if isinstance(data, str) and encoding in ("latin1", "latin-1"):
        return data.encode("latin1")
    return b"" + data  # type: ignore[operator]


def _collection(kind: type) -> Rebuild:
    def rebuild(arguments: tuple[Any, ...], state: Any, elements: Any, pairs: Any, is_new: bool) -> Any:
        items = arguments[0] if arguments else ()
        if not isinstance(items, list | tuple) or state is not None:
            raise ValueError(f"a {kind.__name__} is made of something other than items")
        return kind([*items, *(elements or ())])

    return rebuild


def _ordered_dict(arguments: tuple[Any, ...], state: Any, elements: Any, pairs: Any, is_new: bool) -> dict[Any, Any]:
    return dict(*arguments[:1]) | (pairs or {})


def _default_dict(arguments: tuple[Any, ...], state: Any, elements: Any, pairs: Any, is_new: bool) -> dict[Any, Any]:
    return dict(pairs or {})


_BUILT_INS: dict[str, Rebuild | None] = {
    "bytes": of_arguments(_bytes),
    "bytearray": of_arguments(lambda *arguments: bytearray(_bytes(*arguments))),
    "complex": of_arguments(lambda real, imaginary: complex(float(real), float(imaginary))),
    "set": _collection(set),
    "frozenset": _collection(frozenset),
    "list": _collection(list),
    "dict": _ordered_dict,
    **dict.fromkeys(["int", "long", "float", "str", "unicode", "bool"]),
}


def standard_table(makes_tensors: bool) -> dict[str, Rebuild | None]:
    """Formats extend this. Tensors become arrays unless `makes_tensors`."""
    return {
        **{
            f"{module}.{name}": rebuild
            for module in ("builtins", "__builtin__")
            for name, rebuild in _BUILT_INS.items()
        },
        "_codecs.encode": of_arguments(_bytes),
        "collections.OrderedDict": _ordered_dict,
        "collections.Counter": _ordered_dict,
        "collections.defaultdict": _default_dict,
        "collections.deque": _collection(list),
        "io.BytesIO": of_arguments(_bytes),
        "PIL.Image.open": of_arguments(Image),
        **NUMPY,
        **torch_table(makes_tensors),
    }


_READERS = {makes_tensors: PickleReader(standard_table(makes_tensors)) for makes_tensors in (False, True)}


def read_pickle(
    data: Buffer, *, makes_tensors: bool = False, allow_pickle: bool = False, max_size: int = MAX_RECORD_SIZE
) -> Any:
    """A pickle's value. With `allow_pickle`, one that is not plain data is really unpickled."""
    try:
        return _READERS[makes_tensors].read(data, max_size)
    except UnsafeError:
        if not allow_pickle:
            raise
        return pickle.loads(data)  # type: ignore[arg-type]
