"""From blocks to the records, columns and batches that the caller asked for. All batches are built here."""

import copy
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, TypeVar

from bale.aliases import MAX_DEPTH, Int64s
from bale.columns.batches import batch_of, with_plain_dicts
from bale.columns.model import Column, Deferred, Objects, Struct
from bale.columns.paths import Selection
from bale.columns.ragged import to_tensors
from bale.columns.sorting import typed
from bale.errors import BaleError
from bale.formats.base.blocks import Block, RecordTransform, columns_of, deferred, in_order, unchanged
from bale.formats.base.format import Format, HoldsTables
from bale.formats.base.shard import ReadOptions
from bale.schema.cast import SchemaCast
from bale.schema.field import UNSET, Schema, fields_of
from bale.views.known_columns import KnownColumns
from bale.views.unseen import UnseenFields
from bale.views.widening import with_common_integers

Built = TypeVar("Built")
Work = Callable[[list[Any]], Iterable[Any]]


class Batch(NamedTuple):
    """`columns` are the public ones, but for those that only other batches have."""

    columns: Any
    size: int
    gaps_are_empty: bool

    def completed(self, known: KnownColumns) -> Any:
        """With the columns that earlier batches had, and those that `fields=` names."""
        if type(self.columns) is dict:
            known.complete(self.columns, self.size, self.gaps_are_empty)
        return self.columns


def _decoded(column: Column) -> Column:
    return column.columns() if type(column) is Deferred else column


def _public_batch(column: Column) -> Batch:
    column = _decoded(column)
    return Batch(batch_of(column), len(column), type(column) is Struct and column.gaps_are_empty)


def _joined_batch(column: Column) -> Batch:
    return _public_batch(with_common_integers(_decoded(column)))


def _chain(steps: Sequence[Callable[[Any], Any]], value: Any) -> Any:
    for step in steps:
        value = step(value)
    return value


def _joined(steps: list[Callable[[Any], Any]]) -> RecordTransform:
    return partial(_chain, steps) if len(steps) > 1 else next(iter(steps), None)


def _applied(function: Callable[[Any], Any], records: Iterable[Any]) -> Iterator[Any]:
    # A generator, since with `map` a StopIteration from the function would pass for the end of the data.
    for record in records:
        yield function(record)


def _required_paths(schema: Schema | None, selection: Selection | None) -> list[str]:
    required = (path for path, field in fields_of(schema or {}) if field.default is UNSET)
    return [path for path in required if selection is None or selection.includes(path)]


