"""Hugging Face's features, under the key `huggingface` of a table's metadata. They mark media, JSON and classes."""

import json
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from bale.aliases import MAX_DEPTH
from bale.columns.arrow import extensions, types
from bale.columns.arrow.specs import MEDIA, Layout, Spec

KEY = b"huggingface"
Classes = dict[str, list[str]]


def _document(metadata: dict[bytes, bytes]) -> dict[str, Any]:
    try:
        document = json.loads(metadata.get(KEY, b"{}"))
        if isinstance(document["info"]["features"], dict):
            return document  # type: ignore[no-any-return]
    except (ValueError, LookupError, TypeError, RecursionError):
        pass
    return {"info": {"features": {}}}


def classes_in(metadata: dict[bytes, bytes]) -> Classes:
    """By the path of the field. The items of a list have the list's path."""
    return dict(_classes(_document(metadata)["info"]["features"], ()))


def _classes(feature: Any, path: tuple[str, ...], depth: int = 0) -> Iterator[tuple[str, list[str]]]:
    if depth > MAX_DEPTH:
        return
    if isinstance(feature, list) and feature:
        yield from _classes(feature[0], path, depth + 1)
    elif isinstance(feature, dict) and isinstance(feature.get("_type"), str):
        if feature["_type"] == "ClassLabel" and _are_names(feature.get("names")):
            yield "/".join(path), feature["names"]
        yield from _classes(feature.get("feature"), path, depth + 1)
    elif isinstance(feature, dict):
        for name, inner in feature.items():
            yield from _classes(inner, (*path, name), depth + 1)


def _are_names(names: Any) -> bool:
    return isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)


def _has_json(feature: Any, depth: int = 0) -> bool:
    if isinstance(feature, dict) and feature.get("_type") == "Json":
        return bool(feature.get("decode", True))
    inners = feature.values() if isinstance(feature, dict) else feature if isinstance(feature, list) else ()
    return depth < MAX_DEPTH and any(_has_json(inner, depth + 1) for inner in inners)


def _json_columns(schema: Any) -> dict[int, bytes]:
    """By the position of each column that holds Arrow's JSON type, whether the features ask for values or for text."""
    positions = [position for position, arrow_type in enumerate(schema.types) if "arrow.json" in str(arrow_type)]
    features = _document(schema.metadata or {})["info"]["features"] if positions else {}
    return {
        position: extensions.JSON_VALUES
        if _has_json(features.get(schema.field(position).name))
        else extensions.JSON_TEXT
        for position in positions
    }


def with_json_marks(schema: Any) -> Any:
    """Each column whose JSON is to be decoded says so itself, and so goes on saying it wherever its field is passed."""
    for position, implied in _json_columns(schema).items():
        column = schema.field(position)
        is_decoded = (column.metadata or {}).get(extensions.JSON_KEY, implied) == extensions.JSON_VALUES
        schema = schema.set(position, extensions.with_json_mark(column, extensions.JSON_VALUES if is_decoded else None))
    return schema


def without_json_marks(schema: Any) -> Any:
    """The reverse of `with_json_marks`, for a file. A mark stays only where the features would say otherwise."""
    for position, implied in _json_columns(schema).items():
        column = schema.field(position)
        mark = extensions.JSON_VALUES if extensions.decodes_json(column) else extensions.JSON_TEXT
        schema = schema.set(position, extensions.with_json_mark(column, None if mark == implied else mark))
    return schema


def with_names(metadata: dict[bytes, bytes], names: dict[str, str]) -> dict[bytes, bytes]:
    """Only the features of the columns in `names`, under the names that it gives them."""
    document = _document(metadata)
    features = document["info"]["features"]
    if all(names.get(name) == name for name in features):
        return metadata
    kept = {names[name]: feature for name, feature in features.items() if name in names}
    return metadata | {KEY: json.dumps({"info": {"features": kept}}).encode()}


def with_features(metadata: dict[bytes, bytes], layout: Layout, classes: Any) -> dict[bytes, bytes]:
    """Add those that a column's type does not tell."""
    known, document = classes_in(metadata), _document(metadata)
    pairs = classes.items() if isinstance(classes, dict) else ()
    named = {path: list(names) for path, names in pairs if _are_names(names) and 0 < len(names) == len(set(names))}
    changed = [f"{path}/" for path, names in named.items() if known.get(path) != names]
    added: dict[str, Any] = {}
    for name, (spec, _) in layout.items():
        if spec[0] != "arrow" or any(path.startswith(f"{name}/") for path in changed):
            feature = _feature(types.type_of(spec), spec, name, named)
            added |= {name: feature} if _tells_more(feature) else {}
    if not added:
        return metadata
    document["info"]["features"] |= added
    return metadata | {KEY: json.dumps(document).encode()}


def _feature(arrow_type: Any, spec: Spec | None, path: str, classes: Classes) -> Any:
    kind = spec and spec[0]
    if kind in MEDIA:
        return {"_type": kind}
    if arrow_type == pa.int64() and path in classes:
        return {"names": classes[path], "_type": "ClassLabel"}
    if types.is_list(arrow_type):
        inner = _feature(arrow_type.value_type, spec[1] if spec and kind == "list" else None, path, classes)
        if isinstance(arrow_type, pa.FixedSizeListType):
            return {"feature": inner, "length": arrow_type.list_size, "_type": "Sequence"}
        return {"feature": inner, "_type": "LargeList"} if isinstance(arrow_type, pa.LargeListType) else [inner]
    if isinstance(arrow_type, pa.StructType):
        specs = spec[1] if spec and kind in ("struct", "tuple") else {}
        return {
            field.name: _feature(field.type, specs.get(field.name), f"{path}/{field.name}", classes)
            for field in arrow_type
        }
    name = str(arrow_type)
    name = {"halffloat": "float16", "float": "float32", "double": "float64", "date32[day]": "date32"}.get(name, name)
    return {"dtype": "string" if "<" in name or name.startswith("fixed") else name, "_type": "Value"}


def _tells_more(feature: Any) -> bool:
    if isinstance(feature, dict) and isinstance(feature.get("_type"), str):
        return feature["_type"] in ("ClassLabel", *MEDIA) or _tells_more(feature.get("feature"))
    return any(map(_tells_more, feature.values() if isinstance(feature, dict) else feature or ()))
