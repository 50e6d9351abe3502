"""The features that a Hugging Face dataset card declares, and the edit that gives them to records.

A feature is a pair of a kind and a detail, made of plain values so that a manifest can store it:

    ("str", None), ("bool", None), ("int", "int32"), ("float", "float32"), ("timestamp", zone), ("date", None)
    ("labels", names), ("list", feature), ("struct", {name: feature}), ("array", dtype)
    ("media", "image"), ("any", None) for JSON, and ("other", name) for a type that bale cannot convert to
"""

import datetime
import json
import re
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bale.columns.model import Column, Numbers, Objects, Strings, Union
from bale.columns.paths import is_dict_column
from bale.errors import FormatError, SchemaError
from bale.formats.base.format import Format
from bale.values.audio import Audio
from bale.values.image import Image
from bale.values.video import Video

Feature = tuple[str, Any]
Features = dict[str, Feature]

_MEDIA_CLASSES = {"image": Image, "audio": Audio, "video": Video}
_BOOLS = {"true": True, "false": False, "1": True, "0": False}
_LIST_KEYS = ("list", "sequence", "large_list")
# YAML's aliases can make a small card declare any number of features.
_MAX_FEATURES = 100_000


def parse_features(declared: Any, readme: str) -> Features:
    """Parse the `features` list of a card."""
    try:
        return _Parser().struct(declared)
    except (ValueError, LookupError, TypeError, AttributeError, StopIteration, RecursionError):
        cause = "the card's `features` cannot be read. Each needs a `name`, and a `dtype`, a `list` or a `struct`"
        raise FormatError(f"{cause}. Correct them, or open the data files by name", path=readme) from None


class _Parser:
    def __init__(self) -> None:
        self._count = 0

    def struct(self, items: Any) -> Features:
        return {
            _scalar_text(item["name"]): self.feature({key: item[key] for key in item if key != "name"})
            for item in items
        }

    def feature(self, declared: Any) -> Feature:
        self._count += 1
        if self._count > _MAX_FEATURES:
            raise ValueError
        if isinstance(declared, str):
            return _named_feature(declared)
        if isinstance(declared, list):
            return "struct", self.struct(declared)
        key = next((key for key in ("dtype", "struct", *_LIST_KEYS) if key in declared), None) or next(iter(declared))
        inner = declared[key]
        if key == "sequence" and isinstance(inner, list):  # A sequence of structs means a struct of lists.
            return "struct", {name: ("list", feature) for name, feature in self.struct(inner).items()}
        if key in _LIST_KEYS:
            return "list", self.feature(inner)
        if key in ("dtype", "struct"):
            return self.feature(inner)
        if key == "class_label":
            names = inner["names"]
            if isinstance(names, dict):
                by_label = {int(label): name for label, name in names.items()}
                names = [by_label[label] for label in range(len(by_label))]
            return "labels", list(map(_scalar_text, names))
        if re.fullmatch(r"array\d_?d", key):
            return "array", _scalar_text(inner["dtype"])
        return _named_feature(key)


def _scalar_text(value: Any) -> str:
    if isinstance(value, list | dict):
        raise TypeError
    return str(value)


def _named_feature(name: str) -> Feature:
    name = {"float": "float32", "double": "float64"}.get(name, name)
    if name in ("string", "large_string", "string_view"):
        return "str", None
    if match := re.fullmatch(r"u?(int)(?:8|16|32|64)|(float)(?:16|32|64)", name):
        return match[1] or match[2], name
    if match := re.fullmatch(r"timestamp\[\w+(?:, *tz=(.+))?\]", name):
        return "timestamp", match[1]
    if name in _MEDIA_CLASSES:
        return "media", name
    kind = {"bool": "bool", "date32": "date", "json": "any", "null": "any", "translation": "any"}.get(name)
    return (kind, None) if kind else ("other", name)


def _leaves(features: Features, prefix: str = "") -> dict[str, Feature]:
    """Return the features that have no others inside, by path. The items of a list have the list's path."""
    leaves: dict[str, Feature] = {}
    for name, (kind, detail) in features.items():
        while kind == "list":
            kind, detail = detail
        leaves |= _leaves(detail, f"{prefix}{name}/") if kind == "struct" else {prefix + name: (kind, detail)}
    return leaves


def class_names(features: Features) -> dict[str, list[str]]:
    return {path: detail for path, (kind, detail) in _leaves(features).items() if kind == "labels"}


def conversions_for(features: Features, format: Format, stored: dict[str, Any] | None, readme: str) -> Features:
    """Return the features that the records of `format` may not have yet. `stored` has the Arrow types of a table."""
    if format.name == "images":
        return {name: feature for name, feature in features.items() if not _unconvertible({name: feature})}
    if not format.is_text:
        types = stored or {}
        return {name: features[name] for name in features if name in types and _differs(features[name], types[name])}
    if unconvertible := _unconvertible(features):
        path, type_name = unconvertible[0]
        cause = f"bale cannot follow the card's feature {path!r:.100}, since it reads no {type_name:.40} from text"
        raise FormatError(f"{cause}. To get the values as they are, open the data files by name", path=readme)
    return {name: feature for name, feature in features.items() if feature[0] != "any" or format.name != "csv"}


def _unconvertible(features: Features) -> list[tuple[str, str]]:
    return [(path, detail) for path, (kind, detail) in _leaves(features).items() if kind in ("media", "other")]


