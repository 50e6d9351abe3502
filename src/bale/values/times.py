"""Conversion of dates, times and durations to ISO 8601 text, for formats that have no time types."""

import datetime
from typing import Any

import numpy as np

from bale.aliases import Array
from bale.errors import SchemaError

# Maps each of NumPy's units to its ISO 8601 pattern and its number of decimal places.
_DURATION_FORMATS = {
    "Y": ("P{}Y", 0),
    "M": ("P{}M", 0),
    "W": ("P{}W", 0),
    "D": ("P{}D", 0),
    "h": ("PT{}H", 0),
    "m": ("PT{}M", 0),
    "s": ("PT{}S", 0),
    "ms": ("PT{}S", 3),
    "us": ("PT{}S", 6),
    "ns": ("PT{}S", 9),
    "ps": ("PT{}S", 12),
    "fs": ("PT{}S", 15),
    "as": ("PT{}S", 18),
}


def iso_text(value: Any, *, is_utc: bool = False) -> Array | None:
    """Format a date, a time, a duration or an array of them as an array of text with the same shape.

    Returns None for any other value. With `is_utc`, NumPy's datetimes get the suffix "Z".
    """
    if isinstance(value, datetime.date | datetime.time):
        return np.array(value.isoformat())
    if isinstance(value, datetime.timedelta):
        value = np.timedelta64(value)
    if not isinstance(value, np.ndarray | np.generic) or value.dtype.kind not in "Mm":
        return None
    times: Array = np.asarray(value)
    if times.dtype.kind == "M":
        return np.asarray(np.datetime_as_string(times, timezone="UTC" if is_utc else "naive"))
    unit, step = np.datetime_data(times.dtype)
    if unit not in _DURATION_FORMATS:
        raise SchemaError("a duration without a unit cannot be written as text")
    counts = times.astype(np.int64).ravel().tolist()
    texts = [_format_duration(count * step, *_DURATION_FORMATS[unit]) for count in counts]
    return np.where(np.isnat(times), "NaT", np.array(texts, str).reshape(times.shape))


def _format_duration(count: int, pattern: str, decimals: int) -> str:
    whole, fraction = divmod(abs(count), 10**decimals)
    number = f"{whole}.{fraction:0{decimals}}".rstrip("0") if fraction else whole
    sign = "-" if count < 0 else ""
    return sign + pattern.format(number)
