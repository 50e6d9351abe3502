"""`schema=`: giving the records types, shapes and defaults."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from bale.columns.model import Column
from bale.columns.paths import Selection
from bale.limits import MAX_DEPTH
from bale.schema.cast import SchemaCast
from bale.schema.field import UNSET, Schema, iter_schema_fields
from bale.views.declared_types import dropping_types
from bale.views.edit import Edit, Edited, with_wanted_arrays
from bale.views.info import ViewInfo
from bale.views.view import View


class _Cast(Edit):
    def __init__(self, schema: Schema, info: ViewInfo, paths: Sequence[str] | None) -> None:
        self._schema, self._info, self._paths = schema, info, paths
        float_dtype = info.format.float_dtype if info.format else "float64"
        selection = None if paths is None else Selection(paths)
        self._cast = SchemaCast(schema, selection, float_dtype, info.options.max_record_size)
        if not info.is_mapped:
            self.record = self._cast.record  # type: ignore[method-assign]

    def record(self, record: Any) -> Any:
        # The cast changes the record's dicts, and the user's function may have kept what it returned.
        return self._cast.record(_with_own_dicts(record))

    def column(self, column: Column) -> Column:
        return self._cast.column(column)

    def project(self, paths: Sequence[str]) -> Edit:
        if self._paths is not None and not all(map(Selection(self._paths).includes, paths)):
            return self
        return _Cast(self._schema, self._info, paths)


def _with_own_dicts(value: Any, depth: int = 0) -> Any:
    if not isinstance(value, dict if depth else Mapping) or depth > MAX_DEPTH:
        return value
    return {name: _with_own_dicts(item, depth + 1) for name, item in value.items()}


def required_paths(schema: Schema | None, selection: Selection | None = None) -> list[str]:
    """The fields of a schema that have no default."""
    required = (path for path, field in iter_schema_fields(schema or {}) if field.default is UNSET)
    return [path for path in required if selection is None or selection.includes(path)]


def cast(view: View, schema: Schema, *, is_stored: bool = False) -> View:
    """With `is_stored`, the schema is the one that the format declares, so a table's Arrow types still hold."""
    info = view.info
    declared = info.declared_types if is_stored else dropping_types(info.declared_types, list(schema))
    changed = replace(info, schema=schema, declared_types=declared, is_unchanged=False, token_dtypes={})
    return with_wanted_arrays(Edited(view, _Cast(schema, info, info.fields) if schema else Edit(), changed))
