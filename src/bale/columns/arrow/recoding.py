"""Arrays in another encoding, with the same values.

pyarrow cannot pick rows from views of strings or from run-end encoded arrays, and cannot join or write to Parquet a
dictionary that has a null among its values. Nor can it cast to or from the run-end encoding. So bale decodes these when
it reads a batch, and encodes them again where a column keeps its type.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bale.columns.arrow import types


def _without_run_ends(leaf: Any) -> Any:
    return without_run_ends(leaf.value_type) if isinstance(leaf, pa.RunEndEncodedType) else leaf


def without_run_ends(arrow_type: Any) -> Any:
    return types.with_leaf_types(arrow_type, _without_run_ends) if "run_end_encoded" in str(arrow_type) else arrow_type


def decoded_type(arrow_type: Any) -> Any:
    return types.without_views(without_run_ends(arrow_type))


def may_need_decoding(arrow_type: Any) -> bool:
    text = str(arrow_type)
    return "dictionary<" in text or "run_end_encoded<" in text or "_view" in text


def recoded_table(table: Any, positions: list[int], change: Callable[[Any], Any]) -> Any:
    """A batch or a table whose columns at `positions` have the types that `change` gives for theirs."""
    for position in positions:
        field, column = table.schema.field(position), table.column(position)
        field = field.with_type(change(field.type))
        if isinstance(column, pa.ChunkedArray):
            changed = pa.chunked_array([as_type(chunk, field.type) for chunk in column.chunks], field.type)
        else:
            changed = as_type(column, field.type)
        table = table if changed is column else table.set_column(position, field, changed)
    return table


def as_type(array: Any, target: Any) -> Any:
    """`array` itself if it has the type `target`, and no dictionary in it holds a null."""
    own = array.type
    if isinstance(own, pa.RunEndEncodedType) and not isinstance(target, pa.RunEndEncodedType):
        runs = array.run_ends.to_numpy().searchsorted(np.arange(array.offset, array.offset + len(array)), "right")
        return as_type(array.values, target).take(runs)
    if isinstance(target, pa.RunEndEncodedType) and not isinstance(own, pa.RunEndEncodedType):
        return _run_end_encoded(array, target)
    if isinstance(own, pa.DictionaryType):
        return _without_null_value(array if own == target else array.cast(target))
    if isinstance(own, pa.StructType):
        members = [array.field(position) for position in range(own.num_fields)]
        changed = [as_type(member, field.type) for member, field in zip(members, target, strict=True)]
        if all(new is old for new, old in zip(changed, members, strict=True)):
            return array
        return pa.StructArray.from_arrays(changed, fields=list(target), mask=array.is_null())
    if types.is_list(own) or isinstance(own, pa.MapType):
        # A cast touches only the items of a slice, where `values` has those of the whole array.
        if own != target and "run_end_encoded" not in f"{own}{target}" and "list_view" not in str(own):
            array = array.cast(target)
        items = array.values
        if (changed := as_type(items, target.field(0).type)) is items:
            return array
        buffers = array.buffers()[: own.num_buffers]
        return pa.Array.from_buffers(target, len(array), buffers, offset=array.offset, children=[changed])
    return array if own == target else array.cast(target)


def _run_end_encoded(array: Any, target: Any) -> Any:
    try:
        runs = pc.run_end_encode(array, run_end_type=target.run_end_type)
        ends, values = runs.run_ends, runs.values
    except pa.ArrowNotImplementedError:  # pyarrow cannot compare these values, so each is a run of its own.
        ends, values = pa.array(np.arange(1, len(array) + 1), target.run_end_type), array
    return pa.RunEndEncodedArray.from_arrays(ends, as_type(values, target.value_type), target)


def _without_null_value(array: Any) -> Any:
    values = array.dictionary
    if not values.null_count:
        return array
    is_null = values.is_null().to_numpy(zero_copy_only=False)
    positions = pa.array(np.cumsum(~is_null) - 1, array.type.index_type, mask=is_null)
    kept = values.cast(types.without_views(values.type)).drop_null().cast(values.type)
    return pa.DictionaryArray.from_arrays(positions.take(array.indices), kept, ordered=array.type.ordered)
