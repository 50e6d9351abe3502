"""Reading single steps of the large episodes in a `.bale` file.

A frame's checksum covers its whole record. So each episode is verified once, a few megabytes at a time, and that pass
notes where the steps of the wanted fields lie, with a checksum for each range. Later reads check only those ranges.

What is noted for one field of one episode is called a track. A track of an array has runs of whole steps. A track of a
list has each item's part of the structure and its pieces of data, from which a message of just that item is made. A
list of arrays that are all alike is read like one array, which is several times faster.
"""

import struct
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import numpy as np

from bale import _core
from bale.aliases import ByteArray, Int64s
from bale.columns.concat import concat_columns
from bale.columns.model import Arrays, Column, Struct
from bale.columns.ragged import lengths_to_offsets
from bale.columns.shapes import with_offsets
from bale.columns.typed_columns import to_typed_column
from bale.errors import CorruptError
from bale.formats.balefile import encoding
from bale.formats.balefile.decoding import MessageDecoder
from bale.formats.balefile.layout import (
    HEADER,
    SIGNATURE,
    ArrayType,
    Layout,
    Node,
    UnsupportedLayoutError,
    find_field,
    new_message,
)
from bale.formats.base.block import decode
from bale.formats.base.payloads import PayloadBlock
from bale.formats.base.shard import ReadOptions
from bale.io.file import File

_CHUNK_SIZE = 4 << 20
# Small steps of an array share a checksum, in runs of at most this many bytes.
_RUN_SIZE = 2048
# Locating values in Python is slow, so an episode that consists of tiny ones is left to the core.
_FREE_VALUES, _BYTES_PER_VALUE = 20_000, 64
_PAYLOAD_CRC = struct.Struct("<24xI")


class _Track(NamedTuple):
    # Where the episode's frame begins, for errors.
    frame: int
    # The start and end in the file, and the checksum, of each range.
    ranges: Int64s
    # For arrays, the type of one step and the number of steps in a range.
    step_type: ArrayType | None = None
    steps_per_run: int = 1
    # For other values, the first range of each, and then the number of ranges.
    first_ranges: Int64s | None = None
    # The keys that lead from a step to each array whose shape varies within the episode.
    ragged_paths: tuple[tuple[str, ...], ...] = ()


# A dict of sequences has a track for each.
_Tracks = _Track | dict[str, "_Tracks"]


def _ragged_paths(items: Sequence[Node]) -> Iterator[tuple[str, ...]]:
    contents = [item.content for item in items]
    if len({own.shape for own in contents if type(own) is ArrayType}) > 1:
        yield ()
    dicts = [own for own in contents if type(own) is dict]
    for name in dicts[0] if dicts else ():
        yield from ((name, *path) for path in _ragged_paths([own[name] for own in dicts if name in own]))


def _with_ragged(column: Column, path: tuple[str, ...]) -> Column:
    """Steps that happen to have one shape keep the form that all steps of their episode have together."""
    column = to_typed_column(column)
    if path and type(column) is Struct and path[0] in column.fields:
        column.fields[path[0]] = _with_ragged(column.fields[path[0]], path[1:])
    return with_offsets(column) if not path and type(column) is Arrays and column.shape else column


