"""Extension types, whichever way pyarrow presents them.

pyarrow gives an `ExtensionType` only if the library that defines the type has been imported. Otherwise it gives the
storage type, and keeps the extension's name and parameters in the field's metadata. So everything here takes a field.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow as pa

NAME_KEY, PARAMETERS_KEY = b"ARROW:extension:name", b"ARROW:extension:metadata"
# In a field's metadata: whether the JSON in it, at any level, is read as `JSON_VALUES` or as `JSON_TEXT`.
JSON_KEY, JSON_VALUES, JSON_TEXT = b"bale:json", b"values", b"text"


class Extension(NamedTuple):
    name: str
    parameters: bytes


def extension_of(field: Any) -> Extension | None:
    """Of another library's type. Those that pyarrow defines itself always come as types, and give None."""
    if isinstance(field.type, pa.ExtensionType):
        return Extension(field.type.extension_name, field.type.__arrow_ext_serialize__())
    metadata = field.metadata
    if metadata and NAME_KEY in metadata:
        return Extension(metadata[NAME_KEY].decode(errors="replace"), metadata.get(PARAMETERS_KEY, b""))
    return None


def storage_type(arrow_type: Any) -> Any:
    return arrow_type.storage_type if isinstance(arrow_type, pa.BaseExtensionType) else arrow_type


def fields_in(field: Any) -> Iterator[Any]:
    """The field, and those inside it at every level."""
    yield field
    arrow_type = storage_type(field.type)
    if isinstance(arrow_type, pa.DictionaryType):
        yield from fields_in(pa.field("values", arrow_type.value_type))
    for position in range(arrow_type.num_fields):
        yield from fields_in(arrow_type.field(position))


def decodes_json(field: Any) -> bool:
    return bool((field.metadata or {}).get(JSON_KEY) == JSON_VALUES)


def with_json_mark(field: Any, mark: bytes | None) -> Any:
    metadata = {key: value for key, value in (field.metadata or {}).items() if key != JSON_KEY}
    metadata |= {JSON_KEY: mark} if mark else {}
    return field.with_metadata(metadata) if metadata else field.remove_metadata()


def child_of(parent: Any, child: Any) -> Any:
    """The field `child`, which is inside `parent` and so reads JSON as `parent` does."""
    return with_json_mark(child, JSON_VALUES) if decodes_json(parent) else child


def extensions_in(field: Any) -> list[Extension]:
    """All that decides how a field is read besides its storage type. Comparing Arrow types leaves this out."""
    found = [extension for inner in fields_in(field) if (extension := extension_of(inner))]
    return [*found, Extension("arrow.json", JSON_VALUES)] if decodes_json(field) else found


def extended_fields(schema: Any) -> dict[str, Any]:
    """The fields that cannot be read by their storage type alone."""
    # Most columns are ruled out by this, which is several times faster than looking inside each.
    candidates = (
        field for field in schema if field.metadata or field.type.num_fields or isinstance(field.type, pa.ExtensionType)
    )
    return {field.name: field for field in candidates if extensions_in(field)}
