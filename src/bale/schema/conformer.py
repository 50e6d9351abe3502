"""A whole schema, applied to records and batches."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from numpy import ndarray

from bale.batch.collation import column_of
from bale.errors import BaleError, SchemaError
from bale.schema.converter import Converter
from bale.schema.field import Field, Schema
from bale.values.casting import PrecisionLog

_Tree = dict[str, "Converter | _Tree"]


class Conformer:
    """Fields that the schema does not name pass unchanged. A nested schema gathers flat `a/b` names into dicts."""

    def __init__(self, schema: Schema, fields: Sequence[str] | None, float_dtype: str, max_size: int) -> None:
        narrowed = PrecisionLog("as the schema asks")

        def build(branch: Schema, prefix: str) -> Iterator[tuple[str, "Converter | _Tree"]]:
            for name, spec in branch.items():
                path = prefix + name
                if not isinstance(spec, Field):
                    if inner := dict(build(spec, f"{path}/")):
                        yield name, inner
                elif fields is None or any(f"{path}/".startswith(f"{field}/") for field in fields):
                    self._converters[path] = Converter(spec, float_dtype, max_size, partial(narrowed, path))
                    yield name, self._converters[path]

        self._converters: dict[str, Converter] = {}
        self._tree: _Tree = dict(build(schema, ""))

    def record(self, record: Any) -> Any:
        if not isinstance(record, dict):
            raise SchemaError(f"a schema needs records that are dicts, but this is a {type(record).__name__}")
        return _apply(self._tree, record, Converter.value)

    def batch(self, batch: dict[str, Any], count: int) -> Any:
        rest: _Tree = {}
        # Wide tables spend their time here, so columns that need only a reshape are not sent the long way.
        for name, branch in self._tree.items():
            column = batch.get(name)
            if (
                type(column) is ndarray
                and type(branch) is Converter
                and (column.dtype, column.shape[1:]) in branch.ready_rows
            ):
                batch[name] = column.reshape(branch.column_shape)
            else:
                rest[name] = branch
        return _apply(rest, batch, lambda to, column: to.column([None] * count if column is None else column))

    def collate(self, records: list[Any]) -> Any:
        """The batch of records that `record` returned."""
        return column_of(records, {path: converter.collate for path, converter in self._converters.items()})


def _apply(tree: _Tree, record: dict[Any, Any], convert: Callable[[Converter, Any], Any]) -> dict[Any, Any]:
    for name, branch in tree.items():
        holder, key = (record, name) if name in record else _descend(record, name)
        try:
            if isinstance(branch, Converter):
                holder[key] = convert(branch, holder.get(key))
                continue
            inner = holder.get(key)
            if inner is None:
                flat = [other for other in holder if isinstance(other, str) and other.startswith(f"{key}/")]
                inner = {other[len(key) + 1 :]: holder.pop(other) for other in flat}
            if not isinstance(inner, dict):
                raise SchemaError(f"expected a dict of fields, got {type(inner).__name__}")
            holder[key] = _apply(branch, inner, convert)
        except BaleError as error:
            raise error._within(name) from None
    return record


def _descend(record: dict[Any, Any], path: str) -> tuple[dict[Any, Any], str]:
    head, _, rest = path.partition("/")
    while path not in record and rest and isinstance(record.get(head), dict):
        record, path = record[head], rest
        head, _, rest = path.partition("/")
    return record, path
