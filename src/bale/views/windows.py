"""`windows`: a record for each step of each episode, with the steps around it.

Where the shards can read single steps, only the steps in the requested windows are read, so any order is cheap.
Otherwise whole episodes are decoded, and the engine keeps them for all of their windows.
"""

import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from bale.aliases import Array, Int64s
from bale.columns.model import Arrays, Column, Lists, Nones, Numbers, Objects, Strings, Struct, Union
from bale.columns.paths import is_dict_column, require_field
from bale.columns.ragged import lengths_to_offsets
from bale.columns.shapes import with_offsets
from bale.columns.take import item_indices, take_rows
from bale.columns.typed_columns import to_typed_column, typed_parts
from bale.errors import CorruptError, SchemaError
from bale.formats.base.block import Block, decode
from bale.values.tensors import is_tensor
from bale.views.computed import ComputedBlock
from bale.views.fields import paths_of
from bale.views.info import computed_info
from bale.views.lengths import scan_lengths
from bale.views.order import Blocks
from bale.views.steps import StepReader, step_reader
from bale.views.view import Context, Input, SizedView, View

# The values of one field in all steps of some episodes, and where each episode begins.
_Steps = tuple[Column, Int64s]
# About how many bytes a Python object in a column takes, such as a reference to a video frame.
_OBJECT_SIZE = 256


def _steps_in(sequences: Column, path: str) -> _Steps:
    found = sequences if type(sequences) is Union else to_typed_column(sequences)
    if type(found) is Union and not found.has_gaps:
        # Episodes from different sources keep their own types.
        parts = [(rows, _steps_in(part, path)) for rows, part in typed_parts(found) if rows is not None]
        lengths = np.zeros(len(found), np.int64)
        for rows, (_, own) in parts:
            lengths[rows] = np.diff(own)
        bounds = lengths_to_offsets(lengths)
        return Union(int(bounds[-1]), [(item_indices(bounds, rows)[0], items) for rows, (items, _) in parts]), bounds
    if type(found) is Lists:
        return to_typed_column(found.items), found.bounds()
    if type(found) is Arrays and found.shapes is None and found.shape:
        joined = with_offsets(found)
        assert joined.offsets is not None
        return Arrays(joined.values, is_tensor=found.is_tensor), joined.offsets
    if is_dict_column(found) and found.fields:
        inner = {name: _steps_in(require_field(found, name), f"{path}/{name}") for name in found.fields}
        bounds = _common_bounds({f"{path}/{name}": steps for name, steps in inner.items()})
        return Struct(int(bounds[-1]), {name: items for name, (items, _) in inner.items()}), bounds
    episodes = found.to_list()
    if not all(isinstance(one, list) or ((type(one) is np.ndarray or is_tensor(one)) and one.ndim) for one in episodes):
        raise SchemaError("the field has no value for each step", field=path)
    return to_typed_column(Objects(list(chain.from_iterable(episodes)))), lengths_to_offsets(list(map(len, episodes)))


def _common_bounds(fields: dict[str, _Steps]) -> Int64s:
    (first, (_, bounds)), *others = fields.items()
    for path, (_, other) in others:
        if not np.array_equal(bounds, other):
            raise SchemaError(f"the field has another number of steps than {first}", field=path)
    return bounds


def _fields_in(root: str, names: Sequence[str], episodes: Column) -> tuple[list[Column], Int64s]:
    """The fields of all steps, and where each episode begins. Steps are a dict of sequences or a list of dicts."""
    steps = to_typed_column(require_field(episodes, root))
    try:
        if is_dict_column(steps):
            fields = {name: _steps_in(require_field(steps, name), name) for name in names}
            return [items for items, _ in fields.values()], _common_bounds(fields)
        items, bounds = _steps_in(steps, "")
        return [to_typed_column(require_field(items, name)) if len(items) else Nones(0) for name in names], bounds
    except SchemaError as error:
        raise SchemaError(error.cause, field=f"{root}/{error.field}".rstrip("/")) from None


def _measure(root: str, names: Sequence[str], keep: Sequence[str], episodes: Column) -> tuple[Int64s, None]:
    episodes = to_typed_column(episodes)
    for path in keep:
        require_field(episodes, path)
    return np.diff(_fields_in(root, names, episodes)[1]), None


