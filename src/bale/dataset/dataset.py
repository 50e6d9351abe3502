"""`Dataset`, the public face of a view. The rarer views are imported when they are used, to keep start-up short."""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self, overload

from bale.damage import Damage
from bale.engine import engine
from bale.engine.export import arrow_stream, exporter_of
from bale.errors import escape_controls
from bale.schema.field import Schema, parse_schema
from bale.views.edit import with_wanted_arrays
from bale.views.fields import paths_of
from bale.views.files import files_of, leaves_of
from bale.views.map import Function, Map, with_result_schema
from bale.views.select import Select, checked_rows, selected_rows
from bale.views.shuffle import Shuffle
from bale.views.slice import limited, sliced, without_slice
from bale.views.view import View

if TYPE_CHECKING:
    from bale.views.keys import By

_SHOWN = 12


class Dataset:
    """The records of one or more shards, as a sequence. `bale.open` makes one.

    Threads may share a dataset, and it can be pickled. Slices, `map`, `select` and the like give views, which copy no
    data and are closed together with it.
    """

    __module__ = "bale"

    def __init__(self, view: View) -> None:
        self._view, self._context = view, engine.context_for(view)
        # Reading one record takes about a microsecond, so it skips the walk over the tree that `check_open` makes.
        files = files_of(without_slice(view)[0])
        self._files = files if files is not None and not files.pipe else None
        self._read_record = view.record_reader(self._context)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._view,)

    @property
    def format(self) -> str:
        return self._view.info.format_name

    @property
    def schema(self) -> Schema | None:
        """The schema that the records follow, with a `Field` at each leaf, if one was given, stored or inferred."""
        return self._view.info.schema

    @property
    def metadata(self) -> dict[str, Any]:
        return self._view.info.metadata

    @property
    def damage(self) -> list[Damage]:
        """What `on_damage="skip"` has skipped so far."""
        return self._view.damage

    def __repr__(self) -> str:
        # Grain compares this when it restores a checkpoint, so it holds nothing that changes between runs.
        lists = [files.shards for files in leaves_of(self._view) if files.shards]
        count = sum(map(len, lists))
        more = f" and {count - 1} more" if count > 1 else ""
        more += "" if files_of(without_slice(self._view)[0]) is not None else f", {self._view.describe()}"
        name = escape_controls(lists[0].name(0)) if lists else ""
        return f"<bale.Dataset {self.format} {name}{more}>"

    def _repr_html_(self) -> str | None:
        """The first records, for a notebook. Showing a pipe would use it up."""
        if self._view.pipe or self._view.is_closed:
            return None
        from bale.display.page import (
            render_page,  # Slow to import.
            wrap_in_iframe,
        )

        records = list(engine.records(limited(self._view, 0, _SHOWN + 1)))
        total = len(self) if self._view.knows_length else None if records[_SHOWN:] else len(records)
        count = f"the first {_SHOWN}" if total is None else f"{min(total, _SHOWN)} of {total:,}"
        return wrap_in_iframe(
            render_page(repr(self).removeprefix("<bale.Dataset ")[:-1], enumerate(records[:_SHOWN]), count)
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Release files and temporary copies. Records that were read stay valid."""
        engine.close(self._view)

    def __len__(self) -> int:
        self._view.check_open(seeks=True)
        return len(self._view)

    def __bool__(self) -> bool:
        return self._view.pipe is not None or len(self[:1]) > 0

    def map(
        self, function: Callable[[Any], Any], *, batched: bool = False, schema: Mapping[str, Any] | None = None
    ) -> Self:
        """A view whose records are `function(record)`. It runs on each access, in the caller's thread.

        If `batched`, the function gets the records that are read together as a batch, and returns a batch of as many.
        With a `schema` for the results, their columns keep their types in every batch.

            doubled = dataset.map(lambda batch: batch | {"x": 2 * batch["x"]}, batched=True)
        """
        from bale.views.batched_map import BatchedMap

        if not callable(function):
            raise TypeError(f"map needs a function, not {type(function).__name__}")
        mapped = BatchedMap(self._view, function) if batched else Map(self._view, Function(function))
        return type(self)(with_result_schema(mapped, None if schema is None else parse_schema(schema)))

    def select_fields(self, names: str | Iterable[str]) -> Self:
        """A view with only these fields, where `"a/b"` is nested. The others are not read, if the format allows that.

        pairs = dataset.select_fields(["text", "label"])
        """
        from bale.views.field_edits import select_fields

        return type(self)(select_fields(self._view, paths_of(names, "names")))

    def drop_fields(self, names: str | Iterable[str]) -> Self:
        """A view without these fields. Tables and media folders do not read them.

        labels = dataset.drop_fields(["image"])
        """
        from bale.views.field_edits import drop_fields

        return type(self)(drop_fields(self._view, paths_of(names, "names")))

    def rename_fields(self, names: Mapping[str, str]) -> Self:
        """A view in which the fields that are keys of `names` have new names. A nested field moves to the top level.

        renamed = dataset.rename_fields({"y": "label"})
        """
        from bale.views.field_edits import rename_fields

        return type(self)(rename_fields(self._view, names))

    def column(self, name: str) -> Any:
        """The field `name` of all records, as in a batch: an array, a `Ragged` or a list.

        counts = np.bincount(dataset.column("label"))
        """
        from bale.views.field_edits import read_column

        if not isinstance(name, str):
            raise TypeError(f"column takes the name of one field, not {name!r:.80}")
        return read_column(seekable_view_of(self), self._context, name)

    def select(self, indices: Iterable[int]) -> "Dataset":
        """A view of the records at `indices`, in that order, or of those for which a mask of bools is true.

        short = dataset.select(dataset.column("length") < 100)
        """
        view = seekable_view_of(self)
        return Dataset(Select(view, selected_rows(view, indices)))

    def sort(self, by: "By", *, reverse: bool = False) -> "Dataset":
        """A view in the order of a field, of several, or of a function's results. It reads the keys now.

        Records with equal keys keep their order, also with `reverse`. Those with None, NaN or no key come last.

            longest_first = dataset.sort("length", reverse=True)
        """
        from bale.views.sort import sort

        return Dataset(sort(seekable_view_of(self), self._context, by, bool(reverse)))

    def unique(self, by: "By") -> "Dataset":
        """A view of the first record with each value of a field, of several, or of a function. It reads the keys now.

        Keys are compared exactly. It takes at most 32 bytes of memory for each record, and keeps long keys on disk.

            distinct = dataset.unique("text")
        """
        from bale.views.unique import unique

        return Dataset(unique(seekable_view_of(self), self._context, by))

    def group(self, by: "By") -> "Dataset":
        """A view with a record for each value of a field, of several, or of a function, in order of first appearance.

        A record has the key's fields, or `"key"` for a function, and under `"steps"` a sequence for each other field.

            episodes = steps.group("episode_id")
        """
        from bale.views.group import Group

        return Dataset(with_wanted_arrays(Group(seekable_view_of(self), self._context, by)))

    def filter(
        self, predicate: Callable[[Any], Any], *, fields: Sequence[str] | None = None, batched: bool = False
    ) -> "Dataset":
        """A view of the records for which `predicate` is true. It is called now, once for each record, in order.

        It sees only the `fields`, if they are given. If `batched`, it gets batches and returns a bool for each row.
        """
        from bale.views.filter import filtered

        return Dataset(filtered(seekable_view_of(self), self._context, predicate, fields, batched))

    def shuffle(self, seed: int = 0, *, blocks: bool | int | None = None) -> "Dataset":
        """A view in random order.

        Where random access is slow, the order mixes a window of stored blocks at a time. `blocks` overrides that: it is
        the number of blocks in a window, True for eight, or False for a full shuffle.
        """
        return Dataset(Shuffle(seekable_view_of(self), seed, blocks))

    def split(
        self,
        shares: Mapping[str, float],
        *,
        seed: int = 0,
        by: "By | None" = None,
        stratify: "By | None" = None,
    ) -> dict[str, "Dataset"]:
        """A view for each name, with that share of the records, chosen at random and kept in order.

        Records with equal values of the fields in `by`, or of that function, go to the same part. With `stratify`,
        which takes the same, each part gets its share of every class.

            parts = dataset.split({"train": 0.9, "test": 0.1}, stratify="label")
        """
        from bale.views.split import split

        parts = split(seekable_view_of(self), self._context, shares, seed, by, stratify)
        return {name: Dataset(view) for name, view in parts.items()}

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
        from bale.views.pack import Pack

        return Dataset(
            with_wanted_arrays(Pack(seekable_view_of(self), self._context, fields, length, method, eos, pad))
        )

    def windows(
        self, steps: str, offsets: Mapping[str, Iterable[int]], *, stride: int = 1, keep: Sequence[str] = ()
    ) -> "Dataset":
        """A view with a record for every `stride`th step of each episode.

        `offsets` maps fields under `steps` to the steps wanted, as in `{"action": range(4)}`. They are clamped to the
        episode, and `NAME_is_pad` tells where. `keep` names fields of the episode to carry along.
        """
        from bale.views.windows import Windows

        return Dataset(with_wanted_arrays(Windows(seekable_view_of(self), self._context, steps, offsets, stride, keep)))

    @overload
    def __getitem__(self, index: slice) -> Self: ...
    @overload
    def __getitem__(self, index: int) -> Any: ...
    def __getitem__(self, index: int | slice) -> Any:
        if type(index) is int and index >= 0 and self._files is not None and not self._files.is_closed:
            return self._read_record(index)
        self._view.check_open(seeks=True)
        if isinstance(index, slice):
            return type(self)(sliced(self._view, index))
        row = operator.index(index)
        if row < 0 and (row := row + len(self._view)) < 0:
            raise IndexError(f"The dataset has no record {index}")
        return self._read_record(row)

    def take(self, indices: Iterable[int]) -> list[Any]:
        """The records at `indices`, in that order. Neighbours are read together."""
        self._view.check_open(seeks=True)
        rows = checked_rows(self._view, indices)
        return list(self._context.read(self._view, rows).records()) if len(rows) else []

    __getitems__ = take

    def __iter__(self) -> Iterator[Any]:
        self._view.check_open(seeks=False)
        return engine.records(self._view)

    def batches(self, size: int, *, drop_last: bool = False, format: Literal["arrow"] | None = None) -> Iterator[Any]:
        """The records in order, `size` at a time, as columns. Several threads decode them.

        With `format="arrow"` each batch is a `pyarrow.RecordBatch`.
        """
        self._view.check_open(seeks=False)
        if operator.index(size) < 1:
            raise ValueError(f"A batch needs at least one record, but size is {size}")
        if format not in (None, "arrow"):
            raise ValueError(f'format must be "arrow" or None, not {format!r}')
        if format:
            return exporter_of(self._view, size, drop_last).batches()  # type: ignore[no-any-return]
        return (batch for batch, _ in engine.batches(self._view, size, drop_last))

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """The records as a table, for `pyarrow.table`, pandas, polars and DuckDB."""
        self._view.check_open(seeks=False)
        return arrow_stream(self._view).__arrow_c_stream__(requested_schema)


def view_of(dataset: Dataset) -> View:
    return dataset._view


def seekable_view_of(dataset: Dataset) -> View:
    if not isinstance(dataset, Dataset):
        raise TypeError(f"Expected a bale.Dataset, not {type(dataset).__name__}")
    dataset._view.check_open(seeks=True)
    return dataset._view
