"""Formatting of values as short text for people, and as JSON for scripts."""

import base64
import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from bale.schema.inference import is_text
from bale.sizes import format_size
from bale.values.media import Media
from bale.values.numbers import check_tolist_size
from bale.values.sparse import Sparse

_MAX_ITEMS = 8
_MAX_CHARACTERS = 100
_MAX_HEX_BYTES = 12


def summarize_value(value: Any) -> str:
    """Return a short one-line description of `value`, however large it is."""
    if isinstance(value, np.ndarray):
        items = [str(item) for item in value.flat[:_MAX_ITEMS]]
        if value.size > _MAX_ITEMS:
            items.append("...")
        return f"{value.dtype.name}{format_shape(value.shape)} [{', '.join(items)}]"
    if isinstance(value, bytes) and not is_text(value):
        ellipsis = " ..." if len(value) > _MAX_HEX_BYTES else ""
        return f"<{format_size(len(value))}: {value[:_MAX_HEX_BYTES].hex(' ')}{ellipsis}>"
    if isinstance(value, bytes | str):
        prefix, text = ("b", value.decode()) if isinstance(value, bytes) else ("", value)
        rest = f"... ({len(text):,} characters)" if len(text) > _MAX_CHARACTERS else ""
        return f"{prefix}{text[:_MAX_CHARACTERS]!r}{rest}"
    if isinstance(value, dict | list | tuple | set | frozenset):
        return _summarize_container(value)
    if isinstance(value, int) and value.bit_length() > 1000:
        return f"<an integer of {value.bit_length():,} bits>"
    return str(value) if isinstance(value, np.generic) else repr(value)


def _summarize_container(container: Collection[Any]) -> str:
    items: list[str] = []
    remaining_characters = 3 * _MAX_CHARACTERS
    for item in container:
        if len(items) == _MAX_ITEMS or remaining_characters < 0:
            items.append(f"... ({len(container):,} items)")
            break
        text = summarize_value(item)
        if isinstance(container, dict):
            text += f": {summarize_value(container[item])}"
        items.append(text)
        remaining_characters -= len(text)
    joined = ", ".join(items)
    if isinstance(container, list):
        return f"[{joined}]"
    return f"({joined})" if isinstance(container, tuple) else f"{{{joined}}}"


def flatten_fields(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the path and the value of each leaf in nested dicts. An empty dict is a leaf."""
    if isinstance(value, dict) and value:
        for name, item in value.items():
            yield from flatten_fields(item, f"{path}/{name}" if path else str(name))
    else:
        yield path, value


def format_shape(shape: Sequence[int | None] | None) -> str:
    """Return a shape as text such as "(?, 3)", where "?" is a varying length. An unknown rank gives "(any)"."""
    return "(any)" if shape is None else f"({', '.join('?' if length is None else str(length) for length in shape)})"


def to_jsonable(value: Any, guesses_text: bool) -> Any:
    """Convert `value` to types that JSON can hold, for output that is not meant to be read back.

    Bytes become `{"$bytes": base64}`, or a string if `guesses_text` is true and they are text. Floats that are not
    finite become the strings "NaN", "Infinity" and "-Infinity".
    """
    if isinstance(value, np.ndarray | np.generic):
        check_tolist_size(value)
        value = value.astype(str).tolist() if value.dtype.kind in "mM" else value.tolist()
    if isinstance(value, Media):
        return {f"${type(value).__name__.lower()}": base64.b64encode(value._file_bytes()).decode()}
    if isinstance(value, Sparse):
        value = {"$sparse": value.shape, "indices": value.indices, "values": value.values}
    if isinstance(value, dict):
        return {
            key if isinstance(key, str) else str(key): to_jsonable(item, guesses_text) for key, item in value.items()
        }
    if isinstance(value, list | tuple | set | frozenset):
        return [to_jsonable(item, guesses_text) for item in value]
    if isinstance(value, bytes):
        return value.decode() if guesses_text and is_text(value) else {"$bytes": base64.b64encode(value).decode()}
    if isinstance(value, float) and not math.isfinite(value):
        if math.isnan(value):
            return "NaN"
        return "Infinity" if value > 0 else "-Infinity"
    return value if value is None or isinstance(value, str | int | float) else str(value)


def format_count(count: int, noun: str) -> str:
    """Return text such as "1 record" or "1,000 records"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
