"""Reading and writing Hugging Face's feature descriptions.

The datasets library stores them as JSON under the key `huggingface` of a table's metadata. They tell which columns hold
media, JSON or class labels, which the Arrow types alone do not.
"""

import json
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from bale.columns.arrow import extensions, types
from bale.columns.arrow.specs import MEDIA_CLASSES, Layout, Spec
from bale.limits import MAX_DEPTH

KEY = b"huggingface"
Classes = dict[str, list[str]]
# The types that pyarrow and datasets name differently.
_DTYPE_NAMES = {"halffloat": "float16", "float": "float32", "double": "float64", "date32[day]": "date32"}


def _parse_document(metadata: dict[bytes, bytes]) -> dict[str, Any]:
    """Return the parsed JSON document, or one without features if it is missing or malformed."""
    try:
        document = json.loads(metadata.get(KEY, b"{}"))
        if isinstance(document["info"]["features"], dict):
            return document  # type: ignore[no-any-return]
    except (ValueError, LookupError, TypeError, RecursionError):
        pass
    return {"info": {"features": {}}}


def read_class_names(metadata: dict[bytes, bytes]) -> Classes:
    """Return the class names of each `ClassLabel` feature, by field path. A list's items have the list's path."""
    return dict(_iter_class_names(_parse_document(metadata)["info"]["features"], ()))


def _iter_class_names(feature: Any, path: tuple[str, ...], depth: int = 0) -> Iterator[tuple[str, list[str]]]:
    if depth > MAX_DEPTH:
        return
    if isinstance(feature, list) and feature:
        yield from _iter_class_names(feature[0], path, depth + 1)
    elif isinstance(feature, dict) and isinstance(feature.get("_type"), str):
        if feature["_type"] == "ClassLabel" and _is_name_list(feature.get("names")):
            yield "/".join(path), feature["names"]
        yield from _iter_class_names(feature.get("feature"), path, depth + 1)
    elif isinstance(feature, dict):
        for name, child in feature.items():
            yield from _iter_class_names(child, (*path, name), depth + 1)


def _is_name_list(names: Any) -> bool:
    return isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)


def _has_json(feature: Any, depth: int = 0) -> bool:
    """Return whether `feature` is or contains a `Json` feature that asks to be decoded."""
    if isinstance(feature, dict) and feature.get("_type") == "Json":
        return bool(feature.get("decode", True))
    if not isinstance(feature, dict | list):
        return False
    children = feature.values() if isinstance(feature, dict) else feature
    return depth < MAX_DEPTH and any(_has_json(child, depth + 1) for child in children)


def _implied_json_marks(schema: Any) -> dict[int, bytes]:
    """Map the position of each column that contains Arrow's JSON type to the JSON mark that its feature implies."""
    positions = [position for position, arrow_type in enumerate(schema.types) if "arrow.json" in str(arrow_type)]
    if not positions:
        return {}
    features = _parse_document(schema.metadata or {})["info"]["features"]
    marks = {}
    for position in positions:
        is_decoded = _has_json(features.get(schema.field(position).name))
        marks[position] = extensions.JSON_VALUES if is_decoded else extensions.JSON_TEXT
    return marks


def with_json_marks(schema: Any) -> Any:
    """Mark each field whose JSON should be decoded, so that code which gets only the field can tell."""
    for position, implied in _implied_json_marks(schema).items():
        column = schema.field(position)
        is_decoded = (column.metadata or {}).get(extensions.JSON_KEY, implied) == extensions.JSON_VALUES
        schema = schema.set(position, extensions.with_json_mark(column, extensions.JSON_VALUES if is_decoded else None))
    return schema


def without_json_marks(schema: Any) -> Any:
    """Undo `with_json_marks` before writing a file. A mark stays only where it contradicts the features."""
    for position, implied in _implied_json_marks(schema).items():
        column = schema.field(position)
        mark = extensions.JSON_VALUES if extensions.decodes_json(column) else extensions.JSON_TEXT
        schema = schema.set(position, extensions.with_json_mark(column, None if mark == implied else mark))
    return schema


def select_features(metadata: dict[bytes, bytes], names: dict[str, str]) -> dict[bytes, bytes]:
    """Keep only the features of the columns in `names`, which maps each column's old name to its new name."""
    document = _parse_document(metadata)
    features = document["info"]["features"]
    if all(names.get(name) == name for name in features):
        return metadata
    kept = {names[name]: feature for name, feature in features.items() if name in names}
    return metadata | {KEY: json.dumps({"info": {"features": kept}}).encode()}


def add_features(metadata: dict[bytes, bytes], layout: Layout, classes: Any) -> dict[bytes, bytes]:
    """Return `metadata` with a feature added for each column of `layout` that holds media or class labels.

    `classes` is the dataset's `metadata["classes"]`. Users can put anything there, so invalid entries are ignored.
    """
    stored_classes, document = read_class_names(metadata), _parse_document(metadata)
    pairs = classes.items() if isinstance(classes, dict) else ()
    valid_classes = {
        path: list(names) for path, names in pairs if _is_name_list(names) and 0 < len(names) == len(set(names))
    }
    changed_prefixes = [f"{path}/" for path, names in valid_classes.items() if stored_classes.get(path) != names]
    added: dict[str, Any] = {}
    for name, (spec, _) in layout.items():
        # A column with a declared type keeps the feature that it came with, unless its classes changed.
        if spec[0] != "arrow" or any(path.startswith(f"{name}/") for path in changed_prefixes):
            feature = _build_feature(types.spec_to_type(spec), spec, name, valid_classes)
            if _has_media_or_classes(feature):
                added[name] = feature
    if not added:
        return metadata
    document["info"]["features"] |= added
    return metadata | {KEY: json.dumps(document).encode()}


def _build_feature(arrow_type: Any, spec: Spec | None, path: str, classes: Classes) -> Any:
    """Return the feature that describes a column, in the JSON form of the datasets library."""
    kind = spec and spec[0]
    if kind in MEDIA_CLASSES:
        return {"_type": kind}
    if arrow_type == pa.int64() and path in classes:
        return {"names": classes[path], "_type": "ClassLabel"}
    if types.is_list(arrow_type):
        child = _build_feature(arrow_type.value_type, spec[1] if spec and kind == "list" else None, path, classes)
        if isinstance(arrow_type, pa.FixedSizeListType):
            return {"feature": child, "length": arrow_type.list_size, "_type": "Sequence"}
        return {"feature": child, "_type": "LargeList"} if isinstance(arrow_type, pa.LargeListType) else [child]
    if isinstance(arrow_type, pa.StructType):
        specs = spec[1] if spec and kind in ("struct", "tuple") else {}
        return {
            field.name: _build_feature(field.type, specs.get(field.name), f"{path}/{field.name}", classes)
            for field in arrow_type
        }
    dtype = _DTYPE_NAMES.get(str(arrow_type), str(arrow_type))
    if "<" in dtype or dtype.startswith("fixed"):  # datasets has no name for these types.
        dtype = "string"
    return {"dtype": dtype, "_type": "Value"}


def _has_media_or_classes(feature: Any) -> bool:
    if isinstance(feature, dict) and isinstance(feature.get("_type"), str):
        return feature["_type"] in ("ClassLabel", *MEDIA_CLASSES) or _has_media_or_classes(feature.get("feature"))
    return any(map(_has_media_or_classes, feature.values() if isinstance(feature, dict) else feature or ()))
