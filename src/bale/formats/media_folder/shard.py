"""Divides the rows that describe media records into shards."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from bale.aliases import Int64s
from bale.formats.base.block import StoredBlock, ValueBlock, without_damage
from bale.formats.base.shard import ReadOptions, Shard
from bale.formats.media_folder.rows import RowLoader, names_recording
from bale.io.file_objects import MemoryFile
from bale.io.remote import MAX_REQUESTS
from bale.message.json_text import write_line
from bale.runtime.executor import ordered_map

_SHARD_SIZE = 1024
_TYPICAL_FILE_SIZE = 128 << 10


def _map_remote(load: RowLoader, lines: list[bytes]) -> Iterator[Any]:
    return ordered_map(load, lines, MAX_REQUESTS if len(lines) > 1 else 0)


class _Shard(Shard):
    """Consecutive rows, of which the first has the number `first`. The shard's file is those rows, as JSON."""

    lists_files = True

    def __init__(self, name: str, lines: list[bytes], first: int, loader: RowLoader, options: ReadOptions) -> None:
        super().__init__(MemoryFile(b"".join(lines), name), options)
        self._lines, self._first, self._loader = lines, first, loader
        # The rows that are skipped because of damage, or None until they have been checked.
        self._damaged: list[int] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "file": self.file.name}  # The file only repeats the lines.

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, file=MemoryFile(b"".join(state["_lines"]), state["file"]))

    def _block(self, rows: Int64s) -> ValueBlock:
        lines = [self._lines[row] for row in rows.tolist()]
        mapper = _map_remote if self._loader.is_remote else map
        return ValueBlock(
            lines, self._loader, self.file.name, rows + self._first, len(rows) * _TYPICAL_FILE_SIZE, mapper
        )

    def project(self, options: ReadOptions) -> Shard:
        return _Shard(self.file.name, self._lines, self._first, self._loader.project(options), options)

    def _rows(self) -> Int64s:
        """Return the indices of the rows that are not skipped."""
        rows = np.arange(len(self._lines))
        if self._damaged is None:
            blocks = without_damage(self._block(rows), self.options.damage)
            intact = {number - self._first for block in blocks for number in block.numbers.tolist()}
            self._damaged = [row for row in range(len(rows)) if row not in intact]
        return np.delete(rows, self._damaged) if self._damaged else rows

    def scan(self, start: int = 0) -> Iterator[StoredBlock]:
        rows = self._rows()
        # Several blocks are in memory at once, and a recording may have any size.
        step = 1 if any(map(names_recording, self._lines)) else 64 if self._loader.is_remote else 16
        return (self._block(rows[at : at + step]) for at in range(start, len(rows), step))

    def count(self, up_to: int | None = None) -> int:
        return len(self._rows())

    def read(self, rows: Int64s) -> list[StoredBlock]:
        return [self._block(self._rows()[rows])]


def shards_of(name: str, rows: Iterable[Any], loader: RowLoader, options: ReadOptions) -> list[Shard]:
    """Return the shards for `rows`, which are dicts or lines of JSON."""
    if options.raw or options.extra.get("layout") not in (None, "imagenet"):
        raise ValueError('Media files have no raw form, and the only layout is "imagenet"')
    lines = [row if isinstance(row, bytes) else write_line(row) for row in rows]
    return [_Shard(name, lines[at : at + _SHARD_SIZE], at, loader, options) for at in range(0, len(lines), _SHARD_SIZE)]
