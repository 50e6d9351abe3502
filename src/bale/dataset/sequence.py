"""`Dataset`."""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal, Self, overload

from bale.damage import Damage
from bale.schema.field import Schema, schema_of
from bale.views.handing_on import arrow_stream, exporter_of
from bale.views.view import View


class Dataset:
    """The records of one or more shards, as a sequence. `bale.open` makes one.

    Threads may share it. It pickles, with any index it has built. Slices and `map` give views that close with it.
    """

    def __init__(self, view: View) -> None:
        self._view, self._shards, self._finish = view, view.shards, view.pipeline.finish
        self._is_plain = view.is_whole and not view.shards.pipe and not view.pipeline.is_mapped

    @property
    def format(self) -> str:
        return self._view.format.name

    @property
    def schema(self) -> Schema | None:
        """The schema that the records follow, with a `Field` at each leaf, if one was given, stored or inferred."""
        return self._view.pipeline.schema

    @property
    def metadata(self) -> dict[str, Any]:
        return self._view.metadata

    @property
    def damage(self) -> list[Damage]:
        """What `on_damage="skip"` has skipped so far."""
        return self._view.damage

    def __repr__(self) -> str:
        # Grain compares this when it restores a checkpoint, so it holds nothing that changes between runs.
        shards = self._shards.shards
        more = f" and {len(shards) - 1} more" if shards[1:] else ""
        return f"<bale.Dataset {self.format} {shards[0].source.name if shards else ''}{more}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Release files and temporary copies. Records that were read stay valid."""
        self._view.close()

    def __len__(self) -> int:
        return len(self._view)

    def __bool__(self) -> bool:
        return self._shards.pipe is not None or len(self[:1]) > 0

    def map(self, function: Callable[[Any], Any], *, schema: Mapping[str, Any] | None = None) -> Self:
        """A view whose records are `function(record)`. It runs on each access, in the caller's thread.

        With a `schema` for the results, their columns keep their types in every batch.
        """
        if not callable(function):
            raise TypeError(f"map needs a function, not {type(function).__name__}")
        return type(self)(self._view.mapped(function, None if schema is None else schema_of(schema)))

    @overload
    def __getitem__(self, index: slice) -> Self: ...
    @overload
    def __getitem__(self, index: int) -> Any: ...
    def __getitem__(self, index: int | slice) -> Any:
        if type(index) is int and index >= 0 and self._is_plain and not self._shards.is_closed:
            return self._shards.record(index, self._finish)
        view = self._view
        view.check_open(seeks=True)
        if isinstance(index, slice):
            return type(self)(view.sliced(index))
        number = operator.index(index)
        if number < 0 or not view.is_whole:
            number = int(view.resolve([number])[0])
        return view.pipeline.mapped_record(self._shards.record(number, self._finish))

    def take(self, indices: Iterable[int]) -> list[Any]:
        """The records at `indices`, in that order. Neighbours are read together."""
        self._view.check_open(seeks=True)
        pipeline = self._view.pipeline
        return list(pipeline.mapped(pipeline.gathered(*self._view.take(indices))))

    __getitems__ = take

    def __iter__(self) -> Iterator[Any]:
        self._view.check_open(seeks=False)
        return self._view.records()

    def batches(self, size: int, *, drop_last: bool = False, format: Literal["arrow"] | None = None) -> Iterator[Any]:
        """The records in order, `size` at a time, as columns. Several threads decode them.

        With `format="arrow"` each batch is a `pyarrow.RecordBatch`.
        """
        self._view.check_open(seeks=False)
        if operator.index(size) < 1:
            raise ValueError(f"a batch holds at least one record, not {size}")
        if format not in (None, "arrow"):
            raise ValueError(f'format must be "arrow" or None, not {format!r}')
        if format:
            return exporter_of(self._view, size, drop_last).batches()  # type: ignore[no-any-return]
        return self._batches(size, drop_last)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """The records as a table, for `pyarrow.table`, pandas, polars and DuckDB."""
        self._view.check_open(seeks=False)
        return arrow_stream(self._view).__arrow_c_stream__(requested_schema)

    def _batches(self, size: int, drop_last: bool) -> Iterator[Any]:
        pipeline = self._view.pipeline
        yield from pipeline.delivered(self._view.built(pipeline.batch, size, drop_last), pipeline.wants_tensors)
        if self._view.is_whole:
            pipeline.warn_of_unseen_fields()


def view_of(dataset: Dataset) -> View:
    return dataset._view
