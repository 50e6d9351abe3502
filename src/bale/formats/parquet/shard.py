"""Reading one Parquet file. Importing this needs pyarrow."""

import base64
import contextlib
import json
import math
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from bale import _core
from bale.aliases import Int64s
from bale.damage import Damage
from bale.errors import BaleError, CorruptError, FormatError
from bale.formats.parquet.columns import from_arrow, pa, parquet, spec_of_type
from bale.formats.parquet.footer import column_chunks
from bale.formats.parquet.schemas import PLACEHOLDER, REST
from bale.runtime.locks import cached_property
from bale.shards.blocks import Block, ValueBlock, skipping, unchanged
from bale.shards.reading import ReadOptions, Shard
from bale.storage.file_objects import SourceFile
from bale.storage.source import Source


class ParquetShard(Shard):
    def __init__(self, source: Source, options: ReadOptions) -> None:
        super().__init__(source, options)
        self._last_group: tuple[int, Any] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return ParquetShard, (self.source, self.options)

    @property
    def is_sequential(self) -> bool:
        return True

    @property
    def compression(self) -> str | None:
        with self._reporting():
            return next((chunk.codec for chunk in column_chunks(self.source)), None) if self._footer else None
        return None

    @contextlib.contextmanager
    def _reporting(self, record: int | None = None, lost: int | None = None) -> Iterator[None]:
        try:
            yield
        except BaleError as error:
            raise error._at(self.source.name, record) from None
        except (pa.ArrowException, OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            if isinstance(error, MemoryError) or getattr(error, "errno", None):
                raise
            cause = f"the Parquet file is cut off or damaged: {str(error).strip():.200}"
            self.options.damage.report(Damage(self.source.name, None, None, record, cause, lost))

    def _file(self, footer: Any = None) -> Any:
        return parquet.ParquetFile(SourceFile(self.source), metadata=footer, page_checksum_verification=True)

    @cached_property
    def _footer(self) -> Any:
        with self._reporting():
            footer = self._file().metadata
            counts = [footer.row_group(group).num_rows for group in range(footer.num_row_groups)]
            # Some early writers left the total at 0.
            if min(counts, default=0) < 0 or footer.num_rows not in (0, sum(counts)):
                raise ValueError("its counts of rows disagree")
            return footer
        return None

    @cached_property
    def notes(self) -> dict[str, Any]:
        """What bale recorded in the file: its `schema` and its `metadata`."""
        with self._reporting():
            notes = json.loads(((self._footer and self._footer.metadata) or {}).get(b"bale", b"{}"))
            if notes.get("version", 1) not in (1, 2):
                raise FormatError("a newer bale wrote the file. Upgrade bale")
            metadata = (
                _core.loads(base64.b64decode(notes["metadata"]), True, False, False) if "metadata" in notes else {}
            )
            return {"schema": notes.get("layout", {}), "metadata": metadata}
        return {"schema": {}, "metadata": {}}

    @cached_property
    def arrow_schema(self) -> Any:
        with self._reporting():
            return self._footer.schema.to_arrow_schema() if self._footer else pa.schema([])
        return pa.schema([])

    def null_counts(self) -> dict[str, float]:
        """For each leaf column's dotted path. Infinite where the file does not tell."""
        counts: dict[str, float] = {}
        with self._reporting():
            for path, _, count in column_chunks(self.source) if self._footer else ():
                counts[path] = counts.get(path, 0) + (math.inf if count is None else count)
        return counts

    @cached_property
    def _firsts(self) -> Int64s:
        groups = range(self._footer.num_row_groups if self._footer else 0)
        return np.cumsum([0, *(self._footer.row_group(group).num_rows for group in groups)])

    def group_starts(self) -> list[int]:
        return [] if self.options.damage.skips else self._firsts[:-1].tolist()

    def _columns(self, file: Any) -> list[str] | None:
        selection, names = self.options.selection, file.schema_arrow.names
        if selection is None:
            return None
        return [name for name in names if name == REST or selection.touches(name)] or list(names[:1])

    def _block(self, table: Any, rows: Int64s) -> Block:
        records: list[dict[str, Any]] = [{} for _ in rows]
        for name, column in zip(table.column_names, table.columns, strict=True):
            spec, nulls = self.notes["schema"].get(name) or (spec_of_type(column.type), "none")
            if nulls == "absent" and column.null_count == len(column):
                continue
            array = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
            values = from_arrow(array, spec, self.options.arrays == "stored", self.options.allow_pickle)
            is_there = array.is_valid().to_pylist() if nulls == "absent" else [name != PLACEHOLDER] * len(rows)
            for record, value, has_field in zip(records, values, is_there, strict=True):
                if has_field:
                    record[name] = value
            if spec == ["file"]:
                for record, path in zip(records, array.flatten()[1].to_pylist(), strict=True):
                    if path and not isinstance(record[name], dict):
                        record.setdefault(f"{name}_path", path)
        if REST in self.notes["schema"]:
            for record in records:
                record.update(record.pop(REST, ()))
        block = ValueBlock(records, unchanged, self.source.name, rows, table.nbytes)
        block.left_out = self.arrow_schema.names if self.options.fields else []
        return block

    def _stream(self, first_group: int) -> Iterator[Block]:
        for group in range(first_group, len(self._firsts) - 1):
            first, stop = self._firsts[group : group + 2].tolist()
            with self._reporting(first, stop - first):
                file = self._file(self._footer)
                size = max(1, (2 << 20) * (stop - first) // max(self._footer.row_group(group).total_byte_size, 1))
                for batch in file.iter_batches(min(size, 4096), [group], self._columns(file), use_threads=False):
                    first += len(batch)
                    yield self._block(batch, np.arange(first - len(batch), first))
                if first != stop:
                    raise ValueError("a row group has another number of rows than the footer says")

    def blocks(self, start: int = 0) -> Iterator[Block]:
        group = 0 if self.options.damage.skips else int(self._firsts.searchsorted(start, "right")) - 1
        return skipping(self._stream(group), start - int(self._firsts[group]))

    @cached_property
    def _good_rows(self) -> Int64s:
        return np.concatenate([np.empty(0, np.int64), *(block.numbers for block in self._stream(0))])

    def count(self, up_to: int | None = None) -> int:
        return len(self._good_rows) if self.options.damage.skips else int(self._firsts[-1])

    def take(self, rows: Int64s) -> list[Block]:
        rows, blocks = self._good_rows[rows] if self.options.damage.skips else rows, []
        groups = self._firsts.searchsorted(rows, "right") - 1
        for group in np.unique(groups).tolist():
            wanted = rows[groups == group]
            with self._reporting(int(wanted[0])):
                kept = self._last_group
                if kept is None or kept[0] != group:
                    file = self._file(self._footer)
                    kept = group, file.read_row_group(group, self._columns(file), use_threads=False)
                    _keep_only(self, kept)
                blocks.append(self._block(kept[1].take(wanted - self._firsts[group]), wanted))
        if sum(map(len, blocks)) != len(rows):
            raise CorruptError("the Parquet file is damaged", path=self.source.name)
        return blocks

    def close(self) -> None:
        super().close()
        self._last_group = None


_keeper: "weakref.ref[ParquetShard] | None" = None


def _keep_only(shard: ParquetShard, group: tuple[int, Any]) -> None:
    """One row group stays decoded, so that indexing in order is quick and many files take no more memory than one."""
    global _keeper
    if previous := _keeper and _keeper():
        previous._last_group = None
    _keeper, shard._last_group = weakref.ref(shard), group
