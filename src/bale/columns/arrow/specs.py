"""What each column of a table holds. A layout maps each field to an entry: its spec, and what its nulls mean.

Nulls mean `"none"`, `"absent"` or `"both"`, or None while there are none. A spec is a list:

- `[kind]` for null, bool, int, uint, float, str, bytes, uuid, Image, Video, Audio and message;
- `["int", *hints]`, with `"json"` if they become floats when a fraction joins them, and `"unsigned"` if none is
  negative, so that they become uint when one of 2**63 or more joins them;
- `["scalar", dtype]`;
- `["array", dtype, shape after the first axis, is_tensor]`, and then `"full"` if no array is empty;
- `["list", spec]`;
- `["struct", {name: spec}, {name: nulls}]`, and the same for `"tuple"`;
- `["arrow", field, spec]` for a type that the source declared. Values that do not fit it turn it into `spec`.

Specs only ever widen, and the result does not depend on the order in which values come.
"""

import functools
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np

from bale.aliases import Array
from bale.columns.model import Arrays, Column, Lists, Nones, Numbers, Objects, Strings, Struct
from bale.columns.sorting import typed_parts
from bale.values.image import Image
from bale.values.recordings import Audio, Video

Spec = list[Any]
Entry = list[Any]
Layout = dict[str, Entry]

MEDIA: dict[str, Any] = {"Image": Image, "Video": Video, "Audio": Audio}
NULL, MESSAGE = ["null"], ["message"]
ABSENT: Entry = [NULL, "absent"]
# Parquet cannot count rows, or structs, that have no columns.
PLACEHOLDER = "__bale_empty__"
# A column of messages, each a dict of the record's fields that have no column. A layout with it takes no new columns.
REST = "__bale_rest__"
REST_ENTRY: Entry = [MESSAGE, "absent"]
# For each place whose nulls mean both, a list in every row that tells which of them are None.
NONES = "__bale_nones__"
RESERVED = (PLACEHOLDER, REST, NONES)
# Every row has a cell in every column, so records that each bring new keys would cost the square of their number.
MANY_COLUMNS = 1000
_MOST_LEVELS = 16
_TIMES = {"datetime64[D]"} | {
    f"{kind}64[{unit}]" for kind in ("datetime", "timedelta") for unit in ["s", "ms", "us", "ns"]
}


def members(spec: Spec) -> Layout:
    """The first release did not note the nulls inside a struct, which all meant None."""
    return {name: [inner, spec[2].get(name) if spec[2:] else "none"] for name, inner in spec[1].items()}


def with_members(kind: str, layout: Layout) -> Spec:
    if len(layout) > MANY_COLUMNS and any(nulls in ("absent", "both") for _, nulls in layout.values()):
        return MESSAGE
    specs = {name: spec for name, (spec, _) in layout.items()}
    return [kind, specs, {name: nulls for name, (_, nulls) in layout.items() if nulls}]


def _entry(spec: Spec, meanings: set[str | None]) -> Entry:
    meanings = meanings - {None}
    nulls = "both" if len(meanings) > 1 else next(iter(meanings), None)
    # In a column of messages, None can be a message.
    return [spec, "absent" if nulls == "both" and spec == MESSAGE else nulls]


def entry_of(column: Column, merges_numbers: bool, depth: int = 0) -> Entry:
    """`column` is normalized."""
    values = [part for _, part in typed_parts(column) if len(part) and type(part) is not Nones]
    if values[1:] and any(isinstance(part, Struct | Lists) for part in values):
        return _entry(MESSAGE, {nulls_of(column)})
    specs = (_spec_of(part, merges_numbers, depth) for part in values)
    return _entry(functools.reduce(_unify_specs, specs, NULL), {nulls_of(column)})


def nulls_of(column: Column) -> str | None:
    parts = [part for _, part in typed_parts(column) if len(part)]
    has_none, has_gaps = Nones in map(type, parts), sum(map(len, parts)) < len(column)
    return "both" if has_none and has_gaps else "none" if has_none else "absent" if has_gaps else None


def _spec_of(part: Column, merges_numbers: bool, depth: int) -> Spec:
    if type(part) is Numbers and part.is_python:
        if part.values.dtype.kind != "i":
            return [{"b": "bool", "f": "float"}[part.values.dtype.kind]]
        hints = {"json": merges_numbers and are_exact_as_floats(part.values), "unsigned": part.values.min() >= 0}
        return ["int", *(hint for hint, holds in hints.items() if holds)]
    if type(part) is Numbers and _has_arrow_type(part.values):
        return ["scalar", part.values.dtype.name]
    if type(part) is Strings:
        return [part.cls.__name__] if part.cls is not str or part.spans.are_utf8(allows_nul=True) else MESSAGE
    if type(part) is Arrays and part.shape and _has_arrow_type(part.values):
        tail, is_full = list(part.shape[1:]), _is_full(part)
        if 0 not in tail and (is_full or None not in tail):
            return ["array", part.values.dtype.name, tail, part.is_tensor, *(["full"] if is_full and tail else [])]
    if type(part) is Lists and depth < _MOST_LEVELS:
        return _list_of(entry_of(part.items, merges_numbers, depth + 1)[0])
    if type(part) is Struct and depth < _MOST_LEVELS and (part.is_tuple or all(map(_is_name, part.fields))):
        layout = {str(name): entry_of(field, merges_numbers, depth + 1) for name, field in part.fields.items()}
        return with_members("tuple" if part.is_tuple else "struct", layout)
    return _spec_of_objects(part) if type(part) is Objects else MESSAGE


