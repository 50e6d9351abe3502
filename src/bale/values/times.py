"""Times as ISO 8601 text, for formats that have no type for them."""

import datetime
from typing import Any

import numpy as np

from bale.aliases import Array
from bale.errors import SchemaError

# For each unit of a duration, its pattern, and how many of its digits follow the point.
_DURATIONS = {"Y": ("P{}Y", 0), "M": ("P{}M", 0), "W": ("P{}W", 0), "D": ("P{}D", 0), "h": ("PT{}H", 0)}
_DURATIONS |= {"m": ("PT{}M", 0)}
_DURATIONS |= {unit: ("PT{}S", 3 * at) for at, unit in enumerate(("s", "ms", "us", "ns", "ps", "fs", "as"))}


def iso_text(value: Any, *, is_utc: bool = False) -> Array | None:
    """An array of the shape of `value`, if that is a date, a time, a duration, or an array of these."""
    if isinstance(value, datetime.date | datetime.time):
        return np.array(value.isoformat())
    value = np.timedelta64(value) if isinstance(value, datetime.timedelta) else value
    if not isinstance(value, np.ndarray | np.generic) or value.dtype.kind not in "Mm":
        return None
    times: Array = np.asarray(value)
    if times.dtype.kind == "M":
        return np.asarray(np.datetime_as_string(times, timezone="UTC" if is_utc else "naive"))
    unit, step = np.datetime_data(times.dtype)
    if unit not in _DURATIONS:
        raise SchemaError("a duration without a unit cannot be written as text")
    texts = [_duration(count * step, *_DURATIONS[unit]) for count in times.astype(np.int64).ravel().tolist()]
    return np.where(np.isnat(times), "NaT", np.array(texts, str).reshape(times.shape))


def _duration(count: int, pattern: str, digits: int) -> str:
    whole, fraction = divmod(abs(count), 10**digits)
    number = f"{whole}.{fraction:0{digits}}".rstrip("0") if fraction else whole
    return "-" * (count < 0) + pattern.format(number)
