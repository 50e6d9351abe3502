"""The base class of Parquet and Arrow. This module does not import pyarrow, so that sniffing stays fast."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

from bale.columns.arrow.specs import layouts_match, unify_layouts
from bale.formats.base.format import HoldsTables
from bale.formats.base.shard import Contents, ReadOptions, Shard
from bale.formats.base.writer import Encoder, WriteOptions
from bale.io.file import File


class TableFormat(HoldsTables):
    @abstractmethod
    def shard(self, file: File, options: ReadOptions) -> Any:
        """Return the `TableShard` for `file`."""

    def shard_opener(self, options: ReadOptions, shared_facts: Any = None) -> Callable[[File], Shard]:
        self._refuse_raw(options.raw)
        return partial(self.shard, options=options)

    def open(self, files: list[File], options: ReadOptions) -> Contents:
        from bale.formats.table.shard import declared_types
        from bale.formats.table.stored_schema import stored_schema

        self._refuse_raw(options.raw)
        shards = [self.shard(options.scratch.seekable(file), options) for file in files]
        stored, declared = partial(stored_schema, shards), partial(declared_types, shards)
        return Contents(shards.copy(), shards[0].own_metadata(), stored_schema=stored, declared_types=declared)

    def encoder(self, options: WriteOptions) -> Encoder:
        from bale.formats.table.encoder import ArrowEncoder
        from bale.formats.table.writer import group_limits

        self._refuse_raw(options.raw)
        group_limits(options)  # This validates row_group_size before any work is done.
        return ArrowEncoder(options)

    def _refuse_raw(self, is_raw: bool) -> None:
        if is_raw:
            raise ValueError(f"{self.name.title()} holds columns, so its records have no raw bytes")

    def unify(self, schemas: list[Any]) -> Any:
        return unify_layouts(schemas)

    def are_alike(self, left: Any, right: Any) -> bool:
        return left is right if left is None or right is None else layouts_match(left, right)

    def remark_on(self, schema: Any) -> None:
        from bale.formats.table.writer import warn_of_messages

        warn_of_messages(schema or {})
