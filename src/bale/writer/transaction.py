"""The interface between code that produces records and the destination that receives them.

There is an implementation for each kind of destination: a name (`staged`), the end of an existing file (`append`), and
a pipe or file object (`stream`).
"""

from abc import ABC, abstractmethod

from bale.formats.base.writer import StagedShard
from bale.writer.part import PartWriter
from bale.writer.target import Target


class Transaction(ABC):
    """A dataset that is being written. It holds its locks and temporary files until `commit` or `abort`.

    The caller must finish or abandon each part, and must call `abort` if `commit` raises.
    """

    # The destination as the user gave it, for messages.
    name: str
    target: Target

    @abstractmethod
    def part(self) -> PartWriter:
        """Return a writer for the records."""

    @abstractmethod
    def checkpoint(self, part: PartWriter) -> None:
        """Flush `part`, so that its records so far survive both a crash and `abort`."""

    @abstractmethod
    def commit(self, shards: list[StagedShard]) -> None:
        """Publish `shards`, which finished parts have returned, as the dataset."""

    @abstractmethod
    def abort(self) -> None:
        """Undo as much as the destination allows, except for what a checkpoint has promised to keep."""

    def keep_for_repair(self, part: PartWriter) -> bool:
        """Make `abort` spare what `part` has written, without flushing it. Return False if that is not possible."""
        return False
