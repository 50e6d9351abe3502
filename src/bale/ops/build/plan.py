"""Divides the inputs of a build into chunks, and decides who reads them.

Workers read their own ranges where a range is cheap to reach, and whole files where there are many. Anything else, such
as one compressed file, a pipe or data in memory, is read once by the caller, which hands out a few megabytes at a time.
The division depends only on the inputs and the batch size, so the output is the same for any number of workers.
"""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass
from functools import partial, reduce
from itertools import chain, islice
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from bale.columns.ragged import Ragged
from bale.engine import engine
from bale.formats.base.block import Block, ValueBlock
from bale.formats.base.payloads import PayloadBlock
from bale.ops.build.chunks import Chunk, Decoded, Items, Rows, Undecoded, WholeShard, without_records
from bale.ops.build.identity import describe_source, file_identities
from bale.ops.fingerprints import digest_of, fingerprint, identifying_bytes
from bale.views.files import Files, files_of, leaves_of
from bale.views.map import Map
from bale.views.slice import Slice, without_slice
from bale.views.view import RowwiseView, View, without_rowwise

Piece = TypeVar("Piece")

# Inputs of known length make this many chunks, unless those would be too large.
_CHUNKS = 256
# The bytes of a range that a worker reads, and of a chunk that the caller reads and holds in memory.
_MAX_RANGE_SIZE, _MAX_SENT_SIZE = 256 << 20, 8 << 20
# While the length is unknown, a chunk has one input for every so many before it, so few inputs make many chunks.
_GROWTH = 32
# So many files or row groups keep the workers busy without being divided.
_MANY = 64
# A smaller file is not worth a part of its own.
_MIN_SHARD_SIZE = 256 << 10
# What a record takes in memory besides its bytes.
_RECORD_OVERHEAD = 64
# Arrays may be decoded in place, so payloads keep their alignment.
_ALIGNMENT = 64


class Planned(NamedTuple):
    """A chunk, its share of the plan's `total`, its bytes if they are known, and a digest for `Part`."""

    chunk: Chunk
    share: int
    size: int = 0
    digest: str = ""


@dataclass(frozen=True)
class Plan:
    chunks: Iterator[Planned]
    # What must be unchanged in order to resume.
    description: dict[str, Any]
    # The sum of the chunks' shares, if it is known.
    total: int | None
    # What each worker needs of the dataset.
    view: View | None = None


