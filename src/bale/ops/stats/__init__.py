"""`bale.stats`, which describes the values of each field in one pass and bounded memory.

`Statistics` walks each decoded column down to its leaves. A `FieldStatistics` collects the types, sizes and commonest
values of one field, and a `Distribution` summarizes a stream of numbers.
"""

import warnings
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from bale.columns.canonical import canonical_parts, unnest
from bale.columns.model import Arrays, Column, Numbers, Struct, Union
from bale.engine import engine
from bale.engine.tracking import announce
from bale.errors import DataWarning, LimitError
from bale.formats.base.block import Block, decode
from bale.limits import MAX_DEPTH
from bale.ops.sources import viewing
from bale.ops.stats.field import FieldStatistics, Shape, real_numbers
from bale.runtime.progress import Progress
from bale.views.fields import warn_of_unseen_fields
from bale.views.slice import limited
from bale.views.view import View

# With more fields than this, the keys are probably data rather than names.
_MAX_FIELDS = 5000


def stats(
    source: Any,
    *,
    fields: Iterable[str] | None = None,
    limit: int | None = None,
    progress: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Compute statistics of each field, in one pass and bounded memory.

    Args:
        source: Anything that `bale.open` accepts, a `Dataset`, or a table.
        fields: Describe only these fields.
        limit: Read at most this many records.
        progress: Show a progress bar.
        **options: The options of `bale.open`.

    Returns:
        The dict that `bale stats --json` prints. Each `"estimated"` list in it names the figures beside it that are not
        exact.

    Examples:
        >>> result = bale.stats("train.bale")
        >>> result["records"], list(result["fields"])
        (100, ['text', 'label'])
    """
    if limit is not None and limit < 0:
        raise ValueError("limit cannot be negative")
    with viewing(source, fields, **options) as view, Progress(is_shown=progress) as bar:
        return Statistics.of(limited(view, 0, limit), bar).figures()


class Statistics:
    """Collects the statistics of all fields.

    The field `b` of a dict `a` is named `a/b`. If `a` is a list of dicts, the name is `a[]/b`, and the field's absences
    are counted among those dicts instead of among the records.
    """

    def __init__(self, is_typed: bool) -> None:
        self._is_typed = is_typed
        self._fields: dict[str, FieldStatistics] = {}
        # The size of each scope. The scope "" is the records, and a scope such as "a[]/" is the dicts in those lists.
        self._totals: Counter[str] = Counter()
        # The scope of each field, against which its absences are counted.
        self._scopes: dict[str, str] = {}
        self._has_too_many_fields = False
        # False if reading stopped at `max_bytes`.
        self.is_complete = True

    @classmethod
    def of(cls, view: View, progress: Progress, max_bytes: float = float("inf")) -> "Statistics":
        def decode_with_size(block: Block) -> tuple[Column, int]:
            return decode(block, lambda column: column), block.size

        statistics, bytes_read = cls(view.info.is_typed or view.info.schema is not None), 0
        for column, size in engine.map_blocks(view, decode_with_size, progress=announce(view, progress, "reading")):
            if bytes_read > max_bytes:
                statistics.is_complete = False
                break
            statistics.add(column)
            bytes_read += size
        warn_of_unseen_fields(view)
        return statistics

    @property
    def records(self) -> int:
        return self._totals[""]

    def add(self, records: Column) -> None:
        self._totals[""] += len(records)
        self._add(records, "", "", 0)

    def _add(self, column: Column, path: str, scope: str, depth: int) -> None:
        if path not in self._fields:
            if len(self._fields) > _MAX_FIELDS:
                self._has_too_many_fields = True
                return
            self._fields[path], self._scopes[path] = FieldStatistics(self._is_typed), scope
        field = self._fields[path]
        for _, part in canonical_parts(column):
            if type(part) is Struct and not (part.is_tuple and path):
                field.dicts += len(part)
                self._add_fields(part, f"{path}/" if path else "", scope, depth)
            else:
                field.inference.add_column(part)
                self._add_values(field, part, path, (), depth)

    def _add_fields(self, dicts: Struct, prefix: str, scope: str, depth: int) -> None:
        _check_depth(depth)
        for name, column in dicts.fields.items():
            self._add(column, f"{prefix}{name}", scope, depth + 1)

    def _add_values(self, field: FieldStatistics, column: Column, path: str, shape: Shape, depth: int) -> None:
        _check_depth(depth)
        if type(column) is Struct and not column.is_tuple:
            scope = f"{path}[]/"
            self._totals[scope] += len(column)
            self._add_fields(column, scope, scope, depth)
        elif type(column) is Arrays and column.values.dtype.kind not in "SUOT" and not column.values.dtype.names:
            if not shape:
                field.distributions["length"].add(_first_axes(column))
            if column.values.size:
                field.add_values(Numbers(column.values.ravel(), False), shape + column.shape)
        elif nested := unnest(column):
            lengths = np.diff(nested[0])
            if not shape:
                field.distributions["length"].add(lengths)
            parts = list(canonical_parts(nested[1]))
            shape = (*shape, int(lengths[0]) if (lengths == lengths[0]).all() else None)
            if len(parts) > 1 and all(type(part) is Numbers and part.is_python for _, part in parts):
                parts = [(None, _as_floats(Union(len(nested[1]), parts)))]  # type: ignore[arg-type]
            for _, part in parts:
                self._add_values(field, part, path, shape if len(parts) == 1 else (None,), depth + 1)
        else:
            field.add_values(column, shape)

    def figures(self) -> dict[str, Any]:
        """Return the result of `stats`."""
        if self._has_too_many_fields:
            message = f"Only the first {_MAX_FIELDS:,} fields are described. Choose others with fields="
            warnings.warn(message, DataWarning, stacklevel=3)
        parents = {path.rpartition("/")[0] for path in self._fields if path}
        fields = {
            path: field.to_json(self._totals[self._scopes[path]])
            for path, field in self._fields.items()
            if field.inference.present or not field.dicts or (path and path not in parents)
        }
        return {"records": self.records, "fields": fields}


def _check_depth(depth: int) -> None:
    if depth > 2 * MAX_DEPTH:
        raise LimitError(f"the records nest more than {MAX_DEPTH} levels deep, or contain themselves")


def _first_axes(arrays: Arrays) -> Any:
    if arrays.shapes is not None:
        return arrays.shapes[:, 0]
    return np.full(len(arrays), arrays.values.shape[1]) if arrays.offsets is None else np.diff(arrays.offsets)


def _as_floats(mixed: Union) -> Column:
    """Merge integers and floats, such as `[0, 0.5]` from JSON, into one column that keeps their order."""
    values = np.empty(mixed.count)
    for rows, part in mixed.parts:
        values[rows] = real_numbers(part.values)  # type: ignore[attr-defined]
    return Numbers(values, is_python=True)
