"""Items into samples."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

from bale import _core
from bale.aliases import Buffer, ByteArray, Extents, Int64s
from bale.batch.collation import inner_column
from bale.errors import FormatError
from bale.formats.base import ReadOptions
from bale.formats.blocks import RecordDecoder
from bale.formats.litdata.json_leaf import read_json_leaf
from bale.formats.litdata.layouts import Layout
from bale.formats.litdata.serializers import OLD_NUMPY_DTYPES, SERIALIZERS
from bale.unpickle.standard import read_pickle
from bale.values.image import Image
from bale.values.recordings import Audio
from bale.values.tensors import array_to_tensor

# The leaves that later releases added, as the classic ones that read the same.
_ALIASES = {"text": "str", "tiff": "jpeg", "image": "jpeg"} | dict.fromkeys(("file", "nifti", "mesh", "pdf"), "bytes")


def _leaf_plan(name: str, options: ReadOptions, has_old_dtypes: bool) -> tuple[str, Any, tuple[()]]:
    family, _, detail = name.partition(":")
    own = options.extra.get("serializers") or {}
    if chosen := copy.deepcopy(own.get(name) or own.get(detail) or own.get(family)):
        chosen.setup(name)
        return "other", chosen.deserialize, ()
    # litdata reads `file:json` as json.
    kind = detail if family == "file" and detail in (*SERIALIZERS, "json", "text") else family
    kind, makes_tensors = _ALIASES.get(kind, kind), options.arrays == "stored"
    if kind in ("str", "bool", "int", "float", "bytes"):
        return kind, None, ()
    functions: dict[str, Callable[[bytes], Any]] = {
        "jpeg": Image,
        "audio": Audio,
        "json": read_json_leaf,
        "pickle": partial(
            read_pickle,
            makes_tensors=makes_tensors,
            allow_pickle=options.allow_pickle,
            max_size=options.max_record_size,
        ),
    }
    if kind in functions:
        return "other", functions[kind], ()
    if kind not in SERIALIZERS:
        return "other", partial(_refuse, name), ()
    serializer: Any = copy.copy(SERIALIZERS[kind])
    if kind.endswith("numpy") and has_old_dtypes:
        serializer._dtypes = OLD_NUMPY_DTYPES
    serializer.setup(name)
    if kind.endswith("tensor") and makes_tensors:
        return "other", lambda data: array_to_tensor(serializer.deserialize(data)), ()
    return ("array", serializer._dtype, ()) if kind.startswith("no_header") else ("other", serializer.deserialize, ())


def _refuse(name: str, data: bytes) -> None:
    raise FormatError(f"the leaf was written by the serializer {name!r:.80}. Pass one of that name in serializers=")


class SampleDecoder:
    def __init__(self, layout: Layout, options: ReadOptions, has_old_dtypes: bool) -> None:
        self._arguments = layout, options, has_old_dtypes
        self._core = _core.ItemDecoder(self._plan(layout, ""))
        self.record = self._core.record

    def __reduce__(self) -> tuple[Any, ...]:
        return SampleDecoder, self._arguments

    def _plan(self, layout: Layout, path: str | None) -> Any:
        _, options, has_old_dtypes = self._arguments
        if isinstance(layout, str):
            fields = options.fields
            # A leaf that `fields=` will drop is left as bytes, so that not even a pickle in it matters.
            is_dropped = (
                path
                and fields is not None
                and not any(f"{field}/".startswith(path) or path.startswith(f"{field}/") for field in fields)
            )
            return ("bytes", None, ()) if is_dropped else _leaf_plan(layout, options, has_old_dtypes)
        kind, keys, children = layout
        paths = [f"{path}{key}/" for key in keys] if keys else [path] * len(children)
        return kind, keys, list(map(self._plan, children, paths))

    def batch(self, parts: list[tuple[ByteArray, Extents]], order: Int64s | None) -> Any:
        return self._core.batch(parts, order, inner_column)


class TokenDecoder(RecordDecoder):
    """An item of a token set is the bare bytes of one array."""

    def __init__(self, name: str, options: ReadOptions, has_old_dtypes: bool) -> None:
        if not name.startswith(("no_header_numpy:", "no_header_tensor:")):
            raise FormatError(f"a token set cannot hold {name!r:.80} leaves")
        self._makes_tensors = options.arrays == "stored" and "tensor" in name
        serializer: Any = copy.copy(SERIALIZERS[name.partition(":")[0]])
        if has_old_dtypes and "numpy" in name:
            serializer._dtypes = OLD_NUMPY_DTYPES
        serializer.setup(name)
        self._serializer = serializer
        self.token_size: int = serializer._dtype.itemsize

    def record(self, data: Buffer, start: int, end: int) -> Any:
        array = self._serializer.deserialize(memoryview(data)[start:end])  # type: ignore[arg-type]
        return array_to_tensor(array) if self._makes_tensors else array