def _spec_of_objects(part: Objects) -> Spec:
    if all(type(value) is int and 0 <= value < 2**64 for value in part.values):
        return ["uint"]
    if all(type(value) is Image and value._has_file_form() for value in part.values):
        return ["Image"]
    return ["uuid"] if holds_uuids(part) else MESSAGE


def holds_uuids(column: Column) -> bool:
    return type(column) is Objects and all(type(value).__name__ == "UUID" for value in column.values)


def are_exact_as_floats(integers: Array) -> bool:
    return bool(integers.min(initial=0) >= -(2**53) and integers.max(initial=0) <= 2**53)


def _list_of(items: Spec) -> Spec:
    return MESSAGE if items == MESSAGE else ["list", items]


def _is_name(key: Any) -> bool:
    return type(key) is str and key.isprintable() and key != PLACEHOLDER


def _is_full(arrays: Arrays) -> bool:
    return bool(arrays.values.size and (arrays.offsets is None or np.diff(arrays.offsets).all()))


def _has_arrow_type(values: Array) -> bool:
    dtype = values.dtype
    if dtype.kind in "Mm":
        # A date has 32 bits, and Parquet keeps seconds as milliseconds. NaT is the lowest number.
        limit = {"D": 2**31, "s": 2**53}.get(np.datetime_data(dtype)[0], 2**63)
        counts = values.astype(np.int64)
        return (
            dtype.name in _TIMES and dtype.isnative and -limit < counts.min(initial=0) <= counts.max(initial=0) < limit
        )
    return dtype.kind in "biuf" and dtype.isbuiltin == 1 and dtype.itemsize <= 8


def _unify_specs(left: Spec, right: Spec) -> Spec:
    if left == right or NULL in (left, right):
        return right if left == NULL else left
    if "arrow" in (left[0], right[0]):
        return _unify_specs(*(spec[2] if spec[0] == "arrow" else spec for spec in (left, right)))
    if "int" in (left[0], right[0]):
        (_, *hints), other = (left, right) if left[0] == "int" else (right, left)
        if other[0] == "int":
            return ["int", *(hint for hint in hints if hint in other)]
        fits = (other == ["float"] and "json" in hints) or (other == ["uint"] and "unsigned" in hints)
        return other if fits else MESSAGE
    kind = left[0] if left[0] == right[0] else None
    if kind == "list":
        return _list_of(_unify_specs(left[1], right[1]))
    if kind == "struct" or (kind == "tuple" and len(left[1]) == len(right[1])):
        ours, theirs = members(left), members(right)
        layout = {name: unify_entries(ours.get(name, ABSENT), theirs.get(name, ABSENT)) for name in ours | theirs}
        return with_members(kind, layout)
    if kind == "array" and (left[1], len(left[2]), left[3]) == (right[1], len(right[2]), right[3]):
        tail = [ours if ours == theirs else None for ours, theirs in zip(left[2], right[2], strict=True)]
        is_full = bool(left[4:] and right[4:])
        # Lists cannot tell the inner lengths of an empty array.
        if is_full or None not in tail:
            return ["array", left[1], tail, left[3], *(["full"] if is_full else [])]
    return MESSAGE


def unify_entries(left: Entry, right: Entry) -> Entry:
    return left if left == right else _entry(_unify_specs(left[0], right[0]), {left[1], right[1]})


def unify(layouts: list[Layout | None]) -> Layout | None:
    found = [layout for layout in layouts if layout is not None]
    if not found:
        return None
    # Nothing is known of a field's values in a shard that may have put them among the rest.
    overflowing = [layout for layout in found if REST in layout]
    names = list(dict.fromkeys(chain.from_iterable(found)))
    kept = [name for name in names if all(name in layout for layout in overflowing)]
    kept = kept[: max(MANY_COLUMNS, 2 * max(map(len, found)))]
    unified = {name: functools.reduce(unify_entries, (one.get(name, ABSENT) for one in found)) for name in kept}
    return unified if len(kept) == len(names) else unified | {REST: REST_ENTRY}


def as_stored(layout: Layout) -> Layout:
    """Without what only guides widening. Layouts that are equal in this form give the same table."""
    return {name: [_stored_spec(spec), nulls or "none"] for name, (spec, nulls) in layout.items()}


def _stored_spec(spec: Spec) -> Spec:
    if spec[0] in ("struct", "tuple"):
        layout = as_stored(members(spec))
        gaps = {name: nulls for name, (_, nulls) in layout.items() if nulls != "none"}
        all_nulls = [{name: nulls for name, (_, nulls) in layout.items()}] if gaps else []
        return [spec[0], {name: inner for name, (inner, _) in layout.items()}, *all_nulls]
    return ["list", _stored_spec(spec[1])] if spec[0] == "list" else ["int"] if spec[0] == "int" else spec[:4]


def are_alike(left: Layout, right: Layout) -> bool:
    return list(left) == list(right) and (left == right or as_stored(left) == as_stored(right))


def entries_in(layout: Layout, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Entry]]:
    """At every level. The items of a list have the list's path."""
    for name, entry in layout.items():
        yield (*path, name), entry
        if entry[0][0] in ("struct", "tuple"):
            yield from entries_in(members(entry[0]), (*path, name))
        elif entry[0][0] == "list":
            yield from entries_in({name: [entry[0][1], None]}, path)
