"""The interface of shards that can read single steps of their episodes.

`windows` otherwise reads whole episodes, so it can mix only as many of them as fit in memory.
"""

from abc import abstractmethod
from collections.abc import Sequence

from bale.aliases import Int64s
from bale.columns.model import Column
from bale.formats.base.shard import Shard


class StepShard(Shard):
    """A shard whose records are episodes. `root` is the field that holds the steps, and `names` are paths within it."""

    @abstractmethod
    def step_counts(self, root: str, names: Sequence[str]) -> Int64s | None:
        """Return the number of steps in each record, or None if these fields cannot be read step by step."""

    @abstractmethod
    def read_steps(self, root: str, name: str, rows: Int64s, steps: Int64s) -> Column:
        """Return a column whose i-th row is the field's value in step `steps[i]` of the record `rows[i]`.

        The pairs are ascending, distinct and in range. The column has the type that the steps of a whole record have.
        """
