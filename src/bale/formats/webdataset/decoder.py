"""The decoder that turns the tar members of a record into fields. Each member's extension selects its reader.

`max_record_size` applies to the whole record: its size in the archive, plus the bytes that its members gain when they
are decompressed. Members that `fields=` leaves out are never decompressed, so only their stored size counts.
"""

import codecs
import io
import zipfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bale import _core
from bale.aliases import Buffer, ByteArray, Extents, Int64s
from bale.columns.model import Column, Objects, Strings, Struct, Union
from bale.errors import BaleError, CorruptError, LimitError
from bale.formats.base.payloads import RecordDecoder, in_one_buffer, spans_at
from bale.formats.base.shard import ReadOptions
from bale.formats.base.stored_values import PLAIN_JSON
from bale.formats.webdataset.arrays import read_npy, read_npz, read_ten
from bale.formats.webdataset.labels import KEY, ZIP_KINDS, Label, parse_label
from bale.io.compression.codecs import decompress
from bale.message.json_text import check_nesting
from bale.message.unpickle.standard import read_pickle
from bale.message.unpickle.torch_files import read_torch_file
from bale.runtime.extras import require
from bale.values.audio import Audio
from bale.values.image import Image
from bale.values.video import Video

# The kinds whose values are the member's bytes unchanged, so that a column can refer to them without a copy.
STRING_CLASSES: dict[str, type] = {"bytes": bytes, "text": str, "image": Image, "audio": Audio, "video": Video}


def _read_json(data: bytes) -> Any:
    return PLAIN_JSON.record(data, 3 * data.startswith(codecs.BOM_UTF8), len(data))


def _read_msgpack(data: bytes) -> Any:
    import ormsgpack

    return check_nesting(ormsgpack.unpackb(data, option=ormsgpack.OPT_NON_STR_KEYS))


def _read_cbor(data: bytes) -> Any:
    return check_nesting(require("cbor2", "cbor", "Reading a cbor field").loads(data))


class ValueReader:
    """Decodes the bytes of one member into a value."""

    def __init__(self, options: ReadOptions) -> None:
        self._max_size = max_size = options.max_record_size
        pickle_options: dict[str, Any] = {
            "makes_tensors": options.arrays == "stored",
            "allow_pickle": options.allow_pickle,
        }
        unpickle = partial(read_pickle, **pickle_options, max_size=max_size)
        self._readers: dict[str, Callable[[bytes], Any]] = {
            **STRING_CLASSES,
            "text": bytes.decode,
            "integer": lambda data: int(data.removeprefix(codecs.BOM_UTF8)),
            "json": _read_json,
            "msgpack": _read_msgpack,
            "cbor": _read_cbor,
            "npy": partial(read_npy, unpickle=unpickle),
            "npz": partial(read_npz, unpickle=unpickle, max_size=max_size),
            "ten": read_ten,
            "pickle": unpickle,
            "torch": partial(read_torch_file, **pickle_options, max_size=max_size),
        }

    def read(self, label: Label, data: bytes) -> Any:
        """Return the value of a member that is not compressed, or has been decompressed already."""
        try:
            value = self._readers[label.kind](data)
            return _to_numpy_scalar(label.dtype, value) if label.dtype else value
        except ImportError:
            raise
        except Exception as error:  # Each library has its own exception types.
            raise _member_error(label, error) from None

    def read_compressed(self, label: Label, data: bytes, record_size: int) -> tuple[Any, int]:
        """Return the value of a member that may be compressed, and the new size of its record.

        `record_size` is the record's size so far, with this member counted as stored. The size is checked before the
        memory is used, and `LimitError` is raised if it would exceed `max_record_size`.
        """
        max_member_size = len(data) + max(0, self._max_size - record_size)
        try:
            content = decompress(data, "gzip", max_member_size) if label.is_gzipped else data
            member_size = max(len(data), len(content), _unzipped_size(label, content))
        except LimitError:
            raise self._limit_error(label) from None
        except Exception as error:
            raise _member_error(label, error) from None
        if member_size > max_member_size:
            raise self._limit_error(label)
        return self.read(label, content), record_size + member_size - len(data)

    def _limit_error(self, label: Label) -> LimitError:
        return LimitError(
            f"the record's members expand to more than max_record_size={self._max_size} bytes in total. "
            "Raise max_record_size=, or leave fields out with fields=",
            field=label.field,
        )


def _unzipped_size(label: Label, data: bytes) -> int:
    """Return the total size of the files in a zip member, or 0 for any other member."""
    is_legacy_torch_pickle = label.kind == "torch" and data.startswith(b"\x80")
    if label.kind not in ZIP_KINDS or is_legacy_torch_pickle:
        return 0
    # `zipfile` never returns more bytes than a file declares.
    return sum(file.file_size for file in zipfile.ZipFile(io.BytesIO(data)).infolist())


