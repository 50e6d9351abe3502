"""Writes Megatron's files, in two steps.

A pair has one dtype, which only the last document settles. So each part first stages its documents in whatever dtype
they need: their tokens, and then a length and a dtype code for each. The commit copies all staged documents into pairs.
It cuts shards itself, so the result does not depend on how the work was divided.
"""

import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from bale.aliases import Array, Int64s
from bale.columns.model import Arrays, Column, Deferred, Struct
from bale.errors import BaleError, CorruptError, SchemaError
from bale.formats.base.block import StoredBlock, ValueBlock, skipping
from bale.formats.base.shard import ReadOptions, Shard
from bale.formats.base.writer import Encoder, ShardWriter, WriteOptions
from bale.formats.megatron.index import CODES, DTYPES, MAX_LENGTH, write_index
from bale.io.file import File
from bale.io.sinks import Sink
from bale.values.numbers import cast_exactly, to_exact_array
from bale.values.tensors import is_number_dtype, is_tensor, tensor_to_array

_ENTRY = np.dtype([("length", "<i4"), ("code", "u1")])
_ITEM_SIZES = np.array([0, *(dtype.itemsize for dtype in DTYPES.values())])
_COPY_SIZE = 4 << 20
# Megatron's own tools choose between the first two.
_INTEGER_DTYPES = [np.dtype(name) for name in ("uint16", "int32", "int64")]


def _chosen_dtype(dtype: Any) -> np.dtype[Any] | None:
    if dtype is None:
        return None
    for choice in CODES:
        if dtype in (choice.name, choice.type) or (isinstance(dtype, np.dtype) and dtype == choice):
            return choice
    raise ValueError(f"dtype must be one of {', '.join(choice.name for choice in CODES)}, not {dtype!r}")


def _refuse_rounding() -> None:
    raise SchemaError("float32 would round these numbers. Leave dtype= out")


class TokenEncoder(Encoder):
    """A payload is an array of its own, in one of Megatron's dtypes."""

    size_of = operator.attrgetter("nbytes")

    def __init__(self, dtype: Any) -> None:
        self._dtype = _chosen_dtype(dtype)

    def record(self, record: Any) -> Array:
        if not isinstance(record, Mapping) or "tokens" not in record:
            found = f"the fields {list(record)!r:.200}" if isinstance(record, Mapping) else type(record).__name__
            raise SchemaError(f'a Megatron record is {{"tokens": array}}, but got {found}. Rename a field, or use map')
        if len(record) > 1:
            cause = (
                'Megatron\'s files hold only "tokens". Leave the other fields out with fields=, or write a .bale file'
            )
            raise SchemaError(cause, field=str(next(name for name in record if name != "tokens")))
        try:
            return self._tokens(record["tokens"])
        except BaleError as error:
            raise error._within("tokens") from None

    def _tokens(self, value: Any) -> Array:
        is_list = isinstance(value, list | tuple)
        tokens = to_exact_array(value) if is_list else tensor_to_array(value) if is_tensor(value) else value
        if not isinstance(tokens, np.ndarray) or hasattr(tokens, "mask"):
            raise SchemaError(f"expected a list or an array of numbers, got {type(value).__name__}")
        if tokens.ndim != 1 or not is_number_dtype(tokens.dtype) or (tokens.dtype.kind in "bc" and len(tokens)):
            raise SchemaError(f"expected a flat sequence of real numbers, got {tokens.dtype} of shape {tokens.shape}")
        if len(tokens) > MAX_LENGTH:
            raise SchemaError(f"a document can have {MAX_LENGTH} tokens, and this one has {len(tokens)}")
        if not len(tokens):
            return np.empty(0, np.uint16)
        dtype = _dtype_for(tokens, is_list) if self._dtype is None else self._dtype
        return np.array(cast_exactly(tokens, dtype, _refuse_rounding), order="C")

    def column(self, column: Column) -> list[Any]:
        if type(column) is Deferred:
            column = column.columns()
        tokens = column.fields.get("tokens") if type(column) is Struct and len(column.fields) == 1 else None
        if type(tokens) is Arrays and len(tokens.shape) == 1 and tokens.shapes is None:
            dtype = tokens.values.dtype
            if dtype in CODES and (self._dtype is None or self._dtype == dtype) and tokens.values.size <= MAX_LENGTH:
                return Arrays(np.array(tokens.values, order="C"), tokens.offsets).to_list()
        return super().column(column)


def _dtype_for(tokens: Array, is_list: bool) -> np.dtype[Any]:
    """An array keeps its dtype if Megatron has it. Other integers get the narrowest usual one that holds them."""
    native = tokens.dtype if tokens.dtype.isnative else tokens.dtype.newbyteorder("=")
    if native.kind not in "iu":
        return np.dtype(np.float32 if native.itemsize <= 4 else np.float64)
    if native in CODES and not is_list:
        return native
    low, high = int(tokens.min()), int(tokens.max())
    return _INTEGER_DTYPES[0 if low >= 0 and high < 2**16 else 1 if low >= -(2**31) and high < 2**31 else 2]


