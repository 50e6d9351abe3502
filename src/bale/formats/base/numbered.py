"""The base class for shards that store their own index, which gives every record a fixed number."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from bale.aliases import Int64s
from bale.formats.base.block import StoredBlock, skipping
from bale.formats.base.shard import Shard


class NumberedShard(Shard):
    """A shard that can find a record by its number in the file.

    Normally a record's row equals its number. When damage is skipped, rows count only the intact records, so the shard
    is scanned once to map rows to numbers.
    """

    # The numbers of the intact records and their count. They are needed only when damage is skipped.
    _intact: Int64s | None = None
    _intact_count: int | None = None

    def __getstate__(self) -> dict[str, Any]:
        # The numbers take 8 bytes for each record. The count is enough to know the length without a scan.
        return {**self.__dict__, "_intact": None}

    @abstractmethod
    def _blocks_from(self, number: int) -> Iterator[StoredBlock]:
        """Yield the intact records from record `number` on, and report any damage."""

    @abstractmethod
    def _stated_count(self, up_to: int | None) -> int:
        """Return the number of records according to the index. `up_to` is as in `count`."""

    @abstractmethod
    def _take_numbers(self, numbers: Int64s) -> list[StoredBlock]:
        """Read the records with the given ascending numbers."""

    def scan(self, start: int = 0) -> Iterator[StoredBlock]:
        return skipping(self._blocks_from(0), start) if self.options.damage.skips else self._blocks_from(start)

    def _good_numbers(self) -> Int64s:
        """Return the number of each intact record. The first call scans the shard."""
        if self._intact is None:
            numbers = [block.numbers for block in self._blocks_from(0)]
            self._intact = np.concatenate([np.empty(0, np.int64), *numbers])
            self._intact_count = len(self._intact)
        return self._intact

    def count(self, up_to: int | None = None) -> int:
        if not self.options.damage.skips:
            return self._stated_count(up_to)
        return len(self._good_numbers()) if self._intact_count is None else self._intact_count

    def read(self, rows: Int64s) -> list[StoredBlock]:
        return self._take_numbers(self._good_numbers()[rows] if self.options.damage.skips else rows)
