"""`sort`: one scan of the keys, which are sorted in memory. None and NaN come last in both directions."""

from typing import Any, NamedTuple

import numpy as np

from bale import _core
from bale.aliases import Array, ByteArray, Int64s
from bale.columns.model import Column, Numbers, Strings
from bale.columns.ragged import lengths_to_offsets
from bale.values.tensors import is_tensor
from bale.views.keys import By, as_scalars, scan_keys
from bale.views.select import Select
from bale.views.view import Context, View


class _Joined(NamedTuple):
    data: ByteArray
    offsets: Int64s

    def to_list(self) -> list[bytes]:
        return _core.Spans.over(self.data, self.offsets[:-1], self.offsets[1:]).to_list(is_text=False)


def sort(view: View, context: Context, by: By, reverse: bool) -> View:
    blocks = list(scan_keys(view, context, by, lambda fields: list(map(_sortable, fields)), allows_gaps=True))
    order = np.arange(len(view))
    # Stable sorts from the last field to the first give the order of all of them.
    for number, parts in enumerate(reversed(list(zip(*blocks, strict=True)))):
        ranks = _ranks(parts, reverse)
        order = order[stable_order(ranks[order])] if number else stable_order(ranks)
    return Select(view, order)


def stable_order(ranks: Int64s) -> Int64s:
    """Like a stable `argsort` of small numbers, but with NumPy's much faster vectorized sort."""
    row_bits = len(ranks).bit_length()
    if int(ranks.max(initial=0)).bit_length() + row_bits > 63:
        return ranks.argsort(kind="stable")
    packed = ranks << row_bits
    packed |= np.arange(len(ranks))
    packed.sort()
    packed &= (1 << row_bits) - 1
    return packed


def _sortable(field: Column) -> Any:
    """Numbers and times as an array, strings as a copy of their bytes, and anything else as a list."""
    column = as_scalars(field)
    if type(column) is Numbers and column.values.dtype.kind in "biufmM":
        return column.values
    if type(column) is Strings:
        return _Joined(*column.spans.joined())
    return column.to_list()


def _ranks(parts: tuple[Any, ...], reverse: bool) -> Int64s:
    """Small numbers that are ordered, and equal, as the keys are."""
    if all(isinstance(part, np.ndarray) for part in parts) and len({part.dtype.kind for part in parts}) == 1:
        return _number_ranks(np.concatenate(parts), reverse)
    if all(isinstance(part, _Joined) for part in parts):
        offsets = lengths_to_offsets(np.concatenate([np.diff(part.offsets) for part in parts]))
        ranks = _core.string_ranks(np.concatenate([part.data for part in parts]), offsets)
        return len(ranks) - ranks if reverse else ranks
    values = [value for part in parts for value in (part.to_list() if isinstance(part, _Joined) else part)]
    keys = list(map(_comparable, values))
    try:
        distinct = sorted(set(keys) - {None}, reverse=reverse)
    except TypeError as error:
        raise TypeError(f"The keys cannot be sorted: {error}") from None
    rank_of = {key: rank for rank, key in enumerate([*distinct, None])}
    return np.fromiter(map(rank_of.__getitem__, keys), np.int64, len(keys))


def _number_ranks(keys: Array, reverse: bool) -> Int64s:
    if keys.dtype.kind in "biu" and keys.dtype != np.uint64:
        low, high = int(keys.min()), int(keys.max())
        if (high - low).bit_length() + len(keys).bit_length() <= 63:
            return high - keys.astype(np.int64, copy=False) if reverse else keys.astype(np.int64, copy=False) - low
    is_missing = keys != keys
    present = keys[~is_missing] if is_missing.any() else keys
    order = (present.view(np.int64) if keys.dtype.kind in "mM" else present).argsort()
    ascending, own = present[order], np.zeros(len(present), np.int64)
    own[order[1:]] = np.cumsum(ascending[1:] != ascending[:-1])
    ranks = np.full(len(keys), len(keys))
    ranks[~is_missing] = len(present) - own if reverse else own
    ranks[is_missing] += 1
    return ranks


def _comparable(value: Any) -> Any:
    """A hashable value that Python orders as the columns are ordered, or None for a missing one."""
    if isinstance(value, str):
        return value.encode(errors="surrogatepass")
    if (isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "mM") or is_tensor(value):
        return _comparable(value.tolist())
    if isinstance(value, list | tuple | np.ndarray):
        return tuple(map(_comparable, value))
    return None if value != value else value
