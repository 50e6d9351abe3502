"""Inferring and merging the layout of a table, which says what each column holds.

A layout maps each field's name to an entry, `[spec, nulls]`. Layouts consist of plain lists and dicts, because they are
stored as JSON in the table's metadata.

`nulls` says what a null in the column means: `"none"` for Python's None, `"absent"` for a field that the record lacks,
or `"both"`. It is None as long as the column has no nulls.

`spec` describes the other values:

- `[kind]`, where the kind is null, bool, int, uint, float, str, bytes, uuid, Image, Video, Audio or message. A message
  column stores each value in bale's own encoding, and is the fallback for values that fit no other spec.
- `["int", *hints]`. The hint `"json"` lets the column widen to float when a fraction is added. The hint `"unsigned"`
  says that no value is negative, so the column can widen to uint when a value of 2**63 or more is added.
- `["scalar", dtype]` for NumPy scalars.
- `["array", dtype, shape after the first axis, is_tensor]`, followed by `"full"` if no array is empty.
- `["list", item spec]`.
- `["struct", {name: spec}, {name: nulls}]`, and the same with `"tuple"`.
- `["arrow", field, fallback spec]` for a type that the source declared. The fallback replaces it when a value does not
  fit that type.

Specs only ever widen, and the result does not depend on the order in which the values arrive.
"""

import functools
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np

from bale.aliases import Array
from bale.columns.model import Arrays, Column, Lists, Nones, Numbers, Objects, Strings, Struct
from bale.columns.typed_columns import typed_parts
from bale.values.audio import Audio
from bale.values.image import Image
from bale.values.video import Video

Spec = list[Any]
Entry = list[Any]
Layout = dict[str, Entry]

MEDIA_CLASSES: dict[str, Any] = {"Image": Image, "Video": Video, "Audio": Audio}
NULL_SPEC, MESSAGE_SPEC = ["null"], ["message"]
ABSENT_ENTRY: Entry = [NULL_SPEC, "absent"]
# A column of nulls that is added to a table or struct without fields, because Parquet could not count its rows.
PLACEHOLDER_COLUMN = "__bale_empty__"
# A column of messages, each a dict of the fields that have no column of their own. A layout that has it gains no
# further columns.
OVERFLOW_COLUMN = "__bale_rest__"
OVERFLOW_ENTRY: Entry = [MESSAGE_SPEC, "absent"]
# For each field whose nulls mean "both", every row has a list of booleans that tells which of its nulls are None.
NONE_MASKS_COLUMN = "__bale_nones__"
RESERVED_COLUMNS = (PLACEHOLDER_COLUMN, OVERFLOW_COLUMN, NONE_MASKS_COLUMN)
# Every row has a cell in every column. If each record had its own keys, the table would grow quadratically.
MAX_SPARSE_COLUMNS = 1000
# Values that nest more deeply are stored as messages.
_MAX_NESTING = 16
_TIME_DTYPES = {
    "datetime64[D]",
    *(f"{kind}64[{unit}]" for kind in ("datetime", "timedelta") for unit in ("s", "ms", "us", "ns")),
}


def member_layout(spec: Spec) -> Layout:
    """Return the layout of the fields of a struct or tuple spec."""
    if len(spec) == 2:  # The first release did not record the nulls inside a struct, which all meant None.
        return {name: [field_spec, "none"] for name, field_spec in spec[1].items()}
    return {name: [field_spec, spec[2].get(name)] for name, field_spec in spec[1].items()}


def struct_spec(kind: str, layout: Layout) -> Spec:
    """Return the "struct" or "tuple" spec with these fields, or the message spec if they are many and sparse."""
    if len(layout) > MAX_SPARSE_COLUMNS and any(nulls in ("absent", "both") for _, nulls in layout.values()):
        return MESSAGE_SPEC
    specs = {name: spec for name, (spec, _) in layout.items()}
    return [kind, specs, {name: nulls for name, (_, nulls) in layout.items() if nulls}]


def _make_entry(spec: Spec, meanings: set[str | None]) -> Entry:
    """Return the entry for `spec` whose nulls cover all of `meanings`."""
    meanings = meanings - {None}
    nulls = "both" if len(meanings) > 1 else next(iter(meanings), None)
    # A column of messages can store None as a message, so it needs no mask.
    return [spec, "absent" if nulls == "both" and spec == MESSAGE_SPEC else nulls]


