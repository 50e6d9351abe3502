"""Two columns of equally many rows, side by side. In a path, `[]` stands for the items of a list."""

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
from bale.formats.base.format import Format
from bale.formats.base.losses import Loss
from bale.ops.diff import values
from bale.ops.diff.shapes import ShapeSummary
from bale.values.media import Media

ABSENT: Any = object()


class Finding(NamedTuple):
    path: str
    # In ascending order.
    rows: Int64s
    # For one of the rows: the index into each list of the path, and the two values.
    at: Callable[[int], tuple[tuple[int, ...], Any, Any]]
    # Their names, if they differ.
    types: tuple[str, str] | None = None
    # If not, the values are equal but for their types.
    is_of_values: bool = True

    def among(self, rows: Int64s) -> "Finding":
        """For a column of which the compared one had these rows."""
        return self._replace(rows=rows[self.rows], at=lambda row: self.at(int(rows.searchsorted(row))))

    def in_lists(self, offsets: Int64s) -> "Finding":
        def at(row: int) -> tuple[tuple[int, ...], Any, Any]:
            item = int(self.rows[self.rows.searchsorted(offsets[row])])
            indices, a, b = self.at(item)
            return (item - int(offsets[row]), *indices), a, b

        return self._replace(rows=np.flatnonzero(np.diff(self.rows.searchsorted(offsets))), at=at)


@dataclass(frozen=True)
class Leeway:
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


def _finding(
    a: Column | None, b: Column | None, path: str, rows: Int64s | None = None, **more: Any
) -> Iterator[Finding]:
    """Without `rows`, in all."""

    def at(row: int) -> tuple[tuple[int, ...], Any, Any]:
        first, second = (ABSENT if own is None else _values_of(take_rows(own, np.array([row])))[0] for own in (a, b))
        return (), first, second

    if rows is None or len(rows):
        yield Finding(path, np.arange(len(a or b or ())) if rows is None else rows, at, **more)


def _some(column: Column, rows: Int64s) -> Column:
    return column if len(rows) == len(column) else next(canonical_parts(take_rows(column, rows, keep_form=True)))[1]


def _depth_of(column: Column) -> int:
    if type(column) is Arrays:
        return len(column.shape)
    nested = unnest(column)
    return 1 + max((_depth_of(part) for _, part in canonical_parts(nested[1])), default=0) if nested else 0


def _flattened(column: Column) -> tuple[Int64s, Column]:
    if type(column) is Arrays and column.values.dtype.kind not in "SUOT":
        size = column.values[:1].size
        offsets = np.arange(len(column) + 1) if column.offsets is None else column.offsets
        return offsets * size, Numbers(column.values.ravel(), False)
    if not (nested := unnest(column)):
        return np.arange(len(column) + 1), column
    offsets, items = nested
    parts = [part for _, part in canonical_parts(items)]
    if not any(map(_depth_of, parts)):
        return nested
    if len(parts) > 1:
        parts = [Objects([tuple(item) if _is_nested(item) else (item,) for item in items.to_list()], is_final=True)]
    inner, leaves = _flattened(parts[0])
    return inner[offsets], leaves