class StagingWriter(ShardWriter):
    def __init__(self, sink: Sink) -> None:
        super().__init__(sink)
        self._entries = bytearray()
        self._codes: set[int] = set()

    def extend(self, payloads: list[Array]) -> None:
        entries = np.array([(len(tokens), CODES[tokens.dtype]) for tokens in payloads], _ENTRY)
        self.sink.write(b"".join(payloads))  # type: ignore[arg-type]
        self._entries += entries.tobytes()
        self._codes.update(np.unique(entries["code"][entries["length"] > 0]).tolist())

    def finish(self) -> None:
        self.sink.write(bytes(self._entries))
        super().finish()

    def index_info(self) -> dict[str, Any]:
        return {"codes": sorted(self._codes)}


class StagedDocuments(Shard):
    """Reads what a `StagingWriter` wrote."""

    def __init__(self, file: File, count: int, options: ReadOptions) -> None:
        super().__init__(file, options)
        self._count = count

    def count(self, up_to: int | None = None) -> int:
        return self._count

    def pieces(self) -> Iterator[tuple[Array, list[Array]]]:
        """Yield the lengths of some documents, and their tokens in an array for each run of one dtype."""
        table_start = self.file.size - self._count * _ENTRY.itemsize
        entries = (
            self.file.read(max(table_start, 0), self.file.size).view(_ENTRY)
            if table_start >= 0
            else np.empty(0, _ENTRY)
        )
        lengths, codes = entries["length"], entries["code"]
        offsets = np.append(0, (lengths * _ITEM_SIZES.take(codes, mode="clip")).cumsum())
        if offsets[-1] != table_start or lengths.min(initial=0) < 0 or not np.isin(codes, list(DTYPES)).all():
            raise CorruptError("this staged shard is damaged", path=self.file.name)
        start = 0
        while start < self._count:
            stop = max(start + 1, int(offsets.searchsorted(offsets[start] + _COPY_SIZE, "right")) - 1)
            data, base = self.file.read(int(offsets[start]), int(offsets[stop])), offsets[start]
            cuts = [start, *(start + 1 + np.flatnonzero(codes[start + 1 : stop] != codes[start : stop - 1])), stop]
            runs = [
                data[offsets[low] - base : offsets[high] - base].view(DTYPES[codes[low]])
                for low, high in pairwise(cuts)
            ]
            yield lengths[start:stop], [run for run in runs if len(run)]
            start = stop

    def scan(self, start: int = 0) -> Iterator[StoredBlock]:
        return skipping(self._blocks(), start)

    def _blocks(self) -> Iterator[StoredBlock]:
        first = 0
        for lengths, runs in self.pieces():
            tokens = np.concatenate(runs or [np.empty(0, np.uint16)])
            documents, numbers = np.split(tokens, lengths.cumsum()[:-1]), np.arange(first, first + len(lengths))
            yield ValueBlock(documents, lambda own: {"tokens": own.copy()}, self.file.name, numbers, tokens.nbytes)
            first += len(lengths)

    def read(self, rows: Int64s) -> list[StoredBlock]:
        return [block.take(rows[np.isin(rows, block.numbers)] - block.numbers[0]) for block in self._blocks()]


def _common_dtype(codes: set[int], chosen: Any) -> np.dtype[Any]:
    dtypes = [DTYPES[code] for code in codes]
    if len({dtype.kind == "f" for dtype in dtypes}) > 1:
        raise SchemaError("some documents have integers and others floats. Choose one type with dtype=", field="tokens")
    if dtypes:
        return np.result_type(*dtypes)
    return _INTEGER_DTYPES[0] if chosen is None else np.dtype(chosen)


def write_pairs(
    shards: Iterable[StagedDocuments], codes: set[int], options: WriteOptions, create: Callable[[], Sink]
) -> None:
    """Copy staged documents, whose dtypes have these `codes`, into pairs. See `WritesPairs.write_pairs`."""
    dtype = _common_dtype(codes, options.extra.get("dtype"))
    max_records, max_bytes = (limit or sys.maxsize // 2 for limit in options.extra["limits"])
    written: list[Array] = []
    sink, count, size = create(), 0, 0

    def finish_pair() -> None:
        nonlocal sink
        sink.close()
        sink = create()
        write_index(sink, dtype, written)
        sink.close()

    try:
        for lengths, runs in (piece for shard in shards for piece in shard.pieces()):
            data = np.concatenate(runs or [np.empty(0, dtype)], dtype=dtype).view(np.uint8)
            offsets, done = np.append(0, lengths.cumsum(dtype=np.int64) * dtype.itemsize), 0
            while done < len(lengths):
                stop = min(
                    int(offsets.searchsorted(offsets[done] + max_bytes - size, "right")) - 1, done + max_records - count
                )
                if stop <= done and count:
                    finish_pair()
                    sink, written, count, size = create(), [], 0, 0
                    continue
                stop = max(stop, done + 1)
                sink.write(data[offsets[done] : offsets[stop]])
                written.append(lengths[done:stop].copy())
                count, size, done = count + stop - done, size + int(offsets[stop] - offsets[done]), stop
        finish_pair()
    except BaseException:
        sink.abandon()
        raise
