"""Uniform access to Arrow extension types.

pyarrow returns an `ExtensionType` only if the library that defines the type has been imported. Otherwise it returns the
storage type, and keeps the extension's name and parameters in the field's metadata. The functions here therefore take
fields instead of types.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow as pa

NAME_KEY, PARAMETERS_KEY = b"ARROW:extension:name", b"ARROW:extension:metadata"
# The JSON mark, in a field's metadata, says whether JSON at any level of the field is decoded or read as text.
JSON_KEY, JSON_VALUES, JSON_TEXT = b"bale:json", b"values", b"text"


class Extension(NamedTuple):
    name: str
    parameters: bytes


def get_extension(field: Any) -> Extension | None:
    """Return the field's third-party extension, or None. pyarrow's own extensions always appear as types."""
    if isinstance(field.type, pa.ExtensionType):
        return Extension(field.type.extension_name, field.type.__arrow_ext_serialize__())
    metadata = field.metadata
    if metadata and NAME_KEY in metadata:
        return Extension(metadata[NAME_KEY].decode(errors="replace"), metadata.get(PARAMETERS_KEY, b""))
    return None


def storage_type(arrow_type: Any) -> Any:
    return arrow_type.storage_type if isinstance(arrow_type, pa.BaseExtensionType) else arrow_type


def iter_nested_fields(field: Any) -> Iterator[Any]:
    """Yield `field` and every field nested inside it."""
    yield field
    arrow_type = storage_type(field.type)
    if isinstance(arrow_type, pa.DictionaryType):
        yield from iter_nested_fields(pa.field("values", arrow_type.value_type))
    for position in range(arrow_type.num_fields):
        yield from iter_nested_fields(arrow_type.field(position))


def decodes_json(field: Any) -> bool:
    """Return whether the field is marked to have its JSON decoded."""
    return bool((field.metadata or {}).get(JSON_KEY) == JSON_VALUES)


def with_json_mark(field: Any, mark: bytes | None) -> Any:
    """Return `field` with its JSON mark set to `mark`, or removed if `mark` is None."""
    metadata = {key: value for key, value in (field.metadata or {}).items() if key != JSON_KEY}
    if mark:
        metadata[JSON_KEY] = mark
    return field.with_metadata(metadata) if metadata else field.remove_metadata()


def inherit_json_mark(parent: Any, child: Any) -> Any:
    """Return the nested field `child`, marked to decode JSON if `parent` is."""
    return with_json_mark(child, JSON_VALUES) if decodes_json(parent) else child


def list_extensions(field: Any) -> list[Extension]:
    """Return everything besides the storage type that decides how `field` is read.

    Comparing two Arrow types ignores this information, so it must be compared separately.
    """
    extensions = [extension for extension in map(get_extension, iter_nested_fields(field)) if extension]
    if decodes_json(field):
        extensions.append(Extension("arrow.json", JSON_VALUES))
    return extensions


def fields_with_extensions(schema: Any) -> dict[str, Any]:
    """Return, by name, the fields that cannot be read from their storage type alone."""
    # This test rules out most columns, and is several times faster than inspecting each of them.
    candidates = (
        field for field in schema if field.metadata or field.type.num_fields or isinstance(field.type, pa.ExtensionType)
    )
    return {field.name: field for field in candidates if list_extensions(field)}
