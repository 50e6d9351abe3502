"""The encoders that turn records into tar members, which webdataset can decode and bale reads back unchanged."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from bale import _core
from bale.columns.model import Column
from bale.errors import BaleError, SchemaError
from bale.formats.base.shard import ReadOptions
from bale.formats.base.stored_values import BINARY_SCALARS, dump_json, is_json, record_fields, to_plain_value
from bale.formats.base.writer import Encoder
from bale.formats.webdataset.arrays import encode_npy, encode_npz, encode_ten, fits_npy, fits_ten
from bale.formats.webdataset.decoder import ValueReader
from bale.formats.webdataset.labels import ADDED_EXTENSION, KEY, Label, escape_field_name, parse_label
from bale.io.compression.codecs import compress
from bale.message.unpickle.emitter import emit_pickle
from bale.runtime.extras import require
from bale.values.audio import Audio
from bale.values.image import Image
from bale.values.media import Media
from bale.values.video import Video

# A key is optional folders and then a name without a dot. It cannot lead out of the folder that it is unpacked into.
_SAFE_KEY = re.compile(r"(?!__[^/]*__/)((?!\.\./)[^/\0-\x1f\ud800-\udfff]+/)*[^./\0-\x1f\ud800-\udfff]+")
_MEDIA_EXTENSIONS = {"jpeg": "jpg", "jpeg2000": "jp2", "raw": "png"}
# The kind of each media class. It is also the extension if the file's format has no known one.
_MEDIA_KINDS: dict[type, str] = {Image: "image", Audio: "audio", Video: "video"}

# A member's extensions, its remark (see `labels`) and its data.
Member = tuple[str, str, bytes]


def _write_text(value: Any) -> bytes | None:
    with contextlib.suppress(UnicodeError):
        return value.encode() if type(value) is str else None
    return None


def _write_msgpack(value: Any) -> bytes | None:
    import ormsgpack

    with contextlib.suppress(TypeError):  # MessagePack cannot store huge integers or lone surrogates.
        return ormsgpack.packb(value) if is_json(value, BINARY_SCALARS) else None
    return None


def _write_cbor(value: Any) -> bytes | None:
    with contextlib.suppress(UnicodeError):
        return require("cbor2", "cbor", "Writing a cbor field").dumps(value) if is_json(value, BINARY_SCALARS) else None
    return None


def _write_npz(value: Any) -> bytes | None:
    has_valid_names = type(value) is dict and all(type(name) is str and name.isidentifier() for name in value)
    return encode_npz(value) if has_valid_names and all(map(fits_npy, value.values())) else None


def _write_media(cls: type[Media], value: Any) -> bytes | None:
    return value._file_bytes() if type(value) is cls else None


def _media_extension(value: Media) -> str:
    kind, format = _MEDIA_KINDS[type(value)], value.format
    extension = _MEDIA_EXTENSIONS.get(format, format)
    return extension if parse_label(f"{extension}/{ADDED_EXTENSION}").kind == kind else kind


# The writer for each kind. A writer returns None if the value would not be read back unchanged.
_WRITERS: dict[str, Callable[[Any], bytes | None]] = {
    "bytes": lambda value: value if type(value) is bytes else None,
    "text": _write_text,
    "integer": lambda value: dump_json(value) if type(value) is int else None,
    "json": lambda value: dump_json(value) if is_json(value) else None,
    "msgpack": _write_msgpack,
    "cbor": _write_cbor,
    "npy": lambda value: encode_npy(value) if fits_npy(value) else None,
    "npz": _write_npz,
    "ten": lambda value: encode_ten(value) if type(value) is list and all(map(fits_ten, value)) else None,
    "torch": lambda value: None,
    **{kind: functools.partial(_write_media, cls) for cls, kind in _MEDIA_KINDS.items()},
}
# The kind and extension for a value whose field name has no suitable extension.
_DEFAULT_KINDS = {bytes: ("bytes", "bin"), str: ("text", "txt"), int: ("integer", "cls"), np.ndarray: ("npy", "npy")}


@functools.lru_cache(4096)
def _parse_field_name(field: str) -> tuple[Label | None, str]:
    """Return `(label, stem)` for a field name.

    `label` is what the name means when it is used unchanged as a member's extensions, or None if it cannot be used so.
    `stem` is the escaped name, to which an extension can be added.
    """
    try:
        stem = escape_field_name(field)
    except UnicodeError:
        raise SchemaError("the field name is not valid Unicode") from None
    is_usable = bool(field) and stem == field == field.lower()
    return (parse_label(f"{field}/") if is_usable else None), stem


class _KeyedEncoder(Encoder):
    """An encoder that refuses adjacent records with the same key, because they would be read back as one record."""

    _last_key: str | None = None
    _number = 0

    def _register_key(self, key: str) -> None:
        if key == self._last_key:
            cause = f"the previous record also has the key {key!r:.200}, so the two would merge. Use different keys"
            raise SchemaError(cause, field=KEY)
        self._last_key, self._number = key, self._number + 1

    def column(self, column: Column) -> list[Any]:
        # If the column fails, none of its records is written, so its keys must be forgotten.
        before = self._last_key, self._number
        try:
            return super().column(column)
        except BaseException:
            self._last_key, self._number = before
            raise


class RawMembers(_KeyedEncoder):
    """Passes through records that are already tar members, after checking that they share one key."""

    def record(self, record: Any) -> bytes:
        if not isinstance(record, bytes | bytearray | memoryview):
            raise TypeError(f"With raw=True, a record must be bytes, not {type(record).__name__}")
        scanner, data = _core.TarScanner(0), bytes(record)
        if len(scanner.scan(data)[0]) or scanner.open_record != (0, len(data)):
            raise SchemaError("a raw WebDataset record must consist of the tar members of exactly one key")
        self._register_key(_core.tar_record_members(data, 0, len(data))[0])
        return data


class MemberEncoder(_KeyedEncoder):
    """Writes one member for each field. A record without `__key__` gets its number as its key."""

    def __init__(self, allow_pickle: bool) -> None:
        self._pickle = functools.partial(emit_pickle, allow_pickle=allow_pickle)
        self._writers = _WRITERS | {"pickle": self._pickle}
        self._reader = ValueReader(ReadOptions())
        self._prefix = ""

    def begin_at(self, part: int | None, number: int) -> None:
        self._prefix = "" if part is None else f"{part:05}-"
        self._number = number

    def record(self, record: Any) -> bytes:
        fields, members = record_fields(record, "WebDataset"), []
        for name, value in fields.items():
            if name == KEY:
                continue
            try:
                members.append(self._member(name, to_plain_value(value), fields))
            except BaleError as error:
                raise error._within(name) from None
        key = to_plain_value(fields[KEY]) if KEY in fields else f"{self._prefix}{self._number:09}"
        if type(key) is not str or not _SAFE_KEY.fullmatch(key):
            cause = f"the key {key!r:.200} is invalid. Use a relative path with no '..' and no dot in its last part"
            raise SchemaError(cause, field=KEY)
        if not members:
            raise SchemaError("a WebDataset record needs at least one field besides its key")
        if len({extensions.lower() for extensions, _, _ in members}) < len(members):
            names = [extensions.lower() for extensions, _, _ in members]
            named = zip((name for name in fields if name != KEY), names, strict=True)
            name = next(name for name, lowered in named if names.count(lowered) > 1)
            raise SchemaError(
                "this name differs from another only in case, which WebDataset ignores. Rename it", field=name
            )
        payload = _core.tar_write_record(key, members)
        self._register_key(key)
        return payload

    def _member(self, name: str, value: Any, fields: Iterable[str]) -> Member:
        """Encode one field. The member keeps the field's name if its extension suits the value."""
        label, stem = _parse_field_name(name)
        type_name = ""
        if isinstance(value, np.generic) and value.dtype.kind in "biuf" and value.itemsize <= 8:
            value, type_name = value.item(), value.dtype.name
        value = bytes(value) if type(value) is bytearray else value
        if label and type(value) is bytes and label.kind != "bytes" and self._is_encoded_already(label, value):
            return name, "bytes", value
        kind, extension = _DEFAULT_KINDS.get(type(value), ("json", "json"))
        if type(value) in _MEDIA_KINDS:
            kind, extension = _MEDIA_KINDS[type(value)], _media_extension(value)
            # Other readers go by the extension, and do not know `image`, `audio` or `video` as one.
            is_named_for_kind = name.rpartition(".")[2] == kind != extension
            if is_named_for_kind and all(other.lower() != f"{name}.{extension}" for other in fields):
                label = None
        if label:
            data = self._writers[label.kind](value)
            if data is not None:
                return name, type_name, compress(data, "gzip") if label.is_gzipped else data
        data = self._writers[kind](value)
        if data is None:
            extension, data = "pyd", self._pickle(value)
        return f"{stem}.{extension}", ADDED_EXTENSION + type_name, data

    def _is_encoded_already(self, label: Label, data: bytes) -> bool:
        """Return whether `data` is already a valid file of the label's kind.

        Such bytes are stored unchanged under the field's name, as webdataset's writer does.
        """
        if label.kind in ("pickle", "torch"):
            return data.startswith((b"\x80", b"PK"))
        try:
            value, _ = self._reader.read_compressed(label, data, len(data))
        except BaleError:
            return False
        return not isinstance(value, Media) or value.format != "unknown"
