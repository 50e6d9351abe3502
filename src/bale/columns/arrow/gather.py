"""Building columns from chosen rows of several Arrow record batches, in one call to the core.

The core handles numbers, timestamps, durations, strings, dictionaries of strings and lists of numbers, with or without
nulls, and does not hold the GIL meanwhile. The results equal what `ArrowReader` gives, which reads all other columns.
"""

import enum
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from bale import _core
from bale.aliases import Array, Int64s
from bale.columns.arrow import types
from bale.columns.arrow.reader import python_dtype, with_nulls
from bale.columns.arrow.specs import RESERVED_COLUMNS, Layout, Spec
from bale.columns.model import Column, Nones, Numbers, Strings
from bale.columns.shapes import arrays_from_offsets

# A capsule from `export_batch`, the numbers of some of the batch's rows, and the number of its first row.
BatchRows = tuple[object, Int64s, int]


class _Storage(enum.IntEnum):
    """The values match the core's `Layout` enum."""

    SCALAR = 0
    FIXED_LIST = 1
    LIST = 2
    LARGE_LIST = 3
    STRING = 4
    LARGE_STRING = 5


_LIST_STORAGE = {
    pa.FixedSizeListType: _Storage.FIXED_LIST,
    pa.ListType: _Storage.LIST,
    pa.LargeListType: _Storage.LARGE_LIST,
}
_STRING_STORAGE = {
    pa.string().id: (_Storage.STRING, str),
    pa.binary().id: (_Storage.STRING, bytes),
    pa.large_string().id: (_Storage.LARGE_STRING, str),
    pa.large_binary().id: (_Storage.LARGE_STRING, bytes),
}


class _ColumnPlan(NamedTuple):
    storage: _Storage
    stored_dtype: np.dtype[Any]
    result_dtype: np.dtype[Any]
    # For scalars, whether they are Python numbers.
    is_python: bool = False
    # For strings and lists, makes the column from the values and the offsets.
    build: Callable[[Array, Int64s], Column] | None = None
    list_size: int = 0
    index_dtype: np.dtype[Any] | None = None


def export_batch(batch: Any) -> object:
    """Return a capsule through which the core can read a record batch. It keeps the batch's buffers alive."""
    return batch.__arrow_c_array__()[1]


class Gatherer:
    """Gathers rows from record batches that have the given `schema`. Threads may share it.

    The columns in `skipped` are left to `ArrowReader`. A narrow number column normally becomes int64 or float64, but it
    keeps its dtype if `final_dtypes` says that the caller would only convert it back.
    """

    def __init__(
        self,
        schema: Any,
        layout: Layout,
        skipped: Collection[str],
        final_dtypes: Mapping[str, np.dtype[Any]],
        *,
        includes_strings: bool,
        includes_lists: bool,
    ) -> None:
        self._names: list[str] = schema.names
        self._plans: list[tuple[str, _ColumnPlan, str | None]] = []
        core_plans = []
        for position, (name, arrow_type) in enumerate(zip(self._names, schema.types, strict=True)):
            spec, nulls = layout.get(name) or (["arrow"], "none")
            if name in skipped or name in RESERVED_COLUMNS or nulls == "both":
                continue
            plan = _plan_scalars(arrow_type, spec, final_dtypes.get(name))
            if plan is None and includes_strings:
                plan = _plan_strings(arrow_type, spec)
            if plan is None and includes_lists:
                plan = _plan_lists(arrow_type, spec)
            if plan is not None:
                self._plans.append((name, plan, nulls))
                dtypes = plan.stored_dtype, plan.result_dtype
                core_plans.append((position, int(plan.storage), *dtypes, plan.list_size, plan.index_dtype))
        self._core = _core.ColumnGatherer(core_plans)

    def gather(self, parts: list[BatchRows], order: Int64s | None) -> tuple[dict[str, Any], list[str]]:
        """Return the columns by name, and the names of those that were not gathered, whose entries are None.

        The rows are those of all `parts` in sequence, or the ones among them that `order` picks.
        """
        columns: dict[str, Any] = dict.fromkeys(self._names)
        missing_count = len(self._names) - len(self._plans)
        for (name, plan, nulls), result in zip(self._plans, self._core.gather(parts, order), strict=True):
            if type(result) is np.ndarray:
                columns[name] = Numbers(result, plan.is_python)
                continue
            column = None if result is None else _build_column(plan, nulls, *result)
            if column is None:
                missing_count += 1
            columns[name] = column
        return columns, [name for name, column in columns.items() if column is None] if missing_count else []


def _build_column(
    plan: _ColumnPlan, nulls: str | None, values: Array, offsets: Int64s, is_valid: Array | None
) -> Column | None:
    """Return None if the field is absent from every row, since `ArrowReader` then leaves the column out."""
    if is_valid is not None and not is_valid.any():
        return None if nulls == "absent" else Nones(len(is_valid))
    column = plan.build(values, offsets) if plan.build else Numbers(values, plan.is_python)
    return column if is_valid is None else with_nulls(column, is_valid, are_absent=nulls == "absent")


def _plan_scalars(arrow_type: Any, spec: Spec, final_dtype: np.dtype[Any] | None) -> _ColumnPlan | None:
    if isinstance(arrow_type, pa.TimestampType | pa.DurationType) and spec[0] == "arrow":
        dtype = np.dtype(f"{'M' if isinstance(arrow_type, pa.TimestampType) else 'm'}8[{arrow_type.unit}]")
        return _ColumnPlan(_Storage.SCALAR, dtype, dtype)
    if not types.is_number(arrow_type):
        return None
    stored = types.numpy_dtype(arrow_type)
    if spec[0] == "scalar":
        return _ColumnPlan(_Storage.SCALAR, stored, stored) if stored == spec[1] else None
    result = stored if final_dtype is not None and final_dtype == stored else python_dtype(stored)
    # The core cannot convert half floats.
    if result is None or (stored == np.float16 and result != stored):
        return None
    return _ColumnPlan(_Storage.SCALAR, stored, result, is_python=True)


def _plan_strings(arrow_type: Any, spec: Spec) -> _ColumnPlan | None:
    index_dtype = None
    if isinstance(arrow_type, pa.DictionaryType):
        index_dtype, arrow_type = types.numpy_dtype(arrow_type.index_type), arrow_type.value_type
    if arrow_type.id not in _STRING_STORAGE or spec[0] not in ("arrow", "str", "bytes"):
        return None
    storage, cls = _STRING_STORAGE[arrow_type.id]
    byte = np.dtype(np.uint8)
    return _ColumnPlan(storage, byte, byte, build=partial(_build_strings, cls), index_dtype=index_dtype)


def _build_strings(cls: type, data: Array, offsets: Int64s) -> Strings:
    return Strings(_core.Spans.over(data, offsets[:-1], offsets[1:]), cls)


def _plan_lists(arrow_type: Any, spec: Spec) -> _ColumnPlan | None:
    storage = _LIST_STORAGE.get(type(arrow_type))
    # Booleans are stored as bits, so their lists cannot be copied as bytes.
    if storage is None or not types.is_number(arrow_type.value_type) or pa.types.is_boolean(arrow_type.value_type):
        return None
    dtype = types.numpy_dtype(arrow_type.value_type)
    is_flat_array = spec[0] == "array" and dtype == spec[1] and spec[2:4] == [[], False]
    if spec[0] != "arrow" and not is_flat_array:
        return None
    return _ColumnPlan(storage, dtype, dtype, build=arrays_from_offsets, list_size=getattr(arrow_type, "list_size", 0))