def _member_error(label: Label, error: Exception) -> BaleError:
    """Return `error` as a `BaleError` that names the member's field."""
    if isinstance(error, BaleError):
        return error._within(label.field)
    cause = f"the member is not the {label.kind} that its extension indicates ({error!s:.200})"
    return CorruptError(f"{cause}. Use fields= to leave it out", field=label.field)


def _to_numpy_scalar(dtype: str, value: Any) -> Any:
    if not dtype.isalnum() or np.dtype(dtype).kind not in "biuf" or type(value) not in (bool, int, float):
        raise ValueError(f"the value is not a number of type {dtype}")
    return np.dtype(dtype).type(value)


class MemberDecoder(RecordDecoder):
    """Decodes records. It skips the members that `fields=` does not touch, and a view selects within the rest."""

    def __init__(self, options: ReadOptions) -> None:
        self._options, self._selection = options, options.selection
        self._reader = ValueReader(options)
        self._has_key = self._wants(KEY)

    def __reduce__(self) -> tuple[Any, ...]:
        return MemberDecoder, (self._options,)

    def unselected(self) -> "MemberDecoder":
        return MemberDecoder(replace(self._options, fields=None))

    def _wants(self, field: str) -> bool:
        return self._selection is None or self._selection.touches(field)

    def record(self, data: Buffer, start: int, end: int) -> Any:
        key, members = _core.tar_record_members(data, start, end)
        record = {KEY: key} if self._has_key else {}
        view = memoryview(data)  # type: ignore[arg-type]
        reader, record_size = self._reader, end - start
        for text, member_start, member_end in members:
            label = parse_label(text)
            if label.field in record:
                raise CorruptError(f"the key {key!r:.200} has two members for this field", field=label.field)
            if self._selection is None or self._selection.touches(label.field):
                member = view[member_start:member_end].tobytes()
                if label.can_expand:
                    record[label.field], record_size = reader.read_compressed(label, member, record_size)
                else:
                    record[label.field] = reader.read(label, member)
        return record

    def columns(self, parts: list[tuple[ByteArray, Extents]], order: Int64s | None) -> Column:
        data, extents = in_one_buffer(parts, order)
        # Each row of `members` is (the record's row, an index into `texts`, start, end).
        keys, texts, members = _core.tar_all_members(data, extents)
        labels, count = list(map(parse_label, texts)), len(keys)
        # If a field has several labels, or a record repeats a label, decode record by record.
        has_shared_field = len({KEY, *(label.field for label in labels)}) <= len(labels)
        cells = members[:, 0] * len(labels) + members[:, 1]
        if has_shared_field or len(np.unique(cells)) < len(cells):
            return super().columns([(data, extents)], None)
        members = members[members[:, 1].argsort(kind="stable")]
        bounds = members[:, 1].searchsorted(np.arange(len(labels) + 1)).tolist()
        record_sizes = (extents[:, 1] - extents[:, 0]).tolist()
        fields: dict[str, Column] = {KEY: Objects(keys)} if self._has_key else {}
        for number, label in enumerate(labels):
            if not self._wants(label.field):
                continue
            group = members[bounds[number] : bounds[number + 1]]
            rows, member_extents = group[:, 0].copy(), np.ascontiguousarray(group[:, 2:])
            if label.can_expand:
                column = self._compressed_column(label, spans_at(data, member_extents), rows, record_sizes)
            else:
                column = self._column(label, data, member_extents)
            fields[label.field] = column if len(rows) == count else Union(count, [(rows, column)])
        return Struct(count, fields)

    def _column(self, label: Label, data: ByteArray, extents: Extents) -> Column:
        spans = spans_at(data, extents)
        if not label.dtype:
            if label.kind in STRING_CLASSES and (label.kind != "text" or spans.are_utf8(allows_nul=True)):
                return Strings(spans, STRING_CLASSES[label.kind])
            if label.kind == "json":
                column = PLAIN_JSON.try_native_columns([(data, extents)], None)
                if column is not None:
                    return column
        return Objects([self._reader.read(label, member) for member in spans.to_list(is_text=False)])

    def _compressed_column(self, label: Label, spans: _core.Spans, rows: Int64s, record_sizes: list[int]) -> Column:
        """Decode members that may be compressed, and add the bytes that they gain to `record_sizes`."""
        values = []
        for row, member in zip(rows.tolist(), spans.to_list(is_text=False), strict=True):
            value, record_sizes[row] = self._reader.read_compressed(label, member, record_sizes[row])
            values.append(value)
        return Objects(values)