def _windows_of(items: Column, places: Int64s) -> Column:
    """A column of windows. Each row of `places` has the indices of one window's items."""
    match items:
        case Numbers(values):
            return Arrays(values[places])
        case Arrays(values, None):
            return replace(items, values=values[places])
        case Struct(_, fields) if is_dict_column(items):
            return Struct(
                len(places), {name: _windows_of(to_typed_column(require_field(items, name)), places) for name in fields}
            )
        case Union(_, parts) if not items.has_gaps:
            groups = [(np.flatnonzero(np.isin(places, rows).all(axis=1)), rows, part) for rows, part in parts]
            if sum(len(own) for own, _, _ in groups) == len(places):
                windows = [
                    (own, _windows_of(to_typed_column(part), rows.searchsorted(places[own])))
                    for own, rows, part in groups
                    if len(own)
                ]
                return windows[0][1] if len(windows) == 1 else Union(len(places), windows)
    return Lists(len(places), take_rows(items, places.ravel()))


def _size_of(column: Column) -> int:
    match column:
        case Numbers(values) | Arrays(values):
            return values.nbytes
        case Strings(spans):
            return spans.size
        case Lists(_, items):
            return _size_of(items)
        case Struct(_, fields):
            return sum(map(_size_of, fields.values()))
        case Union(_, parts):
            return sum(_size_of(part) for _, part in parts)
    return _OBJECT_SIZE * len(column)


