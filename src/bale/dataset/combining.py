"""`bale.concat`, `bale.mix` and `bale.zip`."""

import operator
from collections.abc import Iterable
from typing import Any

from bale.dataset.as_dataset import as_dataset, is_columnar
from bale.dataset.dataset import Dataset, seekable_view_of, view_of
from bale.engine.engine import context_for
from bale.views import mix as mixing
from bale.views.concat import Concat
from bale.views.slice import without_slice
from bale.views.view import View
from bale.views.zip import Zip


class Mix(Dataset):
    """The dataset that `bale.mix` returns. It can also report how many records each source has supplied.

    Examples:
        >>> isinstance(bale.mix([["a", "b"], ["c", "d"]], [1, 1]), bale.Mix)
        True
    """

    __module__ = "bale"

    def counts(self, n: int) -> list[int]:
        """Return how many records each source has supplied after the first `n` records of the mix.

        The counts include the mix's own `start`. Pass them as `start=` to a new mix to continue with other weights.

        Args:
            n: The number of records that have been consumed.

        Examples:
            >>> bale.mix([range(100), range(100)], [0.7, 0.3]).counts(10)
            [7, 3]
        """
        view, span = without_slice(view_of(self))
        assert isinstance(view, mixing.Mix)
        if span.step != 1 or not 0 <= operator.index(n) <= len(self):
            raise ValueError(f"n must lie between 0 and {len(self)}, in a mix that was not sliced with a step")
        return view.counts(span.start + int(n))


def _views_of(datasets: Iterable[Any]) -> list[View]:
    if isinstance(datasets, Dataset) or is_columnar(datasets):
        raise TypeError("Expected a list of datasets, not one dataset")
    if not (views := [seekable_view_of(as_dataset(data)) for data in datasets]):
        raise ValueError("There must be at least one dataset")
    return views


def concat(datasets: Iterable[Any]) -> Dataset:
    """Return a view of several datasets, one after another.

    Args:
        datasets: Datasets in any formats, views, or anything that `as_dataset` accepts.

    Examples:
        >>> bale.concat([{"x": [1, 2]}, {"x": [3]}]).column("x")
        array([1, 2, 3])
    """
    return Dataset(Concat(_views_of(datasets)))


def mix(
    datasets: Iterable[Any],
    weights: Iterable[float],
    *,
    length: int | None = None,
    seed: int | None = 0,
    blocks: bool | int | None = None,
    start: Iterable[int] | None = None,
) -> Mix:
    """Return a view that interleaves several datasets in the proportions given by `weights`.

    The proportions hold in every prefix of the mix, not only on average. Each source is shuffled again for each pass
    over it.

    Args:
        datasets: Datasets in any formats, views, or anything that `as_dataset` accepts.
        weights: The relative share of each dataset. A dataset with weight 0 is not used.
        length: The number of records in the mix. Sources repeat as needed. By default, the mix ends before any record
            would repeat.
        seed: Determines the shuffle of each source. With None, the sources keep their order.
        blocks: The kind of shuffle, as in `Dataset.shuffle`.
        start: The `counts` of an earlier mix with the same sources and seed. The new mix continues from there.

    Examples:
        >>> web, code = ["web"] * 100, ["code"] * 100
        >>> mixed = bale.mix([web, code], [0.75, 0.25], length=8)
        >>> list(mixed).count("web")
        6
    """
    counts = None if start is None else list(start)
    return Mix(mixing.Mix(_views_of(datasets), list(weights), length, seed, blocks, counts))


def zip(datasets: Iterable[Any]) -> Dataset:
    """Return a view that joins datasets side by side: each record has the fields of all of them.

    Args:
        datasets: Datasets, views, or anything that `as_dataset` accepts.

    Raises:
        ValueError: The lengths differ, or two datasets have a field of the same name.

    Examples:
        >>> bale.zip([{"text": ["good", "bad"]}, {"label": [1, 0]}])[0]
        {'text': 'good', 'label': 1}
    """
    views = _views_of(datasets)
    return Dataset(Zip(views, context_for(views[0])))
