"""`Dataset`. Its methods import the views that they make, so that programs which only read start sooner."""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, Self, overload

from bale.damage import Damage
from bale.errors import escape_controls
from bale.schema.field import Schema, schema_of
from bale.views.handing_on import arrow_stream, exporter_of
from bale.views.shard_list import ShardList
from bale.views.view import View

_SHOWN = 12


class Dataset:
    """The records of one or more shards, as a sequence. `bale.open` makes one.

    Threads may share it. It pickles, with any index it has built. Slices, `map`, `select` and the like give views,
    which copy no data and close with it.
    """

    __module__ = "bale"

    def __init__(self, view: View) -> None:
        self._view, self._backing, self._finish = view, view.backing, view.pipeline.finish
        self._is_plain = view.is_whole and not view.backing.pipe and not view.pipeline.is_mapped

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
        shards = self._backing.shards
        more = f" and {len(shards) - 1} more" if shards[1:] else ""
        more += "" if isinstance(self._backing, ShardList) else f", {self._view.description()}"
        name = escape_controls(shards[0].file.name) if shards else ""
        return f"<bale.Dataset {self.format} {name}{more}>"

    def _repr_html_(self) -> str | None:
        """The first records, for a notebook. Showing a pipe would use it up."""
        if self._backing.pipe or self._backing.is_closed:
            return None
        from bale.display.page import framed, page_of  # Slow to import.

        records = list(self._view.limited(0, _SHOWN + 1).records())
        total = len(self) if self._view.knows_length else None if records[_SHOWN:] else len(records)
        count = f"the first {_SHOWN}" if total is None else f"{min(total, _SHOWN)} of {total:,}"
        return framed(page_of(repr(self).removeprefix("<bale.Dataset ")[:-1], enumerate(records[:_SHOWN]), count))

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
        return self._backing.pipe is not None or len(self[:1]) > 0

    def map(self, function: Callable[[Any], Any], *, schema: Mapping[str, Any] | None = None) -> Self:
        """A view whose records are `function(record)`. It runs on each access, in the caller's thread.

        With a `schema` for the results, their columns keep their types in every batch.
        """
        if not callable(function):
            raise TypeError(f"map needs a function, not {type(function).__name__}")
        return type(self)(self._view.mapped(function, None if schema is None else schema_of(schema)))

    def select(self, indices: Iterable[int]) -> "Dataset":
        """A view of the records at `indices`, in that order."""
        from bale.views.reordering import selected

        return Dataset(selected(seekable_view_of(self), indices))

    def filter(
        self, predicate: Callable[[Any], Any], *, fields: Sequence[str] | None = None, batched: bool = False
    ) -> "Dataset":
        """A view of the records for which `predicate` is true. It is asked now, once for each, in order.

        It sees only the `fields`, if they are given. If `batched`, it gets batches and returns a bool for each row.
        """
        from bale.views.choosing import filtered

        return Dataset(filtered(seekable_view_of(self), predicate, fields, batched))

    def shuffle(self, seed: int = 0, *, blocks: bool | None = None) -> "Dataset":
        """A view in random order. `blocks` keeps runs of records near one another, and is chosen as the Loader does."""
        from bale.views.reordering import Shuffled

        return Dataset(Shuffled(seekable_view_of(self), seed, blocks).view)

    def split(
        self,
        shares: Mapping[str, float],
        *,
        seed: int = 0,
        by: str | Sequence[str] | Callable[[Any], Any] | None = None,
    ) -> dict[str, "Dataset"]:
        """A view for each name, with that share of the records, chosen at random and kept in order.

        Records with equal values of the fields in `by`, or of that function, go to the same part.
        """
        from bale.views.choosing import split

        return {name: Dataset(view) for name, view in split(seekable_view_of(self), shares, seed, by).items()}

    def pack(
        self,
        fields: str | Sequence[str],
        length: int,
        *,
        method: Literal["concat", "fit"] = "concat",
        eos: Any = None,
        pad: Any = 0,
    ) -> "Dataset":
        """A view whose records are rows of `length` tokens, with `segment_ids` and `positions`.

        "concat" joins the documents in order. "fit" cuts only those that are longer than a row. `eos` ends each
        document and `pad` fills rows; both may be dicts by field.
        """
        from bale.views.derived import computed_view
        from bale.views.packing import Packed

        return Dataset(computed_view(Packed(seekable_view_of(self), fields, length, method, eos, pad), {}))

    def windows(
        self, steps: str, offsets: Mapping[str, Iterable[int]], *, stride: int = 1, keep: Sequence[str] = ()
    ) -> "Dataset":
        """A view with a record for every `stride`th step of each episode.

        `offsets` maps fields under `steps` to the steps wanted, as in `{"action": range(4)}`. They are clamped to the
        episode, and `NAME_is_pad` tells where. `keep` names fields of the episode to carry along.
        """
        from bale.views.derived import computed_view
        from bale.views.windowing import Windowed

        backing = Windowed(seekable_view_of(self), steps, offsets, stride, keep)
        return Dataset(computed_view(backing, backing.metadata))

    @overload
    def __getitem__(self, index: slice) -> Self: ...
    @overload
    def __getitem__(self, index: int) -> Any: ...
    def __getitem__(self, index: int | slice) -> Any:
        if type(index) is int and index >= 0 and self._is_plain and not self._backing.is_closed:
            return self._backing.record(index, self._finish)
        view = self._view
        view.check_open(seeks=True)
        if isinstance(index, slice):
            return type(self)(view.sliced(index))
        number = operator.index(index)
        if number < 0 or not view.is_whole:
            number = int(view.numbers_at(view.positions_of([number]))[0])
        return view.pipeline.mapped_record(self._backing.record(number, self._finish))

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
        return (batch for batch, _ in self._view.batches(size, drop_last))

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """The records as a table, for `pyarrow.table`, pandas, polars and DuckDB."""
        self._view.check_open(seeks=False)
        return arrow_stream(self._view).__arrow_c_stream__(requested_schema)


def view_of(dataset: Dataset) -> View:
    return dataset._view


def seekable_view_of(dataset: Dataset) -> View:
    if not isinstance(dataset, Dataset):
        raise TypeError(f"expected what bale.open returns, not {type(dataset).__name__}")
    dataset._view.check_open(seeks=True)
    return dataset._view
