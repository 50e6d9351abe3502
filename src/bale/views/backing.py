"""What a view reads its records from: a list of shards, or other views."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from bale.aliases import Int64s
from bale.damage import Damage
from bale.formats.base.blocks import Block, RecordTransform, ScanTask
from bale.formats.base.shard import ReadOptions, Shard
from bale.io.file_objects import Pipe
from bale.views.order import Runs

# Blocks, and where among their records each of those is that were asked for.
Taken = tuple[list[Block], Int64s]


class Step(Protocol):
    """One step of a pass that has planned its reads."""

    def serve(self, backing: "Backing", numbers: Int64s) -> Taken | None:
        """None if the plan does not have them."""


class Demand(NamedTuple):
    """Records that are cheap only in runs, each with the step that needs it."""

    backing: "Backing"
    numbers: Int64s
    steps: Int64s


class Backing(ABC):
    """Numbered records, undecoded. Threads share it, and it pickles."""

    # All that it reads from.
    shards: list[Shard]
    pipe: Pipe | None = None
    is_remote = False
    # Whether decoding its blocks calls the caller's functions.
    is_mapped = False
    # Whether it may lack records that its shards have.
    is_subset = False
    # The dtype of each packed field.
    token_dtypes: Mapping[str, np.dtype[Any]] = {}

    @property
    @abstractmethod
    def is_closed(self) -> bool: ...

    @property
    @abstractmethod
    def is_sequential(self) -> bool:
        """Whether its records are cheap only in runs."""

    @property
    @abstractmethod
    def record_size(self) -> float:
        """About how many stored bytes a record stands for."""

    @property
    def known_size(self) -> int | None:
        """The bytes that a pass reads, if that is known."""
        return None

    @property
    def damage(self) -> list[Damage]:
        logs = {id(shard.options.damage): shard.options.damage.found for shard in self.shards}
        return [item for found in logs.values() for item in found]

    @abstractmethod
    def description(self) -> str:
        """All that decides which record has which number, besides the data. Saved states hold it."""

    @abstractmethod
    def count(self, up_to: int | None = None) -> int:
        """How many records there are, or `up_to` if that is less."""

    @abstractmethod
    def runs(self) -> Runs: ...

    @abstractmethod
    def take(self, numbers: Int64s, step: Step | None = None) -> Taken:
        """There is at least one number. Raises `IndexError`."""

    def fetch(self, numbers: Int64s, step: Step | None) -> Taken:
        """Like `take`, but from the plan if it has them."""
        return (step and step.serve(self, numbers)) or self.take(numbers, step)

    def demands(self, numbers: Int64s, steps: Int64s) -> Iterator[Demand]:
        """What a pass that takes these records in these steps should plan to read."""
        if self.is_sequential:
            yield Demand(self, numbers, steps)

    def record(self, number: int, finish: RecordTransform) -> Any:
        [block], _ = self.take(np.array([min(number, 2**62)]))
        [record] = block.records(finish)
        return record

    @abstractmethod
    def blocks(self, start: int = 0, stop: int | None = None) -> Iterator[Block]:
        """The records from `start` to `stop`, in order and in bounded memory."""

    def scan_tasks(self) -> Iterator[ScanTask]:
        return map(ScanTask, self.blocks())

    def narrowed(self, options: ReadOptions) -> "Backing":
        """See `Shard.narrowed`."""
        return self

    def end_pass(self) -> None:  # noqa: B027
        """All records have been read."""

    @abstractmethod
    def close(self) -> None: ...
