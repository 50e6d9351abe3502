"""`pad`: a column whose rows differ in length, as one dense array."""

import operator
from typing import Any, Literal

import numpy as np

from bale.aliases import Array, Int64s
from bale.values.tensors import array_to_tensor, is_number_dtype, is_tensor, tensor_to_array


def pad(
    column: Any,
    value: Any = 0,
    *,
    length: int | None = None,
    side: Literal["left", "right"] = "right",
    axis: int | None = None,
) -> Any:
    """Pad rows of different lengths into one new array.

    Each axis is padded to the longest row. Tensors give a tensor on the same device, without gradients.

    Args:
        column: A `Ragged`, an array, a tensor, or a list of arrays, lists or tensors.
        value: The padding value. Integers become int64 if the value needs that, as -100 does with uint16 tokens.
        length: Pad the axis that varies to this length. Rows are never truncated.
        side: The side on which the padding is added.
        axis: The axis of a row that `length` applies to, if the rows do not show which axis varies. Use -1 for rows of
            shape (channels, samples), and 0 for rows of shape (frames, features).

    Raises:
        ValueError: A row is longer than `length`, or the dtype cannot hold `value`.

    Examples:
        >>> bale.pad([[1, 2, 3], [4]], -100, length=4).tolist()
        [[1, 2, 3, -100], [4, -100, -100, -100]]
    """
    if side not in ("left", "right"):
        raise ValueError(f'side must be "left" or "right", not {side!r}')
    first: Any = next(iter(column), None) if isinstance(column, list | tuple) else column
    while _is_ragged(first):
        first = first.values
    padded = _padded(column, value, side, None if length is None else operator.index(length), axis)
    return array_to_tensor(padded).to(first.device) if first is not None and is_tensor(first) else padded


def _is_ragged(column: Any) -> bool:
    # `Ragged.pad` calls this module, so the class cannot be imported here.
    return hasattr(column, "offsets") and hasattr(column, "shapes")


def _as_array(values: Any) -> Array:
    return tensor_to_array(values) if is_tensor(values) else np.asarray(values)


def _padded(column: Any, value: Any, side: str, length: int | None = None, axis: int | None = None) -> Array:
    if _is_ragged(column):
        values = _padded(column.values, value, side) if _is_ragged(column.values) else _as_array(column.values)
        offsets = _as_array(column.offsets)
        if column.shapes is None:
            return _padded_spans(values[offsets[0] : offsets[-1]], np.diff(offsets), value, side, length, axis)
        shapes = _as_array(column.shapes)
        rows = [values[offsets[row] : offsets[row + 1]].reshape(shape) for row, shape in enumerate(shapes.tolist())]
        return _padded_rows(rows, shapes, values.dtype, value, side, length, axis)
    if not isinstance(column, list | tuple | np.ndarray) and not is_tensor(column):
        raise TypeError(f"pad takes one column: an array, a Ragged or a list, not {type(column).__name__}")
    if isinstance(column, list | tuple) or column.dtype == object:
        rows = [_row_as_array(row, index, value, side) for index, row in enumerate(column)] or [np.empty(0)]
        # An empty list says nothing about the dtype or the other axes.
        typed = [row for row, given in zip(rows, column, strict=False) if row.size or hasattr(given, "dtype")]
        dtype = np.result_type(*{row.dtype for row in typed or [np.asarray(value)]})
        rank = max(row.ndim for row in rows)
        if dtype.kind == "f" and typed and all(row.dtype.kind in "biu" for row in typed):
            raise ValueError("No dtype holds the integers of all rows. Give them one dtype")
        model = next(row for row in rows if row.ndim == rank)
        rows = [row.reshape(0, *model.shape[1:]) if row.shape == (0,) else row for row in rows]
        for index, row in enumerate(rows):
            if row.ndim != rank:
                raise ValueError(f"Row {index} has the shape {row.shape}, but another row has {rank} axes")
        shapes = np.array([row.shape for row in rows])
        return _padded_rows(rows, shapes, dtype, value, side, length, axis)[: len(column)]
    dense = _as_array(column)
    if dense.ndim < 2:
        raise ValueError(f"An array of shape {dense.shape} has no rows to pad. Pass a batch, or one row in a list")
    padded = _blank(len(dense), np.array([dense.shape[1:]]), dense.dtype, value, length, axis)
    padded[:, *_region(dense.shape[1:], padded.shape[1:], side)] = dense
    return padded


