"""Records into Examples. The core reads the common types in place, and the rest are simplified here first."""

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

_WAY_OUT = "Write a .bale file, or drop the field"


def _is_sequence_example(record: Mapping[Any, Any]) -> bool:
    if len(record) != 2:
        return False
    return isinstance(record.get("context"), Mapping) and isinstance(record.get("feature_lists"), Mapping)


def _is_example_object(record: Any) -> bool:
    """Of TensorFlow's protobuf classes, or of another package's copy of them."""
    return getattr(getattr(type(record), "DESCRIPTOR", None), "name", None) in ("Example", "SequenceExample")


def _as_dict(value: Any) -> dict[Any, Any] | None:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return dict(value) if isinstance(value, Mapping) else None


def _flatten(fields: Mapping[Any, Any], title: str, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in fields.items():
        if not isinstance(name, str):
            raise SchemaError(f"{title} names must be text, not {name!r}")
        if isinstance(value, Mapping) and value and prefix.count("/") < MAX_DEPTH:
            yield from _flatten(value, title, f"{prefix}{name}/")
        else:
            yield prefix + name, value


def _file_of(value: Any) -> bytes:
    return (value if isinstance(value, Media) else Image.from_pil(value))._file_bytes()


class _Simplifier:
    """Turns a value into one that the core can read in place."""

    def __init__(self, title: str) -> None:
        self._title = title
        self.narrowed = PrecisionLog(f"the only floating type in {title}")
        self._advice_on_large = (
            f"{title} has no doubles, so store it as an integer. To accept the rounding, "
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
            return _file_of(value)
        if isinstance(value, float):
            return self.numbers(np.array([value]), path)
        if isinstance(value, list | tuple | range):
            return self._from_list(value, path)
        if (fields := _as_dict(value)) is not None:
            return fields
        raise SchemaError(f"{self._title} cannot hold a value of type {type(value).__name__}. {_WAY_OUT}")

    def _from_array(self, value: Any, path: str) -> Any:
        if hasattr(value, "mask"):
            raise SchemaError(f"{self._title} cannot hold a masked array. Fill it first")
        array = np.asarray(value)
        if array.dtype.kind in "SUOT":
            return self._from_list(array.ravel().tolist(), path)
        return self.numbers(array, path)

    def numbers(self, array: Array, path: str) -> Array:
        if not is_number_dtype(array.dtype) or array.dtype.kind == "c":
            raise SchemaError(f"{self._title} cannot hold {array.dtype.name} values. {_WAY_OUT}")
        dtype = np.dtype(np.int64 if array.dtype.kind in "biu" else np.float32)
        cast = cast_exactly(array, dtype, partial(self.narrowed, path), large_number_advice=self._advice_on_large)
        return np.require(cast, requirements=["C", "A"])

    def _from_list(self, items: Any, path: str) -> Any:
        flat = list(items)
        for _ in range(32):
            if not flat or not all(isinstance(item, list | tuple) for item in flat):
                break
            if len(set(map(len, flat))) > 1:
                raise SchemaError(f"{self._title} cannot hold nested lists that differ in length. {_WAY_OUT}")
            flat = [item for inner in flat for item in inner]
        if flat and (isinstance(flat[0], Media) or is_pil_image(flat[0])):
            flat = [_file_of(item) if isinstance(item, Media) or is_pil_image(item) else item for item in flat]
        if flat and iso_text(flat[0]) is not None:
            flat = [item if (text := iso_text(item)) is None else text.tolist() for item in flat]
        types = set(map(type, flat))
        if all(issubclass(kind, bytes | str | bytearray | memoryview) for kind in types):
            return [item if isinstance(item, bytes | str) else bytes(item) for item in flat]
        if not types <= {int, float, bool}:
            flat = [tensor_to_array(item) if is_tensor(item) else item for item in flat]
            for item in flat:
                if not isinstance(item, int | float | np.ndarray | np.generic) or hasattr(item, "mask"):
                    held = f"a list of {' and '.join(sorted(kind.__name__ for kind in types))} values"
                    raise SchemaError(f"{self._title} cannot hold {held}. {_WAY_OUT}")
        numbers = to_exact_array(flat)
        if numbers.dtype.kind == "f":
            for item in flat:
                if isinstance(item, int | np.integer) and abs(int(item)) < 2**127 and int(np.float32(item)) != item:
                    raise SchemaError(f"the integer {item} would be rounded among the float32 values beside it")
        return self.numbers(numbers, path)


class ExampleEncoder(Encoder):
    """`title` is what messages call the format."""

    def __init__(self, title: str) -> None:
        self._title, self._simplify = title, _Simplifier(title)
        self._core = _core.ExampleEncoder(title, self._simplify, self._simplify.narrowed)

    def record(self, record: Any) -> bytes:
        if type(record) is dict and "feature_lists" not in record:
            return self._core.example(record)
        if _is_example_object(record):
            return record.SerializeToString(deterministic=True)  # type: ignore[no-any-return]
        fields = _as_dict(record)
        if fields is None:
            advice = " Pass raw=True to write payloads as they are" if isinstance(record, bytes) else ""
            raise SchemaError(f"a record in {self._title} is a dict of fields, not a {type(record).__name__}.{advice}")
        if not _is_sequence_example(fields):
            return self._core.example(fields)
        lists = {}
        for name, steps in _flatten(fields["feature_lists"], self._title):
            path = f"feature_lists/{name}"
            if name in lists:
                raise SchemaError("two fields have this name once nested dicts are flattened. Rename one", field=path)
            is_steps = isinstance(steps, list | tuple | Ragged) or getattr(steps, "ndim", 0) > 0
            if not is_steps and steps is not None:
                raise SchemaError(f"a feature list is a list of steps, not a {type(steps).__name__}", field=path)
            if getattr(steps, "ndim", 0) > 1:
                check_tolist_size(steps)
            lists[name] = steps
        present = {name: list(steps) for name, steps in lists.items() if steps is not None}
        return self._core.sequence_example(dict(fields["context"]), present)

    def column(self, column: Column) -> list[Any]:
        struct = column.columns() if type(column) is Deferred else column
        if is_dict_column(struct) and "feature_lists" not in struct.fields:
            # After an error, going row by row finds the record to name.
            with contextlib.suppress(BaleError):
                return self._core.rows(list(self._sources(struct, "")), struct.count)
        return super().column(column)

    def _sources(self, struct: Struct, prefix: str) -> Iterator[tuple[str, Any, Int64s | None, Int64s | None]]:
        """The fields as the core takes them."""
        for key, field in struct.fields.items():
            if not isinstance(key, str):
                raise SchemaError(f"{self._title} names must be text, not {key!r}")
            name = prefix + key
            # A dict of which every field has gaps may be empty, which is refused.
            if is_dict_column(field) and any(type(inner) is not Union for inner in field.fields.values()):
                yield from self._sources(field, f"{name}/")
                continue
            parts: list[Any] = field.parts if type(field) is Union else [(None, field)]
            parts = [(rows, part) for rows, part in parts if type(part) is not Nones]
            if len(parts) == 1 and (flat := self._flat(parts[0][1], name)):
                yield name, *flat, parts[0][0]
            elif parts:
                yield name, field.to_list(), None, None

    def _flat(self, column: Column, name: str) -> tuple[Any, Int64s | None] | None:
        """Numbers or strings, and the offsets of rows that are not single values."""
        if type(column) is Strings:
            return (column.spans, None) if column.cls is not str or column.spans.are_utf8(allows_nul=True) else None
        if isinstance(column, Numbers | Arrays) and is_number_dtype(column.values.dtype):
            numbers, size = self._simplify.numbers(column.values, name), math.prod(column.values.shape[1:])
            if type(column) is Arrays and column.offsets is not None:
                return numbers, column.offsets * size
            return numbers, None if size == 1 else np.arange(len(column) + 1) * size
        # An empty Python list has no type, and is written as one of bytes.
        if type(column) is Lists and (
            type(column.items) is Strings or (type(column.items) is Numbers and np.diff(column.bounds()).all())
        ):
            items = self._flat(column.items, name)
            return items and (items[0], column.bounds())
        return None
