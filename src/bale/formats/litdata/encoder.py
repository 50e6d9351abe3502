"""The encoders that turn samples into LitData items.

All samples of a dataset share one schema. Each sample is checked against that schema, which is widened only if the
sample could not be read back unchanged otherwise.
"""

import os
import re
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from bale import _core
from bale.errors import LimitError, SchemaError
from bale.formats.base.writer import Encoder, WriteOptions
from bale.formats.litdata.schemas import SampleSchema, unify
from bale.formats.litdata.serializers import (
    NUMPY_DTYPES,
    SERIALIZERS,
    TORCH_DTYPES,
    VIDEO_SUFFIXES,
    dtype_from_index,
    dtype_index,
    join_files,
)
from bale.limits import MAX_DEPTH
from bale.message.unpickle.emitter import emit_pickle
from bale.values.audio import Audio
from bale.values.custom_types import plain_equivalent
from bale.values.image import Image, is_pil_image, original_file_bytes
from bale.values.tensors import is_tensor, tensor_to_array
from bale.values.video import Video

# A longer list of scalars is stored as one pickled leaf instead of one leaf for each element.
_MAX_LIST_LEAVES = 64
_MEDIA_SUFFIXES = (*VIDEO_SUFFIXES, "tif", "tiff", "jpg", "jpeg", "png", "webp", "bmp", "gif", "wav", "mp3", "flac")


def leaf_name(value: Any) -> str:
    """Return the name of the narrowest built-in leaf type that stores `value` exactly."""
    kind = type(value)
    if isinstance(value, float):
        return "float"
    if kind in (bool, bytes) or (kind is int and -(2**63) <= value < 2**63):
        return kind.__name__
    if kind is str:
        has_surrogates = not value.isascii() and any("\ud800" <= character <= "\udfff" for character in value)
        return "pickle" if has_surrogates else "str"
    if kind is np.ndarray or (is_tensor(value) and "sparse" not in str(value.layout)):
        family, table = ("numpy", NUMPY_DTYPES) if kind is np.ndarray else ("tensor", TORCH_DTYPES)
        index = dtype_index(table, (value if kind is np.ndarray else tensor_to_array(value)).dtype)
        if index is None or (value.ndim == 0 and family == "numpy") or max(value.shape, default=0) >= 2**32:
            return "pickle"
        return f"no_header_{family}:{index}" if value.ndim == 1 else family
    if kind is Image:
        return {"raw": "pil", "tiff": "tifffile"}.get(value.format, "jpeg" if _survives_jpeg_leaf(value) else "pickle")
    if kind is Video:
        return f"video:{value.format}"
    # litdata 0.2.64 has no audio serializer, but it reads a leaf named `a:b` with the serializer `b`.
    return "audio:bytes" if kind is Audio else "pickle"


def _survives_jpeg_leaf(image: Image) -> bool:
    """Return whether litdata would get the same pixels from a `jpeg` leaf.

    litdata decodes such a leaf to RGB with torchvision. Other images are pickled, which gives it a Pillow image.
    """
    data, format = image.data, image.format
    if format == "png":
        is_8_bit_rgb = data[24:26] == b"\x08\x02"
        return is_8_bit_rgb and not re.search(b"tRNS|acTL|eXIf", data[: data.find(b"IDAT")])
    return format == "jpeg" or (format == "webp" and data[12:16] == b"VP8 ")


def _encode_leaf(name: str, value: Any) -> bytes | None:
    """Encode `value` as a leaf of type `name`, or return None if it does not fit that type."""
    family, found = name.partition(":")[0], leaf_name(value)
    if family in ("video", "audio"):
        return value.data if found.startswith(family) else None
    if name == "jpeg_array":
        is_image_list = type(value) is list and all(leaf_name(item) == "jpeg" for item in value)
        return join_files([item._file_bytes() for item in value]) if is_image_list else None
    if name == "jpeg":
        return value._file_bytes() if found == "jpeg" else None
    widens = found.startswith(f"no_header_{name}:")
    return SERIALIZERS[family].serialize(value)[0] if found == name or widens else None