def _is_nested(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def _lifted(fields: dict[Any, Column], count: int, name: Any, prefix: str) -> dict[Any, Column]:
    """With the fields of the dicts under `name` in their place."""
    found: dict[Any, list[tuple[Int64s, Column]]] = {}
    for rows, part in canonical_parts(fields[name]):
        own = np.arange(count) if rows is None else rows
        for key, field in part.fields.items() if is_dict_column(part) else [(ABSENT, part)]:
            found.setdefault(name if key is ABSENT else f"{prefix}{key}", []).append((own, field))
    lifted = {key: field for key, field in fields.items() if key != name}
    for key, parts in found.items():
        lifted[key] = Union(count, parts + ([(np.arange(count), lifted[key])] if key in lifted else []))
    return lifted


def _are_alike_tuples(a: Column, b: Column) -> bool:
    return type(a) is Struct and type(b) is Struct and a.is_tuple and b.is_tuple and len(a.fields) == len(b.fields)


def _are_identical(a: Arrays, b: Arrays) -> bool:
    return all(map(values.are_identical, (a.values, a.offsets, a.shapes), (b.values, b.offsets, b.shapes)))


def _has_dicts(column: Column) -> bool:
    return any(is_dict_column(part) for _, part in canonical_parts(column))


class Comparer:
    """Yields the real differences, and notes those that a format forces."""

    def __init__(self, leeway: Leeway) -> None:
        self._leeway = leeway
        self.forced: dict[tuple[str, Loss], None] = {}
        # On each side, the paths that some record has, and those at which it has a float.
        self.seen: tuple[set[str], set[str]] = set(), set()
        self.floats: tuple[set[str], set[str]] = set(), set()
        # For each path and side, the shapes that are compared with flat values.
        self.shapes: dict[tuple[str, int], ShapeSummary] = defaultdict(ShapeSummary)

    def _excuses(self, loss: Loss, path: str) -> bool:
        if loss in self._leeway.losses:
            self.forced[path, loss] = None
        return loss in self._leeway.losses

    def columns(self, a: Column | None, b: Column | None, path: str) -> Iterator[Finding]:
        """None is a field that no row has."""
        firsts, seconds = ([] if column is None else list(canonical_parts(column)) for column in (a, b))
        for seen, parts in zip(self.seen, (firsts, seconds), strict=True):
            seen.update([path] if parts else [])
        for rows, first, second in _paired(firsts, seconds):
            if self._is_added(first, second, path):
                continue
            is_nothing = first is None or second is None or Nones in (type(first), type(second))
            findings = self._with_nothing(first, second, path) if is_nothing else self._parts(first, second, path)  # type: ignore[arg-type]
            yield from (finding if rows is None else finding.among(rows) for finding in findings)

    def _is_added(self, a: Column | None, b: Column | None, path: str) -> bool:
        """Whether only one side has the field in these rows, and its format adds that to records which lack it."""
        if a is not None and b is not None:
            return False
        format = self._leeway.formats[a is None]
        return format is not None and path in format.added_fields and self._excuses(Loss.ADDED_FIELDS, path)

    def _with_nothing(self, a: Column | None, b: Column | None, path: str) -> Iterator[Finding]:
        present = [column for column in (a, b) if column is not None and type(column) is not Nones]
        if not present:
            if type(a) is not type(b) and not self._excuses(Loss.NONES, path):
                yield from _finding(a, b, path)
            return
        rows = None
        if Loss.EMPTIES in self._leeway.losses and (is_dict_column(present[0]) or _depth_of(present[0])):
            sizes = (
                list(map(len, present[0].to_list()))
                if is_dict_column(present[0])
                else np.diff(_flattened(present[0])[0])
            )
            if len(rows := np.flatnonzero(sizes)) < len(sizes):
                self._excuses(Loss.EMPTIES, path)
        yield from _finding(a, b, path, rows)

    def _parts(self, a: Column, b: Column, path: str) -> Iterator[Finding]:
        if Loss.SHAPES in self._leeway.losses and not is_dict_column(a) and min(_depth_of(a), _depth_of(b)) <= 1:
            for side, column in enumerate((a, b)):
                self.shapes[path, side].add_column(column)
        if type(a) is Numbers and type(b) is Numbers:
            return self._numbers(a, b, path)
        if type(a) is Strings and type(b) is Strings:
            return self._strings(a, b, path)
        if (is_dict_column(a) and is_dict_column(b)) or _are_alike_tuples(a, b):
            return self._dicts(a, b, path)  # type: ignore[arg-type]
        if type(a) is Arrays and type(b) is Arrays and _are_identical(a, b):
            self._note_floats(a.values, b.values, path)
            return iter(())
        depths = _depth_of(a), _depth_of(b)
        if Loss.SHAPES in self._leeway.losses and depths[0] != depths[1] and min(depths) <= 1:
            self._excuses(Loss.SHAPES, path)
            return self._lists(a, b, path, _flattened)
        return self._containers(a, b, path) if all(depths) else self._objects(a, b, path)

    def _dicts(self, a: Struct, b: Struct, path: str) -> Iterator[Finding]:
        prefix, sides = f"{path}/" if path else "", [a.fields, b.fields]
        if a.fields.keys() != b.fields.keys() or Loss.MOVED_FIELDS in self._leeway.losses:
            sides = self._aligned(sides, len(a), prefix)
        for name in sides[0] | sides[1]:
            yield from self.columns(sides[0].get(name), sides[1].get(name), f"{prefix}{name}")

    def _aligned(self, sides: list[dict[Any, Column]], count: int, prefix: str) -> list[dict[Any, Column]]:
        """The fields under the names that they would have if neither format had changed any."""
        for own, format in enumerate(() if prefix else self._leeway.formats):
            other, spare = sides[1 - own], format and format.spare_dict
            if spare in sides[own] and Loss.MOVED_FIELDS in self._leeway.losses:
                before = sides[own].keys()
                sides = [_lifted(side, count, spare, "") if spare in side else side for side in sides]
                for name in (name for name in other if name in sides[own] and name not in before):
                    self._excuses(Loss.MOVED_FIELDS, name)
        for own in (0, 1) if Loss.NESTING in self._leeway.losses else ():
            while names := [
                key for key, field in sides[own].items() if key not in sides[1 - own] and _has_dicts(field)
            ]:
                self._excuses(Loss.NESTING, f"{prefix}{names[0]}")
                sides[own] = _lifted(sides[own], count, names[0], f"{names[0]}/")
        return sides

    def _containers(self, a: Column, b: Column, path: str) -> Iterator[Finding]:
        types = _type_of(a), _type_of(b)
        if types[0] != types[1] and not self._excuses(Loss.CONTAINERS, path):
            yield from _finding(a, b, path, types=types, is_of_values=False)
        if type(a) is Arrays and type(b) is Arrays and not a.values.size and not b.values.size:
            # No item is there to show the difference.
            types = tuple(f"{own.values.dtype.name} array of {len(own.shape)} axes" for own in (a, b))  # type: ignore[assignment]
            if types[0] != types[1] and not self._excuses(Loss.WIDTHS, path):
                yield from _finding(a, b, path, types=types, is_of_values=False)
        yield from self._lists(a, b, path, unnest)

    def _lists(self, a: Column, b: Column, path: str, opened: Callable[[Column], Any]) -> Iterator[Finding]:
        (offsets, firsts), (other_offsets, seconds), rows = opened(a), opened(b), None
        if not values.are_identical(offsets, other_offsets):
            is_alike = np.diff(offsets) == np.diff(other_offsets)
            yield from _finding(a, b, path, np.flatnonzero(~is_alike))
            items, offsets = item_indices(offsets, rows := np.flatnonzero(is_alike))
            if not len(items):
                return
            firsts = take_rows(firsts, items, keep_form=True)
            seconds = take_rows(seconds, item_indices(other_offsets, rows)[0], keep_form=True)
        for finding in self.columns(firsts, seconds, f"{path}[]"):
            yield finding.in_lists(offsets) if rows is None else finding.in_lists(offsets).among(rows)

    def _note_floats(self, a: Array, b: Array, path: str) -> None:
        for floats, own in zip(self.floats, (a, b), strict=True):
            floats.update([field_of(path)] if own.dtype.kind == "f" else [])

    def _numbers(self, a: Numbers, b: Numbers, path: str) -> Iterator[Finding]:
        self._note_floats(x := a.values, y := b.values, path)
        if values.are_identical(x, y):
            return
        kinds, types = {values.kind_of(x), values.kind_of(y)}, (_type_of(a), _type_of(b))
        if len(kinds) > 1 and not kinds <= set("bifc"):
            yield from _finding(a, b, path, types=types)
            return
        rows, tolerance = values.unequal_numbers(x, y), self._leeway.tolerance
        if len(rows) and kinds == {"f"}:
            is_rounded = values.are_rounded(x[rows], y[rows])
            rows = rows[~is_rounded] if is_rounded.any() and self._excuses(Loss.FLOAT64, path) else rows
        if len(rows) and tolerance and kinds <= set("ifc"):
            rows = rows[~values.are_within(x[rows], y[rows], tolerance)]
        yield from _finding(a, b, path, rows)
        if types[0] != types[1] and not (tolerance and kinds == {"f"}):
            loss = {"bi": Loss.BOOLS, "fi": Loss.INTEGERS, "M": Loss.TIMES, "m": Loss.TIMES}.get("".join(sorted(kinds)))
            loss = loss or (Loss.WIDTHS if len(kinds) == 1 else None)
            if not (loss and self._excuses(loss, path)):
                yield from _finding(a, b, path, types=types, is_of_values=False)

    def _strings(self, a: Strings, b: Strings, path: str) -> Iterator[Finding]:
        yield from _finding(a, b, path, a.spans.unequal_rows(b.spans))
        classes = {a.cls, b.cls}
        loss = Loss.TEXT if str in classes else Loss.MEDIA
        if len(classes) > 1 and not (bytes in classes and self._excuses(loss, path)):
            yield from _finding(a, b, path, types=(_type_of(a), _type_of(b)), is_of_values=False)

    def _objects(self, a: Column, b: Column, path: str) -> Iterator[Finding]:
        types, firsts, seconds = (_type_of(a), _type_of(b)), _values_of(a), _values_of(b)
        if {type(a), type(b)} == {Strings, Objects} and isinstance(
            (firsts if type(a) is Objects else seconds)[0], Media
        ):
            return self._strings(_as_files(a), _as_files(b), path)
        if types[0] == types[1]:
            are_equal = list(map(values.are_equal, firsts, seconds))
        elif any(map(values.is_stored_as_text, (firsts[0], seconds[0]))) and self._excuses(Loss.TIMES, path):
            are_equal = [bool(values.forms_of(x) & values.forms_of(y)) for x, y in zip(firsts, seconds, strict=True)]
        else:
            return _finding(a, b, path, types=types)
        return _finding(a, b, path, np.flatnonzero(~np.array(are_equal)))


def _as_files(column: Column) -> Strings:
    if type(column) is Strings:
        return column
    media = column.to_list()
    return Strings(_core.Spans([value._file_bytes() for value in media]), type(media[0]))


def field_of(path: str) -> str:
    while path.endswith("[]"):
        path = path[:-2]
    return path


Part = tuple[Int64s | None, Column]


def _paired(firsts: list[Part], seconds: list[Part]) -> Iterator[tuple[Int64s | None, Column | None, Column | None]]:
    """Some rows, and what each side has in them."""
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
    for own, first, is_left in lefts:
        for other, second, is_other_left in rights:
            shared, here, there = np.intersect1d(own, other, assume_unique=True, return_indices=True)
            if len(shared):
                is_left[here] = is_other_left[there] = False
                yield shared, _some(first, here), _some(second, there)
        if is_left.any():
            yield own[is_left], _some(first, np.flatnonzero(is_left)), None
    for other, second, is_left in rights:
        if is_left.any():
            yield other[is_left], None, _some(second, np.flatnonzero(is_left))
