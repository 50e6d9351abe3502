"""Compares two columns that have equally many rows.

Each column is split into parts of a single type. Parts that cover the same rows are compared as arrays, recursing into
dicts and lists. In a path, `/` enters a dict and `[]` stands for the items of a list.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bale import _core
from bale.aliases import Array, Int64s
from bale.columns.canonical import canonical_parts, is_tuple_column, unnest
from bale.columns.model import Arrays, Column, Lists, Nones, Numbers, Objects, Strings, Struct, Union
from bale.columns.paths import is_dict_column
from bale.columns.take import item_indices, take_rows
from bale.errors import SchemaError
from bale.formats.base.format import Format, ReshapesRecords
from bale.formats.base.losses import Loss
from bale.ops.diff import values
from bale.ops.diff.images import Likeness, compare_images
from bale.ops.diff.shapes import ShapeSummary
from bale.values.image import Image
from bale.values.media import Media

# Stands for the value of a field that a record does not have.
ABSENT: Any = object()


class Difference(NamedTuple):
    """The rows in which two columns differ at one path."""

    path: str
    # The rows that differ, in ascending order.
    rows: Int64s
    # Given one of the rows, returns the index into each list on the path, and the two values.
    at: Callable[[int], tuple[tuple[int, ...], Any, Any]]
    # The names of the two types, if the types differ.
    types: tuple[str, str] | None = None
    # False if the values are equal apart from their types.
    values_differ: bool = True

    def at_rows(self, rows: Int64s) -> "Difference":
        """Renumber the rows for a larger column, given that the compared column consisted of its `rows`."""
        return self._replace(rows=rows[self.rows], at=lambda row: self.at(int(rows.searchsorted(row))))

    def in_lists(self, offsets: Int64s) -> "Difference":
        """Turn a difference between items into one between the lists that hold them."""

        def at(row: int) -> tuple[tuple[int, ...], Any, Any]:
            item = int(self.rows[self.rows.searchsorted(offsets[row])])
            indices, a, b = self.at(item)
            return (item - int(offsets[row]), *indices), a, b

        return self._replace(rows=np.flatnonzero(np.diff(self.rows.searchsorted(offsets))), at=at)


@dataclass(frozen=True)
class Allowances:
    """What may differ without being reported: the `losses` of the two formats, and numbers within `tolerance`."""

    formats: tuple[Format | None, Format | None]
    losses: frozenset[Loss]
    tolerance: float


def _type_of(column: Column) -> str:
    if type(column) is Numbers:
        return "int64" if column.values.dtype == object else column.values.dtype.name
    if type(column) is Strings:
        return column.cls.__name__
    if is_tuple_column(column):
        return "tuple"
    names = {Arrays: "array", Lists: "list", Struct: "dict"}
    return names.get(type(column)) or type(column.to_list()[0]).__name__


def _values_of(column: Column) -> list[Any]:
    if type(column) is Strings and column.cls is str:
        return [value.decode(errors="backslashreplace") for value in column.spans.to_list(is_text=False)]
    return column.to_list()


def _value_at(column: Column | None, row: int) -> Any:
    return ABSENT if column is None else _values_of(take_rows(column, np.array([row])))[0]


def _difference(
    a: Column | None, b: Column | None, path: str, rows: Int64s | None = None, **more: Any
) -> Iterator[Difference]:
    """Yield a difference at `rows`, or nothing if `rows` is empty. None stands for all rows."""

    def at(row: int) -> tuple[tuple[int, ...], Any, Any]:
        return (), _value_at(a, row), _value_at(b, row)

    if rows is None or len(rows):
        yield Difference(path, np.arange(len(a or b or ())) if rows is None else rows, at, **more)


def _take_part(column: Column, rows: Int64s) -> Column:
    return column if len(rows) == len(column) else next(canonical_parts(take_rows(column, rows, keep_form=True)))[1]


def _depth_of(column: Column) -> int:
    if type(column) is Arrays:
        return len(column.shape)
    nested = unnest(column)
    return 1 + max((_depth_of(part) for _, part in canonical_parts(nested[1])), default=0) if nested else 0


def _flatten(column: Column) -> tuple[Int64s, Column]:
    """Return `(offsets, values)`, where each row's values are flattened out of all its nested lists and axes."""
    if type(column) is Arrays and column.values.dtype.kind not in "SUOT":
        size = column.values[:1].size
        offsets = np.arange(len(column) + 1) if column.offsets is None else column.offsets
        return offsets * size, Numbers(column.values.ravel(), False)
    nested = unnest(column)
    if not nested:
        return np.arange(len(column) + 1), column
    offsets, items = nested
    parts = [part for _, part in canonical_parts(items)]
    if not any(map(_depth_of, parts)):
        return nested
    if len(parts) > 1:
        parts = [Objects([tuple(item) if _is_nested(item) else (item,) for item in items.to_list()], is_final=True)]
    inner, leaves = _flatten(parts[0])
    return inner[offsets], leaves


