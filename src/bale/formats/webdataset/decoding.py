"""Members into fields, by their extensions."""

import codecs
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bale import _core
from bale.aliases import Buffer, ByteArray, Extents, Int64s
from bale.columns.model import Column, Objects, Strings, Struct, Union
from bale.errors import BaleError, CorruptError
from bale.formats.base.payloads import RecordDecoder, in_one_buffer, spans_at
from bale.formats.base.shard import ReadOptions
from bale.formats.base.stored_values import PLAIN_JSON
from bale.formats.webdataset.arrays import read_npy, read_npz, read_ten
from bale.formats.webdataset.labels import KEY, Label, label_of
from bale.io.compression.codecs import decompress
from bale.message.json_text import check_nesting
from bale.message.unpickle.standard import read_pickle
from bale.message.unpickle.torch_files import read_torch_file
from bale.runtime.extras import require
from bale.values.audio_video import Audio, Video
from bale.values.image import Image

# The kinds whose values can stay where they lie.
STRING_CLASSES: dict[str, type] = {"bytes": bytes, "text": str, "picture": Image, "sound": Audio, "video": Video}


def _json(data: bytes) -> Any:
    return PLAIN_JSON.record(data, 3 * data.startswith(codecs.BOM_UTF8), len(data))


def _msgpack(data: bytes) -> Any:
    import ormsgpack

    return check_nesting(ormsgpack.unpackb(data, option=ormsgpack.OPT_NON_STR_KEYS))


def _cbor(data: bytes) -> Any:
    return check_nesting(require("cbor2", "cbor", "Reading a cbor field").loads(data))


class ValueReader:
    def __init__(self, options: ReadOptions) -> None:
        self._max_size = max_size = options.max_record_size
        trust: dict[str, Any] = {"makes_tensors": options.arrays == "stored", "allow_pickle": options.allow_pickle}
        unpickle = partial(read_pickle, **trust, max_size=max_size)
        self._readers: dict[str, Callable[[bytes], Any]] = {
            **STRING_CLASSES,
            "text": bytes.decode,
            "integer": lambda data: int(data.removeprefix(codecs.BOM_UTF8)),
            "json": _json,
            "msgpack": _msgpack,
            "cbor": _cbor,
            "npy": partial(read_npy, unpickle=unpickle),
            "npz": partial(read_npz, unpickle=unpickle, max_size=max_size),
            "ten": read_ten,
            "pickle": unpickle,
            "torch": partial(read_torch_file, **trust, max_size=max_size),
        }

    def read(self, label: Label, data: bytes) -> Any:
        try:
            value = self._readers[label.kind](decompress(data, "gzip", self._max_size) if label.is_gzipped else data)
            return _number(label.dtype, value) if label.dtype else value
        except BaleError as error:
            raise error._within(label.field) from None
        except ImportError:
            raise
        except Exception as error:  # Each library has its own errors.
            cause = f"the member is not the {label.kind} that its extension means ({error!s:.200})"
            raise CorruptError(f"{cause}. fields= can leave it out", field=label.field) from None


def _number(dtype: str, value: Any) -> Any:
    if not dtype.isalnum() or np.dtype(dtype).kind not in "biuf" or type(value) not in (bool, int, float):
        raise ValueError(f"it is no number of the type {dtype}")
    return np.dtype(dtype).type(value)


class MemberDecoder(RecordDecoder):
    """It leaves out the fields that `fields=` does not touch, and the pipeline selects within the rest."""

    def __init__(self, options: ReadOptions) -> None:
        self._options, self._selection, self._read = options, options.selection, ValueReader(options).read
        self._has_key = self._wants(KEY)

    def __reduce__(self) -> tuple[Any, ...]:
        return MemberDecoder, (self._options,)

    def unselected(self) -> "MemberDecoder":
        return MemberDecoder(replace(self._options, fields=None))

    def _wants(self, field: str) -> bool:
        return self._selection is None or self._selection.touches(field)

    def record(self, data: Buffer, start: int, end: int) -> Any:
        key, members = _core.tar_record_members(data, start, end)
        record, view = {KEY: key} if self._has_key else {}, memoryview(data)  # type: ignore[arg-type]
        for text, first, stop in members:
            label = label_of(text)
            if label.field in record:
                raise CorruptError(f"the key {key!r:.200} has two members for this field", field=label.field)
            if self._selection is None or self._selection.touches(label.field):
                record[label.field] = self._read(label, view[first:stop].tobytes())
        return record

    def columns(self, parts: list[tuple[ByteArray, Extents]], order: Int64s | None) -> Column:
        data, extents = in_one_buffer(parts, order)
        keys, texts, members = _core.tar_all_members(data, extents)
        labels, count = list(map(label_of, texts)), len(keys)
        # Several extensions for one field, or one twice, are left to the records.
        places = members[:, 0] * len(labels) + members[:, 1]
        if len({KEY, *(label.field for label in labels)}) <= len(labels) or len(np.unique(places)) < len(places):
            return super().columns([(data, extents)], None)
        members = members[members[:, 1].argsort(kind="stable")]
        bounds = members[:, 1].searchsorted(np.arange(len(labels) + 1)).tolist()
        fields: dict[str, Column] = {KEY: Objects(keys)} if self._has_key else {}
        for number, label in enumerate(labels):
            if self._wants(label.field):
                own = members[bounds[number] : bounds[number + 1]]
                column = self._column(label, data, np.ascontiguousarray(own[:, 2:]))
                fields[label.field] = column if len(own) == count else Union(count, [(own[:, 0].copy(), column)])
        return Struct(count, fields)

    def _column(self, label: Label, data: ByteArray, extents: Extents) -> Column:
        spans = spans_at(data, extents)
        if not (label.is_gzipped or label.dtype):
            if label.kind in STRING_CLASSES and (label.kind != "text" or spans.are_utf8(allows_nul=True)):
                return Strings(spans, STRING_CLASSES[label.kind])
            if label.kind == "json" and (column := PLAIN_JSON.try_native_columns([(data, extents)], None)) is not None:
                return column
        return Objects([self._read(label, value) for value in spans.to_list(is_text=False)])
