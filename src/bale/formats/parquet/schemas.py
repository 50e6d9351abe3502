"""What each column holds. A schema maps each field to its spec and to what its nulls mean.

A spec is a list: `[kind]` for null, bool, int, float, str, bytes, Image, Video, Audio and message; `["scalar", dtype]`;
`["array", dtype, shape after the first axis, is_tensor]`; `["list", spec]`; or `["struct", {name: spec}]`.
"""

import functools
from itertools import chain
from typing import Any

import numpy as np

from bale.values.image import Image
from bale.values.recordings import Audio, Video
from bale.values.tensors import is_tensor, tensor_to_array

Spec = list[Any]

MEDIA: dict[str, Any] = {"Image": Image, "Video": Video, "Audio": Audio}
NULL, MESSAGE = ["null"], ["message"]
# Parquet cannot count rows that have no columns.
PLACEHOLDER = "__bale_empty__"
# A column of messages, each a dict of the record's fields that have no column. A schema with it takes no new columns.
REST = "__bale_rest__"
_REST_ENTRY, _ABSENT = [MESSAGE, "absent"], [NULL, "absent"]
# Every row has a cell in every column, so records that each bring new keys would cost the square of their number.
_MANY_COLUMNS = 1000
_CELLS_FOR_EACH_VALUE = 100


def _is_arrow_number(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biuf" and dtype.isbuiltin == 1 and dtype.itemsize <= 8


def _is_utf8(text: str) -> bool:
    return text.isascii() or not any("\ud800" <= character <= "\udfff" for character in text)


def spec_of(value: Any, depth: int = 0) -> Spec:
    kind = type(value)
    if value is None:
        return NULL
    if kind in (bool, float, bytes) or (kind is str and _is_utf8(value)) or (kind is int and -(2**63) <= value < 2**63):
        return [kind.__name__]
    if kind in MEDIA.values() and value.format != "raw":
        return [kind.__name__]
    if isinstance(value, np.generic):
        is_time = value.dtype.name in ("datetime64[ms]", "datetime64[us]", "datetime64[ns]") and value == value
        return ["scalar", value.dtype.name] if _is_arrow_number(value.dtype) or is_time else MESSAGE
    if kind is np.ndarray or is_tensor(value):
        array = value if kind is np.ndarray else tensor_to_array(value)
        fits = _is_arrow_number(array.dtype) and array.ndim and 0 not in array.shape[1:]
        return ["array", array.dtype.name, list(array.shape[1:]), kind is not np.ndarray] if fits else MESSAGE
    if kind is list and depth < 8:
        inner = NULL
        for item in value:
            inner = unify_specs(inner, spec_of(item, depth + 1))
        return MESSAGE if inner == MESSAGE else ["list", inner]
    if kind is dict and value and depth < 8 and all(type(key) is str and _is_utf8(key) for key in value):
        inner_specs = {key: spec_of(item, depth + 1) for key, item in value.items()}
        return MESSAGE if MESSAGE in inner_specs.values() else ["struct", inner_specs]
    return MESSAGE


def unify_specs(left: Spec, right: Spec) -> Spec:
    if left == right or NULL in (left, right):
        return right if left == NULL else left
    if left[0] == right[0] == "list":
        inner = unify_specs(left[1], right[1])
        return MESSAGE if inner == MESSAGE else ["list", inner]
    if left[0] == right[0] == "struct" and left[1].keys() == right[1].keys():
        inner_specs = {key: unify_specs(spec, right[1][key]) for key, spec in left[1].items()}
        return MESSAGE if MESSAGE in inner_specs.values() else ["struct", inner_specs]
    return MESSAGE


def _unify_entries(left: list[Any], right: list[Any]) -> list[Any]:
    """An entry is a spec and what the column's nulls mean: `"none"`, `"absent"`, or None while there are none."""
    nulls = {left[1], right[1]} - {None}
    # If a field can be both None and absent, a null means absent and None is a message.
    return [MESSAGE, "absent"] if len(nulls) > 1 else [unify_specs(left[0], right[0]), next(iter(nulls), None)]


class GrowingSchema:
    """A schema that widens to fit each record, at a cost that follows the record. Each change makes a new `schema`."""

    def __init__(self, schema: dict[str, Any] | None) -> None:
        self.schema = schema
        self._required = {name for name, (_, nulls) in (schema or {}).items() if nulls != "absent"}

    def add(self, record: dict[str, Any]) -> None:
        known = self.schema or {}
        changes: dict[str, Any] = {}
        room = 0 if REST in known else max(_MANY_COLUMNS, _CELLS_FOR_EACH_VALUE * len(record)) - len(known)
        for name, value in record.items():
            entry, before = [spec_of(value), "none" if value is None else None], known.get(name)
            if name in (REST, PLACEHOLDER) or (before is None and room <= 0):
                changes[REST] = _REST_ENTRY
            elif before is None:
                changes[name] = entry if self.schema is None else _unify_entries(_ABSENT, entry)
                room -= 1
            elif entry != before:
                changes[name] = _unify_entries(before, entry)
        for name in self._required.difference(record):
            changes[name] = _unify_entries(known[name], _ABSENT)
        if self.schema is None or any(known.get(name) != entry for name, entry in changes.items()):
            self._required = {
                name for name in self._required.union(changes) if (changes.get(name) or known[name])[1] != "absent"
            }
            self.schema = known | changes


def unify(schemas: list[dict[str, Any] | None]) -> dict[str, Any] | None:
    found = [schema for schema in schemas if schema is not None]
    if not found:
        return None
    # Nothing is known of a field's values in a shard that may have put them among the rest.
    overflowing = [schema for schema in found if REST in schema]
    names = list(dict.fromkeys(chain.from_iterable(found)))
    kept = [name for name in names if all(name in schema for schema in overflowing)]
    kept = kept[: max(_MANY_COLUMNS, 2 * max(map(len, found)))]
    unified = {name: functools.reduce(_unify_entries, (one.get(name, _ABSENT) for one in found)) for name in kept}
    return unified if len(kept) == len(names) else unified | {REST: _REST_ENTRY}