def _is_nested(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def _hoist_fields(fields: dict[Any, Column], count: int, name: Any, prefix: str) -> dict[Any, Column]:
    """Return `fields` with the dict under `name` replaced by its own fields, whose names get `prefix`."""
    found: dict[Any, list[tuple[Int64s, Column]]] = {}
    for rows, part in canonical_parts(fields[name]):
        part_rows = np.arange(count) if rows is None else rows
        for key, field in part.fields.items() if is_dict_column(part) else [(ABSENT, part)]:
            found.setdefault(name if key is ABSENT else f"{prefix}{key}", []).append((part_rows, field))
    hoisted = {key: field for key, field in fields.items() if key != name}
    for key, parts in found.items():
        hoisted[key] = Union(count, parts + ([(np.arange(count), hoisted[key])] if key in hoisted else []))
    return hoisted


def _are_alike_tuples(a: Column, b: Column) -> bool:
    return type(a) is Struct and type(b) is Struct and a.is_tuple and b.is_tuple and len(a.fields) == len(b.fields)


def _are_identical(a: Arrays, b: Arrays) -> bool:
    return all(map(values.are_identical, (a.values, a.offsets, a.shapes), (b.values, b.offsets, b.shapes)))


def _has_dicts(column: Column) -> bool:
    return any(is_dict_column(part) for _, part in canonical_parts(column))


class Comparer:
    """Compares the columns of one step. It yields real differences, and records those that a format forces."""

    def __init__(self, allowances: Allowances) -> None:
        self._allowances = allowances
        # An ordered set of the changes that a format forced, each with its path.
        self.forced: dict[tuple[str, Loss], None] = {}
        # For each side, the paths that occur in any record, and the fields that hold a float in any record.
        self.seen: tuple[set[str], set[str]] = set(), set()
        self.floats: tuple[set[str], set[str]] = set(), set()
        # For each path and side, the shapes of the values that were compared with flat ones.
        self.shapes: dict[tuple[str, int], ShapeSummary] = defaultdict(ShapeSummary)

    def _allow(self, loss: Loss, path: str) -> bool:
        """Return whether one of the formats causes this loss, and if so record it for `path`."""
        if loss not in self._allowances.losses:
            return False
        self.forced[path, loss] = None
        return True

    def reshaped(self, column: Column, format: ReshapesRecords) -> Column:
        """Return the records as `format` stores them. Those that it cannot store stay as they are."""
        records = []
        changes: list[tuple[str, Loss]] = []
        for record in column.to_list():
            changes.clear()
            try:
                records.append(format.stored_record(record, lambda path, loss: changes.append((path, loss))))
            except SchemaError:
                records.append(record)
            else:
                self.forced |= dict.fromkeys(changes)
        return Objects(records)

    def compare(self, a: Column | None, b: Column | None, path: str) -> Iterator[Difference]:
        """Yield the differences at `path` and beneath it. None stands for a field that no row has."""
        firsts, seconds = ([] if column is None else list(canonical_parts(column)) for column in (a, b))
        for seen, parts in zip(self.seen, (firsts, seconds), strict=True):
            if parts:
                seen.add(path)
        for rows, first, second in _pair_parts(firsts, seconds):
            if self._is_added(first, second, path):
                continue
            if first is None or second is None or Nones in (type(first), type(second)):
                differences = self._compare_with_missing(first, second, path)
            else:
                differences = self._compare_parts(first, second, path)
                if self._is_numbered(path) and next(differences, None):
                    self._allow(Loss.NUMBERING, path)
                    continue
            yield from (difference if rows is None else difference.at_rows(rows) for difference in differences)

    def _is_added(self, a: Column | None, b: Column | None, path: str) -> bool:
        """Whether only one side has the field in these rows, and its format adds the field wherever it is missing."""
        if a is not None and b is not None:
            return False
        format = self._allowances.formats[a is None]
        return format is not None and path in format.added_fields and self._allow(Loss.ADDED_FIELDS, path)

    def _is_numbered(self, path: str) -> bool:
        return Loss.NUMBERING in self._allowances.losses and any(
            format and path in format.numbered_fields for format in self._allowances.formats
        )

    def _compare_with_missing(self, a: Column | None, b: Column | None, path: str) -> Iterator[Difference]:
        """Compare rows in which at least one side is absent or None."""
        present = [column for column in (a, b) if column is not None and type(column) is not Nones]
        if not present:
            if type(a) is not type(b) and not self._allow(Loss.NONES, path):
                yield from _difference(a, b, path)
            return
        rows = None
        if Loss.EMPTIES in self._allowances.losses and (is_dict_column(present[0]) or _depth_of(present[0])):
            if is_dict_column(present[0]):
                sizes = np.array(list(map(len, present[0].to_list())))
            else:
                sizes = np.diff(_flatten(present[0])[0])
            rows = np.flatnonzero(sizes)
            if len(rows) < len(sizes):
                self._allow(Loss.EMPTIES, path)
        yield from _difference(a, b, path, rows)

    def _compare_parts(self, a: Column, b: Column, path: str) -> Iterator[Difference]:
        if Loss.SHAPES in self._allowances.losses and not is_dict_column(a) and min(_depth_of(a), _depth_of(b)) <= 1:
            for side, column in enumerate((a, b)):
                self.shapes[path, side].add_column(column)
        if type(a) is Numbers and type(b) is Numbers:
            return self._compare_numbers(a, b, path)
        if _are_images(a) and _are_images(b) and (Loss.PIXELS in self._allowances.losses or _have_frames(a, b)):
            return self._compare_images(a, b, path)
        if type(a) is Strings and type(b) is Strings:
            return self._compare_strings(a, b, path)
        if (is_dict_column(a) and is_dict_column(b)) or _are_alike_tuples(a, b):
            return self._compare_dicts(a, b, path)  # type: ignore[arg-type]
        if type(a) is Arrays and type(b) is Arrays and _are_identical(a, b):
            self._note_floats(a.values, b.values, path)
            return iter(())
        depths = _depth_of(a), _depth_of(b)
        if Loss.SHAPES in self._allowances.losses and depths[0] != depths[1] and min(depths) <= 1:
            self._allow(Loss.SHAPES, path)
            return self._compare_lists(a, b, path, _flatten)
        return self._compare_containers(a, b, path) if all(depths) else self._compare_objects(a, b, path)

    def _compare_dicts(self, a: Struct, b: Struct, path: str) -> Iterator[Difference]:
        prefix, sides = f"{path}/" if path else "", [a.fields, b.fields]
        if a.fields.keys() != b.fields.keys() or Loss.MOVED_FIELDS in self._allowances.losses:
            sides = self._align_fields(sides, len(a), prefix)
        for name in sides[0] | sides[1]:
            yield from self.compare(sides[0].get(name), sides[1].get(name), f"{prefix}{name}")

    def _align_fields(self, sides: list[dict[Any, Column]], count: int, prefix: str) -> list[dict[Any, Column]]:
        """Return each side's fields under the names that they would have if neither format had moved any."""
        for side, format in enumerate(() if prefix else self._allowances.formats):
            other, spare = sides[1 - side], format and format.spare_dict
            if spare in sides[side] and Loss.MOVED_FIELDS in self._allowances.losses:
                before = sides[side].keys()
                sides = [_hoist_fields(fields, count, spare, "") if spare in fields else fields for fields in sides]
                for name in (name for name in other if name in sides[side] and name not in before):
                    self._allow(Loss.MOVED_FIELDS, name)
        for side in (0, 1) if Loss.NESTING in self._allowances.losses else ():
            while names := [
                key for key, field in sides[side].items() if key not in sides[1 - side] and _has_dicts(field)
            ]:
                self._allow(Loss.NESTING, f"{prefix}{names[0]}")
                sides[side] = _hoist_fields(sides[side], count, names[0], f"{names[0]}/")
        return sides

    def _compare_containers(self, a: Column, b: Column, path: str) -> Iterator[Difference]:
        types = _type_of(a), _type_of(b)
        if types[0] != types[1] and not self._allow(Loss.CONTAINERS, path):
            yield from _difference(a, b, path, types=types, values_differ=False)
        if type(a) is Arrays and type(b) is Arrays and not a.values.size and not b.values.size:
            # Empty arrays have no items that could show a difference in dtype or rank.
            types = tuple(f"{side.values.dtype.name} array of {len(side.shape)} axes" for side in (a, b))  # type: ignore[assignment]
            if types[0] != types[1] and not self._allow(Loss.WIDTHS, path):
                yield from _difference(a, b, path, types=types, values_differ=False)
        yield from self._compare_lists(a, b, path, unnest)

    def _compare_lists(
        self, a: Column, b: Column, path: str, get_items: Callable[[Column], Any]
    ) -> Iterator[Difference]:
        offsets, firsts = get_items(a)
        other_offsets, seconds = get_items(b)
        rows = None
        if not values.are_identical(offsets, other_offsets):
            is_same_length = np.diff(offsets) == np.diff(other_offsets)
            yield from _difference(a, b, path, np.flatnonzero(~is_same_length))
            rows = np.flatnonzero(is_same_length)
            items, offsets = item_indices(offsets, rows)
            if not len(items):
                return
            firsts = take_rows(firsts, items, keep_form=True)
            seconds = take_rows(seconds, item_indices(other_offsets, rows)[0], keep_form=True)
        for difference in self.compare(firsts, seconds, f"{path}[]"):
            yield difference.in_lists(offsets) if rows is None else difference.in_lists(offsets).at_rows(rows)

    def _note_floats(self, a: Array, b: Array, path: str) -> None:
        for floats, array in zip(self.floats, (a, b), strict=True):
            if array.dtype.kind == "f":
                floats.add(field_of(path))

    def _compare_numbers(self, a: Numbers, b: Numbers, path: str) -> Iterator[Difference]:
        x, y = a.values, b.values
        self._note_floats(x, y, path)
        if values.are_identical(x, y):
            return
        kinds, types = {values.kind_of(x), values.kind_of(y)}, (_type_of(a), _type_of(b))
        if len(kinds) > 1 and not kinds <= set("bifc"):
            yield from _difference(a, b, path, types=types)
            return
        rows, tolerance = values.unequal_numbers(x, y), self._allowances.tolerance
        if len(rows) and kinds == {"f"}:
            is_rounded = values.are_rounded(x[rows], y[rows])
            if is_rounded.any() and self._allow(Loss.FLOAT64, path):
                rows = rows[~is_rounded]
        if len(rows) and tolerance and kinds <= set("ifc"):
            rows = rows[~values.are_within(x[rows], y[rows], tolerance)]
        yield from _difference(a, b, path, rows)
        if types[0] != types[1] and not (tolerance and kinds == {"f"}):
            loss = {"bi": Loss.BOOLS, "fi": Loss.INTEGERS, "M": Loss.TIMES, "m": Loss.TIMES}.get("".join(sorted(kinds)))
            loss = loss or (Loss.WIDTHS if len(kinds) == 1 else None)
            if not (loss and self._allow(loss, path)):
                yield from _difference(a, b, path, types=types, values_differ=False)

    def _compare_strings(self, a: Strings, b: Strings, path: str) -> Iterator[Difference]:
        yield from _difference(a, b, path, a.spans.unequal_rows(b.spans))
        classes = {a.cls, b.cls}
        loss = Loss.TEXT if str in classes else Loss.MEDIA
        if len(classes) > 1 and not (bytes in classes and self._allow(loss, path)):
            yield from _difference(a, b, path, types=(_type_of(a), _type_of(b)), values_differ=False)

    def _compare_images(self, a: Column, b: Column, path: str) -> Iterator[Difference]:
        losses = {Likeness.SAME_PIXELS: Loss.PIXELS, Likeness.SIMILAR: Loss.VIDEO}
        differs = [
            likeness is not Likeness.SAME and not (likeness in losses and self._allow(losses[likeness], path))
            for likeness in compare_images(a.to_list(), b.to_list())
        ]
        return _difference(a, b, path, np.flatnonzero(differs))

    def _compare_objects(self, a: Column, b: Column, path: str) -> Iterator[Difference]:
        types, firsts, seconds = (_type_of(a), _type_of(b)), _values_of(a), _values_of(b)
        objects = firsts if type(a) is Objects else seconds
        if {type(a), type(b)} == {Strings, Objects} and isinstance(objects[0], Media):
            return self._compare_strings(_as_encoded_files(a), _as_encoded_files(b), path)
        if types[0] == types[1]:
            are_equal = list(map(values.are_equal, firsts, seconds))
        elif any(map(values.is_stored_as_text, (firsts[0], seconds[0]))) and self._allow(Loss.TIMES, path):
            are_equal = [bool(values.forms_of(x) & values.forms_of(y)) for x, y in zip(firsts, seconds, strict=True)]
        else:
            return _difference(a, b, path, types=types)
        return _difference(a, b, path, np.flatnonzero(~np.array(are_equal)))


def _are_images(column: Column) -> bool:
    return (
        column.cls is Image if type(column) is Strings else type(column) is Objects and type(column.values[0]) is Image
    )


def _have_frames(*images: Column) -> bool:
    return any(image._is_lazy for column in images if type(column) is Objects for image in column.values)


def _as_encoded_files(column: Column) -> Strings:
    if type(column) is Strings:
        return column
    media = column.to_list()
    return Strings(_core.Spans([value._file_bytes() for value in media]), type(media[0]))


def field_of(path: str) -> str:
    """Return the path without any trailing `[]`."""
    while path.endswith("[]"):
        path = path[:-2]
    return path


# Some rows of a column, or all of them for None, and their values, which have a single type.
Part = tuple[Int64s | None, Column]


def _pair_parts(
    firsts: list[Part], seconds: list[Part]
) -> Iterator[tuple[Int64s | None, Column | None, Column | None]]:
    """Yield `(rows, first, second)` for each set of rows with one type on each side. None means absent."""
    unmatched: list[Part] = []
    for rows, first in firsts:
        found = next((at for at, (other, _) in enumerate(seconds) if values.are_identical(rows, other)), None)
        if found is None:
            unmatched.append((rows, first))
        else:
            yield rows, first, seconds.pop(found)[1]
    lefts, rights = (
        [(np.arange(len(part)) if rows is None else rows, part, np.ones(len(part), bool)) for rows, part in side]
        for side in (unmatched, seconds)
    )
    for rows_a, first, is_unpaired_a in lefts:
        for rows_b, second, is_unpaired_b in rights:
            shared, in_a, in_b = np.intersect1d(rows_a, rows_b, assume_unique=True, return_indices=True)
            if len(shared):
                is_unpaired_a[in_a] = is_unpaired_b[in_b] = False
                yield shared, _take_part(first, in_a), _take_part(second, in_b)
        if is_unpaired_a.any():
            yield rows_a[is_unpaired_a], _take_part(first, np.flatnonzero(is_unpaired_a)), None
    for rows_b, second, is_unpaired_b in rights:
        if is_unpaired_b.any():
            yield rows_b[is_unpaired_b], None, _take_part(second, np.flatnonzero(is_unpaired_b))