def _row_as_array(row: Any, index: int, value: Any, side: str) -> Array:
    try:
        array = _padded(row, value, side) if _is_ragged(row) else _as_array(row)
    except ValueError:  # NumPy refuses lists of lists that differ in length.
        array = _padded(row, value, side)
    if not array.ndim or not is_number_dtype(array.dtype):
        raise TypeError(f"Row {index} must be an array or a list of numbers, not {row!r:.60}")
    return array


def _padded_spans(values: Array, lengths: Int64s, value: Any, side: str, length: int | None, axis: int | None) -> Array:
    """Rows that lie back to back, and differ only on their first axis."""
    shapes = np.tile(np.array(values.shape), (len(lengths) or 1, 1))
    shapes[:, 0] = lengths if len(lengths) else 0
    padded = _blank(len(lengths), shapes, values.dtype, value, length, axis or 0)
    if values.size:
        places = np.arange(padded.shape[1])
        is_real = (places if side == "right" else places[::-1]) < lengths[:, None]
        padded[:, :, *_region(values.shape[1:], padded.shape[2:], side)][is_real] = values
    return padded


def _padded_rows(
    rows: list[Array], shapes: Int64s, dtype: Any, value: Any, side: str, length: int | None, axis: int | None
) -> Array:
    padded = _blank(len(rows), shapes, dtype, value, length, axis)
    for destination, row in zip(padded, rows, strict=True):
        destination[_region(row.shape, destination.shape, side)] = row
    return padded


def _region(shape: tuple[int, ...], whole: tuple[int, ...], side: str) -> tuple[slice, ...]:
    if side == "right":
        return tuple(map(slice, shape))
    return tuple(slice(size - own, size) for own, size in zip(shape, whole, strict=True))


def _blank(count: int, shapes: Int64s, dtype: Any, value: Any, length: int | None, axis: int | None) -> Array:
    """An array of `value` with room for `count` rows of these shapes."""
    shape = shapes.max(axis=0, initial=0).tolist()
    if axis is not None and not -len(shape) <= operator.index(axis) < len(shape):
        raise ValueError(f"axis={axis} does not exist in rows of shape {tuple(shape)}")
    if length is not None:
        axis = _varying_axis(shapes, shape) if axis is None else axis
        if length < shape[axis]:
            cause = f"The longest row has {shape[axis]} values, which is more than length={length}"
            raise ValueError(f"{cause}. pad never truncates, so shorten row {shapes[:, axis].argmax()} first")
        shape[axis] = length
    return np.full((count, *shape), value, _dtype_holding(value, dtype))


def _varying_axis(shapes: Int64s, longest: list[int]) -> int:
    # Mono audio in rows of one length has only one axis that could be meant.
    axes = np.flatnonzero((shapes != longest).any(axis=0)).tolist() or np.flatnonzero(np.array(longest) != 1).tolist()
    if len(axes) == 1 or len(longest) == 1:
        return int(axes[0]) if axes else 0
    raise ValueError(
        f"Rows of shapes up to {tuple(longest)} do not show which axis length= is for. "
        "Pass axis=-1 for channels by samples, or axis=0 for frames by features"
    )


def _dtype_holding(value: Any, dtype: np.dtype[Any]) -> np.dtype[Any]:
    if not is_number_dtype(dtype):
        return dtype
    given = _as_array(value)
    if not is_number_dtype(given.dtype):
        raise TypeError(f"value must be a number that an array can hold, not {value!r}")
    with np.errstate(all="ignore"):
        if dtype.kind not in "biu":
            if (np.isfinite(given.astype(dtype)) == np.isfinite(given)).all():
                return dtype
        else:
            for candidate in (dtype, np.dtype(np.int64)):
                if np.can_cast(dtype, candidate) and given.astype(candidate).tolist() == given.tolist():
                    return candidate
    raise ValueError(f"value={value!r} does not fit the rows, which are {dtype}. Convert them to a type that holds it")
