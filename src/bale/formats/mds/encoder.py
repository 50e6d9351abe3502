"""The encoder that turns records into MDS samples.

Unless `columns=` names a column's encoding, the encoder picks the narrowest one that can store all values seen so far.
When a record does not fit, the encoder widens its `schema`, and earlier records are rewritten to match.
"""

import decimal
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from bale import _core
from bale.errors import BaleError, LimitError, SchemaError
from bale.formats.base.stored_values import record_fields, to_plain_value
from bale.formats.base.writer import Encoder, WriteOptions
from bale.formats.mds.encodings import ABSENT, DTYPE_NAMES, get_encoding
from bale.formats.mds.index import Columns
from bale.message.unpickle.emitter import emit_pickle
from bale.values.image import Image, is_pil_image
from bale.values.numbers import PrecisionLog, cast_exactly, to_exact_array

_JSON_ENCODINGS = {"int", "float64", "str", "json"}
# The encodings that each key can stand in for.
_FAMILIES = {"jpeg": {"jpeg", "png"}, "list[jpeg]": {"list[jpeg]", "list[png]"}}
# Each new column forces the earlier records to be rewritten, and takes space in every record.
_MAX_NEW_COLUMNS = 1000
_MISSING: Any = object()


def common_encoding(first: str | None, second: str | None) -> str:
    """Return an encoding that can store the values of both encodings. None stands for an absent field."""
    kinds = {kind for kind in (first, second) if kind}
    if first and first == second:
        return first
    if len(kinds) == 2 and all(kind.startswith("ndarray") for kind in kinds):
        return "ndarray"
    if len(kinds) == 2:
        for name, members in _FAMILIES.items():
            if kinds <= members:
                return name
    return "json" if kinds <= _JSON_ENCODINGS else "pkl"


def unify(first: Columns | None, second: Columns | None) -> Columns | None:
    """Return columns that can store the records of both schemas. None is the schema of no records."""
    if first is None or second is None or first == second:
        return second if first is None else first
    first_kinds, second_kinds = dict(first), dict(second)
    names = sorted(first_kinds | second_kinds)
    return [[name, common_encoding(first_kinds.get(name), second_kinds.get(name))] for name in names]


def _narrowest_encoding(value: Any) -> str:
    """Return the first encoding, in order of preference, that stores `value` exactly."""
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
    return next((name for name in candidates if get_encoding(name).write(value) is not None), "pkl")


class SampleEncoder(Encoder):
    """Encodes records in the core while they fit the current schema, and widens the schema when one does not."""

    def __init__(self, options: WriteOptions) -> None:
        self._given: dict[str, str] = dict(options.extra.get("columns") or {})
        for name, kind in self._given.items():
            try:
                get_encoding(kind)
            except BaleError as error:
                raise ValueError(f"columns={{{name!r}: ...}}: {error}") from None
        self._allow_pickle, self._is_fixed = options.allow_pickle, options.is_schema_fixed
        self._precision_log = PrecisionLog("as the column's encoding asks")
        self.schema, self._new_columns = options.schema, 0
        # The schema that was last compiled, and its encoding function.
        self._compiled: tuple[Any, Callable[[Any], bytes | None]] = None, lambda record: None

    def record(self, record: Any) -> bytes:
        schema, encode = self._compiled
        if schema is self.schema and type(record) is dict and (payload := encode(record)) is not None:
            return payload
        fields = {name: self._prepare(name, value) for name, value in record_fields(record, "MDS").items()}
        if schema is self.schema and (payload := encode(fields)) is not None:
            return payload
        widened = self._widen_schema(fields)
        self._compiled = widened, self._compile(widened)
        payload = self._compiled[1](fields)
        assert payload is not None
        self.schema = widened
        return payload

    def _prepare(self, name: str, value: Any) -> Any:
        """Simplify `value`, and cast it if the column's encoding is fixed."""
        kind = self._given.get(name) or (dict(self.schema).get(name) if self._is_fixed and self.schema else None)
        try:
            if type(value) is list and any(map(is_pil_image, value[:1])):
                return [self._prepare(name, item) for item in value]
            return self._cast(to_plain_value(value), name, kind) if kind else to_plain_value(value)
        except BaleError as error:
            raise error._within(name) from None

    def _cast(self, value: Any, name: str, kind: str) -> Any:
        """Convert `value` to the type that the encoding `kind` writes.

        Return it unchanged if there is no conversion.
        """
        encoding = get_encoding(kind)
        if kind in ("pil", "list[pil]") and type(value) is Image and not value._layout:
            image = value.to_pil()
            if image.mode in ("P", "PA"):
                raise SchemaError("storing raw pixels would lose the image's palette. Convert the image to RGB first")
            return Image._from_pixels(image.tobytes(), image.mode, *image.size)
        if kind in ("jpeg", "png") and type(value) is bytes:
            return Image(value)
        if encoding.dtype is None or not isinstance(value, int | float | list | tuple | np.ndarray | np.generic):
            return value
        numbers = cast_exactly(to_exact_array(value), encoding.dtype, partial(self._precision_log, name))
        if kind.startswith("ndarray") or numbers.ndim:
            return numbers
        return numbers.item() if kind == "int" else numbers[()]

    def _writer_for(self, kind: str) -> Callable[[Any], bytes | None]:
        write = self._pickle if kind == "pkl" else get_encoding(kind).write
        if kind not in ABSENT:
            return write
        return lambda value: ABSENT[kind] if value is _MISSING else write(value)

    def _pickle(self, value: Any) -> bytes:
        return emit_pickle(value, self._allow_pickle)

    def _widen_schema(self, fields: dict[str, Any]) -> Columns:
        """Return a schema that also fits `fields`. If the current schema fits, that same object is returned."""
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
            raise SchemaError("an MDS record needs at least one field")
        self._new_columns += len(kinds) - len(before) if before else 0
        if self._new_columns > _MAX_NEW_COLUMNS:
            raise LimitError(
                f"the records have added more than {_MAX_NEW_COLUMNS} new fields, and MDS stores every column in "
                "every record. Put the varying fields in one dict"
            )
        return self.schema if kinds == before else [[name, kinds[name]] for name in sorted(kinds)]

    def _kind_for(self, name: str, value: Any, kind: str | None) -> str:
        """Return the new encoding of a column that `value` does not fit, or raise if the column cannot change."""
        if name in self._given or (self._is_fixed and self.schema):
            found = (
                "the record lacks the field" if value is _MISSING else f"the value needs {_narrowest_encoding(value)}"
            )
            raise SchemaError(f"the column is {kind}, but {found}" if kind else "the dataset has no such column")
        needed = None if value is _MISSING else _narrowest_encoding(value)
        return needed if needed and self.schema is None else common_encoding(kind, needed)

    def _compile(self, columns: Columns) -> Callable[[dict[str, Any]], bytes | None]:
        """Return a function that encodes a record for `columns`, or returns None if the record does not fit."""
        plan = [
            (name, kind, self._writer_for(kind), get_encoding(kind).size is None, get_encoding(kind).dtype)
            for name, kind in columns
        ]
        native = _core.MdsEncoder(plan, _MISSING).encode

        def encode(record: dict[str, Any]) -> bytes | None:
            try:
                return native(record)
            except SchemaError:
                return None

        return encode
