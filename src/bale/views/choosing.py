"""Scans that decide which records a view has: `filter` and `split`."""

import math
import operator
from array import array
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from numbers import Integral
from typing import Any

import numpy as np

from bale.aliases import Int64s
from bale.columns.paths import Selection, find
from bale.errors import SchemaError, add_context
from bale.io.split_names import USUAL_SPLITS, usual_name
from bale.values.tensors import is_tensor, tensor_to_array
from bale.views.backing import Backing
from bale.views.derived import Derived
from bale.views.order import SPLIT, Shuffle, key_of
from bale.views.reordering import Selected
from bale.views.view import View


def paths_of(fields: str | Sequence[str], argument: str) -> tuple[str, ...]:
    paths = (fields,) if isinstance(fields, str) else tuple(fields)
    if not all(isinstance(path, str) for path in paths):
        raise TypeError(f"{argument} must be a field's name, or several")
    return paths


def _results(function: Callable[[Any], Any], records: Iterator[Any]) -> Iterator[Any]:
    for position, record in enumerate(records):
        try:
            result = function(record)
        except Exception as error:
            add_context(error, f"record {position}")
            raise
        yield result


def _mask_of(result: Any, size: int) -> Any:
    mask = tensor_to_array(result) if is_tensor(result) else np.asarray(result)
    if mask.dtype != bool or mask.shape != (size,):
        raise TypeError(
            f"a batched predicate must return {size} bools for this batch, not {mask.dtype} of {mask.shape}"
        )
    return mask


def filtered(view: View, predicate: Callable[[Any], Any], fields: Sequence[str] | None, is_batched: bool) -> View:
    if not callable(predicate):
        raise TypeError(f"filter needs a function, not {type(predicate).__name__}")
    selection = None if fields is None else Selection(paths_of(fields, "fields"))
    narrow, kept = view.narrowed(selection.paths) if selection else view, array("q")

    def judge(value: Any) -> Any:
        return predicate(selection.of_record(value) if selection else value)

    if is_batched:
        done = 0
        for batch, size in narrow.batches(None):
            try:
                mask = _mask_of(judge(batch), size)
            except Exception as error:
                add_context(error, f"records {done} to {done + size - 1}")
                raise
            kept.frombytes((np.flatnonzero(mask) + done).tobytes())
            done += size
    else:
        verdicts = _results(lambda record: bool(judge(record)), narrow.records())
        kept.extend(position for position, is_kept in enumerate(verdicts) if is_kept)
    return Selected(view, np.array(kept, np.int64)).view


def _as_key(value: Any) -> Hashable:
    """Equal for equal values, in whichever form a format gives them."""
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


def _groups(view: View, by: Any) -> Int64s:
    """For each record, a number for its key. They count in the order in which keys first appear."""
    paths = () if callable(by) else paths_of(by, "by")
    unseen = set(paths)

    def key_in(record: Any) -> Any:
        found = [list(find(record, path)) for path in paths]
        unseen.difference_update(path for path, values in zip(paths, found, strict=True) if values)
        return [values or None for values in found]

    keys = _results(by, view.records()) if callable(by) else map(key_in, view.narrowed(paths, warns=False).records())
    numbers: dict[Hashable, int] = {}
    groups = np.fromiter((numbers.setdefault(_as_key(key), len(numbers)) for key in keys), np.int64)
    if unseen and len(groups):
        raise SchemaError("no record has the field that by= names", field=min(unseen))
    return groups


def split(view: View, shares: Mapping[str, float], seed: int, by: Any) -> dict[str, View]:
    if not isinstance(shares, Mapping):
        raise TypeError('split takes the share of each part by its name, as in {"train": 0.9, "test": 0.1}')
    names = sorted(shares, key=lambda name: _share_order(name, shares[name]))
    total, are_whole = (
        sum(shares[name] for name in names),
        all(isinstance(share, Integral) for share in shares.values()),
    )
    if not (total > 0 and min(shares.values()) >= 0 and (are_whole or math.isclose(total, 1, abs_tol=1e-6))):
        raise ValueError(f"the shares must add up to 1, or be whole numbers, and none may be negative: {dict(shares)}")
    count, key = len(view), key_of(operator.index(seed), SPLIT)
    if by is None:
        _refuse_shared_data(view)
        ranks = Shuffle(count, key)(np.arange(count))
    else:
        # The groups stand in a row, and each goes to the part in which its middle lies.
        groups = _groups(view, by)
        sizes = np.bincount(groups)
        order, middles = Shuffle(len(sizes), key)(np.arange(len(sizes))), np.empty_like(sizes)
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
    return {name: Selected(view, parts[name]).view for name in shares}


def _share_order(name: str, share: float) -> tuple[float, int, str]:
    """Which records a part gets must not depend on the order of the caller's dict."""
    usual = usual_name(str(name))
    return -share, USUAL_SPLITS.index(usual) if usual in USUAL_SPLITS else len(USUAL_SPLITS), str(name)


def _refuse_shared_data(view: View) -> None:
    """Raise if two records of the view hold the same data, which a split could put on both sides."""
    used: dict[Backing, list[Int64s]] = {}

    def trace(view: View, positions: Int64s) -> None:
        backing, numbers = view.backing, view.numbers_at(positions)
        used.setdefault(backing, []).append(numbers)
        if not isinstance(backing, Derived):
            return
        if backing.has_overlapping_records:
            raise ValueError(
                "Windows of one episode overlap, so splitting them would put test steps into training. "
                "Split the episodes first, and then take the windows of each part"
            )
        for parent, inner, _ in backing.origins(numbers):
            trace(parent, np.unique(inner) if backing.cuts_records else inner)

    trace(view, np.arange(len(view)))
    for parts in used.values():
        numbers = np.sort(np.concatenate(parts))
        if (numbers[1:] == numbers[:-1]).any():
            raise ValueError(
                "This dataset repeats records, so splitting it would put test records into training. "
                "Split its sources first, and then mix or select from each part"
            )
