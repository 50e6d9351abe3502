"""A Ray Dataset into staged shards, by columns.

Ray types each block by the values that happen to be in it, and a union of datasets may have several lists of classes.
No task can know what the others will meet. So each writes its blocks with their own types and classes, and the driver
then rewrites only those shards that differ from what all have in common.
"""

import contextlib
import os
import sys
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
from bale.formats.base.block import Block, StoredBlock
from bale.formats.base.format import HoldsTables
from bale.formats.base.shard import ReadOptions
from bale.formats.base.writer import DECLARED_TYPES, StagedShard
from bale.formats.table.foreign import contents_of
from bale.io.file_objects import ArrowStream
from bale.io.paths import Path
from bale.runtime.extras import require
from bale.schema.classes import Classes, Relabeling, get_class_names, merge_classes
from bale.writer.copy import copy_blocks, deferred
from bale.writer.part import PartWriter
from bale.writer.table_part import part_in
from bale.writer.target import Target
from bale.writer.target_casts import TargetCasts

_data = require("ray.data", "ray", "bale.integrations.ray")
_block = require("ray.data.block", "ray", "bale.integrations.ray")
_extensions = require("ray.data.extensions", "ray", "bale.integrations.ray")


@dataclass(frozen=True)
class _Description:
    """What the shards that hold some records say of them."""

    declared: bytes | None
    classes: Classes
    # Of all columns, also those without a declared type.
    names: list[str]

    @property
    def declaration(self) -> DeclaredSchema:
        return DeclaredSchema.from_bytes(self.declared) if self.declared else DeclaredSchema(pa.schema([]))

    def column_types(self) -> dict[str, Any]:
        """In the form that a table's layout compares. None for a column without a declared type."""
        declared = {column.name: types.declared_spec(column) for column in self.declaration.schema}
        return dict.fromkeys(self.names) | declared

    def applied_to(self, target: Target) -> Target:
        metadata: dict[str, Any] = {"classes": self.classes} if self.classes else {}
        own = target.options.metadata
        if own is not None and self.classes and target.format.holds_metadata:
            target = replace(target, options=replace(target.options, metadata=metadata | dict(own)))
        return target.inheriting(metadata | ({DECLARED_TYPES: self.declared} if self.declared else {}))


@dataclass(frozen=True)
class _Run:
    """The shards of neighbouring blocks that have one description."""

    description: _Description
    shards: list[StagedShard]


class _RayBlock:
    def __init__(self, block: Any, keeps_classes: bool) -> None:
        self._table = _block.BlockAccessor.for_block(block).to_arrow()
        self._object_names = [column.name for column in self._table.schema if _holds_objects(column)]
        source = ArrowStream(self._table.drop_columns(self._object_names).to_reader(), "<Ray Dataset>")
        self._contents = contents_of(source, ReadOptions(arrays="stored"))
        names = self._table.column_names
        classes = {
            path: listed
            for path, listed in get_class_names(self._contents.metadata).items()
            if keeps_classes and (path in names or path.partition("/")[0] in names)
        }
        declared = self._contents.declared_types and self._contents.declared_types()
        self.description = _Description(declared, classes, names)

    def write(self, part: PartWriter) -> None:
        adjusted = TargetCasts.for_types(self.description.declared, part.target.format)
        column_of = self._with_objects if self._object_names else deferred
        copy_blocks(self._contents.shards[0].scan(), part, lambda block: adjusted(column_of(block)))

    def _with_objects(self, block: Block) -> Column:
        """Ray unpickles its columns of Python objects, as it does for any other consumer of the dataset."""
        records = cast(Struct, to_typed_column(block.columns()))
        first = cast(StoredBlock, block.take(slice(1)))
        rows = self._table.slice(int(first.numbers[0]), len(records))
        fields = records.fields | {name: Objects(rows[name].to_pylist()) for name in self._object_names}
        return Struct(len(rows), {name: fields[name] for name in rows.column_names if name in fields} | fields)


