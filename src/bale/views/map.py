"""`map`: the user's function on each record."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from bale.aliases import Int64s
from bale.columns.batches import mappings_to_dicts
from bale.columns.model import Column, Objects
from bale.errors import BaleError, add_context
from bale.formats.base.block import Block, gather
from bale.formats.base.scan_task import ScanTask
from bale.schema.field import Schema
from bale.views.cast import cast, required_paths
from bale.views.declared_types import only_time_zones
from bale.views.fields import expecting
from bale.views.view import Context, Input, RowwiseView, View


class Function(NamedTuple):
    """A function of the user's. One that `takes_rng` is called as `call(record, rng)`.

    One that `is_batched` gets a whole batch in place of a record.
    """

    call: Callable[..., Any]
    takes_rng: bool = False
    is_batched: bool = False


class Map(RowwiseView):
    def __init__(self, parent: View, function: Function) -> None:
        info = parent.info
        info = replace(
            info,
            metadata=copy.deepcopy(info.metadata),
            # A function may return values of any type, but a time is still in the zone that it was read in.
            declared_types=info.declared_types and partial(only_time_zones, info.declared_types),
            schema=None,
            fields=None,
            token_dtypes={},
            is_typed=True,
            has_one_number_type=False,
            is_unchanged=False,
            is_mapped=True,
        )
        # Functions in a row are run together, so that a record goes to a worker process only once.
        earlier = parent.functions if type(parent) is Map and not function.is_batched else ()
        self.functions: tuple[Function, ...] = (*earlier, function)
        super().__init__(parent.parents if earlier else [parent], info)

    def _mapped(self, context: Context, block: Block, rows: Int64s, places: Int64s) -> Block:
        return MappedBlock(self, context, block, rows, places)

    def results(self, records: Iterable[Any], rows: Int64s, generators: Iterator[Any] | None = None) -> Iterator[Any]:
        return apply_functions(self.functions, records, rows, generators)

    def read(self, rows: Int64s, context: Context) -> Block:
        source = Input(self.parents[0], rows)
        block = context.for_input(source, is_beneath_map=True).read(source.view, rows)
        return self._mapped(context, block, rows, np.arange(len(rows)))

    def scan(self, context: Context, start: int = 0, stop: int | None = None) -> Iterator[ScanTask]:
        def wrap(block: Block) -> Block:
            nonlocal start
            rows, start = np.arange(start, start + len(block)), start + len(block)
            return self._mapped(context, block, rows, rows)

        return (task.then(wrap) for task in self.parents[0].scan(context, start, stop))

    def record_reader(self, context: Context) -> Callable[[int], Any]:
        read_parent, functions = self.parents[0].record_reader(context), [own.call for own in self.functions]

        def read_record(row: int) -> Any:
            record = read_parent(row)
            try:
                for function in functions:
                    record = function(record)
            except Exception as error:
                add_context(error, f"record {row}")
                raise
            return record

        return read_record


def apply_functions(
    functions: Sequence[Function], records: Iterable[Any], rows: Int64s, generators: Iterator[Any] | None
) -> Iterator[Any]:
    """`rows` name the records in errors. The next of the `generators` is drawn just before each record's turn."""
    for row, record in zip(rows.tolist(), records, strict=True):
        rng = next(generators) if generators else None
        try:
            for call, takes_rng, _ in functions:
                record = call(record, rng) if takes_rng else call(record)
        except Exception as error:
            if not functions[0].is_batched:
                add_context(error, f"record {row}")
            raise
        yield record


class MappedBlock(Block):
    """The functions run each time that the block is decoded. `places` are those of its rows in the request."""

    def __init__(self, view: Map, context: Context, block: Block, rows: Int64s, places: Int64s) -> None:
        self._view, self._context, self._block, self._rows, self._places = view, context, block, rows, places

    def __len__(self) -> int:
        return len(self._block)

    @property
    def size(self) -> int:
        return self._block.size

    def take(self, rows: slice | Int64s) -> Block:
        return type(self)(self._view, self._context, self._block.take(rows), self._rows[rows], self._places[rows])

    def records(self) -> Iterator[Any]:
        return iter(self._context.apply(self._view, self._block.records(), self._rows, self._places))

    def locate(self, error: BaleError, row: int) -> None:
        self._block.locate(error, row)

    def can_join(self, other: Block) -> bool:
        return isinstance(other, MappedBlock) and other._view is self._view and other._context is self._context

    def joined_columns(self, blocks: Sequence[Self], order: Int64s | None) -> Column:
        picked = slice(None) if order is None else order
        rows, places = np.concatenate([(block._rows, block._places) for block in blocks], axis=1)[:, picked]
        records = gather([block._block for block in blocks], order).records()
        return mappings_to_dicts(Objects(list(self._context.apply(self._view, records, rows, places))))

    def deferred(self) -> Column:
        return self.columns()

    def shared(self) -> Block:
        return type(self)(self._view, self._context, self._block.shared(), self._rows, self._places)

    def field_paths(self) -> Iterator[str]:
        return iter(())  # Finding them would run the functions again.


def with_result_schema(view: View, schema: Schema | None) -> View:
    return view if schema is None else cast(expecting(view, required_paths(schema)), schema)
