"""What the backings have in common that read from other views."""

import contextlib
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bale.aliases import Int64s
from bale.formats.base.blocks import Block
from bale.formats.base.format import Format
from bale.formats.base.probe import Probe
from bale.formats.base.shard import Contents, ReadOptions
from bale.io.file import File
from bale.views.backing import Backing, Demand
from bale.views.derived_blocks import in_one_block
from bale.views.pipeline import Pipeline
from bale.views.planning import Pass
from bale.views.view import View

_BLOCK_SIZE, _MOST_IN_BLOCK = 1 << 20, 4096


class Origin(NamedTuple):
    """Positions in a view, each with the place of the record that needs it among those that were asked for."""

    view: View
    positions: Int64s
    places: Int64s


class Derived(Backing):
    # Whether neighbouring records share data, as windows do.
    has_overlapping_records = False
    # Whether several records may each hold a different piece of one input record, as packed rows do.
    cuts_records = False

    def __init__(self, parents: Sequence[View]) -> None:
        self.parents = parents
        self.shards = [shard for parent in parents for shard in parent.backing.shards]
        self.is_remote = any(parent.backing.is_remote for parent in parents)
        self.is_mapped = any(parent.is_mapped for parent in parents)

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def origins(self, numbers: Int64s) -> list[Origin]:
        """Where those records come from."""

    @property
    def is_closed(self) -> bool:
        return any(parent.backing.is_closed for parent in self.parents)

    @property
    def is_sequential(self) -> bool:
        return any(parent.backing.is_sequential for parent in self.parents)

    def count(self, up_to: int | None = None) -> int:
        return len(self) if up_to is None else min(len(self), up_to)

    def check(self, numbers: Int64s) -> None:
        if (last := max(numbers.tolist()) if len(numbers) < 64 else numbers.max()) >= len(self):
            raise IndexError(f"the dataset has no record {last}")

    def demands(self, numbers: Int64s, steps: Int64s) -> Iterator[Demand]:
        for view, positions, places in self.origins(numbers) if self.is_sequential else ():
            yield from view.backing.demands(view.numbers_at(positions), steps[places])

    def blocks(self, start: int = 0, stop: int | None = None) -> Iterator[Block]:
        size = int(min(_BLOCK_SIZE / max(self.record_size, 1), _MOST_IN_BLOCK)) or 1
        firsts = range(start, end := self.count(stop), size)

        def numbers_in(steps: range) -> tuple[Int64s, Int64s]:
            numbers = np.arange(firsts[steps.start], min(firsts[steps[-1]] + size, end))
            return numbers, (numbers - start) // size

        with contextlib.closing(Pass(self, len(firsts), size, numbers_in)) as plan:
            for number in range(len(firsts)):
                if self.is_closed:
                    raise ValueError("the dataset is closed")
                step = plan.step(number) if self.is_sequential else None
                block = in_one_block(*self.fetch(numbers_in(range(number, number + 1))[0], step))
                plan.release(number)
                # A record that names other files is larger than it is stored.
                fitting = max(1, 4 * _BLOCK_SIZE * len(block) // max(block.size, 1))
                yield from (block.take(slice(first, first + fitting)) for first in range(0, len(block), fitting))

    def end_pass(self) -> None:
        for parent in self.parents:
            parent.end_pass()

    def close(self) -> None:
        for parent in self.parents:
            parent.close()


class _Computed(Format):
    """The format of records that are in no file. It has what those of their sources agree on."""

    def __init__(self, traits: dict[str, Any]) -> None:
        vars(self).update(traits)

    def __reduce__(self) -> Any:
        return _Computed, (vars(self),)

    def sniff(self, probe: Probe) -> bool:
        return False

    def open(self, sources: list[File], options: ReadOptions) -> Contents:
        raise TypeError("a view has no files of its own")


def computed_view(backing: Derived, metadata: dict[str, Any], *, keeps_values: bool = False) -> View:
    """For a backing whose blocks give finished records. If it `keeps_values`, they are those of its parents."""
    parents = backing.parents
    if len({parent.pipeline.wants_tensors for parent in parents}) > 1:
        raise ValueError('some of the datasets were opened with arrays="torch", and others were not')
    names = {parent.format.name for parent in parents}
    has_one_number_type = keeps_values and all(
        parent.format.has_one_number_type and not parent.is_mapped for parent in parents
    )
    losses = frozenset().union(*(parent.format.losses for parent in parents))
    format = _Computed({"name": "+".join(sorted(names)), "has_one_number_type": has_one_number_type, "losses": losses})
    options = replace(parents[0].options if parents else ReadOptions(), fields=None, schema=None)
    is_typed = not keeps_values or any(parent.is_typed or parent.is_mapped for parent in parents)
    return View(format, options, backing, Pipeline(format, options, None), metadata, {}, is_typed)
