"""Decoded groups of rows, kept for random access."""

import weakref
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from bale.aliases import Int64s
from bale.columns.arrow import types
from bale.formats.table.blocks import Rows, TableSchema
from bale.io.file import File
from bale.io.scratch import Scratch
from bale.runtime.locks import Lock

# For all datasets of the process. The two latest groups stay, whatever their size.
_BUDGET = 256 << 20
_SPILLED_RUN = 32 << 10

_lock = Lock()
# The latest last. A shard that is gone takes its groups along.
_kept: dict[int, tuple["weakref.ref[Group]", int]] = {}


class Group:
    """One that is decoded again after little use goes to a temporary file, in runs that are cheap to read."""

    def __init__(self, count: int) -> None:
        self._count, self._lock = count, Lock()
        # Runs of rows, and where each begins.
        self._decoded: tuple[list[Rows], Int64s] | None = None
        self._spilled: tuple[File, Int64s, Int64s] | None = None
        self._served: int | None = None

    def runs(
        self, rows: Int64s, decode: Callable[[], Iterator[Rows]], heading: TableSchema, scratch: Scratch
    ) -> list[tuple[Rows, int, Int64s]]:
        """The runs that hold `rows`, each with its first row in the group, and which of its own are wanted."""
        with self._lock:
            decoded = self._decoded
            if decoded is None and self._spilled is None:
                if self._served is not None and 2 * self._served < self._count:
                    self._spilled = _spill(decode(), scratch)
                else:
                    runs = list(decode())
                    decoded, self._served = (runs, np.cumsum([0, *(len(run.batch) for run in runs)])), 0
                    self._decoded = decoded if len(rows) < self._count else None
            self._served = (self._served or 0) + len(rows)
            spilled = self._spilled
        if decoded is not None:
            self._touch(decoded[0])
            return [(decoded[0][at], first, wanted) for at, first, wanted in _by_run(rows, decoded[1])]
        assert spilled
        source, offsets, firsts = spilled

        def run_at(at: int) -> Rows:
            return Rows(pa.ipc.open_stream(source.read(*offsets[at : at + 2]).tobytes()).read_next_batch(), heading)

        return [(run_at(at), first, wanted) for at, first, wanted in _by_run(rows, firsts)]

    def _touch(self, runs: list[Rows]) -> None:
        with _lock:
            known = _kept.pop(id(self), None)
            if known and known[0]() is self:
                _kept[id(self)] = known
                return
            if self._decoded:
                _kept[id(self)] = weakref.ref(self), sum(run.size for run in runs)
            used = 0
            for position, (key, (reference, size)) in enumerate(reversed(list(_kept.items()))):
                group = reference()
                used += size if group else 0
                if group is None or (used > _BUDGET and position > 1):
                    del _kept[key]
                    if group:
                        group._decoded = None


def _by_run(rows: Int64s, firsts: Int64s) -> Iterator[tuple[int, int, Int64s]]:
    runs = firsts.searchsorted(rows, "right") - 1
    for at in dict.fromkeys(runs.tolist()):
        start, stop = runs.searchsorted([at, at + 1])
        yield at, int(firsts[at]), rows[start:stop] - firsts[at]


def _without_dictionary(leaf: Any) -> Any:
    return leaf.value_type if isinstance(leaf, pa.DictionaryType) else leaf


def _spill(runs: Iterator[Rows], scratch: Scratch) -> tuple[File, Int64s, Int64s]:
    offsets, firsts = [0], [0]

    def pieces() -> Iterator[tuple[int, Any]]:
        for run in runs:
            batch = types.retyped(run.batch, partial(types.with_leaf_types, change=_without_dictionary))
            head = batch.schema.serialize().to_pybytes()
            step = max(1, max(_SPILLED_RUN, 4 * len(head)) * len(batch) // max(batch.nbytes, 1))
            for start in range(0, len(batch), step):
                part = batch.slice(start, step)
                data = head + part.serialize().to_pybytes()
                yield offsets[-1], data
                offsets.append(offsets[-1] + len(data))
                firsts.append(firsts[-1] + len(part))

    return scratch.temporary_copy("<decoded rows>", pieces()), np.array(offsets), np.array(firsts)
