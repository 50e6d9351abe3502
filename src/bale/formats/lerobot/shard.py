"""Reads the episodes of one data file, whole or step by step.

Whole episodes come from the row groups that hold them. For single steps a shard decodes each wanted column once, and
keeps it: in memory while the dataset's budget lasts, and then in a temporary file. A shuffled batch therefore never
decodes Parquet again, however large the dataset is.
"""

import copy
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from bale.aliases import Array, Int64s
from bale.columns.model import Arrays, Column, Objects
from bale.damage import Damage
from bale.errors import BaleError, CorruptError
from bale.formats.base.block import StoredBlock, ValueBlock
from bale.formats.base.episodes import StepShard
from bale.formats.base.numbered import NumberedShard
from bale.formats.base.shard import Contents, ReadOptions, Shard
from bale.formats.lerobot.cameras import Cameras
from bale.formats.lerobot.data_file import NUMBER_TYPES, DataFile, as_numbers, as_values
from bale.formats.lerobot.layout import Episode, Layout, episodes_by_split, metadata_of, read_layout
from bale.io.file import File
from bale.io.listings import open_alternatives
from bale.io.paths import Path
from bale.io.split_names import SplitChoice
from bale.runtime.locks import Lock

# What a frame of a video counts for in the size of a block. A writer turns it into an image file.
_FRAME_SIZE = 16 << 10
_MAX_FOOTERS = 256


def open_dataset(directory: Path, info: dict[str, Any], options: ReadOptions) -> Contents:
    if options.raw:
        raise ValueError("LeRobot episodes have no raw form")
    layout, episodes = read_layout(directory, info, options)
    choice = SplitChoice(directory, options.extra.get("split"), "train", options.reads_every_split)
    splits = episodes_by_split(info, episodes)
    # lerobot ignores the splits, so the range of the only one is often out of date.
    if len(splits) == 1:
        splits = {name: list(range(len(episodes))) for name in splits}
    chosen = choice.select(range(len(episodes)), splits, lambda position: f"episode {episodes[position].number}")
    runs = [(path, list(run)) for path, run in groupby((episodes[at] for at in chosen), lambda own: own.data_path)]
    paths = [layout.root / path for path, _ in runs]
    shared = _Shared(layout, options)
    shards: list[Shard] = []
    files = open_alternatives([[path] for path in paths], options.open_file)
    for path, (_, run), opened in zip(paths, runs, files, strict=True):
        if opened is None:
            cause = f"the data file of episode {run[0].number} is missing"
            options.damage.report(Damage(str(path), None, None, None, cause, len(run)))
        else:
            shards.append(EpisodeShard(opened[1], options, shared, run))
    return Contents(shards, metadata_of(info), splits=choice.names)


class _SpilledArray(NamedTuple):
    """An array in a temporary file. `empty` has its dtype and the shape of its rows."""

    file: File
    empty: Array
    row_size: int

    def __getitem__(self, rows: Any) -> Any:
        data = self.file.read_extents(np.stack([rows, rows + 1], 1) * self.row_size)
        return data.view(self.empty.dtype).reshape(len(rows), *self.empty.shape[1:])


class _Shared:
    """What the shards of one dataset share, including the caches, so that those have one limit."""

    def __init__(self, layout: Layout, options: ReadOptions) -> None:
        self.layout, self._options, self.cameras = layout, options, Cameras(layout.root, options)
        self._free_memory, self._lock = options.memory // 2, Lock()
        self._footers: dict[File, DataFile] = {}
        # The row groups that were read last, since many episodes may lie in one.
        self.latest: tuple[Any, pa.Table] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Shared, (self.layout, self._options)

    def data_file(self, file: File) -> DataFile:
        data = self._footers.get(file) or DataFile(file, self._options.max_record_size)
        with self._lock:
            self._footers[file] = data
            if len(self._footers) > _MAX_FOOTERS:
                del self._footers[next(iter(self._footers))]
        return data

    def keep(self, name: str, values: Array) -> Any:
        """Return something that gives the rows of `values` when it is indexed with an array."""
        with self._lock:
            if values.nbytes <= self._free_memory:
                self._free_memory -= values.nbytes
                return values
        file = self._options.scratch.temporary_copy(name, [(0, values.ravel().view(np.uint8))])
        return _SpilledArray(file, values[:0].copy(), values[0].nbytes)


