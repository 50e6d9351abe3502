"""Writes the blocks of a Ray Dataset into staged shards, column by column.

Ray types each block by the values that happen to be in it, and a union of datasets may have several lists of classes. A
task cannot know what the other tasks will see, so each writes its blocks with their own types and classes. The driver
then works out the common types and classes, and rewrites only the shards that differ from those.
"""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, groupby
from typing import Any, cast

import pyarrow as pa

from bale.columns.arrow import types
from bale.columns.arrow.declared_schema import DeclaredSchema
from bale.columns.arrow.extensions import iter_nested_fields
from bale.columns.model import Column, Objects, Struct
from bale.columns.typed_columns import to_typed_column
from bale.errors import SchemaError
from bale.formats.base.block import Block, GatheredBlock, StoredBlock
from bale.formats.base.format import HoldsTables
from bale.formats.base.shard import ReadOptions
from bale.formats.base.writer import DECLARED_TYPES, StagedShard
from bale.formats.table.foreign import contents_of
from bale.io.file_objects import ArrowStream
from bale.io.paths import Path
from bale.runtime.extras import require
from bale.schema.classes import Classes, Relabeling, get_class_names, merge_classes
from bale.writer.compaction import copy_staged
from bale.writer.copy import copy_blocks, deferred
from bale.writer.part import PartWriter
from bale.writer.table_part import new_part
from bale.writer.target import Target
from bale.writer.target_casts import TargetCasts

_data = require("ray.data", "ray", "bale.integrations.ray")
_block = require("ray.data.block", "ray", "bale.integrations.ray")
_extensions = require("ray.data.extensions", "ray", "bale.integrations.ray")


@dataclass(frozen=True)
class _Description:
    """The Arrow types, class names and columns of a block, or of the shards written from it."""

    declared: bytes | None
    classes: Classes
    # The names of all columns, including those without a declared type.
    names: list[str]

    @property
    def declaration(self) -> DeclaredSchema:
        return DeclaredSchema.from_bytes(self.declared) if self.declared else DeclaredSchema(pa.schema([]))

    def column_types(self) -> dict[str, Any]:
        """Return each column's type as a table's layout records it, or None for a column without a declared type."""
        declared = {column.name: types.declared_spec(column) for column in self.declaration.schema}
        return dict.fromkeys(self.names) | declared

    def applied_to(self, target: Target) -> Target:
        metadata: dict[str, Any] = {"classes": self.classes} if self.classes else {}
        own = target.options.metadata
        if own is not None and self.classes and target.format.holds_metadata:
            target = replace(target, options=replace(target.options, metadata=metadata | dict(own)))
        return target.inheriting(metadata | ({DECLARED_TYPES: self.declared} if self.declared else {}))


@dataclass(frozen=True)
class _ShardGroup:
    """The shards written from neighbouring blocks that have the same description."""

    description: _Description
    shards: list[StagedShard]


class _RayBlock:
    def __init__(self, block: Any, keeps_classes: bool) -> None:
        self._table = _block.BlockAccessor.for_block(block).to_arrow()
        self._object_names = [column.name for column in self._table.schema if _holds_objects(column)]
        file = ArrowStream(self._table.drop_columns(self._object_names).to_reader(), "<Ray Dataset>")
        self._contents = contents_of(file, ReadOptions(arrays="stored"))
        names = self._table.column_names
        classes = {
            path: class_names
            for path, class_names in get_class_names(self._contents.metadata).items()
            if keeps_classes and (path in names or path.partition("/")[0] in names)
        }
        declared = self._contents.declared_types and self._contents.declared_types()
        self.description = _Description(declared, classes, names)

    def write(self, part: PartWriter) -> None:
        casts = TargetCasts.for_types(self.description.declared, part.target.format)
        column_of = self._with_objects if self._object_names else deferred
        copy_blocks(self._contents.shards[0].scan(), part, lambda block: casts(column_of(block)))

    def _with_objects(self, block: Block) -> Column:
        """Return the block's columns together with Ray's columns of Python objects.

        Ray unpickles those, as it does for any other consumer of the dataset.
        """
        records = cast(Struct, to_typed_column(block.columns()))
        # `copy_blocks` may have merged several neighbouring blocks of the table into one.
        first = cast(StoredBlock, block.blocks[0] if isinstance(block, GatheredBlock) else block)
        rows = self._table.slice(int(first.numbers[0]), len(records))
        fields = records.fields | {name: Objects(rows[name].to_pylist()) for name in self._object_names}
        return Struct(len(rows), {name: fields[name] for name in rows.column_names if name in fields} | fields)


def _holds_objects(column: Any) -> bool:
    return any(isinstance(inner.type, _extensions.ArrowPythonObjectType) for inner in iter_nested_fields(column))


