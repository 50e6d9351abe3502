"""Records into members that webdataset decodes, and that bale reads back as the same fields."""

import contextlib
import functools
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from bale import _core
from bale.columns.model import Column
from bale.errors import BaleError, SchemaError
from bale.formats.base.shard import ReadOptions
from bale.formats.base.stored_values import BINARY_SCALARS, fields_of, is_json, json_of, simplified
from bale.formats.base.writer import Encoder
from bale.formats.webdataset.arrays import fits_npy, fits_ten, npy_of, npz_of, ten_of
from bale.formats.webdataset.decoding import ValueReader
from bale.formats.webdataset.labels import ADDED, KEY, Label, escaped, label_of
from bale.io.compression.codecs import compress
from bale.message.unpickle.emitter import emit_pickle
from bale.runtime.extras import require
from bale.values.audio_video import Audio, Video
from bale.values.image import Image
from bale.values.media import Media

# Folders and a name without a dot, none of which could lead out of the folder that the archive is unpacked into.
_GOOD_KEY = re.compile(r"(?!__[^/]*__/)((?!\.\./)[^/\0-\x1f\ud800-\udfff]+/)*[^./\0-\x1f\ud800-\udfff]+")
_MEDIA_EXTENSIONS = {"jpeg": "jpg", "jpeg2000": "jp2", "raw": "png"}
_MEDIA_KINDS = {Image: ("picture", "image"), Audio: ("sound", "audio"), Video: ("video", "video")}

# A member's extensions, its remark and its data.
Member = tuple[str, str, bytes]


def _text(value: Any) -> bytes | None:
    with contextlib.suppress(UnicodeError):
        return value.encode() if type(value) is str else None
    return None


def _msgpack(value: Any) -> bytes | None:
    import ormsgpack

    with contextlib.suppress(TypeError):  # Huge integers and lone surrogates.
        return ormsgpack.packb(value) if is_json(value, BINARY_SCALARS) else None
    return None


def _cbor(value: Any) -> bytes | None:
    with contextlib.suppress(UnicodeError):
        return require("cbor2", "cbor", "Writing a cbor field").dumps(value) if is_json(value, BINARY_SCALARS) else None
    return None


def _npz(value: Any) -> bytes | None:
    is_named = type(value) is dict and all(type(name) is str and name.isidentifier() for name in value)
    return npz_of(value) if is_named and all(map(fits_npy, value.values())) else None


def _file_of(cls: type[Media], value: Any) -> bytes | None:
    return value._file_bytes() if type(value) is cls else None


# Each gives None for a value that would not come back from its kind as it is.
_WRITERS: dict[str, Callable[[Any], bytes | None]] = {
    "bytes": lambda value: value if type(value) is bytes else None,
    "text": _text,
    "integer": lambda value: json_of(value) if type(value) is int else None,
    "json": lambda value: json_of(value) if is_json(value) else None,
    "msgpack": _msgpack,
    "cbor": _cbor,
    "npy": lambda value: npy_of(value) if fits_npy(value) else None,
    "npz": _npz,
    "ten": lambda value: ten_of(value) if type(value) is list and all(map(fits_ten, value)) else None,
    "torch": lambda value: None,
    **{kind: functools.partial(_file_of, cls) for cls, (kind, _) in _MEDIA_KINDS.items()},
}
_USUAL = {bytes: ("bytes", "bin"), str: ("text", "txt"), int: ("integer", "cls"), np.ndarray: ("npy", "npy")}


@functools.lru_cache(4096)
def _own_label(field: str) -> tuple[Label | None, str]:
    """What the name means as a member's extensions, if it can be those; and the name as it goes before an added one."""
    try:
        stem = escaped(field)
    except UnicodeError:
        raise SchemaError("the name is not valid text") from None
    return label_of(f"{field}/") if field and stem == field == field.lower() else None, stem


