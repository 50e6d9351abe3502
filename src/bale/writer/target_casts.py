"""Casts the values that a target format has no type for, such as UUIDs, to a type that it has."""

from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, Self

import numpy as np

from bale.columns.arrow.specs import are_exact_as_floats
from bale.columns.leaves import FieldPath, iter_leaves, map_leaves
from bale.columns.model import Column, Numbers, Objects
from bale.errors import SchemaError
from bale.formats.base.format import HoldsTables, Writable
from bale.values.times import iso_text


def _without_list_steps(path: FieldPath) -> FieldPath:
    """Drop the steps that enter a list, because a flat list of features stores `1` and `[2.5]` in the same field."""
    return tuple(step for step in path if step is not None)


def number_kinds(column: Column) -> set[tuple[FieldPath, str]]:
    """Return the path and the NumPy kind of each leaf that holds Python numbers."""
    return {
        (_without_list_steps(path), leaf.values.dtype.kind)
        for path, leaf in iter_leaves(column)
        if type(leaf) is Numbers and leaf.is_python
    }


@dataclass(frozen=True)
class TargetCasts:
    """The casts to apply, by field path. Call it with a column, or use `record` for a single record."""

    # Times with a zone, which become ISO text in UTC.
    zoned_times: frozenset[FieldPath] = frozenset()
    # UUIDs, which become text.
    uuids: frozenset[FieldPath] = frozenset()
    # Fields that have both integers and floats, whose integers become floats.
    floats: frozenset[FieldPath] = frozenset()
    decimals_as_text: bool = False

    @classmethod
    def for_types(cls, declared_types: bytes | None, format: Writable) -> Self:
        """Return the casts that `format` needs for a source with this serialized Arrow schema."""
        if not declared_types or isinstance(format, HoldsTables):
            return cls()
        from bale.columns.arrow.declared_schema import DeclaredSchema

        declared = DeclaredSchema.from_bytes(declared_types)
        zoned = declared.paths_with_type(lambda leaf: format.writes_times_as_text and bool(getattr(leaf, "tz", None)))
        uuids = declared.paths_with_type(lambda leaf: getattr(leaf, "extension_name", None) == "arrow.uuid")
        return cls(frozenset(zoned), frozenset(uuids))

    def with_mixed_numbers(self, kinds: set[tuple[FieldPath, str]]) -> Self:
        """Return a copy that casts integers to floats in fields that have both, according to `number_kinds`."""
        mixed = frozenset(path for path, kind in kinds if kind == "i" and (path, "f") in kinds)
        return replace(self, floats=mixed)

    @property
    def _is_needed(self) -> bool:
        return bool(self.zoned_times or self.uuids or self.floats or self.decimals_as_text)

    def __call__(self, column: Column) -> Column:
        return map_leaves(column, self._cast_leaf) if self._is_needed else column

    def record(self, record: Any) -> Any:
        return self(Objects([record])).to_list()[0] if self._is_needed else record

    def _cast_leaf(self, path: FieldPath, leaf: Column) -> Column:
        if type(leaf) is Objects:
            becomes_text = path in self.uuids or (self.decimals_as_text and type(leaf.values[0]) is Decimal)
            return Objects(list(map(str, leaf.values)), is_final=True) if becomes_text else leaf
        if type(leaf) is not Numbers:
            return leaf
        if path in self.zoned_times and (text := iso_text(leaf.values, is_utc=True)) is not None:
            return Objects(text.tolist(), is_final=True)
        if leaf.is_python and leaf.values.dtype.kind == "i" and _without_list_steps(path) in self.floats:
            if not are_exact_as_floats(leaf.values):
                field = "/".join(map(str, _without_list_steps(path)))
                raise SchemaError("a huge integer would be rounded among the floats of this field", field=field)
            return Numbers(leaf.values.astype(np.float64), is_python=True)
        return leaf
