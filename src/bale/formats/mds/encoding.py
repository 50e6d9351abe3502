"""Records into payloads. A column's encoding is the narrowest that holds all its values, unless the caller names it."""

import decimal
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from bale import _core
from bale.errors import BaleError, LimitError, SchemaError
from bale.formats.base.stored_values import fields_of, simplified
from bale.formats.base.writer import Encoder, WriteOptions
from bale.formats.mds.encodings import ABSENT, DTYPE_NAMES, encoding_named
from bale.formats.mds.index import Columns
from bale.message.unpickle.emitter import emit_pickle
from bale.values.image import Image, is_pil_image
from bale.values.numbers import PrecisionLog, cast_exactly, to_exact_array

_FITS_JSON = {"int", "float64", "str", "json"}
_FAMILIES = {"jpeg": {"jpeg", "png"}, "list[jpeg]": {"list[jpeg]", "list[png]"}}
# Each new column makes the records before it be written again, and takes room in all.
_MOST_NEW_COLUMNS = 1000
_MISSING: Any = object()


def wider(first: str | None, second: str | None) -> str:
    """An encoding that holds the values of both. None is that of an absent field."""
    kinds = {kind for kind in (first, second) if kind}
    if first and first == second:
        return first
    if len(kinds) == 2 and all(kind.startswith("ndarray") for kind in kinds):
        return "ndarray"
    if len(kinds) == 2 and (family := [name for name, members in _FAMILIES.items() if kinds <= members]):
        return family[0]
    return "json" if kinds <= _FITS_JSON else "pkl"


def unify(first: Columns | None, second: Columns | None) -> Columns | None:
    if first is None or second is None or first == second:
        return second if first is None else first
    ours, theirs = dict(first), dict(second)
    return [[name, wider(ours.get(name), theirs.get(name))] for name in sorted(ours | theirs)]


def _narrowest(value: Any) -> str:
    candidates = [
        "str",
        "int",
        "float64",
        "bytes",
        "png",
        "jpeg",
        "pil",
        "json",
        "list[png]",
        "list[jpeg]",
        "list[pil]",
    ]
    if isinstance(value, np.ndarray | np.generic) and value.dtype.name in DTYPE_NAMES:
        candidates = [f"ndarray:{value.dtype.name}" if isinstance(value, np.ndarray) else value.dtype.name]
    elif type(value) is decimal.Decimal:
        return "str_decimal"
    return next((name for name in candidates if encoding_named(name).write(value) is not None), "pkl")


class SampleEncoder(Encoder):
    def __init__(self, options: WriteOptions) -> None:
        self._given: dict[str, str] = dict(options.extra.get("columns") or {})
        for name, kind in self._given.items():
            try:
                encoding_named(kind)
            except BaleError as error:
                raise ValueError(f"columns={{{name!r}: ...}}: {error}") from None
        self._allow_pickle, self._is_fixed = options.allow_pickle, options.is_schema_fixed
        self._rounded = PrecisionLog("as the column's encoding asks")
        self.schema, self._new_columns = options.schema, 0
        self._compiled: tuple[Any, Callable[[Any], bytes | None]] = None, lambda record: None

    def record(self, record: Any) -> bytes:
        schema, encode = self._compiled
        if schema is self.schema and type(record) is dict and (payload := encode(record)) is not None:
            return payload
        fields = {name: self._prepared(name, value) for name, value in fields_of(record, "MDS").items()}
        if schema is self.schema and (payload := encode(fields)) is not None:
            return payload
        widened = self._widened(fields)
        self._compiled = widened, self._compile(widened)
        payload = self._compiled[1](fields)
        assert payload is not None
        self.schema = widened
        return payload

    def _prepared(self, name: str, value: Any) -> Any:
        """As the column's writer takes it."""
        kind = self._given.get(name) or (dict(self.schema).get(name) if self._is_fixed and self.schema else None)
        try:
            if type(value) is list and any(map(is_pil_image, value[:1])):
                return [self._prepared(name, item) for item in value]
            return self._cast(simplified(value), name, kind) if kind else simplified(value)
        except BaleError as error:
            raise error._within(name) from None

    def _cast(self, value: Any, name: str, kind: str) -> Any:
        encoding = encoding_named(kind)
        if kind in ("pil", "list[pil]") and type(value) is Image and not value._layout:
            picture = value.to_pil()
            if picture.mode in ("P", "PA"):
                raise SchemaError("bare pixels would lose the picture's palette. Convert it to RGB first")
            return Image._from_pixels(picture.tobytes(), picture.mode, *picture.size)
        if kind in ("jpeg", "png") and type(value) is bytes:
            return Image(value)
        if encoding.dtype is None or not isinstance(value, int | float | list | tuple | np.ndarray | np.generic):
            return value
        numbers = cast_exactly(to_exact_array(value), encoding.dtype, partial(self._rounded, name))
        return (
            numbers if kind.startswith("ndarray") or numbers.ndim else numbers.item() if kind == "int" else numbers[()]
        )

    def _writer_for(self, kind: str) -> Callable[[Any], bytes | None]:
        write = self._pickled if kind == "pkl" else encoding_named(kind).write
        return (lambda value: ABSENT[kind] if value is _MISSING else write(value)) if kind in ABSENT else write

    def _pickled(self, value: Any) -> bytes:
        return emit_pickle(value, self._allow_pickle)

    def _widened(self, fields: dict[str, Any]) -> Columns:
        before: dict[str, str] = dict(self.schema or ())
        kinds = before | self._given
        for name in sorted(kinds | fields):
            value, kind = fields.get(name, _MISSING), kinds.get(name)
            try:
                if kind is None or self._writer_for(kind)(value) is None:
                    kinds[name] = self._kind_for(name, value, kind)
                    self._writer_for(kinds[name])(value)
            except BaleError as error:
                raise error._within(name) from None
        if not kinds:
            raise SchemaError("a record of MDS needs a field")
        self._new_columns += len(kinds) - len(before) if before else 0
        if self._new_columns > _MOST_NEW_COLUMNS:
            cause = "every record of MDS has every column, and these keep bringing new ones. Put them in one dict"
            raise LimitError(cause)
        return self.schema if kinds == before else [[name, kinds[name]] for name in sorted(kinds)]

    def _kind_for(self, name: str, value: Any, kind: str | None) -> str:
        if name in self._given or (self._is_fixed and self.schema):
            found = "the record lacks the field" if value is _MISSING else f"this is a {_narrowest(value)}"
            raise SchemaError(f"the column is {kind}, but {found}" if kind else "the dataset has no such column")
        own = None if value is _MISSING else _narrowest(value)
        return own if own and self.schema is None else wider(kind, own)

    def _compile(self, columns: Columns) -> Callable[[dict[str, Any]], bytes | None]:
        """What it returns gives None for a record that does not fit as it is."""
        plan = [
            (name, kind, self._writer_for(kind), encoding_named(kind).size is None, encoding_named(kind).dtype)
            for name, kind in columns
        ]
        native = _core.MdsEncoder(plan, _MISSING).encode

        def encode(record: dict[str, Any]) -> bytes | None:
            try:
                return native(record)
            except SchemaError:
                return None

        return encode
