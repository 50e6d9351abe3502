"""The decoder that turns LitData items into samples.

An item is a u32 size for each leaf of the sample, followed by the leaves. The core's `ItemDecoder` reads items by
following a plan that this module builds from the schema. A container's plan is `(kind, keys, children)`. A leaf's plan
is `(kind, argument, ())`, where the argument is a dtype, a class, or the function that reads a leaf of kind "other".
"""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Self

from bale import _core
from bale.errors import FormatError
from bale.formats.base.shard import ReadOptions
from bale.formats.litdata.json_leaf import read_json_leaf
from bale.formats.litdata.schemas import SampleSchema
from bale.formats.litdata.serializers import OLD_NUMPY_DTYPES, SERIALIZERS
from bale.message.unpickle.standard import read_pickle
from bale.values.audio import Audio
from bale.values.image import Image
from bale.values.tensors import array_to_tensor

# The leaf types that later litdata releases added, each mapped to a classic type with the same bytes.
_ALIASES = {"text": "str", "tiff": "jpeg", "image": "jpeg"} | dict.fromkeys(("file", "nifti", "mesh", "pdf"), "bytes")


def _leaf_plan(name: str, options: ReadOptions, has_old_dtypes: bool) -> tuple[str, Any, tuple[()]]:
    """Return the plan for the leaf type `name`. A serializer from `serializers=` takes priority over a built-in one."""
    family, _, detail = name.partition(":")
    own = options.extra.get("serializers") or {}
    if chosen := copy.deepcopy(own.get(name) or own.get(detail) or own.get(family)):
        chosen.setup(name)
        return "other", chosen.deserialize, ()
    # litdata reads `file:json` as json.
    kind = detail if family == "file" and detail in (*SERIALIZERS, "json", "text") else family
    kind = _ALIASES.get(kind, kind)
    makes_tensors = options.arrays == "stored"
    if kind in ("str", "bool", "int", "float", "bytes"):
        return kind, None, ()
    if kind == "jpeg":
        return "image", Image, ()
    functions: dict[str, Callable[[bytes], Any]] = {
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
        return "other", partial(_raise_unknown_serializer, name), ()
    serializer: Any = copy.copy(SERIALIZERS[kind])
    if kind.endswith("numpy") and has_old_dtypes:
        serializer._dtypes = OLD_NUMPY_DTYPES
    serializer.setup(name)
    is_tensor = kind.endswith("tensor") and makes_tensors
    if kind.startswith("no_header"):
        return "tensor" if is_tensor else "array", serializer._dtype, ()
    if is_tensor:
        return "other", lambda data: array_to_tensor(serializer.deserialize(data)), ()
    return "other", serializer.deserialize, ()


def _raise_unknown_serializer(name: str, data: bytes) -> None:
    raise FormatError(
        f"the leaf was written by the serializer {name!r:.80}. Pass a serializer with that name in serializers="
    )


class SampleDecoder:
    """Decodes items in the core. In a token dataset an item is one bare array, with `token_size` bytes per token."""

    def __init__(self, schema: SampleSchema, options: ReadOptions, has_old_dtypes: bool, is_tokens: bool) -> None:
        self._arguments = schema, options, has_old_dtypes, is_tokens
        self._selection = options.selection
        if is_tokens and not schema.startswith(("no_header_numpy:", "no_header_tensor:")):
            raise FormatError(f"a token set cannot hold {schema!r:.80} leaves")
        plan = _leaf_plan(schema, replace(options, extra={}), has_old_dtypes) if is_tokens else self._plan(schema, "")
        self.token_size: int = plan[1].itemsize if is_tokens else 0
        core = _core.ItemDecoder(plan, is_bare=is_tokens)
        self.record, self.columns = core.record, core.columns
        self.read, self.detached_record = core.read, core.detached_record

    def __reduce__(self) -> tuple[Any, ...]:
        return SampleDecoder, self._arguments

    def unselected(self) -> Self:
        return self

    def _plan(self, schema: SampleSchema, path: str) -> Any:
        _, options, has_old_dtypes, _ = self._arguments
        if isinstance(schema, str):
            # A leaf that `fields=` will drop is left as bytes, so that an unsafe pickle in it causes no error.
            is_dropped = path and self._selection and not self._selection.touches(path[:-1])
            return ("bytes", None, ()) if is_dropped else _leaf_plan(schema, options, has_old_dtypes)
        kind, keys, children = schema
        paths = [f"{path}{key}/" for key in keys] if keys else [path] * len(children)
        return kind, keys, list(map(self._plan, children, paths))