def _step(count: int, unit: int, min_chunks: int = 0) -> int:
    """Return the length of a chunk, which is a multiple of `unit` so that only the last batch is short."""
    return unit * max(-(-count // (unit * max(_CHUNKS, min_chunks))), 1)


def _cut(
    take: Callable[[int], tuple[list[Piece], int, int]], unit: int, total: int | None
) -> Iterator[tuple[int, list[Piece], int, int]]:
    """Yield the first input's number, the pieces, the number of inputs and the bytes of each chunk of a stream.

    `take(n)` returns pieces that hold the next `n` inputs or all that are left, their number, and their bytes.
    """
    first = 0
    while True:
        limit = unit * (1 + first // (unit * _GROWTH)) if total is None else _step(total, unit)
        pieces: list[Piece] = []
        count, size, wanted = 0, 0, unit
        while wanted > 0:
            more, more_count, more_size = take(wanted)
            pieces += more
            count, size = count + more_count, size + more_size
            if more_count < wanted:
                yield from [(first, pieces, count, size)] if count else []
                return
            held = size + _RECORD_OVERHEAD * count
            # Later inputs may be larger than those so far, so the chunk at most doubles before it is measured again.
            wanted = min(limit - count, count, (_MAX_SENT_SIZE - held) * count // held) // unit * unit
        yield first, pieces, count, size
        first += count


def plan_items(inputs: Any, batch_size: int | None) -> Plan:
    unit = batch_size or 1
    if isinstance(inputs, list | tuple | range | str | np.ndarray):
        items: Any = inputs
        count, step = len(items), _step(len(items), unit)
        starts = range(0, count, step)
        chunks = (Planned(Items(start, items[start : start + step]), min(step, count - start)) for start in starts)
        return Plan(chunks, {"inputs": fingerprint(items), "parts": len(starts)}, count)

    total = len(inputs) if isinstance(inputs, Sized) else None
    # A dataset for PyTorch need not raise IndexError at its end, so iterating it might never stop.
    is_indexed = total is not None and not hasattr(inputs, "__iter__")
    remaining = map(partial(operator.getitem, inputs), range(total or 0)) if is_indexed else iter(inputs)

    def take(count: int) -> tuple[list[tuple[list[Any], str]], int, int]:
        items = list(islice(remaining, count))
        encoded = list(map(identifying_bytes, items))
        return [(items, digest_of(encoded))], len(items), sum(map(len, encoded))

    def stream() -> Iterator[Planned]:
        for first, pieces, count, size in _cut(take, unit, total):
            chunk = Items(first, [item for items, _ in pieces for item in items])
            yield Planned(chunk, count, size, fingerprint(digest for _, digest in pieces))

    return Plan(stream(), {"inputs": total}, total)


def plan_view(view: View, batch_size: int | None) -> Plan:
    description, files, view = describe_source(view), files_of(view), _with_list_as_source(view)
    is_in_files = _is_in_files(view)
    if is_in_files and view.knows_length and all(_has_cheap_ranges(leaf, view) for leaf in leaves_of(view)):
        return Plan(_ranges(view, batch_size or 1), description, len(view), view)
    if is_in_files and files is not None and _has_many_large_shards(files):
        sizes = map(files.shards.known_size, range(len(files.shards)))
        shards = (Planned(WholeShard(0, own), 1, size or 0) for own, size in zip(files.per_shard(), sizes, strict=True))
        return Plan(shards, description, len(files.shards), without_records(view))
    total = len(view) if view.knows_length else None
    chunks = _read_by_caller(view, batch_size, total, digests_contents=not is_in_files)
    if total is None and files is not None and is_in_files:
        if not any(shard.compression for shard in files.shards.samples()):
            chunks, total = (planned._replace(share=planned.size) for planned in chunks), files.known_size
        elif not files.is_remote and len(files.shards) < _MANY:
            chunks, total = _shared_by_stored_bytes(chunks, files), files.known_size
    return Plan(chunks, description, total, without_records(view))


def _with_list_as_source(view: View) -> View:
    """`as_dataset` indexes a list in a `map`. Put that beneath a slice, so that the list stays with the caller."""
    if not isinstance(view, RowwiseView):
        return view
    call = view.functions[0].call if type(view) is Map else None
    if not (isinstance(call, partial) and call.func is operator.getitem and isinstance(call.args[0], list | tuple)):
        return view.with_parents([_with_list_as_source(view.parents[0])])
    assert isinstance(view, Map)
    indexing, *others = view.functions
    source = Slice(Map(view.parents[0], indexing), range(len(view)))
    return reduce(Map, others, cast(View, source))


def _shared_by_stored_bytes(chunks: Iterator[Planned], files: Files) -> Iterator[Planned]:
    for shard in files.shards:
        shard.file.stream_position = 0
    done = 0
    for planned in chunks:
        position = sum(shard.file.stream_position for shard in files.shards)
        yield planned._replace(share=position - done)
        done = position


def _is_in_files(view: View) -> bool:
    """Whether all records are in files that another process can open. Skipped damage is the caller's to report."""
    for leaf in view.walk():
        if leaf.parents:
            continue
        if not isinstance(leaf, Files) or not leaf.shards or leaf.info.options.damage.skips:
            return False
        if file_identities(leaf) is None or leaf.shards.name(0).startswith("memory://"):
            return False
    return True


def _has_many_large_shards(files: Files) -> bool:
    return len(files.shards) >= _MANY and files.shards.sizes().mean() >= _MIN_SHARD_SIZE


def _has_cheap_ranges(files: Files, view: View) -> bool:
    samples = files.shards.samples()
    # `is_stream` turns false once this process has a decompressed copy, which the workers would lack.
    if any(shard.is_stream or getattr(shard, "stream_codec", None) for shard in samples):
        return False
    if any(shard.decodes_whole_blocks for shard in samples):
        # Each range decodes all of every block that it touches.
        return without_slice(view)[0] is files and len(files.blocks().bounds) > _MANY
    return files.knows_length or not files.is_remote


def _ranges(view: View, unit: int) -> Iterator[Planned]:
    count = len(view)
    record_size = view.record_size() if count else 0
    step = _step(count, unit, int(count * record_size) // _MAX_RANGE_SIZE)
    for start in range(0, count, step):
        length = min(step, count - start)
        yield Planned(Rows(start, start + length), length, int(length * record_size))


def _exact_size(block: Block) -> int:
    """`Block.size` includes the gaps between payloads, which depend on how the file happened to be read."""
    return int(np.diff(block.extents).sum()) if isinstance(block, PayloadBlock) else block.size


def _read_by_caller(
    view: View, batch_size: int | None, total: int | None, *, digests_contents: bool
) -> Iterator[Planned]:
    base, changes = without_rowwise(view), without_records(view)
    blocks, rest = engine.blocks(base), list[Block]()

    def take(count: int) -> tuple[list[Block], int, int]:
        taken, done = [], 0
        while done < count and (block := rest.pop() if rest else next(blocks, None)) is not None:
            if len(block) > count - done:
                rest.append(block.take(slice(count - done, None)))
                block = block.take(slice(count - done))
            taken.append(block)
            done += len(block)
        return taken, done, sum(map(_exact_size, taken))

    for first, taken, count, size in _cut(take, batch_size or 1, total):
        chunk: Chunk
        contents: Iterable[Any]
        if all(type(block) is PayloadBlock and block.locator is None and block.blobs is None for block in taken):
            chunk = Undecoded(first, list(map(_compacted, taken)))
            contents = chain.from_iterable(block.payloads() for block in taken)
        elif view.info.is_mapped:
            contents = [record for block in taken for record in block.records()]
            chunk = Undecoded(first, [ValueBlock(contents, _unchanged, "", np.arange(first, first + count), size)])
        else:
            chunk = Decoded(first, list(Undecoded(first, taken).arguments(changes, batch_size)))
            values = (value for value, _ in chunk.values)
            contents = values if batch_size is None else chain.from_iterable(map(_leaves, values))
        yield Planned(chunk, count, size, fingerprint(chain([first, count], contents if digests_contents else ())))
    base.finish_scan()


def _compacted(block: Any) -> Block:
    """Return a block of payloads without the rest of the buffer that they were read into."""
    start, stop = int(block.extents.min()) // _ALIGNMENT * _ALIGNMENT, int(block.extents.max())
    other: PayloadBlock = block.take(slice(None))
    other.data, other.extents = block.data[start:stop], block.extents - start
    return other


def _unchanged(record: Any) -> Any:
    return record


def _leaves(value: Any) -> Sequence[Any]:
    """Return what a batch consists of. A message cannot hold a `Ragged`, and its `repr` leaves values out."""
    if isinstance(value, Ragged):
        return [*_leaves(value.values), value.offsets, value.shapes]
    if isinstance(value, np.ndarray) and value.dtype == object:
        return [value.tolist()]
    if isinstance(value, dict | tuple):
        return [leaf for child in (value.items() if isinstance(value, dict) else value) for leaf in _leaves(child)]
    return [value]
