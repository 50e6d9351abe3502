"""`split`: dividing the records at random, so that no data ends up in two parts."""

import math
import operator
from collections.abc import Hashable, Mapping
from itertools import accumulate, pairwise
from numbers import Integral
from typing import Any

import numpy as np

from bale.aliases import Int64s
from bale.columns.paths import find_at_path
from bale.errors import SchemaError
from bale.io.split_names import STANDARD_SPLITS, standard_split_name
from bale.values.tensors import is_tensor
from bale.views.fields import paths_of
from bale.views.filter import results_of
from bale.views.order import SPLIT, Permutation, key_of
from bale.views.pack import Pack
from bale.views.select import Select
from bale.views.view import Context, View
from bale.views.windows import Windows


def _as_key(value: Any) -> Hashable:
    """A hashable key that is equal for equal values, whether a format gives them as arrays, lists or scalars."""
    if type(value) in (int, bytes):
        return value  # type: ignore[no-any-return]
    if isinstance(value, str):
        return value.encode(errors="surrogatepass")
    if isinstance(value, np.ndarray | np.generic) or is_tensor(value):
        value = value.tolist()
        return _as_key(value)
    if isinstance(value, list | tuple):
        return _as_key(value[0]) if len(value) == 1 else tuple(map(_as_key, value))
    if isinstance(value, dict):
        return frozenset((name, _as_key(item)) for name, item in value.items())
    return math.nan if value != value else value


def _groups(view: View, context: Context, by: Any) -> Int64s:
    """For each record, a number for its key. They count in the order in which keys first appear."""
    paths = () if callable(by) else paths_of(by, "by")
    unseen = set(paths)

    def key_in(record: Any) -> Any:
        found = [list(find_at_path(record, path)) for path in paths]
        unseen.difference_update(path for path, values in zip(paths, found, strict=True) if values)
        return [values or None for values in found]

    keys = results_of(by, context.records(view)) if callable(by) else map(key_in, context.records(view.project(paths)))
    numbers: dict[Hashable, int] = {}
    groups = np.fromiter((numbers.setdefault(_as_key(key), len(numbers)) for key in keys), np.int64)
    if unseen and len(groups):
        raise SchemaError("no record has the field that by= names", field=min(unseen))
    return groups


def split(view: View, context: Context, shares: Mapping[str, float], seed: int, by: Any) -> dict[str, View]:
    if not isinstance(shares, Mapping):
        raise TypeError('split takes the share of each part by its name, as in {"train": 0.9, "test": 0.1}')
    names = sorted(shares, key=lambda name: _share_order(name, shares[name]))
    total, are_whole = (
        sum(shares[name] for name in names),
        all(isinstance(share, Integral) for share in shares.values()),
    )
    if not (total > 0 and min(shares.values()) >= 0 and (are_whole or math.isclose(total, 1, abs_tol=1e-6))):
        raise ValueError(f"The shares must add up to 1, or be whole numbers, and none may be negative: {dict(shares)}")
    count, key = len(view), key_of(operator.index(seed), SPLIT)
    if by is None:
        _refuse_shared_data(view)
        ranks = Permutation(count, key)(np.arange(count))
    else:
        # The groups are lined up in random order, and each goes to the part that contains its middle.
        groups = _groups(view, context, by)
        sizes = np.bincount(groups)
        order, middles = Permutation(len(sizes), key)(np.arange(len(sizes))), np.empty_like(sizes)
        middles[order] = sizes[order].cumsum() - 1 - sizes[order] // 2
        ranks = middles[groups]
    bounds = [0, *(round(count * (reached / total)) for reached in accumulate(shares[name] for name in names))]
    parts = {
        name: np.flatnonzero((low <= ranks) & (ranks < high))
        for name, (low, high) in zip(names, pairwise(bounds), strict=True)
    }
    for name in names:
        if shares[name] and not len(parts[name]):
            cause = f"{count} records" if by is None else f"{len(sizes)} groups of records with equal keys"
            raise ValueError(f"The part {name!r} would be empty, since there are only {cause}. Give it a larger share")
    return {name: Select(view, parts[name]) for name in shares}


def _share_order(name: str, share: float) -> tuple[float, int, str]:
    """Which records a part gets must not depend on the order of the caller's dict."""
    usual = standard_split_name(str(name))
    return -share, STANDARD_SPLITS.index(usual) if usual in STANDARD_SPLITS else len(STANDARD_SPLITS), str(name)


def _refuse_shared_data(view: View) -> None:
    """Raise if two records of the view hold the same data, which a split could put on both sides."""
    used: dict[View, list[Int64s]] = {}

    def trace(view: View, rows: Int64s) -> None:
        used.setdefault(view, []).append(rows)
        if isinstance(view, Windows):
            raise ValueError(
                "Windows of one episode overlap, so splitting them would put test steps into training. "
                "Split the episodes first, and then take the windows of each part"
            )
        for parent, inner, _ in view.inputs(rows):
            # Packed rows that share a document each hold a different piece of it.
            trace(parent, np.unique(inner) if isinstance(view, Pack) else inner)

    trace(view, np.arange(len(view)))
    for parts in used.values():
        numbers = np.sort(np.concatenate(parts))
        if (numbers[1:] == numbers[:-1]).any():
            raise ValueError(
                "This dataset repeats records, so splitting it would put test records into training. "
                "Split its sources first, and then mix or select from each part"
            )
