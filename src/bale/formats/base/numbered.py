"""Shards whose own index numbers their records."""

from abc import abstractmethod
from collections.abc import Iterator

import numpy as np

from bale.aliases import Int64s
from bale.formats.base.block import StoredBlock, skipping
from bale.formats.base.shard import Shard


class NumberedShard(Shard):
    """When damage is skipped, rows count the good records alone, and it takes a pass to learn which those are."""

    _good: Int64s | None = None

    @abstractmethod
    def _blocks_from(self, number: int) -> Iterator[StoredBlock]:
        """The good records from that one on. It reports damage."""

    @abstractmethod
    def _stated_count(self, up_to: int | None) -> int: ...

    @abstractmethod
    def _take_numbers(self, numbers: Int64s) -> list[StoredBlock]: ...

    def scan(self, start: int = 0) -> Iterator[StoredBlock]:
        return skipping(self._blocks_from(0), start) if self.options.damage.skips else self._blocks_from(start)

    def _good_numbers(self) -> Int64s:
        if self._good is None:
            self._good = np.concatenate([np.empty(0, np.int64), *(block.numbers for block in self._blocks_from(0))])
        return self._good

    def count(self, up_to: int | None = None) -> int:
        return len(self._good_numbers()) if self.options.damage.skips else self._stated_count(up_to)

    def read(self, rows: Int64s) -> list[StoredBlock]:
        return self._take_numbers(self._good_numbers()[rows] if self.options.damage.skips else rows)