class SampleEncoder(Encoder):
    """Encodes samples in the core while they fit the current schema, and widens the schema when one does not."""

    def __init__(self, options: WriteOptions) -> None:
        self._options = options
        self._serializers: dict[str, Any] = dict(options.extra.get("serializers") or {})
        self.schema = options.schema
        self._compiled: tuple[SampleSchema, Callable[[Any], bytes | None]] = (None, lambda sample: None)
        self._has_warned = False

    def record(self, record: Any) -> bytes:
        schema, encode = self._compiled
        if schema is self.schema and not self._serializers and (item := encode(record)) is not None:
            return item
        sample, found = self._infer_schema(record, 0)
        if self.schema is not None and self._options.is_schema_fixed:
            widened = self.schema
        else:
            widened = unify(self.schema, found)
            widened = self.schema if widened == self.schema else widened
        if widened is not schema:
            self._compiled = widened, _core.ItemEncoder(self._plan(widened)).encode
        item = self._compiled[1](sample)
        if item is None:
            cause = "the value differs in type or structure from the dataset's records. Rewrite the whole dataset"
            raise SchemaError(cause, field=_first_difference(widened, found))
        self.schema = widened
        return item

    def _infer_schema(self, value: Any, depth: int) -> tuple[Any, SampleSchema]:
        """Return `value` converted to plain containers and bale's media classes, and the schema of that value."""
        if depth > MAX_DEPTH:
            raise LimitError(f"the record nests more than {MAX_DEPTH} levels deep, or contains itself")
        if not isinstance(value, dict | list | tuple):
            for name, serializer in self._serializers.items():
                if serializer.can_serialize(value):
                    data, detailed_name = serializer.serialize(value)
                    return _Serialized(detailed_name or name, bytes(data)), detailed_name or name
        if is_pil_image(value) and value.mode not in ("P", "PA") and not original_file_bytes(value):
            value = Image._from_pixels(value.tobytes(), value.mode, *value.size)
        elif (equivalent := plain_equivalent(value)) is not None:
            value = equivalent
        if type(value) not in (dict, list, tuple):
            self._warn_if_media_path(value)
            return value, leaf_name(value)
        items, schemas = [], []
        for key, item in value.items() if type(value) is dict else enumerate(value):
            try:
                item, schema = self._infer_schema(item, depth + 1)
            except SchemaError as error:
                raise error._within(key) from None
            items.append(item)
            schemas.append(schema)
        if type(value) is dict:
            keys = list(value)
            is_tree = all(type(key) in (str, int) for key in keys) and bool(keys or depth)
            return dict(zip(keys, items, strict=True)), ["dict", keys, schemas] if is_tree else "pickle"
        if type(value) is list and items and all(schema == "jpeg" for schema in schemas):
            return items, "jpeg_array"
        is_long_list = len(items) > _MAX_LIST_LEAVES and all(type(item) in (int, float, str, bool) for item in items)
        is_empty_sample = not items and depth == 0
        if is_long_list or is_empty_sample:
            return type(value)(items), "pickle"
        return type(value)(items), [type(value).__name__, None, schemas]

    def _warn_if_media_path(self, value: Any) -> None:
        """Warn once if `value` is the path of a media file, because litdata would store the file itself."""
        looks_like_path = (
            type(value) is str and not self._has_warned and value[-6:].lower().rpartition(".")[2] in _MEDIA_SUFFIXES
        )
        if looks_like_path and os.path.isfile(value):
            self._has_warned = True
            advice = "To store the file, use bale.Image.from_file, bale.Video.from_file or bale.Audio.from_file"
            warnings.warn(f"{value!r} is stored as text, where litdata would store the file. {advice}", stacklevel=2)

    def _plan(self, schema: SampleSchema) -> Any:
        """Return the plan for the core's `ItemEncoder`. It has the same form as the decoder's plan."""
        if not isinstance(schema, str):
            return schema[0], schema[1], list(map(self._plan, schema[2]))
        family, _, detail = schema.partition(":")
        if self._serializers and (family not in SERIALIZERS or {family, detail} & self._serializers.keys()):
            return "other", partial(self._custom_leaf_bytes, schema), ()
        if family in ("str", "text", "bool", "int", "float", "bytes"):
            return family.replace("text", "str"), None, ()
        if family == "no_header_numpy":
            return "array", dtype_from_index(NUMPY_DTYPES, detail), ()
        if family == "pickle":
            return "other", partial(emit_pickle, allow_pickle=self._options.allow_pickle), ()
        return "other", partial(_encode_leaf, schema), ()

    @staticmethod
    def _custom_leaf_bytes(name: str, value: Any) -> bytes | None:
        return value.data if type(value) is _Serialized and value.name == name else _encode_leaf(name, value)


class _Serialized:
    """The output of one of the user's serializers: a leaf type and the leaf's bytes."""

    def __init__(self, name: str, data: bytes) -> None:
        self.name, self.data = name, data


def _first_difference(wanted: SampleSchema, found: SampleSchema) -> str | None:
    """Return the path of the first field where `found` does not fit `wanted`, or None if the roots differ."""
    if isinstance(wanted, list) and isinstance(found, list) and wanted[0] == found[0]:
        expected, actual = (dict(zip(node[1] or range(len(node[2])), node[2], strict=True)) for node in (wanted, found))
        for key in expected | actual:
            if expected.get(key) not in (actual.get(key), "pickle") or key not in actual:
                inner = _first_difference(expected.get(key), actual.get(key))
                return f"{key}/{inner}" if inner else str(key)
    return None


class TokenEncoder(Encoder):
    """Encodes the records of a token dataset, which are 1-D arrays of one dtype, as their bare bytes."""

    def __init__(self, options: WriteOptions) -> None:
        self.schema = options.schema

    def record(self, record: Any) -> bytes:
        record = np.asarray(record) if isinstance(record, np.memmap) else record
        name = leaf_name(record)
        if not name.startswith("no_header_"):
            raise SchemaError("a record of a token dataset must be one 1-D array or tensor of numbers")
        if self.schema not in (None, name):
            raise SchemaError(
                "the tokens have a different dtype than the earlier records. Cast all records to one dtype"
            )
        self.schema = self.schema or name
        return SERIALIZERS[name.partition(":")[0]].serialize(record)[0]
