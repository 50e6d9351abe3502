"""Changing the encoding of Arrow arrays without changing their values.

pyarrow cannot take rows from string views or run-end encoded arrays, and cannot cast to or from the run-end encoding.
It also cannot concatenate a dictionary that has a null among its values, or write one to Parquet. So bale decodes these
encodings when it reads a batch, and encodes them again when a column keeps its declared type.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bale.columns.arrow import types


def _decode_run_end_leaf(leaf: Any) -> Any:
    return without_run_ends(leaf.value_type) if isinstance(leaf, pa.RunEndEncodedType) else leaf


def without_run_ends(arrow_type: Any) -> Any:
    """Replace each run-end encoded type, at any level, with the type of its values."""
    if "run_end_encoded" not in str(arrow_type):
        return arrow_type
    return types.map_leaf_types(arrow_type, _decode_run_end_leaf)


def decoded_type(arrow_type: Any) -> Any:
    """Return the equivalent type that has no run-end encoding and no string or binary views."""
    return types.without_views(without_run_ends(arrow_type))


def may_need_decoding(arrow_type: Any) -> bool:
    """Return whether arrays of this type may use an encoding that pyarrow supports only in part."""
    text = str(arrow_type)
    return "dictionary<" in text or "run_end_encoded<" in text or "_view" in text


def recode_columns(table: Any, positions: list[int], new_type: Callable[[Any], Any]) -> Any:
    """Recode the columns at `positions` of a table or record batch, each to the type `new_type(its type)`."""
    for position in positions:
        field, column = table.schema.field(position), table.column(position)
        field = field.with_type(new_type(field.type))
        if isinstance(column, pa.ChunkedArray):
            recoded = pa.chunked_array([recode_array(chunk, field.type) for chunk in column.chunks], field.type)
        else:
            recoded = recode_array(column, field.type)
        if recoded is not column:
            table = table.set_column(position, field, recoded)
    return table


def recode_array(array: Any, target: Any) -> Any:
    """Return `array` with the type `target`, and without nulls among the values of its dictionaries.

    If nothing needs to change, `array` itself is returned.
    """
    source = array.type
    if isinstance(source, pa.RunEndEncodedType) and not isinstance(target, pa.RunEndEncodedType):
        rows = np.arange(array.offset, array.offset + len(array))
        run_indices = array.run_ends.to_numpy().searchsorted(rows, "right")
        return recode_array(array.values, target).take(run_indices)
    if isinstance(target, pa.RunEndEncodedType) and not isinstance(source, pa.RunEndEncodedType):
        return _run_end_encode(array, target)
    if isinstance(source, pa.DictionaryType):
        return _move_nulls_to_indices(array if source == target else array.cast(target))
    if isinstance(source, pa.StructType):
        members = [array.field(position) for position in range(source.num_fields)]
        recoded = [recode_array(member, field.type) for member, field in zip(members, target, strict=True)]
        if all(new is old for new, old in zip(recoded, members, strict=True)):
            return array
        return pa.StructArray.from_arrays(recoded, fields=list(target), mask=array.is_null())
    if types.is_list(source) or isinstance(source, pa.MapType):
        # A cast converts only the items of a sliced array, whereas `values` has the items of the whole array.
        if source != target and "run_end_encoded" not in f"{source}{target}" and "list_view" not in str(source):
            array = array.cast(target)
        items = array.values
        recoded = recode_array(items, target.field(0).type)
        if recoded is items:
            return array
        buffers = array.buffers()[: source.num_buffers]
        return pa.Array.from_buffers(target, len(array), buffers, offset=array.offset, children=[recoded])
    return array if source == target else array.cast(target)


def _run_end_encode(array: Any, target: Any) -> Any:
    try:
        runs = pc.run_end_encode(array, run_end_type=target.run_end_type)
        ends, values = runs.run_ends, runs.values
    except pa.ArrowNotImplementedError:  # pyarrow cannot compare these values, so each becomes its own run.
        ends, values = pa.array(np.arange(1, len(array) + 1), target.run_end_type), array
    return pa.RunEndEncodedArray.from_arrays(ends, recode_array(values, target.value_type), target)


def _move_nulls_to_indices(array: Any) -> Any:
    """Move the nulls of a dictionary array from its dictionary to its indices."""
    values = array.dictionary
    if not values.null_count:
        return array
    is_null = values.is_null().to_numpy(zero_copy_only=False)
    positions = pa.array(np.cumsum(~is_null) - 1, array.type.index_type, mask=is_null)
    kept = values.cast(types.without_views(values.type)).drop_null().cast(values.type)
    return pa.DictionaryArray.from_arrays(positions.take(array.indices), kept, ordered=array.type.ordered)