class EpisodeShard(NumberedShard, StepShard):
    def __init__(self, file: File, options: ReadOptions, shared: _Shared, episodes: list[Episode]) -> None:
        super().__init__(file, options)
        self._shared, self._layout, self._episodes = shared, shared.layout, episodes
        self._selection = options.selection
        names = dict.fromkeys([*self._layout.features, *(["task"] if "task_index" in self._layout.features else [])])
        self._names = [name for name in names if self._includes(f"steps/{name}")]
        self._first_rows: Int64s | None = None
        # The columns that `step_counts` has announced, and those that are decoded for `read_steps`.
        self._step_columns: set[str] = set()
        self._decoded: dict[str, Any] = {}
        self._lock = Lock()

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_decoded": {}}

    def _includes(self, path: str) -> bool:
        return self._selection is None or self._selection.includes(path)

    def project(self, options: ReadOptions) -> Shard:
        return EpisodeShard(self.file, options, self._shared, self._episodes)

    def _column_of(self, name: str) -> str:
        """Return the column from which a field of the steps is made."""
        return "timestamp" if self._layout.is_video(name) else name if name in self._layout.features else "task_index"

    def _feature(self, column: str) -> dict[str, Any]:
        return self._layout.features.get(column, {"dtype": ""})

    def _first_row(self, numbers: Any) -> Any:
        """Return the row of the file at which each of these episodes begins, or -1 if the file does not have it."""
        if self._first_rows is None:
            data, lengths = self._shared.data_file(self.file), [episode.length for episode in self._episodes]
            if len(lengths) == 1 and lengths[0] == data.starts[-1]:
                self._first_rows = np.zeros(1, np.int64)
            else:
                self._first_rows = self._find_episodes(data)
        return self._first_rows[numbers]

    def _find_episodes(self, data: DataFile) -> Int64s:
        stored = self._checked_numbers(data.read(["episode_index"]), "episode_index")
        bounds = [0, *(np.flatnonzero(stored[1:] != stored[:-1]) + 1).tolist(), len(stored)] if len(stored) else []
        runs = {(stored[start].item(), stop - start): start for start, stop in pairwise(bounds)}
        return np.array([runs.get((own.number, own.length), -1 if own.length else 0) for own in self._episodes])

    def _checked_numbers(self, table: pa.Table, column: str) -> Array:
        numbers = as_numbers(table[column], self._feature(column) | {"shape": [1]})
        if numbers is None or numbers.ndim != 1:
            raise CorruptError("the column must have one number for each step", path=self.file.name, field=column)
        return numbers

    def _missing_steps(self, number: int) -> CorruptError:
        episode = self._episodes[number]
        cause = f"the file does not have the {episode.length} steps that episode {episode.number} should have"
        return CorruptError(cause, path=self.file.name, record=number)

    def _tasks(self, indices: Array) -> list[str]:
        try:
            return list(map(self._layout.tasks.__getitem__, indices.tolist()))
        except KeyError as error:
            raise CorruptError(f"the table of tasks has no task {error}", path=self.file.name) from None

    @property
    def is_sequential(self) -> bool:
        return super().is_sequential or bool(self.block_starts())

    def block_starts(self) -> list[int]:
        """Files that were converted from v2 have one row group, and are then one block."""
        count = len(self._episodes)
        if count < 4 or self.options.damage.skips:
            return []
        return [0] if len(self._shared.data_file(self.file).starts) - 1 < count / 4 else []

    def _stated_count(self, up_to: int | None) -> int:
        return len(self._episodes)

    def _read_rows(self, number: int) -> pa.Table:
        columns, length = list(dict.fromkeys(map(self._column_of, self._names))), self._episodes[number].length
        if not columns:
            return pa.table({})
        data, start = self._shared.data_file(self.file), int(self._first_row(number))
        if start < 0:
            raise self._missing_steps(number)
        groups = data.groups_of(start, start + length) if length else range(0)
        latest = self._shared.latest
        if latest is None or latest[0] != (self.file, columns, groups):
            latest = self._shared.latest = (self.file, columns, groups), data.read(columns, groups)
        table = latest[1].slice(start - data.starts[groups.start], length)
        # A slice would keep all of its row group in memory.
        return table.take(np.arange(length)) if len(latest[1]) > 2 * length else table

    def _make_record(self, item: tuple[Episode, pa.Table]) -> dict[str, Any]:
        episode, table = item
        record: dict[str, Any] = {"episode_index": episode.number} if self._includes("episode_index") else {}
        if self._selection is None or self._selection.touches("steps"):
            record["steps"] = {name: self._sequence(episode, table, name) for name in self._names}
        others = episode.other_fields
        if others:
            record |= copy.deepcopy(self._selection.apply_to_record(others) if self._selection else others)
        return record

    def _sequence(self, episode: Episode, table: pa.Table, name: str) -> Any:
        if self._layout.is_video(name):
            return self._shared.cameras.frames(episode, name, self._checked_numbers(table, "timestamp"))
        if name not in self._layout.features:
            return self._tasks(self._checked_numbers(table, "task_index"))
        try:
            return as_values(table[name], self._feature(name))
        except BaleError as error:
            raise error._within(name)._within("steps") from None

    def _block(self, numbers: Int64s) -> ValueBlock:
        episodes, cameras = [self._episodes[number] for number in numbers.tolist()], self._cameras()
        tables = list(map(self._read_rows, numbers.tolist()))
        self._shared.cameras.open_ahead(episodes, cameras)
        size = sum(table.nbytes + len(table) * len(cameras) * _FRAME_SIZE for table in tables)
        return ValueBlock(list(zip(episodes, tables, strict=True)), self._make_record, self.file.name, numbers, size)

    def _cameras(self) -> list[str]:
        return list(filter(self._layout.is_video, self._names))

    def _take_numbers(self, numbers: Int64s) -> list[StoredBlock]:
        return [self._block(numbers)]

    def _blocks_from(self, number: int) -> Iterator[StoredBlock]:
        for own in range(number, len(self._episodes)):
            if not self.options.damage.skips:
                yield self._block(np.array([own]))
            elif block := self._checked_block(own):
                yield block

    def _checked_block(self, number: int) -> ValueBlock | None:
        """Return an episode whose steps can be read and whose frames exist, or else report its damage."""
        try:
            block = self._block(np.array([number]))
            [record] = block.records()
            for camera in self._cameras():
                for image in record["steps"][camera]:
                    image._frame.number()
        except CorruptError as error:
            cause = f"{error.field}: {error.cause}" if error.field else error.cause
            self.options.damage.report(Damage(error.path or self.file.name, None, None, number, cause, 1))
            return None
        return block

    def _numbers_at(self, rows: Int64s) -> Int64s:
        return self._good_numbers()[rows] if self.options.damage.skips else rows

    def step_counts(self, root: str, names: Sequence[str]) -> Int64s | None:
        # Images are most of their data file, so keeping them decoded would copy the dataset.
        dtypes = {self._feature(self._column_of(name))["dtype"] for name in names}
        if root != "steps" or not set(names) <= set(self._names) or not dtypes <= {*NUMBER_TYPES, "string"}:
            return None
        self._step_columns = self._step_columns.union(map(self._column_of, names))
        return np.array([episode.length for episode in self._episodes])[self._numbers_at(np.arange(self.count()))]

    def _decoded_column(self, column: str) -> Any:
        if column not in self._decoded:
            with self._lock:
                # The columns of a remote file are fetched together, because their chunks are interleaved.
                wanted = {column, *(self._step_columns if self.file.is_remote else ())} - self._decoded.keys()
                table = self._shared.data_file(self.file).read(sorted(wanted)) if wanted else None
                for name in wanted:
                    self._decoded[name] = self._decode_column(table, name)
        return self._decoded[column]

    def _decode_column(self, table: pa.Table, name: str) -> Any:
        if name in ("timestamp", "task_index"):
            return self._shared.keep(self.file.name, self._checked_numbers(table, name))
        if (numbers := as_numbers(table[name], self._feature(name))) is not None:
            return self._shared.keep(self.file.name, numbers)
        values = table[name].combine_chunks()
        return values.dictionary_encode() if pa.types.is_string(values.type) else values

    def read_steps(self, root: str, name: str, rows: Int64s, steps: Int64s) -> Column:
        numbers = self._numbers_at(rows)
        firsts = self._first_row(numbers)
        if firsts.min() < 0:
            raise self._missing_steps(int(numbers[firsts.argmin()]))
        column = self._decoded_column(self._column_of(name))
        if isinstance(column, pa.Array):
            return Objects(column.take(firsts + steps).to_pylist())
        values = column[firsts + steps]
        if self._layout.is_video(name):
            return Objects(self._frames(name, numbers, values), is_final=True)
        if name not in self._layout.features:
            return Objects(self._tasks(values), is_final=True)
        return Arrays(values)

    def _frames(self, camera: str, numbers: Int64s, timestamps: Array) -> list[Any]:
        bounds = [0, *(np.flatnonzero(np.diff(numbers)) + 1).tolist(), len(numbers)]
        episodes, cameras = [self._episodes[number] for number in numbers[bounds[:-1]].tolist()], self._shared.cameras
        cameras.open_ahead(episodes, [camera])
        runs = zip(episodes, pairwise(bounds), strict=True)
        return [frame for own, (start, stop) in runs for frame in cameras.frames(own, camera, timestamps[start:stop])]
