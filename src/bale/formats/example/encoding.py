"""Encodes records as `tf.train.Example` or `tf.train.SequenceExample` protobufs.

An Example maps each name to a flat list of int64, float32 or bytes values. Nested dicts are flattened to names such as
"a/b". The core encodes the common Python types directly, and calls `_Simplifier` to convert any other value first.
"""

import contextlib
import dataclasses
import math
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from bale import _core
from bale.aliases import Array, Int64s
from bale.columns.model import Arrays, Column, Deferred, Lists, Nones, Numbers, Strings, Struct, Union
from bale.columns.paths import is_dict_column
from bale.columns.ragged import Ragged
from bale.errors import BaleError, SchemaError
from bale.formats.base.writer import Encoder
from bale.limits import MAX_DEPTH
from bale.values.image import Image, is_pil_image
from bale.values.media import Media
from bale.values.numbers import PrecisionLog, cast_exactly, check_tolist_size, to_exact_array
from bale.values.tensors import is_number_dtype, is_tensor, tensor_to_array
from bale.values.times import iso_text

_UNSUPPORTED_ADVICE = "Write a .bale file, or drop the field"


def _is_sequence_example(record: Mapping[Any, Any]) -> bool:
    if len(record) != 2:
        return False
    return isinstance(record.get("context"), Mapping) and isinstance(record.get("feature_lists"), Mapping)


def _is_protobuf_example(record: Any) -> bool:
    """Return whether `record` is an instance of TensorFlow's protobuf classes, or of another package's copy of them."""
    return getattr(getattr(type(record), "DESCRIPTOR", None), "name", None) in ("Example", "SequenceExample")


def _as_dict(value: Any) -> dict[Any, Any] | None:
    """Return the fields of a dataclass instance or a mapping, or None for any other value."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return dict(value) if isinstance(value, Mapping) else None


def _flatten(fields: Mapping[Any, Any], format_name: str, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield `(path, value)` for each leaf of nested mappings, with the keys in a path joined by slashes."""
    for name, value in fields.items():
        if not isinstance(name, str):
            raise SchemaError(f"{format_name} names must be text, not {name!r}")
        if isinstance(value, Mapping) and value and prefix.count("/") < MAX_DEPTH:
            yield from _flatten(value, format_name, f"{prefix}{name}/")
        else:
            yield prefix + name, value


def _media_bytes(value: Any) -> bytes:
    """Return the encoded file of a media value or a PIL image."""
    return (value if isinstance(value, Media) else Image.from_pil(value))._file_bytes()


class _Simplifier:
    """Converts a value to a type that the core can encode directly, or raises `SchemaError` if there is none."""

    def __init__(self, format_name: str) -> None:
        self._format_name = format_name
        self.precision_log = PrecisionLog(f"the only floating type in {format_name}")
        self._large_number_advice = (
            f"{format_name} has no doubles, so store it as an integer. To accept the rounding, "
            'give the field the type "float32" with schema= when you convert, or write np.float32 values'
        )

    def __call__(self, value: Any, path: str) -> Any:
        try:
            return self._simplify(value, path)
        except BaleError as error:
            raise error._within(path) from None

    def _simplify(self, value: Any, path: str) -> Any:
        if is_tensor(value):
            value = tensor_to_array(value)
        if not hasattr(value, "mask") and (text := iso_text(value)) is not None:
            return text.ravel().tolist()
        if isinstance(value, np.ndarray | np.generic):
            return self._from_array(value, path)
        if isinstance(value, bytearray | memoryview):
            return bytes(value)
        if isinstance(value, Media) or is_pil_image(value):
            return _media_bytes(value)
        if isinstance(value, float):
            return self.cast_numbers(np.array([value]), path)
        if isinstance(value, list | tuple | range):
            return self._from_list(value, path)
        if (fields := _as_dict(value)) is not None:
            return fields
        raise SchemaError(
            f"{self._format_name} cannot hold a value of type {type(value).__name__}. {_UNSUPPORTED_ADVICE}"
        )

    def _from_array(self, value: Any, path: str) -> Any:
        if hasattr(value, "mask"):
            raise SchemaError(f"{self._format_name} cannot hold a masked array. Fill it first")
        array = np.asarray(value)
        if array.dtype.kind in "SUOT":
            return self._from_list(array.ravel().tolist(), path)
        return self.cast_numbers(array, path)

    def cast_numbers(self, array: Array, path: str) -> Array:
        """Cast to a contiguous int64 or float32 array. Rounding a float warns, and a value that does not fit raises."""
        if not is_number_dtype(array.dtype) or array.dtype.kind == "c":
            raise SchemaError(f"{self._format_name} cannot hold {array.dtype.name} values. {_UNSUPPORTED_ADVICE}")
        dtype = np.dtype(np.int64 if array.dtype.kind in "biu" else np.float32)
        cast = cast_exactly(
            array, dtype, partial(self.precision_log, path), large_number_advice=self._large_number_advice
        )
        return np.require(cast, requirements=["C", "A"])

    def _from_list(self, items: Any, path: str) -> Any:
        """Flatten nested lists into a list of strings or an array of numbers."""
        flat = list(items)
        # The depth is bounded because a list may contain itself.
        for _ in range(32):
            if not flat or not all(isinstance(item, list | tuple) for item in flat):
                break
            if len(set(map(len, flat))) > 1:
                raise SchemaError(
                    f"{self._format_name} cannot hold nested lists that differ in length. {_UNSUPPORTED_ADVICE}"
                )
            flat = [item for inner in flat for item in inner]
        if flat and (isinstance(flat[0], Media) or is_pil_image(flat[0])):
            flat = [_media_bytes(item) if isinstance(item, Media) or is_pil_image(item) else item for item in flat]
        if flat and iso_text(flat[0]) is not None:
            flat = [item if (text := iso_text(item)) is None else text.tolist() for item in flat]
        types = set(map(type, flat))
        if all(issubclass(kind, bytes | str | bytearray | memoryview) for kind in types):
            return [item if isinstance(item, bytes | str) else bytes(item) for item in flat]
        if not types <= {int, float, bool}:
            flat = [tensor_to_array(item) if is_tensor(item) else item for item in flat]
            for item in flat:
                if not isinstance(item, int | float | np.ndarray | np.generic) or hasattr(item, "mask"):
                    description = f"a list of {' and '.join(sorted(kind.__name__ for kind in types))} values"
                    raise SchemaError(f"{self._format_name} cannot hold {description}. {_UNSUPPORTED_ADVICE}")
        numbers = to_exact_array(flat)
        if numbers.dtype.kind == "f":
            for item in flat:
                if isinstance(item, int | np.integer) and abs(int(item)) < 2**127 and int(np.float32(item)) != item:
                    raise SchemaError(f"the integer {item} would be rounded among the float32 values beside it")
        return self.cast_numbers(numbers, path)