class Pipeline:
    """In order: `fields=`, the stored records' schema, `arrays=`, the functions of `map`, and their results' schema.

    `finish` takes one decoded record through the first three.
    """

    # Whether the records come from several sources, whose arrays of integers may differ in width.
    joins_sources = False

    def __init__(self, format: Format, options: ReadOptions, schema: Schema | None, *, selects: bool = False) -> None:
        """It `selects` the fields even if the format does."""
        self._format, self._options, self._float_dtype, self.schema = format, options, format.float_dtype, schema
        self.wants_tensors = options.arrays == "torch"
        selection = options.selection
        self._selection = None if format.selects_fields and not selects else selection
        self._is_table = isinstance(format, HoldsTables)
        self._conformer = self._conformer_of(schema, selection)
        self.unseen = UnseenFields([*(options.fields or ()), *_required_paths(options.schema, selection)])
        steps: list[Callable[[Any], Any]] = [self._selection.of_record] if self._selection else []
        steps += [self._conformer.record] if self._conformer else []
        self.finish = _joined([*steps, to_tensors] if self.wants_tensors else steps)

        self._functions: tuple[Callable[[Any], Any], ...] = ()
        self.is_mapped = False
        self._result_conformer: SchemaCast | None = None
        self._unseen_results = UnseenFields([])

    def _conformer_of(self, schema: Schema | None, selection: Selection | None) -> SchemaCast | None:
        return SchemaCast(schema, selection, self._float_dtype, self._options.max_record_size) if schema else None

    @property
    def is_plain(self) -> bool:
        """Whether it leaves the records as they are, but for `arrays=`."""
        return not (self._selection or self._conformer or self._result_conformer or self.is_mapped)

    def narrowed(self, options: ReadOptions, *, warns: bool) -> "Pipeline":
        """One without functions, for fewer fields."""
        pipeline = Pipeline(self._format, options, self.schema if self._conformer else None, selects=True)
        pipeline.unseen = pipeline.unseen if warns else UnseenFields([])
        return pipeline

    def then(self, function: Callable[[Any], Any] | None, schema: Schema | None) -> "Pipeline":
        """With one more function, whose results follow `schema`."""
        pipeline = copy.copy(self)
        functions = [self._conformed_result if self._result_conformer else None, function]
        pipeline._functions = (*self._functions, *filter(callable, functions))
        pipeline.is_mapped, pipeline.schema = bool(pipeline._functions), schema
        pipeline._result_conformer = self._conformer_of(schema, None)
        pipeline._unseen_results = UnseenFields(_required_paths(schema, None))
        return pipeline

    def _conformed_result(self, record: Any) -> Any:
        assert self._result_conformer
        if self._unseen_results.paths:
            self._unseen_results.see(record)
        # The function may keep what it returned.
        record = self._result_conformer.record(_with_own_dicts(record))
        return to_tensors(record) if self.wants_tensors else record

    def stored_records(self, block: Block) -> Iterator[Any]:
        if not self.unseen.paths:
            return block.records(self.finish)

        def finish(record: Any) -> Any:
            if self.unseen.paths:
                self.unseen.see(record, block.field_paths)
            return self.finish(record) if self.finish else record

        return block.records(finish)

    def results(self, records: Iterable[Any]) -> Iterator[Any]:
        """What the functions return, before its schema applies."""
        for function in self._functions:
            records = _applied(function, records)
        return iter(records)

    def mapped(self, records: Iterable[Any]) -> Iterator[Any]:
        return self.conformed(self.results(records))

    def conformed(self, results: Iterable[Any]) -> Iterator[Any]:
        return _applied(self._conformed_result, results) if self._result_conformer else iter(results)

    def mapped_record(self, record: Any) -> Any:
        record = _chain(self._functions, record)
        return self._conformed_result(record) if self._result_conformer else record

    def gathered(self, blocks: Iterable[Block], order: Int64s | None) -> list[Any]:
        return in_order(list(chain.from_iterable(map(self.stored_records, blocks))), order)

    def stored_columns(self, blocks: Sequence[Block], order: Int64s | None = None) -> Column:
        """Before `arrays=` and the functions. Errors may lack their place, which `explain` finds."""
        column = columns_of(blocks, order) if self._conformer or self._selection else deferred(blocks, order)
        if self.unseen.paths:
            self.unseen.see(column, blocks[0].field_paths)
        column = self._selection.of_column(column) if self._selection else column
        return self._conformer.column(column) if self._conformer else column

    def typed_columns(self, blocks: Sequence[Block]) -> Column:
        try:
            return typed(self.stored_columns(blocks))
        except BaleError as error:
            self.explain(error, blocks)
            raise

    def explain(self, error: BaleError, blocks: Sequence[Block]) -> None:
        """After an error over whole columns, raise that of the first record which fails alone, if there is one."""
        if error.path is None:
            try:
                for block in blocks:
                    deque(block.records(self.finish), maxlen=0)
            except BaleError as placed:
                raise placed from placed.__cause__

    def batch(self, blocks: Sequence[Block], order: Int64s | None = None, work: Work | None = None) -> Batch:
        """`work` takes the place of `results`, for a caller that adds to the functions."""
        return self._built(_joined_batch if self.joins_sources else _public_batch, blocks, order, work)

    def columns(self, blocks: Sequence[Block]) -> Column:
        """Of the finished records, before `arrays=`. Those of a table stay `Deferred`, so that it can be copied."""
        return self._built(unchanged if self._is_table else _decoded, blocks, None, None)

    def decoded_columns(self, blocks: Sequence[Block], order: Int64s | None) -> Column:
        return self._built(_decoded, blocks, order, None)

    def _built(
        self, build: Callable[[Column], Built], blocks: Sequence[Block], order: Int64s | None, work: Work | None
    ) -> Built:
        results = list((work or self.results)(self.gathered(blocks, order))) if work or self.is_mapped else None
        try:
            column = self.stored_columns(blocks, order) if results is None else with_plain_dicts(Objects(results))
            if self._result_conformer:
                column = _decoded(column)
                if self._unseen_results.paths:
                    self._unseen_results.see(column)
                column = self._result_conformer.column(column)
            return build(column)
        except BaleError as error:
            self.explain(error, blocks)
            if self._result_conformer:
                self._explain_results(results or self.gathered(blocks, order), blocks, order)
            raise

    def _explain_results(self, results: list[Any], blocks: Sequence[Block], order: Int64s | None) -> None:
        places = in_order([(block, row) for block in blocks for row in range(len(block))], order)
        for result, (block, row) in zip(results, places, strict=True):
            try:
                self._conformed_result(result)
            except BaleError as error:
                block.locate(error, row)
                raise error from None

    def known_columns(self, state: Any = None) -> KnownColumns:
        return KnownColumns(() if self.is_mapped else self._options.fields or (), state)

    def warn_of_unseen_fields(self) -> None:
        """For the end of a pass over all records."""
        self.unseen.warn()
        self._unseen_results.warn()


def _with_own_dicts(value: Any, depth: int = 0) -> Any:
    if not isinstance(value, dict if depth else Mapping) or depth > MAX_DEPTH:
        return value
    return {name: _with_own_dicts(item, depth + 1) for name, item in value.items()}
