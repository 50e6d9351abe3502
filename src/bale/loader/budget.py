"""`Budget`, and the scan for the lengths that it limits."""

import math
import operator
from dataclasses import KW_ONLY, dataclass
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from bale.aliases import Array, Int64s
from bale.columns.model import Arrays, Column, Lists, Numbers
from bale.columns.paths import require_field
from bale.columns.typed_columns import typed_parts
from bale.engine.engine import context_for
from bale.errors import SchemaError
from bale.values.audio import Audio
from bale.values.tensors import is_tensor
from bale.views.lengths import scan_lengths
from bale.views.view import View

_ADVICE = "Store each record's length as a number, and give the Budget that field"


@dataclass(frozen=True)
class Budget:
    """A limit on the padded size of a batch, which a `Loader` accepts in place of a batch size.

    Each batch holds records of similar length. The number of records times the longest length is at most `total`.

    Args:
        total: The limit, in the unit of the lengths, such as tokens or seconds. A longer record is an error.
        field: The field that gives a record's length. The length of an array is that of the axis that varies, the
            length of a list or a string is its `len`, and the length of an `Audio` is its duration in seconds. A
            number, such as a stored duration, is itself the length.
        max_records: An additional limit on the number of records in a batch.

    Examples:
        >>> dataset = bale.as_dataset([{"tokens": np.ones(length, int)} for length in range(1, 100)])
        >>> loader = bale.Loader(dataset, bale.Budget(256, "tokens"), shuffle=True)
        >>> all(bale.pad(batch["tokens"]).size <= 256 for batch in loader)
        True
    """

    __module__ = "bale"

    total: float
    field: str
    _: KW_ONLY
    max_records: int | None = None

    def __post_init__(self) -> None:
        total: object = self.total
        if not isinstance(total, Real) or isinstance(total, bool) or not isinstance(self.field, str):
            raise TypeError(f"A Budget takes a number and a field's name, not {total!r} and {self.field!r}")
        if not 0 < self.total < math.inf or (self.max_records is not None and operator.index(self.max_records) < 1):
            raise ValueError("A Budget's total must be positive and finite, and its max_records positive")
        # Equal budgets must look the same in a state, whichever types their numbers were given in.
        object.__setattr__(self, "total", int(self.total) if self.total == int(self.total) else float(self.total))
        object.__setattr__(self, "max_records", self.max_records and int(self.max_records))


class OverBudgetError(SchemaError, ValueError):
    """A record is longer than a whole batch may be. The fault may lie with the data or with the argument."""


def record_lengths(view: View, budget: Budget) -> Array:
    """The length of each record: as the narrowest unsigned integers if all are whole, and otherwise as doubles."""
    path = budget.field
    sizes, types = scan_lengths(view, context_for(view), [path], partial(_measure, path), f"budget {path!r}")
    if (width := _width([shape for shapes in types for shape in shapes], path)) > 1:
        sizes = sizes // width
    if sizes.min(initial=0) < 0:
        lengths: Array = -sizes.view(np.float64)
        np.copyto(lengths, sizes, where=sizes >= 0)
    else:
        lengths = sizes.astype(np.min_scalar_type(sizes.max(initial=0)))
    if lengths.max(initial=0).item() > budget.total:
        rows = np.flatnonzero(lengths > budget.total)
        others = f", like {len(rows) - 1:,} other records of up to {lengths.max()}" if len(rows) > 1 else ""
        cause = f"the length {lengths[rows[0]]} is over the budget of {budget.total}{others}"
        raise OverBudgetError(f"{cause}. Raise the budget, or filter such records out", record=int(rows[0]), field=path)
    return lengths


def _width(shapes: list[list[int | None]], path: str) -> int:
    """How many elements a record has for each unit of its length. Only all blocks together show which axis varies."""
    if len(set(map(len, shapes))) > 1:
        raise SchemaError(f"the records differ in their number of axes. {_ADVICE}", field=path)
    axes = list(map(set, zip(*shapes, strict=True)))
    fixed = [size for sizes in axes if len(sizes) == 1 for size in sizes if size is not None]
    if len(axes) - len(fixed) > 1:
        raise SchemaError(f"the records vary on several axes, so they have no one length. {_ADVICE}", field=path)
    return math.prod(sorted(fixed)[: len(axes) - 1])


def _measure(path: str, records: Column) -> tuple[Int64s, Any]:
    """Each record's number of elements, and the shapes, with None for an axis that varies.

    The scan keeps integers, so a length with a fraction is given as the bits of the negated double.
    """
    sizes, found = np.empty(len(records), np.int64), list[list[int | None]]()
    for rows, part in typed_parts(require_field(records, path)):
        shapes = _shapes(part, path)
        own = shapes[:, 0] if shapes.shape[1] == 1 else shapes.prod(axis=1)
        if not (own >= 0).all() or not (own < 2**53).all():
            wrong = own[~((own >= 0) & (own < 2**53))][0]
            raise SchemaError(f"a length must be a finite number that is not negative, but is {wrong}", field=path)
        if own.dtype.kind == "f":
            own = np.where(own == np.floor(own), own.astype(np.int64), (-own).view(np.int64))
        sizes[slice(None) if rows is None else rows] = own
        if shapes.shape[1] == 1:
            found += [[None]] if own.any() else []
        elif len(filled := shapes[own > 0]):
            found.append([int(axis[0]) if (axis == axis[0]).all() else None for axis in filled.T])
    return sizes, found


def _shapes(column: Column, path: str) -> Array:
    """A row for each record, with its length on each axis."""
    if isinstance(column, Numbers | Arrays):
        values = column.values
        if isinstance(column, Arrays) and column.shape:
            if column.shapes is not None:
                return column.shapes
            shapes = np.tile(np.array([size or 0 for size in column.shape]), (len(column), 1))
            if column.offsets is not None:
                shapes[:, 0] = np.diff(column.offsets)
            return shapes
        if values.dtype.kind in "iuf":
            return values.astype(np.float64 if values.dtype.kind == "f" else values.dtype, copy=False)[:, None]
    if type(column) is Lists:
        return _list_shapes(column, path)
    return np.array([_length_of(value, path) for value in column.to_list()], np.float64)[:, None]


def _list_shapes(column: Lists, path: str) -> Array:
    bounds = column.bounds()
    lengths = np.diff(bounds)
    parts = [part for _, part in typed_parts(column.items)]
    if len(parts) != 1 or not (type(parts[0]) is Lists or (type(parts[0]) is Arrays and parts[0].shape)):
        return lengths[:, None]
    inner = _shapes(parts[0], path)[: bounds[-1]]
    shapes = np.zeros((len(lengths), 1 + inner.shape[1]), np.int64)
    shapes[:, 0] = lengths
    shapes[lengths > 0, 1:] = np.maximum.reduceat(inner, bounds[:-1][lengths > 0])
    return shapes


def _length_of(value: Any, path: str) -> float:
    if isinstance(value, Audio):
        if (duration := value.metadata["duration"]) is None:
            raise SchemaError(f"the audio does not state its duration. {_ADVICE}", field=path)
        return float(duration)
    if isinstance(value, str | bytes | list | tuple):
        return len(value)
    if (isinstance(value, np.ndarray) or is_tensor(value)) and value.ndim == 1:
        return len(value)
    kind = "None" if value is None else f"a value of type {type(value).__name__}"
    raise SchemaError(f"{kind} has no length. A Budget needs a number, an array, a list, text or Audio", field=path)