class ExampleEncoder(Encoder):
    """Encodes records and columns as Examples. Error messages call the format `format_name`."""

    def __init__(self, format_name: str) -> None:
        self._format_name, self._simplify = format_name, _Simplifier(format_name)
        self._core = _core.ExampleEncoder(format_name, self._simplify, self._simplify.precision_log)

    def record(self, record: Any) -> bytes:
        if type(record) is dict and "feature_lists" not in record:
            return self._core.example(record)
        if _is_protobuf_example(record):
            return record.SerializeToString(deterministic=True)  # type: ignore[no-any-return]
        fields = _as_dict(record)
        if fields is None:
            advice = " Pass raw=True to write payloads as they are" if isinstance(record, bytes) else ""
            raise SchemaError(
                f"a record in {self._format_name} must be a dict of fields, not a {type(record).__name__}.{advice}"
            )
        if not _is_sequence_example(fields):
            return self._core.example(fields)
        lists = {}
        for name, steps in _flatten(fields["feature_lists"], self._format_name):
            path = f"feature_lists/{name}"
            if name in lists:
                raise SchemaError("two fields have this name once nested dicts are flattened. Rename one", field=path)
            is_sequence = isinstance(steps, list | tuple | Ragged) or getattr(steps, "ndim", 0) > 0
            if not is_sequence and steps is not None:
                raise SchemaError(f"a feature list must be a list of steps, not a {type(steps).__name__}", field=path)
            if getattr(steps, "ndim", 0) > 1:
                check_tolist_size(steps)
            lists[name] = steps
        present = {name: list(steps) for name, steps in lists.items() if steps is not None}
        return self._core.sequence_example(dict(fields["context"]), present)

    def column(self, column: Column) -> list[Any]:
        struct = column.columns() if type(column) is Deferred else column
        if is_dict_column(struct) and "feature_lists" not in struct.fields:
            # After an error, fall back to encoding row by row, which finds the record to name in the message.
            with contextlib.suppress(BaleError):
                return self._core.rows(list(self._core_columns(struct, "")), struct.count)
        return super().column(column)

    def _core_columns(self, struct: Struct, prefix: str) -> Iterator[tuple[str, Any, Int64s | None, Int64s | None]]:
        """Yield `(name, values, offsets, rows)` for each leaf field, which is the form that the core encodes.

        `values` and `offsets` are as `_flat_values` returns them, or else a list of Python values and None. `rows`
        lists the rows that have the field, and is None if `values` covers every row.
        """
        for key, field in struct.fields.items():
            if not isinstance(key, str):
                raise SchemaError(f"{self._format_name} names must be text, not {key!r}")
            name = prefix + key
            # If every field of a dict is sometimes absent, some row may have an empty dict. That is an error, which
            # only the path for Python values detects.
            if is_dict_column(field) and any(type(inner) is not Union for inner in field.fields.values()):
                yield from self._core_columns(field, f"{name}/")
                continue
            parts: list[Any] = field.parts if type(field) is Union else [(None, field)]
            parts = [(rows, part) for rows, part in parts if type(part) is not Nones]
            if len(parts) == 1 and (flat := self._flat_values(parts[0][1], name)):
                yield name, *flat, parts[0][0]
            elif parts:
                yield name, field.to_list(), None, None

    def _flat_values(self, column: Column, name: str) -> tuple[Any, Int64s | None] | None:
        """Return `(values, offsets)` for a column of numbers or strings, or None if it must be encoded value by value.

        Row i holds `values[offsets[i]:offsets[i + 1]]`. `offsets` is None if each row holds exactly one value.
        """
        if type(column) is Strings:
            return (column.spans, None) if column.cls is not str or column.spans.are_utf8(allows_nul=True) else None
        if isinstance(column, Numbers | Arrays) and is_number_dtype(column.values.dtype):
            numbers, size = self._simplify.cast_numbers(column.values, name), math.prod(column.values.shape[1:])
            if type(column) is Arrays and column.offsets is not None:
                return numbers, column.offsets * size
            return numbers, None if size == 1 else np.arange(len(column) + 1) * size
        # An empty Python list has no item type and is written as a bytes list, so lists of numbers qualify only if none
        # is empty.
        if type(column) is Lists and (
            type(column.items) is Strings or (type(column.items) is Numbers and np.diff(column.bounds()).all())
        ):
            items = self._flat_values(column.items, name)
            return items and (items[0], column.bounds())
        return None