def _holds_objects(column: Any) -> bool:
    return any(isinstance(inner.type, _extensions.ArrowPythonObjectType) for inner in iter_nested_fields(column))


class Sink(_data.Datasink):  # type: ignore[misc,name-defined]
    def __init__(self, folder: Path, target: Target) -> None:
        self._folder, self._target = folder, target
        self._is_table = isinstance(target.format, HoldsTables)
        self._runs: list[_Run] = []

    def _new_part(self, description: _Description) -> PartWriter:
        # A retried task writes under other names, and only the attempt that returns is committed.
        return part_in(self._folder, description.applied_to(self._target), f"ray{os.urandom(8).hex()}")

    def _key_of(self, block: _RayBlock) -> tuple[Any, ...]:
        return block.description.classes, self._is_table and block.description.column_types()

    def write(self, blocks: Iterable[Any], ctx: Any) -> tuple[int, list[_Run]]:
        keeps_classes = "classes" not in (self._target.options.metadata or {})
        filled = (block for block in blocks if _block.BlockAccessor.for_block(block).num_rows())
        runs: list[_Run] = []
        count = 0
        for _, alike in groupby((_RayBlock(block, keeps_classes) for block in filled), self._key_of):
            first = next(alike)
            part = self._new_part(first.description)
            # The task's number makes the keys that WebDataset gives to records unique.
            part.begin_at(ctx.task_idx, 0, count)
            try:
                for block in chain([first], alike):
                    block.write(part)
                runs.append(_Run(first.description, part.finish()))
            finally:
                part.abandon()
            count += part.count
        return ctx.task_idx, runs

    def on_write_complete(self, write_result: Any) -> None:
        self._runs = [run for _, runs in sorted(write_result.write_returns, key=lambda pair: pair[0]) for run in runs]

    def finish(self) -> tuple[Target, list[StagedShard]]:
        """On the driver, once all tasks are done: what to commit."""
        classes, relabelings = merge_classes([run.description.classes for run in self._runs])
        if not self._target.format.holds_metadata:
            if any(relabelings):
                raise SchemaError(
                    "the blocks have different lists of classes, so one label would have several meanings. "
                    "Join the sources with bale.concat before reading them, or write Parquet or a .bale file"
                )
            return self._target, [shard for run in self._runs for shard in run.shards]
        common = _common_description([run.description for run in self._runs], classes)
        common_types = common.column_types()

        def is_final(run: _Run) -> bool:
            has_types = not self._is_table or run.description.column_types().items() <= common_types.items()
            return has_types and run.description.classes == classes

        shards: list[StagedShard] = []
        for are_final, group in groupby(zip(self._runs, relabelings, strict=True), lambda pair: is_final(pair[0])):
            pairs = list(group)
            if are_final:
                shards += [shard for run, _ in pairs for shard in run.shards]
            else:
                shards += self._rewritten(pairs, common)
        return common.applied_to(self._target), shards

    def _rewritten(self, runs: list[tuple[_Run, Relabeling | None]], common: _Description) -> list[StagedShard]:
        target, part = self._target, self._new_part(common)
        options = ReadOptions(
            arrays="stored", allow_pickle=target.options.allow_pickle, max_record_size=sys.maxsize // 8
        )
        try:
            for run, relabeling in runs:
                for shard in run.shards:
                    with contextlib.closing((self._folder / shard.name).open()) as source:
                        staged = target.format.open_staged(source, shard, target.options, options)
                        copy_blocks(staged.scan(), part, partial(_relabeled, relabeling))
            return part.finish()
        finally:
            part.abandon()


def _relabeled(relabeling: Relabeling | None, block: Block) -> Column:
    """Always decoded, since a table's rows that are copied whole would keep the types that they have."""
    return relabeling.column(block.columns()) if relabeling else block.columns()


def _common_description(descriptions: list[_Description], classes: Classes) -> _Description:
    """A column on whose type the blocks cannot agree has none, and so follows its values."""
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
