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
    """A sequence of records, as returned by `bale.open` and `bale.as_dataset`.

    A dataset supports `len`, indexing, slicing and iteration. Threads may share a dataset, and it can be pickled.
    Slices and methods such as `map` and `select` return views. A view is a dataset that copies no data, and is closed
    together with the dataset that it reads.

    Examples:
        >>> dataset = bale.as_dataset({"label": [3, 1, 2]})
        >>> len(dataset), dataset[0], list(dataset[1:])
        (3, {'label': 3}, [{'label': 1}, {'label': 2}])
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
        """The name of the format that the records are stored in, such as `"parquet"`."""
        return self._view.info.format_name

    @property
    def schema(self) -> Schema | None:
        """The records' schema, with a `Field` at each leaf, or None if no schema was given, stored or inferred."""
        return self._view.info.schema

    @property
    def metadata(self) -> dict[str, Any]:
        """The metadata stored with the dataset. The key `"classes"` maps each label field to its class names."""
        return self._view.info.metadata

    @property
    def damage(self) -> list[Damage]:
        """The damaged regions that `on_damage="skip"` has skipped so far."""
        return self._view.damage

    def __repr__(self) -> str:
        # Grain compares this when it restores a checkpoint, so it holds nothing that changes between runs.
        lists = [files.shards for files in leaves_of(self._view) if files.shards]
        count = sum(map(len, lists))
        more = f" and {count - 1} more" if count > 1 else ""
        more += "" if files_of(without_slice(self._view)[0]) is not None else f", {self._view.describe()}"
        if not lists:
            return f"<bale.Dataset {self._view.describe()}>"
        name = escape_controls(lists[0].name(0))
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
        """Close the dataset's files and delete its temporary copies. Records that were already read stay valid.

        Leaving a `with` block also closes the dataset.

        Examples:
            >>> dataset = bale.open("train.bale")
            >>> record = dataset[0]
            >>> dataset.close()
        """
        engine.close(self._view)

    def __len__(self) -> int:
        self._view.check_open(seeks=True)
        return len(self._view)

    def __bool__(self) -> bool:
        return self._view.pipe is not None or len(self[:1]) > 0

    def map(
        self, function: Callable[[Any], Any], *, batched: bool = False, schema: Mapping[str, Any] | None = None
    ) -> Self:
        """Return a view whose records are `function(record)`.

        The function runs each time a record is read. To compute the results once and store them, use `bale.build`.

        Args:
            function: Takes a record and returns the new record.
            batched: Call `function` with a batch of the records that are read together. It must return a batch with the
                same number of rows.
            schema: The types of the results. With a schema, each column has the same type in every batch.

        Examples:
            >>> dataset = bale.as_dataset({"x": [1, 2, 3]})
            >>> dataset.map(lambda record: {"x": 2 * record["x"]})[2]
            {'x': 6}
            >>> dataset.map(lambda batch: {"x": 2 * batch["x"]}, batched=True).column("x")
            array([2, 4, 6])
        """
        from bale.views.batched_map import BatchedMap

        if not callable(function):
            raise TypeError(f"map needs a function, not {type(function).__name__}")
        mapped = BatchedMap(self._view, function) if batched else Map(self._view, Function(function))
        return type(self)(with_result_schema(mapped, None if schema is None else parse_schema(schema)))

    def select_fields(self, names: str | Iterable[str]) -> Self:
        """Return a view with only the named fields. The other fields are not read, if the format allows that.

        Args:
            names: One field name or several. `"a/b"` is the field `b` inside `a`.

        Examples:
            >>> bale.as_dataset({"text": ["good"], "label": [1]}).select_fields(["text"])[0]
            {'text': 'good'}
        """
        from bale.views.field_edits import select_fields

        return type(self)(select_fields(self._view, paths_of(names, "names")))

    def drop_fields(self, names: str | Iterable[str]) -> Self:
        """Return a view without the named fields. Tables and media folders do not read the dropped fields.

        Args:
            names: One field name or several. `"a/b"` is the field `b` inside `a`.

        Examples:
            >>> bale.as_dataset({"text": ["good"], "label": [1]}).drop_fields(["text"])[0]
            {'label': 1}
        """
        from bale.views.field_edits import drop_fields

        return type(self)(drop_fields(self._view, paths_of(names, "names")))

    def rename_fields(self, names: Mapping[str, str]) -> Self:
        """Return a view in which some fields have new names.

        Args:
            names: Maps old names to new names. A nested field such as `"a/b"` moves to the top level. A new name that
                clashes with another field is an error.

        Examples:
            >>> bale.as_dataset({"y": [1]}).rename_fields({"y": "label"})[0]
            {'label': 1}
        """
        from bale.views.field_edits import rename_fields

        return type(self)(rename_fields(self._view, names))

    def column(self, name: str) -> Any:
        """Read one field of all records.

        Args:
            name: The name of the field. `"a/b"` is the field `b` inside `a`.

        Returns:
            An array, a `Ragged` or a list, as the field would appear in a batch.

        Examples:
            >>> bale.as_dataset([{"label": 1}, {"label": 0}]).column("label")
            array([1, 0])
        """
        from bale.views.field_edits import read_column

        if not isinstance(name, str):
            raise TypeError(f"column takes the name of one field, not {name!r:.80}")
        return read_column(seekable_view_of(self), self._context, name)

    def select(self, indices: Iterable[int]) -> "Dataset":
        """Return a view of the chosen records.

        Args:
            indices: The indices of the records, in the order wanted, or a mask with one bool for each record.

        Examples:
            >>> dataset = bale.as_dataset({"length": [5, 300, 40]})
            >>> dataset.select([2, 0]).column("length")
            array([40,  5])
            >>> len(dataset.select(dataset.column("length") < 100))
            2
        """
        view = seekable_view_of(self)
        return Dataset(Select(view, selected_rows(view, indices)))

    def sort(self, by: "By", *, reverse: bool = False) -> "Dataset":
        """Return a view that is sorted by a key. The keys are read during this call.

        The sort is stable, also in reverse. Records whose key is None, NaN or missing come last.

        Args:
            by: A field name, several field names, or a function that returns a record's key.
            reverse: Sort in descending order.

        Examples:
            >>> bale.as_dataset({"length": [2, 9, 4]}).sort("length", reverse=True).column("length")
            array([9, 4, 2])
        """
        from bale.views.sort import sort

        return Dataset(sort(seekable_view_of(self), self._context, by, bool(reverse)))

    def unique(self, by: "By") -> "Dataset":
        """Return a view of the first record with each key. The keys are read during this call.

        Whole keys are compared, not only their hashes. This takes at most 32 bytes of memory for each record, because
        long keys are kept in a temporary file.

        Args:
            by: A field name, several field names, or a function that returns a record's key.

        Examples:
            >>> bale.as_dataset({"text": ["a", "b", "a"]}).unique("text").column("text")
            ['a', 'b']
        """
        from bale.views.unique import unique

        return Dataset(unique(seekable_view_of(self), self._context, by))

    def group(self, by: "By") -> "Dataset":
        """Return a view with one record for each key, in order of first appearance.

        Each record has the key's fields, or the field `"key"` if `by` is a function. Under `"steps"`, it has a sequence
        for each of the other fields. `windows` accepts records of this shape.

        Args:
            by: A field name, several field names, or a function that returns a record's key.

        Examples:
            >>> steps = bale.as_dataset({"episode": [0, 0, 1], "reward": [0.0, 1.0, 0.5]})
            >>> steps.group("episode")[0]
            {'episode': 0, 'steps': {'reward': array([0., 1.])}}
        """
        from bale.views.group import Group

        return Dataset(with_wanted_arrays(Group(seekable_view_of(self), self._context, by)))

    def filter(
        self, predicate: Callable[[Any], Any], *, fields: Sequence[str] | None = None, batched: bool = False
    ) -> "Dataset":
        """Return a view of the records for which `predicate` is true.

        The predicate runs during this call, once for each record and in order.

        Args:
            predicate: Takes a record and returns whether to keep it.
            fields: Pass only these fields to the predicate, which saves reading the others. The view keeps all fields.
            batched: Call the predicate with batches. It must return one bool for each row.

        Examples:
            >>> dataset = bale.as_dataset({"score": [1, 7, 4]})
            >>> dataset.filter(lambda batch: batch["score"] > 2, batched=True).column("score")
            array([7, 4])
        """
        from bale.views.filter import filtered

        return Dataset(filtered(seekable_view_of(self), self._context, predicate, fields, batched))

    def shuffle(self, seed: int = 0, *, blocks: bool | int | None = None) -> "Dataset":
        """Return a view of the records in random order.

        If random access is cheap, all records are permuted. If it is slow, as with remote or compressed files and
        Parquet, the stored blocks are permuted and the records are shuffled within a window of several blocks.

        Args:
            seed: Determines the order.
            blocks: Overrides the kind of shuffle: the number of blocks in a window, True for eight blocks, or False for
                a full shuffle.

        Examples:
            >>> shuffled = bale.as_dataset({"id": np.arange(5)}).shuffle(seed=1)
            >>> sorted(record["id"] for record in shuffled) == [0, 1, 2, 3, 4]
            True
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
        """Divide the records at random into named parts. Each part keeps the dataset's order.

        Args:
            shares: Maps the name of each part to its share. The shares must add up to 1, or be whole numbers.
            seed: Determines which records go to which part.
            by: A field name, several field names, or a function that returns a record's key. Records with equal keys go
                to the same part.
            stratify: A key in the same form as `by`. Each part gets its share of the records of every class.

        Returns:
            A view for each name in `shares`.

        Examples:
            >>> dataset = bale.as_dataset({"label": np.arange(100) % 2})
            >>> parts = dataset.split({"train": 0.9, "test": 0.1}, stratify="label")
            >>> len(parts["train"]), len(parts["test"])
            (90, 10)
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
        """Return a view that packs documents into rows of `length` tokens. No token is dropped.

        Each row also has `segment_ids`, which number its documents from 1 and are 0 at padding, and `positions`, which
        restart at 0 in each segment. A model needs these to keep the documents apart.

        Args:
            fields: The field that holds the tokens, or several fields of equal length, such as tokens and labels.
            length: The number of tokens in a row.
            method: `"concat"` joins the documents in order and cuts them at the end of each row. `"fit"` cuts only
                documents that are longer than a row, and pads the rows.
            eos: A token to append to each document. With several fields, pass a dict by field name.
            pad: The value that fills the rest of a row, or a dict by field name.

        Examples:
            >>> documents = bale.as_dataset([{"tokens": [5, 6]}, {"tokens": [7, 8, 9]}])
            >>> row = documents.pack("tokens", 8, eos=2)[0]
            >>> row["tokens"].tolist(), row["segment_ids"].tolist()
            ([5, 6, 2, 7, 8, 9, 2, 0], [1, 1, 1, 2, 2, 2, 2, 0])
        """
        from bale.views.pack import Pack

        return Dataset(
            with_wanted_arrays(Pack(seekable_view_of(self), self._context, fields, length, method, eos, pad))
        )

    def windows(
        self, steps: str, offsets: Mapping[str, Iterable[int]], *, stride: int = 1, keep: Sequence[str] = ()
    ) -> "Dataset":
        """Return a view with one record for each step of each episode, which holds a window of nearby steps.

        An offset that falls outside the episode is clamped to its first or last step. For each field `NAME`, the bool
        array `NAME_is_pad` marks those positions.

        Args:
            steps: The field that holds an episode's steps, as a dict of sequences or a list of dicts.
            offsets: Maps fields of the steps to the offsets wanted, relative to the current step.
            stride: Make a window only for every `stride`th step.
            keep: Fields of the episode to copy into each window.

        Examples:
            >>> episodes = bale.as_dataset([{"steps": {"action": np.array([10, 11, 12])}}])
            >>> episodes.windows("steps", {"action": range(3)})[1]
            {'action': array([11, 12, 12]), 'action_is_pad': array([False, False,  True])}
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
        """Read several records into a list. This is faster than indexing, because nearby records are read together.

        Args:
            indices: The indices of the records, in the order wanted.

        Examples:
            >>> bale.as_dataset({"text": ["a", "b", "c"]}).take([2, 0])
            [{'text': 'c'}, {'text': 'a'}]
        """
        self._view.check_open(seeks=True)
        rows = checked_rows(self._view, indices)
        return list(self._context.read(self._view, rows).records()) if len(rows) else []

    __getitems__ = take

    def __iter__(self) -> Iterator[Any]:
        self._view.check_open(seeks=False)
        return engine.records(self._view)

    def batches(self, size: int, *, drop_last: bool = False, format: Literal["arrow"] | None = None) -> Iterator[Any]:
        """Iterate over the records in order, as batches of columns. Several threads decode the batches.

        For shuffling, ranks and checkpoints, use `bale.Loader`.

        Args:
            size: The number of records in a batch.
            drop_last: Leave out the last batch if it has fewer than `size` records.
            format: With `"arrow"`, each batch is a `pyarrow.RecordBatch`.

        Examples:
            >>> list(bale.as_dataset({"x": [1, 2, 3]}).batches(2))
            [{'x': array([1, 2])}, {'x': array([3])}]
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
