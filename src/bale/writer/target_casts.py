"""What a column needs on its way to a format that has fewer types than its source."""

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


def _flat(path: FieldPath) -> FieldPath:
    """In a flat list of features, `1` and `[2.5]` are alike."""
    return tuple(step for step in path if step is not None)


def number_kinds(column: Column) -> set[tuple[FieldPath, str]]:
    """Where Python's integers and floats are, as NumPy's kinds."""
    return {
        (_flat(path), leaf.values.dtype.kind)
        for path, leaf in iter_leaves(column)
        if type(leaf) is Numbers and leaf.is_python
    }


@dataclass(frozen=True)
class TargetCasts:
    """The sets are of paths."""

    zoned_times: frozenset[FieldPath] = frozenset()
    uuids: frozenset[FieldPath] = frozenset()
    floats: frozenset[FieldPath] = frozenset()
    spells_decimals: bool = False

    @classmethod
    def for_types(cls, declared_types: bytes | None, format: Writable) -> Self:
        if not declared_types or isinstance(format, HoldsTables):
            return cls()
        from bale.columns.arrow.declared_schema import DeclaredSchema

        declared = DeclaredSchema.from_bytes(declared_types)
        zoned = declared.paths_with_type(lambda leaf: format.writes_times_as_text and bool(getattr(leaf, "tz", None)))
        uuids = declared.paths_with_type(lambda leaf: getattr(leaf, "extension_name", None) == "arrow.uuid")
        return cls(frozenset(zoned), frozenset(uuids))

    def merging(self, kinds: set[tuple[FieldPath, str]]) -> Self:
        return replace(self, floats=frozenset(path for path, kind in kinds if kind == "i" and (path, "f") in kinds))

    @property
    def _is_needed(self) -> bool:
        return bool(self.zoned_times or self.uuids or self.floats or self.spells_decimals)

    def __call__(self, column: Column) -> Column:
        return map_leaves(column, self._leaf) if self._is_needed else column

    def record(self, record: Any) -> Any:
        return self(Objects([record])).to_list()[0] if self._is_needed else record

    def _leaf(self, path: FieldPath, leaf: Column) -> Column:
        if type(leaf) is Objects and (path in self.uuids or (self.spells_decimals and type(leaf.values[0]) is Decimal)):
            return Objects(list(map(str, leaf.values)), is_final=True)
        if type(leaf) is not Numbers:
            return leaf
        if path in self.zoned_times and (text := iso_text(leaf.values, is_utc=True)) is not None:
            return Objects(text.tolist(), is_final=True)
        if leaf.is_python and leaf.values.dtype.kind == "i" and _flat(path) in self.floats:
            if not are_exact_as_floats(leaf.values):
                field = "/".join(map(str, _flat(path)))
                raise SchemaError("a huge integer would be rounded among the floats of this field", field=field)
            return Numbers(leaf.values.astype(np.float64), is_python=True)
        return leaf