class Windows(SizedView):
    keeps_all_rows = True
    # Keeping the decoded episodes, and not their bytes, decodes each once for all of its windows.
    is_prefetched = True

    def __init__(
        self,
        parent: View,
        context: Context,
        steps: str,
        offsets: Mapping[str, Iterable[int]],
        stride: int,
        keep: Sequence[str],
    ) -> None:
        if not isinstance(steps, str) or not isinstance(offsets, Mapping):
            raise TypeError('windows takes the name of the steps, and offsets such as {"action": range(4)}')
        self.root, self.stride, self.keep = steps, operator.index(stride), paths_of(keep, "keep")
        self.offsets = {name: np.array(list(map(operator.index, own)), np.int64) for name, own in offsets.items()}
        if self.stride < 1 or not offsets or not all(map(len, self.offsets.values())):
            raise ValueError("stride must be positive, and offsets must have a field, and a step for each field")
        names = [*self.offsets, *(f"{name}_is_pad" for name in self.offsets), *self.keep]
        if len(set(names)) < len(names):
            raise ValueError(f"Two fields would have the name {max(names, key=names.count)!r}")
        self._reader = step_reader(parent, steps, list(self.offsets), self.keep)
        # Without single steps, one window costs as much to read as its episode.
        self._is_sequential = self._reader is None
        if self._reader:
            self._lengths = self._reader.lengths()
        else:
            measure = partial(_measure, steps, list(self.offsets), self.keep)
            self._lengths, _ = scan_lengths(parent, context, [steps, *self.keep], measure, f"windows {steps} {names}")
        self.starts = lengths_to_offsets(-(-self._lengths // self.stride))
        self.length = int(self.starts[-1])
        super().__init__([parent], computed_info([parent.info], metadata=self._class_names(parent)))
        # The episodes that were decoded last, for callers that index the steps one by one.
        self._latest: tuple[_Episodes, ...] = ()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_latest": ()}

    def describe(self) -> str:
        offsets = {name: own.tolist() for name, own in self.offsets.items()}
        return f"{self.parents[0].describe()}.windows({self.root!r}, {offsets}, stride={self.stride}, keep={self.keep})"

    def _class_names(self, parent: View) -> dict[str, Any]:
        """The class names, under the fields' new paths."""
        classes = parent.info.metadata.get("classes")
        renamed = (
            {path.removeprefix(f"{self.root}/"): own for path, own in classes.items()} if type(classes) is dict else {}
        )
        tops = tuple(f"{name}/" for name in (*self.offsets, *self.keep))
        kept = {path: own for path, own in renamed.items() if f"{path}/".startswith(tops)}
        return {"classes": kept} if kept else {}

    @property
    def is_sequential(self) -> bool:
        return self._is_sequential

    def record_size(self, decoded: bool = False) -> float:
        return self.parents[0].record_size(decoded) * len(self._lengths) / max(self.length, 1)

    def blocks(self) -> Blocks:
        blocks = self.parents[0].blocks()
        return blocks.moved(self.starts[blocks.bounds], self.length)

    def inputs(self, rows: Int64s) -> list[Input]:
        return [Input(self.parents[0], self.starts.searchsorted(rows, "right") - 1)]

    def as_released(self, parents: Sequence[View], context: Context) -> View:
        if parents[0].describe() == self.parents[0].describe():
            other = self.with_parents(parents)
        else:
            other = Windows(parents[0], context, self.root, self.offsets, self.stride, self.keep)
        other._is_sequential = True
        return other

    def _decoded(self, positions: Int64s, episodes: Column) -> "_Episodes":
        episodes = to_typed_column(episodes)
        fields, bounds = _fields_in(self.root, list(self.offsets), episodes)
        return _Episodes(
            self, positions, fields, bounds, [to_typed_column(require_field(episodes, path)) for path in self.keep]
        )

    def _read_steps(self, reader: StepReader, rows: Int64s) -> Block:
        numbers = np.unique(rows)
        positions = self.starts.searchsorted(numbers, "right") - 1
        slots = reader.slots[positions]
        first, last = reader.first_steps[slots, None], reader.first_steps[slots + 1, None] - 1
        steps = first + ((numbers - self.starts[positions]) * self.stride)[:, None]
        windows, size = _ReadWindows(numbers, {}, {}), 0.0
        for name, offsets in self.offsets.items():
            places = np.minimum(np.maximum(steps + offsets, first), last)
            wanted = np.unique(places)
            items = reader.read_steps(name, wanted)
            windows.fields[name] = items, wanted.searchsorted(places), places != steps + offsets
            size += _size_of(items) * len(offsets) / len(wanted)
        for path in self.keep:
            wanted = np.unique(slots)
            items = reader.read_kept(path, wanted)
            windows.kept[path] = items, wanted.searchsorted(slots)
            size += _size_of(items) / len(wanted)
        return ComputedBlock(windows.column, rows, size)

    def read(self, rows: Int64s, context: Context) -> Block:
        if self._reader:
            return self._read_steps(self._reader, rows)
        source = Input(self.parents[0], np.unique(self.inputs(rows)[0].rows))
        episodes = next((known for known in self._latest if known.has(source.rows)), None)
        if episodes is None:
            block = context.for_input(source, is_computed=True).read(source.view, source.rows)
            episodes = decode(block, partial(self._decoded, source.rows))
            if not np.array_equal(np.diff(episodes.bounds), self._lengths[source.rows]):
                raise CorruptError("an episode has another length than before. A map must always give the same")
            self._latest = episodes, *self._latest[:1]
        return ComputedBlock(episodes.column, rows, self.record_size(decoded=True))


@dataclass(eq=False)
class _ReadWindows:
    """The windows with some ascending numbers. A field has its distinct values, and which ones each window takes."""

    numbers: Int64s
    # These also say where each window is padded.
    fields: dict[str, tuple[Column, Int64s, Array]]
    kept: dict[str, tuple[Column, Int64s]]

    def column(self, numbers: Int64s) -> Column:
        own = self.numbers.searchsorted(numbers)
        columns: dict[Any, Column] = {}
        for name, (items, places, is_pad) in self.fields.items():
            columns[name], columns[f"{name}_is_pad"] = _windows_of(items, places[own]), Arrays(is_pad[own])
        columns.update((path, take_rows(items, places[own])) for path, (items, places) in self.kept.items())
        return Struct(len(numbers), columns)


@dataclass(eq=False)
class _Episodes:
    windowed: Windows
    positions: Int64s
    fields: list[Column]
    bounds: Int64s
    kept: list[Column]

    def has(self, positions: Int64s) -> bool:
        return bool((self.positions.take(self.positions.searchsorted(positions), mode="clip") == positions).all())

    def column(self, numbers: Int64s) -> Column:
        view = self.windowed
        positions = view.starts.searchsorted(numbers, "right") - 1
        own = self.positions.searchsorted(positions)
        first, last = self.bounds[own, None], self.bounds[own + 1, None] - 1
        steps = first + ((numbers - view.starts[positions]) * view.stride)[:, None]
        columns: dict[Any, Column] = {}
        for (name, offsets), items in zip(view.offsets.items(), self.fields, strict=True):
            places = np.minimum(np.maximum(steps + offsets, first), last)
            columns[name], columns[f"{name}_is_pad"] = _windows_of(items, places), Arrays(places != steps + offsets)
        columns.update((path, take_rows(field, own)) for path, field in zip(view.keep, self.kept, strict=True))
        return Struct(len(numbers), columns)
