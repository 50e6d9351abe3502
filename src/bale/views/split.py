"""`split`: dividing the records at random, so that no data ends up in two parts."""

import math
import operator
from collections.abc import Mapping
from itertools import accumulate, pairwise
from numbers import Integral

import numpy as np

from bale.aliases import Int64s
from bale.io.split_names import STANDARD_SPLITS, standard_split_name
from bale.views.keys import By, group_numbers
from bale.views.order import SPLIT, Permutation, key_of
from bale.views.pack import Pack
from bale.views.select import Select
from bale.views.sort import stable_order
from bale.views.view import Context, View
from bale.views.windows import Windows
from bale.views.zip import Zip


def _stratified_order(strata: Int64s, sizes: Int64s, order: Int64s, key: int) -> Int64s:
    """Reorder shuffled groups so that each stratum is spread evenly, and any stretch gets its share of all of them."""
    by_stratum = order[stable_order(strata[order])]
    own, own_sizes, totals = strata[by_stratum], sizes[by_stratum], np.bincount(strata, sizes)
    before = own_sizes.cumsum() - own_sizes - (totals.cumsum() - totals)[own]
    # Without a random offset for each stratum, all the rare ones would land in the middle.
    offsets = (Permutation(len(totals), key_of(key, SPLIT))(np.arange(len(totals))) + 0.5) / len(totals)
    fractions = (before + offsets[own] * own_sizes) / totals[own]
    return np.asarray(by_stratum[fractions.argsort(kind="stable")])


def split(
    view: View, context: Context, shares: Mapping[str, float], seed: int, by: By | None, stratify: By | None = None
) -> dict[str, View]:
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
    if by is None and stratify is None:
        ranks = Permutation(count, key)(np.arange(count))
    else:
        # The groups are lined up in random order, and each goes to the part that contains its middle.
        groups = np.arange(count) if by is None else group_numbers(view, context, by, allows_gaps=True)
        sizes = np.bincount(groups)
        order, middles = Permutation(len(sizes), key)(np.arange(len(sizes))), np.empty_like(sizes)
        if stratify is not None and count:
            firsts = stable_order(groups)[sizes.cumsum() - sizes]
            strata = group_numbers(view, context, stratify, allows_gaps=True)[firsts]
            order = _stratified_order(strata, sizes, order, key)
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
    used: dict[tuple[View, tuple[int, ...]], list[Int64s]] = {}

    def trace(view: View, rows: Int64s, sides: tuple[int, ...] = ()) -> None:
        """The sides of a zip are counted apart, since they may be different fields of the same records."""
        used.setdefault((view, sides), []).append(rows)
        if isinstance(view, Windows):
            raise ValueError(
                "Windows of one episode overlap, so splitting them would put test steps into training. "
                "Split the episodes first, and then take the windows of each part"
            )
        for side, (parent, inner, _) in enumerate(view.inputs(rows)):
            # Packed rows that share a document each hold a different piece of it.
            own = np.unique(inner) if isinstance(view, Pack) else inner
            trace(parent, own, (*sides, side) if isinstance(view, Zip) else sides)

    trace(view, np.arange(len(view)))
    for parts in used.values():
        numbers = np.sort(np.concatenate(parts))
        if (numbers[1:] == numbers[:-1]).any():
            raise ValueError(
                "This dataset repeats records, so splitting it would put test records into training. "
                "Split its sources first, and then mix or select from each part"
            )