def infer_entry(column: Column, merges_numbers: bool, depth: int = 0) -> Entry:
    """Return the narrowest entry that covers a normalized column.

    `merges_numbers` lets integers widen to floats. It is for sources such as JSON that have only one type of number.
    """
    parts = [part for _, part in typed_parts(column) if len(part) and type(part) is not Nones]
    if len(parts) > 1 and any(isinstance(part, Struct | Lists) for part in parts):
        return _make_entry(MESSAGE_SPEC, {null_meaning(column)})
    specs = (_infer_spec(part, merges_numbers, depth) for part in parts)
    return _make_entry(functools.reduce(_unify_specs, specs, NULL_SPEC), {null_meaning(column)})


def null_meaning(column: Column) -> str | None:
    """Return what the column's nulls would mean: "none", "absent", "both", or None if it would have no nulls."""
    parts = [part for _, part in typed_parts(column) if len(part)]
    has_none = Nones in map(type, parts)
    has_gaps = sum(map(len, parts)) < len(column)
    if has_none:
        return "both" if has_gaps else "none"
    return "absent" if has_gaps else None


def _infer_spec(part: Column, merges_numbers: bool, depth: int) -> Spec:
    if type(part) is Numbers and part.is_python:
        if part.values.dtype.kind != "i":
            return [{"b": "bool", "f": "float"}[part.values.dtype.kind]]
        spec = ["int"]
        if merges_numbers and are_exact_as_floats(part.values):
            spec.append("json")
        if part.values.min() >= 0:
            spec.append("unsigned")
        return spec
    if type(part) is Numbers and _has_arrow_type(part.values):
        return ["scalar", part.values.dtype.name]
    if type(part) is Strings:
        is_invalid_text = part.cls is str and not part.spans.are_utf8(allows_nul=True)
        return MESSAGE_SPEC if is_invalid_text else [part.cls.__name__]
    if type(part) is Arrays and part.shape and _has_arrow_type(part.values):
        inner_shape, is_full = list(part.shape[1:]), _has_no_empty_rows(part)
        # Nested lists cannot record the inner lengths of an empty array, so those lengths must be fixed.
        if 0 not in inner_shape and (is_full or None not in inner_shape):
            hints = ["full"] if is_full and inner_shape else []
            return ["array", part.values.dtype.name, inner_shape, part.is_tensor, *hints]
    if type(part) is Lists and depth < _MAX_NESTING:
        return _list_spec(infer_entry(part.items, merges_numbers, depth + 1)[0])
    if type(part) is Struct and depth < _MAX_NESTING and (part.is_tuple or all(map(_is_column_name, part.fields))):
        layout = {str(name): infer_entry(field, merges_numbers, depth + 1) for name, field in part.fields.items()}
        return struct_spec("tuple" if part.is_tuple else "struct", layout)
    return _infer_object_spec(part) if type(part) is Objects else MESSAGE_SPEC


def _infer_object_spec(part: Objects) -> Spec:
    if all(type(value) is int and 0 <= value < 2**64 for value in part.values):
        return ["uint"]
    if all(type(value) is Image and value._can_be_saved() for value in part.values):
        return ["Image"]
    return ["uuid"] if holds_uuids(part) else MESSAGE_SPEC


def holds_uuids(column: Column) -> bool:
    return type(column) is Objects and all(type(value).__name__ == "UUID" for value in column.values)


def are_exact_as_floats(integers: Array) -> bool:
    """Return whether all `integers` lie in the range where float64 represents every integer exactly."""
    return bool(integers.min(initial=0) >= -(2**53) and integers.max(initial=0) <= 2**53)


def _list_spec(items: Spec) -> Spec:
    return MESSAGE_SPEC if items == MESSAGE_SPEC else ["list", items]


def _is_column_name(key: Any) -> bool:
    return type(key) is str and key.isprintable() and key != PLACEHOLDER_COLUMN


def _has_no_empty_rows(arrays: Arrays) -> bool:
    """Return whether no row is empty."""
    return bool(arrays.values.size and (arrays.offsets is None or np.diff(arrays.offsets).all()))


def _has_arrow_type(values: Array) -> bool:
    """Return whether Arrow and Parquet can store these values exactly in their own dtype."""
    dtype = values.dtype
    if dtype.kind in "Mm":
        # Dates have 32 bits, and Parquet stores seconds as milliseconds. NaT is the smallest int64, so it is out of
        # range.
        limit = {"D": 2**31, "s": 2**53}.get(np.datetime_data(dtype)[0], 2**63)
        counts = values.astype(np.int64)
        is_in_range = -limit < counts.min(initial=0) <= counts.max(initial=0) < limit
        return dtype.name in _TIME_DTYPES and dtype.isnative and bool(is_in_range)
    return dtype.kind in "biuf" and dtype.isbuiltin == 1 and dtype.itemsize <= 8


