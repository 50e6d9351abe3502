"""Values as short text for people, and as JSON for scripts."""

import base64
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from bale.schema.inference import is_text
from bale.sizes import describe_size
from bale.values.casting import check_can_be_listed
from bale.values.media import Media
from bale.values.sparse import Sparse

_MAX_ITEMS = 8
_MAX_CHARACTERS = 100


def summary(value: Any) -> str:
    """One line, however large the value."""
    if isinstance(value, np.ndarray):
        shown = [str(item) for item in value.flat[:_MAX_ITEMS]] + ["..."] * (value.size > _MAX_ITEMS)
        return f"{value.dtype.name}{shape_text(value.shape)} [{', '.join(shown)}]"
    if isinstance(value, bytes) and not is_text(value):
        return f"<{describe_size(len(value))}: {value[:12].hex(' ')}{' ...' * (len(value) > 12)}>"
    if isinstance(value, bytes | str):
        text = value.decode() if isinstance(value, bytes) else value
        rest = f"... ({len(text):,} characters)" if len(text) > _MAX_CHARACTERS else ""
        return f"{'b' * isinstance(value, bytes)}{text[:_MAX_CHARACTERS]!r}{rest}"
    if isinstance(value, dict | list | tuple | set | frozenset):
        shown, room = [], 3 * _MAX_CHARACTERS
        for item in value:
            if len(shown) == _MAX_ITEMS or room < 0:
                shown.append(f"... ({len(value):,} items)")
                break
            shown.append(f"{summary(item)}: {summary(value[item])}" if isinstance(value, dict) else summary(item))
            room -= len(shown[-1])
        opening, closing = "[]" if isinstance(value, list) else "()" if isinstance(value, tuple) else "{}"
        return opening + ", ".join(shown) + closing
    if isinstance(value, int) and value.bit_length() > 1000:
        return f"<an integer of {value.bit_length():,} bits>"
    return str(value) if isinstance(value, np.generic) else repr(value)


def fields_in(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict) and value:
        for name, item in value.items():
            yield from fields_in(item, f"{path}/{name}" if path else str(name))
    else:
        yield path, value


def shape_text(shape: Sequence[int | None] | None) -> str:
    return "(any)" if shape is None else f"({', '.join('?' if length is None else str(length) for length in shape)})"


def jsonable(value: Any, guesses_text: bool) -> Any:
    """Bytes become `{"$bytes": base64}`, or a string if `guesses_text` and they are text. NaN becomes "NaN"."""
    if isinstance(value, np.ndarray | np.generic):
        check_can_be_listed(value)
        value = value.astype(str).tolist() if value.dtype.kind in "mM" else value.tolist()
    if isinstance(value, Media):
        return {f"${type(value).__name__.lower()}": base64.b64encode(value._as_file()).decode()}
    if isinstance(value, Sparse):
        value = {"$sparse": value.shape, "indices": value.indices, "values": value.values}
    if isinstance(value, dict):
        return {key if isinstance(key, str) else str(key): jsonable(item, guesses_text) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [jsonable(item, guesses_text) for item in value]
    if isinstance(value, bytes):
        return value.decode() if guesses_text and is_text(value) else {"$bytes": base64.b64encode(value).decode()}
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    return value if value is None or isinstance(value, str | int | float) else str(value)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
