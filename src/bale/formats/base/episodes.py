"""The interface of shards that can read single steps of their episodes.

`windows` otherwise reads whole episodes, so it can mix only as many of them as fit in memory.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bale.aliases import Int64s
from bale.columns.model import Column
from bale.columns.paths import require_field
from bale.columns.take import take_rows
from bale.columns.typed_columns import to_typed_column
from bale.formats.base.block import decode, gather
from bale.formats.base.shard import Shard
from bale.runtime.locks import cached_property


class StepShard(Shard):
    """A shard whose records are episodes. `root` is the field that holds the steps, and `names` are paths within it."""

    # A dataset whose records are smaller on average is read in whole episodes. Default shuffles depend on it.
    min_episode_size = 0

    @property
    def may_read_steps(self) -> bool:
        """False if it is clear without reading a record that whole episodes must be read."""
        return True

    @abstractmethod
    def step_counts(self, root: str, names: Sequence[str]) -> Int64s | None:
        """Return the number of steps in each record, or None if these fields cannot be read step by step."""

    @abstractmethod
    def read_steps(self, root: str, name: str, rows: Int64s, steps: Int64s) -> Column:
        """Return a column whose i-th row is the field's value in step `steps[i]` of the record `rows[i]`.

        The pairs are ascending, distinct and in range. The column has the type that the steps of a whole record have.
        """

    def step_counts_at(self, root: str, names: Sequence[str], keep: Sequence[str], rows: Int64s) -> Int64s | None:
        """Like `step_counts` for some ascending rows, of which `read_kept` must also give the fields in `keep`.

        Only these rows are read afterwards. Override this if counting a record's steps takes reading it.
        """
        if any(f"{path}/".startswith(f"{root}/") for path in keep):
            return None
        counts = self.step_counts(root, names)
        return None if counts is None else counts[rows]

    @cached_property
    def _kept_columns(self) -> dict[str, Column]:
        return {}

    def read_kept(self, path: str, rows: Int64s) -> Column:
        """Return a field that lies outside the steps, for ascending and distinct rows.

        This reads the field of all records once, through `project`, and holds it. Override it if that is too much.
        """
        if path not in self._kept_columns:
            block = gather(self.project(replace(self.options, fields=(path,))).read(np.arange(self.count())))
            self._kept_columns[path] = decode(block, lambda episodes: to_typed_column(require_field(episodes, path)))
        return take_rows(self._kept_columns[path], rows)