class _Episode:
    """One frame while it is being indexed."""

    def __init__(self, file: File, frame: int, row: int, max_size: int) -> None:
        self._file, self._frame, self._start = file, frame, frame + encoding.FRAME_HEADER_SIZE
        headers = file.read(frame, self._start + HEADER.size).tobytes()
        header = _core.bale_read_header(headers, frame)
        signature, structure_size = HEADER.unpack_from(headers, encoding.FRAME_HEADER_SIZE)
        if header is None or header[:4] != (encoding.RECORD, 0, 1, row) or signature != SIGNATURE:
            raise UnsupportedLayoutError
        self._size, [self._crc] = header[4], _PAYLOAD_CRC.unpack_from(headers)
        if not HEADER.size + structure_size <= self._size <= min(max_size, file.size - self._start):
            raise UnsupportedLayoutError
        self._head = file.read(self._start, self._start + HEADER.size + structure_size).tobytes()
        self.layout = Layout(self._head, self._size, _FREE_VALUES + self._size // _BYTES_PER_VALUE)
        self.lengths: set[int] = set()
        self._unchecked: list[Int64s] = []

    def _ranges(self, extents: Any) -> Int64s:
        ranges = np.zeros((len(extents), 3), np.int64)
        ranges[:, :2] = np.reshape(extents, (-1, 2)) + self._start
        self._unchecked.append(ranges)
        return ranges

    def track_of_items(self, items: Sequence[Node]) -> _Track:
        pieces, first = self.layout.pieces, items[0].content if items else None
        if type(first) is ArrayType and first.is_plain and first.size and all(item.content == first for item in items):
            return _Track(self._frame, self._ranges([pieces[item.first_piece] for item in items]), first)
        extents = [own for item in items for own in (item[:2], *pieces[item.first_piece : item.end_piece])]
        counts = [1 + item.end_piece - item.first_piece for item in items]
        return _Track(
            self._frame, self._ranges(extents), None, 1, lengths_to_offsets(counts), tuple(_ragged_paths(items))
        )

    def _tracks_of_sequence(self, node: Node) -> _Tracks:
        content = node.content
        if type(content) is list:
            self.lengths.add(len(content))
            return self.track_of_items(content)
        if type(content) is dict and content and all(type(name) is str for name in content):
            return {name: self._tracks_of_sequence(child) for name, child in content.items()}
        if type(content) is not ArrayType or not content.shape or not content.is_plain:
            raise UnsupportedLayoutError
        step_type, (start, end) = content._replace(shape=content.shape[1:]), self.layout.pieces[node.first_piece]
        if not step_type.size:
            raise UnsupportedLayoutError
        self.lengths.add(content.shape[0])
        per_run = max(1, _RUN_SIZE // step_type.size)
        bounds = np.append(np.arange(start, end, step_type.size * per_run), end)
        return _Track(self._frame, self._ranges(np.stack([bounds[:-1], bounds[1:]], 1)), step_type, per_run)

    def tracks_of_steps(self, steps: Node, name: str) -> _Tracks:
        if type(steps.content) is not list:
            return self._tracks_of_sequence(find_field(steps, name))
        self.lengths.add(len(steps.content))
        return self.track_of_items([find_field(step, name) for step in steps.content])

    def verify(self) -> None:
        """Check the frame, and fill in the checksums of all tracks from the same bytes."""
        head = self._ranges([(0, len(self._head))])
        starts, ends, _ = np.concatenate(self._unchecked).T
        checksums, crc, stop = [0] * len(starts), 0, self._start + encoding.padded(self._size)
        for offset in range(self._start, stop, _CHUNK_SIZE):
            chunk = self._file.read(offset, min(offset + _CHUNK_SIZE, stop)).data
            crc = _core.crc32c(chunk, crc)
            inside = np.flatnonzero((starts < offset + len(chunk)) & (ends > offset))
            lows, highs = np.maximum(starts[inside] - offset, 0), ends[inside] - offset
            for at, low, high in zip(inside.tolist(), lows.tolist(), highs.tolist(), strict=True):
                checksums[at] = _core.crc32c(chunk[low:high], checksums[at])
        done = 0
        for ranges in self._unchecked:
            ranges[:, 2] = checksums[done : done + len(ranges)]
            done += len(ranges)
        if crc != self._crc or head[0, 2] != _core.crc32c(self._head):
            raise UnsupportedLayoutError


def _to_plain(tracks: _Tracks) -> Any:
    if isinstance(tracks, dict):
        return {name: _to_plain(own) for name, own in tracks.items()}
    return list(tracks._replace(step_type=None)), tracks.step_type and tuple(tracks.step_type)


def _from_plain(plain: Any) -> _Tracks:
    if isinstance(plain, dict):
        return {name: _from_plain(own) for name, own in plain.items()}
    fields, step_type = plain
    return _Track(*fields)._replace(step_type=step_type and ArrayType(*step_type))


class _Wanted(NamedTuple):
    row: int
    tracks: Any
    steps: list[int]


def _kind_of(wanted: _Wanted) -> Any:
    """Episodes of one kind are read together."""
    tracks = wanted.tracks
    return list(tracks) if type(tracks) is dict else tracks.step_type and (tracks.step_type, tracks.steps_per_run)


class StepIndex:
    """The tracks of one file's episodes, as far as they have been asked for."""

    def __init__(self, file: File, options: ReadOptions) -> None:
        self._file, self._options = file, options
        self._decoder = MessageDecoder(replace(options, fields=None))
        # By the steps' field and the name in it, or by None and a kept field. Then by row.
        self._tracks: dict[tuple[str | None, str], dict[int, _Tracks]] = {}
        self._empty_arrays: dict[ArrayType, Arrays] = {}

    def _index_episode(self, frame: int, row: int, root: str, names: Sequence[str], keep: Sequence[str]) -> list[Any]:
        episode = _Episode(self._file, frame, row, self._options.max_record_size)
        record, selection = episode.layout.root, self._options.selection
        steps = find_field(record, root)
        # `fields=` selects nothing inside a list.
        if type(steps.content) is list and selection and not selection.includes(root):
            raise UnsupportedLayoutError
        tracks = [episode.tracks_of_steps(steps, name) for name in names]
        tracks += [episode.track_of_items([find_field(record, path)]) for path in keep]
        if len(episode.lengths) > 1:
            raise UnsupportedLayoutError
        episode.verify()
        return [episode.lengths.pop(), *map(_to_plain, tracks)]

    def add(self, rows: Int64s, frames: Int64s, root: str, names: Sequence[str], keep: Sequence[str]) -> Int64s | None:
        """Index the episodes in these frames, and return their lengths. None if one is damaged or does not suit."""
        import hashlib  # Slow to import.

        options, scratch = self._options, self._options.scratch
        facts = [root, list(names), list(keep), options.fields, options.max_record_size, _RUN_SIZE]
        kind = f"steps-{hashlib.sha256(ascii(facts).encode()).hexdigest()[:32]}"
        with scratch.scanning(self._file, kind):
            stored = scratch.load(self._file, kind)
            episodes = _core.loads(stored) if stored else {}
            missing = [own for own in zip(frames.tolist(), rows.tolist(), strict=True) if own[1] not in episodes]
            try:
                episodes |= {row: self._index_episode(frame, row, root, names, keep) for frame, row in missing}
            except UnsupportedLayoutError:
                return None
            if missing and scratch.note_cache:
                scratch.store(self._file, kind, _core.dumps(episodes))
        keys = [*((root, name) for name in names), *((None, path) for path in keep)]
        for at, key in enumerate(keys, 1):
            self._tracks.setdefault(key, {}).update({row: _from_plain(episodes[row][at]) for row in rows.tolist()})
        return np.array([episodes[row][0] for row in rows.tolist()], np.int64)

    def read(self, root: str | None, name: str, rows: Int64s, steps: Int64s) -> Column:
        """Like `StepShard.read_steps`. A kept field has no `root`, and one step."""
        tracks, own_rows, own_steps = self._tracks[root, name], rows.tolist(), steps.tolist()
        cuts = [0, *(np.flatnonzero(rows[1:] != rows[:-1]) + 1).tolist(), len(rows)]
        return self._read(
            [_Wanted(own_rows[at], tracks[own_rows[at]], own_steps[at:end]) for at, end in pairwise(cuts)]
        )

    def _read(self, wanted: list[_Wanted]) -> Column:
        return concat_columns([self._read_alike(kind, list(alike)) for kind, alike in groupby(wanted, _kind_of)])

    def _read_alike(self, kind: Any, wanted: list[_Wanted]) -> Column:
        if type(kind) is not list:
            return self._read_items(wanted) if kind is None else self._read_arrays(wanted, *kind)
        fields = {name: self._read([_Wanted(row, own[name], steps) for row, own, steps in wanted]) for name in kind}
        return Struct(sum(len(own.steps) for own in wanted), fields)

    def _read_ranges(self, wanted: list[_Wanted], parts: list[Int64s]) -> tuple[ByteArray, list[memoryview]]:
        """Read and check some ranges of each episode. Return their bytes together, and one by one."""
        ranges = np.concatenate(parts)
        data = self._file.read_extents(np.ascontiguousarray(ranges[:, :2]))
        view, ends = data.data, (ranges[:, 1] - ranges[:, 0]).cumsum().tolist()
        pieces = [view[start:end] for start, end in pairwise([0, *ends])]
        checksums = list(map(_core.crc32c, pieces))
        if checksums != ranges[:, 2].tolist():
            first_bad = (ranges[:, 2] != checksums).argmax()
            row, track, _ = wanted[np.cumsum(list(map(len, parts))).searchsorted(first_bad, "right")]
            raise CorruptError(encoding.BAD_CHECKSUM, path=self._file.name, record=row, offset=track.frame)
        return data, pieces

    def _empty_array(self, step_type: ArrayType, episode: _Wanted) -> Arrays:
        """No steps of this type, as the core decodes them."""
        if step_type not in self._empty_arrays:
            message = new_message(step_type._replace(shape=(0, *step_type.shape)).structure(), [b""])
            found = self._decode([message], [episode._replace(steps=[0])])
            assert type(found) is Arrays
            self._empty_arrays[step_type] = Arrays(found.values[0], is_tensor=found.is_tensor)
        return self._empty_arrays[step_type]

    def _read_arrays(self, wanted: list[_Wanted], step_type: ArrayType, per_run: int) -> Column:
        step_size, parts, places, done = step_type.size, [], [], 0
        for _, track, steps in wanted:
            runs = sorted({step // per_run for step in steps}) if per_run > 1 else steps
            parts.append(track.ranges.take(runs, 0))
            if per_run > 1:
                shifts = {run: done + (at - run) * per_run for at, run in enumerate(runs)}
                places += [shifts[step // per_run] + step for step in steps]
                # An episode's last run may be short.
                done += (len(runs) - 1) * per_run + (parts[-1].item(-1, 1) - parts[-1].item(-1, 0)) // step_size
        data, _ = self._read_ranges(wanted, parts)
        if per_run > 1:
            data = data.reshape(-1, step_size).take(places, 0).ravel()
        empty = self._empty_array(step_type, wanted[0])
        dtype, packed_size = empty.values.dtype, step_type.packed_size
        values = data.view(f"<u{packed_size}").astype(dtype) if packed_size else data.view(dtype)
        return replace(empty, values=values.reshape(-1, *step_type.shape))

    def _read_items(self, wanted: list[_Wanted]) -> Column:
        parts, counts = [], []
        for _, track, steps in wanted:
            first_range, chosen = track.first_ranges.item, list[int]()
            for step in steps:
                own = range(first_range(step), first_range(step + 1))
                chosen += own
                counts.append(len(own))
            parts.append(track.ranges.take(chosen, 0))
        _, pieces = self._read_ranges(wanted, parts)
        bounds = pairwise(lengths_to_offsets(counts).tolist())
        column = self._decode((new_message(pieces[at], pieces[at + 1 : end]) for at, end in bounds), wanted)
        for path in {path for _, track, _ in wanted for path in track.ragged_paths}:
            column = _with_ragged(column, path)
        return column

    def _decode(self, messages: Iterable[bytearray], wanted: list[_Wanted]) -> Column:
        """A column of one message for each wanted step."""
        joined, extents = bytearray(), []
        for message in messages:
            joined += bytes(-len(joined) % 8)
            extents.append((len(joined), len(joined) + len(message)))
            joined += message
        places = [(row, track.frame) for row, track, _ in wanted]
        rows, frames = np.repeat(places, [len(own.steps) for own in wanted], 0).T
        data = np.frombuffer(joined, np.uint8)
        block = PayloadBlock(self._decoder, data, np.array(extents), self._file.name, rows, frames)
        return decode(block, to_typed_column)