class Sink(_data.Datasink):  # type: ignore[misc,name-defined]
    def __init__(self, folder: Path, target: Target) -> None:
        self._folder, self._target = folder, target
        self._is_table = isinstance(target.format, HoldsTables)
        self._groups: list[_ShardGroup] = []

    def _new_part(self, description: _Description) -> PartWriter:
        # A retried task writes under other names, and only the attempt that returns is committed.
        return new_part(self._folder, description.applied_to(self._target), f"ray{os.urandom(8).hex()}")

    def _group_key(self, block: _RayBlock) -> tuple[Any, ...]:
        return block.description.classes, self._is_table and block.description.column_types()

    def write(self, blocks: Iterable[Any], ctx: Any) -> tuple[int, list[_ShardGroup]]:
        keeps_classes = "classes" not in (self._target.options.metadata or {})
        non_empty = (block for block in blocks if _block.BlockAccessor.for_block(block).num_rows())
        groups: list[_ShardGroup] = []
        count = 0
        for _, alike in groupby((_RayBlock(block, keeps_classes) for block in non_empty), self._group_key):
            first = next(alike)
            part = self._new_part(first.description)
            # The task's number makes the keys that WebDataset gives to records unique.
            part.begin_at(ctx.task_idx, 0, count)
            try:
                for block in chain([first], alike):
                    block.write(part)
                groups.append(_ShardGroup(first.description, part.finish()))
            finally:
                part.abandon()
            count += part.count
        return ctx.task_idx, groups

    def on_write_complete(self, write_result: Any) -> None:
        self._groups = [
            group for _, groups in sorted(write_result.write_returns, key=lambda pair: pair[0]) for group in groups
        ]

    def finish(self) -> tuple[Target, list[StagedShard]]:
        """Return the target and the shards to commit. The driver calls this once all tasks are done."""
        classes, relabelings = merge_classes([group.description.classes for group in self._groups])
        if not self._target.format.holds_metadata:
            if any(relabelings):
                raise SchemaError(
                    "the blocks have different lists of classes, so one label would have several meanings. "
                    "Join the sources with bale.concat before reading them, or write Parquet or a .bale file"
                )
            return self._target, [shard for group in self._groups for shard in group.shards]
        common = _common_description([group.description for group in self._groups], classes)
        common_types = common.column_types()

        def is_final(group: _ShardGroup) -> bool:
            has_types = not self._is_table or group.description.column_types().items() <= common_types.items()
            return has_types and group.description.classes == classes

        shards: list[StagedShard] = []
        for are_final, neighbours in groupby(
            zip(self._groups, relabelings, strict=True), lambda pair: is_final(pair[0])
        ):
            pairs = list(neighbours)
            if are_final:
                shards += [shard for group, _ in pairs for shard in group.shards]
            else:
                shards += self._rewrite(pairs, common)
        return common.applied_to(self._target), shards

    def _rewrite(self, groups: list[tuple[_ShardGroup, Relabeling | None]], common: _Description) -> list[StagedShard]:
        part = self._new_part(common)
        try:
            for group, relabeling in groups:
                for shard in group.shards:
                    copy_staged(shard, self._folder, self._target, part, partial(_relabeled, relabeling))
            return part.finish()
        finally:
            part.abandon()


def _relabeled(relabeling: Relabeling | None, block: Block) -> Column:
    """Decode the block even without a relabeling, since rows that were copied whole would keep their old types."""
    return relabeling.column(block.columns()) if relabeling else block.columns()


def _common_description(descriptions: list[_Description], classes: Classes) -> _Description:
    """Merge the descriptions. If they disagree on a column's type, it gets none, and follows its values."""
    names = list(dict.fromkeys(name for description in descriptions for name in description.names))
    declarations = [description.declaration for description in descriptions]
    if not declarations:
        return _Description(None, classes, names)
    common = DeclaredSchema.from_schemas([declaration.schema for declaration in declarations], None)
    members = {column.name: _struct_members(column) for column in common.schema}
    untyped: set[str] = set()
    dictionaries: dict[str, Any] = {}
    for description, own in zip(descriptions, declarations, strict=True):
        untyped |= set(description.names) - set(own.schema.names)
        for column in (column for column in own.schema if column.name in members):
            # A struct's type cannot say that some records lack a member.
            if not _struct_members(column) <= members[column.name]:
                untyped.add(column.name)
            if column.name in own.dictionaries and column.type == common.schema.field(column.name).type:
                dictionaries.setdefault(column.name, own.dictionaries[column.name])
    common = replace(common, dictionaries=dictionaries).select_and_rename(lambda name: name not in untyped, {})
    return _Description(common.to_bytes() if len(common.schema) else None, classes, names)


def _struct_members(column: Any) -> set[frozenset[str]]:
    return {
        frozenset(inner.type.names) for inner in iter_nested_fields(column) if isinstance(inner.type, pa.StructType)
    }
