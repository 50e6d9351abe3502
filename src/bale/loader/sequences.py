"""Any sequence as a view, for the Loader."""

import operator
import os
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from bale.aliases import Int64s
from bale.formats.base.blocks import ValueBlock
from bale.views.backing import Step, Taken
from bale.views.derived import Derived, Origin, computed_view
from bale.views.order import Runs
from bale.views.view import View


class _Indices(Derived):
    """Its records are their own numbers."""

    def __init__(self, count: int) -> None:
        super().__init__([])
        self._count = count

    def __len__(self) -> int:
        return self._count

    def description(self) -> str:
        return "sequence"

    @property
    def record_size(self) -> float:
        return 8

    def runs(self) -> Runs:
        return Runs.of_even_size(self._count, self.record_size)

    def origins(self, numbers: Int64s) -> list[Origin]:
        return []

    def take(self, numbers: Int64s, step: Step | None = None) -> Taken:
        return [ValueBlock(numbers.tolist(), int, "<sequence>", numbers, numbers.nbytes)], np.arange(len(numbers))


def view_of_sequence(sequence: Any) -> View:
    """Looking a record up is a function of the view, so that it runs wherever the transforms do."""
    is_indexed = hasattr(sequence, "__len__") and hasattr(sequence, "__getitem__")
    if not is_indexed or isinstance(sequence, str | bytes | os.PathLike | Mapping):
        raise TypeError(f"a Loader takes what bale.open returns, or another sequence, not {type(sequence).__name__}")
    return computed_view(_Indices(len(sequence)), {}).mapped(partial(operator.getitem, sequence), None)