class _KeyedEncoder(Encoder):
    """Neighbours with one key would be read as one record."""

    _last_key: str | None = None
    _number = 0

    def _accept(self, key: str) -> None:
        if key == self._last_key:
            raise SchemaError(f"the record before has the key {key!r:.200} too, so they would merge", field=KEY)
        self._last_key, self._number = key, self._number + 1

    def column(self, column: Column) -> list[Any]:
        before = self._last_key, self._number
        try:
            return super().column(column)
        except BaseException:
            self._last_key, self._number = before
            raise


class RawMembers(_KeyedEncoder):
    def record(self, record: Any) -> bytes:
        if not isinstance(record, bytes | bytearray | memoryview):
            raise TypeError(f"with raw=True a record is bytes, not {type(record).__name__}")
        scanner, data = _core.TarScanner(0), bytes(record)
        if len(scanner.scan(data)[0]) or scanner.open_record != (0, len(data)):
            raise SchemaError("a raw record of WebDataset is the tar members of one key")
        self._accept(_core.tar_record_members(data, 0, len(data))[0])
        return data


class MemberEncoder(_KeyedEncoder):
    def __init__(self, allow_pickle: bool) -> None:
        self._pickle = functools.partial(emit_pickle, allow_pickle=allow_pickle)
        self._writers = _WRITERS | {"pickle": self._pickle}
        self._reader, self._prefix = ValueReader(ReadOptions()), ""

    def begin_at(self, part: int | None, number: int) -> None:
        self._prefix, self._number = "" if part is None else f"{part:05}-", number

    def record(self, record: Any) -> bytes:
        fields, members = fields_of(record, "WebDataset"), []
        for name, value in fields.items():
            try:
                members += [] if name == KEY else [self._member(name, simplified(value))]
            except BaleError as error:
                raise error._within(name) from None
        key = simplified(fields[KEY]) if KEY in fields else f"{self._prefix}{self._number:09}"
        if type(key) is not str or not _GOOD_KEY.fullmatch(key):
            cause = f"a key is text like a relative path, with no dot in its last part and no '..', unlike {key!r:.200}"
            raise SchemaError(cause, field=KEY)
        if not members:
            raise SchemaError("a record of WebDataset needs a field besides its key")
        if len({extensions.lower() for extensions, _, _ in members}) < len(members):
            names = [extensions.lower() for extensions, _, _ in members]
            named = zip((name for name in fields if name != KEY), names, strict=True)
            name = next(name for name, lowered in named if names.count(lowered) > 1)
            raise SchemaError("WebDataset ignores case, and so cannot tell this field from another", field=name)
        payload = _core.tar_write_record(key, members)
        self._accept(key)
        return payload

    def _member(self, name: str, value: Any) -> Member:
        (own, stem), type_name = _own_label(name), ""
        if isinstance(value, np.generic) and value.dtype.kind in "biuf" and value.itemsize <= 8:
            value, type_name = value.item(), value.dtype.name
        value = bytes(value) if type(value) is bytearray else value
        if own and type(value) is bytes and own.kind != "bytes" and self._is_encoded_already(own, value):
            return name, "bytes", value
        if own and (data := self._writers[own.kind](value)) is not None:
            return name, type_name, compress(data, "gzip") if own.is_gzipped else data
        kind, extension = _USUAL.get(type(value), ("json", "json"))
        if isinstance(value, Media) and type(value) in _MEDIA_KINDS:
            kind, extension = _MEDIA_KINDS[type(value)]
            usual = _MEDIA_EXTENSIONS.get(value.format, value.format)
            extension = usual if label_of(f"{usual}/").kind == kind else extension
        if (data := self._writers[kind](value)) is None:
            extension, data = "pyd", self._pickle(value)
        return f"{stem}.{extension}", ADDED + type_name, data

    def _is_encoded_already(self, label: Label, data: bytes) -> bool:
        """Such bytes keep their name, as with webdataset's own writer."""
        if label.kind in ("pickle", "torch"):
            return data.startswith((b"\x80", b"PK"))
        try:
            value = self._reader.read(label, data)
        except BaleError:
            return False
        return not isinstance(value, Media) or value.format != "unknown"