def _differs(feature: Feature, arrow_type: Any) -> bool:
    """Return whether a column has another kind of value than is declared. A number's width is left as it is stored."""
    from pyarrow import types  # Slow to import.

    kind, detail = feature
    if arrow_type is None:
        return False
    if types.is_dictionary(arrow_type):
        return _differs(feature, arrow_type.value_type)
    if kind == "list":
        return hasattr(arrow_type, "value_field") and _differs(detail, arrow_type.value_type)
    if kind == "struct":
        children = arrow_type if types.is_struct(arrow_type) else ()
        return any(child.name in detail and _differs(detail[child.name], child.type) for child in children)
    name = str(arrow_type).replace("double", "float").replace("halffloat", "float")
    match = re.fullmatch(r"(?:large_|u)?(str|int|float|bool|binary)(?:ing|\d+)?(?:_view)?", name)
    expected = "int" if kind == "labels" else kind
    return match is not None and kind not in ("any", "other") and match[1] != expected


@dataclass
class FieldEdit:
    """Renames, drops and converts the fields of records. `dataclasses.asdict` gives the constructor's arguments."""

    conversions: Features
    dropped: list[str] = field(default_factory=list)
    renamed: dict[str, str] = field(default_factory=dict)
    # Whether a declared field that a record lacks becomes None.
    fills_missing: bool = False

    def record(self, record: Any) -> Any:
        if not isinstance(record, dict):
            return record
        record = self._reshaped(record)
        for name, feature in self.conversions.items():
            if name in record or self.fills_missing:
                record[name] = _convert(record.get(name), feature, name)
        return record

    def column(self, records: Column) -> Column:
        if not is_dict_column(records) or records.key_order is not None:
            return Objects(list(map(self.record, records.to_list())))
        fields = self._reshaped(records.fields)
        for name, feature in self.conversions.items():
            column = fields.get(name)
            if isinstance(column, Union) or (column is None and self.fills_missing):  # Some records may lack the field.
                return Objects(list(map(self.record, records.to_list())))
            if column is not None and not _is_as_declared(column, feature):
                fields[name] = Objects([_convert(value, feature, name) for value in column.to_list()])
        return replace(records, fields=fields)

    def _reshaped(self, fields: dict[Any, Any]) -> dict[Any, Any]:
        return {self.renamed.get(name, name): value for name, value in fields.items() if name not in self.dropped}


def _is_as_declared(column: Column, feature: Feature) -> bool:
    kind, detail = feature
    if isinstance(column, Numbers):
        return kind in ("int", "float", "bool") and column.values.dtype == (detail or "bool")
    return kind == "any" or (kind == "str" and isinstance(column, Strings) and column.cls is str)


def _convert(value: Any, feature: Feature, path: str) -> Any:
    kind, detail = feature
    if value is None or kind in ("any", "other"):
        return value
    if kind == "list" and isinstance(value, list | tuple | np.ndarray):
        return [_convert(item, detail, path) for item in value]
    if kind == "struct" and isinstance(value, list) and all(isinstance(item, dict) for item in value):
        value = {name: [item.get(name) for item in value] for name in detail}
    if kind == "struct" and isinstance(value, dict):
        return value | {name: _convert(value.get(name), child, f"{path}/{name}") for name, child in detail.items()}
    try:
        return _convert_leaf(value.item() if isinstance(value, np.generic) else value, kind, detail)
    except (ValueError, TypeError, LookupError, OverflowError):
        declared = "class label" if kind == "labels" else detail if kind in ("int", "float", "media") else kind
        cause = f"{value!r:.60} is not the {declared} that the dataset card declares"
        raise SchemaError(f"{cause}. To get the values as they are, open the data files by name", field=path) from None


def _convert_leaf(value: Any, kind: str, detail: Any) -> Any:
    if kind == "str":
        return value if isinstance(value, str) else _as_text(value)
    if kind == "labels":
        label = detail.index(value) if isinstance(value, str) and value in detail else _as_int(value)
        if label >= len(detail):
            raise ValueError
        return label
    if kind == "int":
        return int(np.dtype(detail).type(_as_int(value)))
    if kind == "float":
        return float(np.dtype(detail).type(float(value)))
    if kind == "bool":
        return _BOOLS[value.lower()] if isinstance(value, str) else bool(float(value))
    if kind == "array":
        return np.array(value, detail)
    if kind == "date":
        return datetime.date.fromisoformat(value)
    if kind == "timestamp":
        return _as_datetime(value, detail)
    if kind == "media" and isinstance(value, bytes | Image | Audio | Video):
        return _MEDIA_CLASSES[detail](value) if isinstance(value, bytes) else value
    raise TypeError


def _as_text(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode()
    text = json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    return text.removesuffix(".0") if isinstance(value, float) else text


def _as_int(value: Any) -> int:
    if isinstance(value, float) and not value.is_integer():
        raise ValueError
    return int(value)


def _as_datetime(text: str, zone: str | None) -> datetime.datetime:
    """Parse ISO 8601 text. A timestamp without a zone holds UTC, as in Arrow."""
    import zoneinfo  # Slow to import.

    moment = datetime.datetime.fromisoformat(text)
    moment = moment.astimezone(datetime.UTC) if moment.tzinfo else moment.replace(tzinfo=datetime.UTC)
    return moment.astimezone(zoneinfo.ZoneInfo(zone)) if zone else moment.replace(tzinfo=None)