def _unify_specs(left: Spec, right: Spec) -> Spec:
    """Return the narrowest spec that covers the values of both specs."""
    if left == right or NULL_SPEC in (left, right):
        return right if left == NULL_SPEC else left
    if "arrow" in (left[0], right[0]):
        return _unify_specs(*(spec[2] if spec[0] == "arrow" else spec for spec in (left, right)))
    if "int" in (left[0], right[0]):
        int_spec, other = (left, right) if left[0] == "int" else (right, left)
        hints = int_spec[1:]
        if other[0] == "int":
            return ["int", *(hint for hint in hints if hint in other)]
        fits = (other == ["float"] and "json" in hints) or (other == ["uint"] and "unsigned" in hints)
        return other if fits else MESSAGE_SPEC
    kind = left[0] if left[0] == right[0] else None
    if kind == "list":
        return _list_spec(_unify_specs(left[1], right[1]))
    if kind == "struct" or (kind == "tuple" and len(left[1]) == len(right[1])):
        left_fields, right_fields = member_layout(left), member_layout(right)
        layout = {
            name: unify_entries(left_fields.get(name, ABSENT_ENTRY), right_fields.get(name, ABSENT_ENTRY))
            for name in left_fields | right_fields
        }
        return struct_spec(kind, layout)
    # Arrays must agree in dtype, in rank and in whether they are tensors.
    if kind == "array" and (left[1], len(left[2]), left[3]) == (right[1], len(right[2]), right[3]):
        inner_shape = [
            left_length if left_length == right_length else None
            for left_length, right_length in zip(left[2], right[2], strict=True)
        ]
        is_full = bool(left[4:] and right[4:])
        # Nested lists cannot record the inner lengths of an empty array.
        if is_full or None not in inner_shape:
            return ["array", left[1], inner_shape, left[3], *(["full"] if is_full else [])]
    return MESSAGE_SPEC


def unify_entries(left: Entry, right: Entry) -> Entry:
    """Return the narrowest entry that covers the values and the nulls of both entries."""
    return left if left == right else _make_entry(_unify_specs(left[0], right[0]), {left[1], right[1]})


def unify_layouts(layouts: list[Layout | None]) -> Layout | None:
    """Return one layout that covers all of `layouts`, ignoring those that are None. Returns None if all are.

    If there would be too many columns, the last fields go into `OVERFLOW_COLUMN`.
    """
    known = [layout for layout in layouts if layout is not None]
    if not known:
        return None
    names = list(dict.fromkeys(chain.from_iterable(known)))
    # A shard may have a field in its overflow column, where the field's type is unknown. That field gets no column.
    overflowing = [layout for layout in known if OVERFLOW_COLUMN in layout]
    kept = [name for name in names if all(name in layout for layout in overflowing)]
    max_columns = max(MAX_SPARSE_COLUMNS, 2 * max(map(len, known)))
    kept = kept[:max_columns]
    unified = {
        name: functools.reduce(unify_entries, (layout.get(name, ABSENT_ENTRY) for layout in known)) for name in kept
    }
    return unified if len(kept) == len(names) else unified | {OVERFLOW_COLUMN: OVERFLOW_ENTRY}


def stored_layout(layout: Layout) -> Layout:
    """Return the layout as a file stores it, without the hints that only guide widening.

    Layouts that are equal in this form produce the same table.
    """
    return {name: [_stored_spec(spec), nulls or "none"] for name, (spec, nulls) in layout.items()}


def _stored_spec(spec: Spec) -> Spec:
    kind = spec[0]
    if kind in ("struct", "tuple"):
        layout = stored_layout(member_layout(spec))
        field_specs = {name: field_spec for name, (field_spec, _) in layout.items()}
        field_nulls = {name: nulls for name, (_, nulls) in layout.items()}
        if all(nulls == "none" for nulls in field_nulls.values()):
            return [kind, field_specs]
        return [kind, field_specs, field_nulls]
    if kind == "list":
        return ["list", _stored_spec(spec[1])]
    if kind == "int":
        return ["int"]
    return spec[:4]


def layouts_match(left: Layout, right: Layout) -> bool:
    """Return whether two layouts produce the same table, with the columns in the same order."""
    return list(left) == list(right) and (left == right or stored_layout(left) == stored_layout(right))


def iter_entries(layout: Layout, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Entry]]:
    """Yield the path and the entry of every field, at every level. A list's items have the list's path."""
    for name, entry in layout.items():
        yield (*path, name), entry
        spec = entry[0]
        if spec[0] in ("struct", "tuple"):
            yield from iter_entries(member_layout(spec), (*path, name))
        elif spec[0] == "list":
            yield from iter_entries({name: [spec[1], None]}, path)
