"""Parsing and formatting of human-readable sizes, such as "256MB"."""

import operator
import re

_PREFIXES = "kmgt"


def parse_size(text: str) -> int:
    """Return the number of bytes in a size such as "256MB" (powers of 1000) or "1.5GiB" (powers of 1024)."""
    match = re.fullmatch(r"\s*([0-9]+\.?[0-9]*)\s*(?:([kmgt])(i?)b?|b)\s*", text.lower())
    if not match:
        raise ValueError(f'{text!r} is not a size such as "256MB" or "1GiB"')
    number, prefix, is_binary = match.groups()
    base = 1024 if is_binary else 1000
    power = _PREFIXES.index(prefix) + 1 if prefix else 0
    return int(float(number) * base**power)


def format_size(size: int) -> str:
    """Return a byte count as text such as "1.5 MB", in powers of 1000."""
    power = min((len(str(size)) - 1) // 3, len(_PREFIXES))
    return f"{size / 1000**power:.1f} {'kMGT'[power - 1]}B" if power else f"{size} bytes"


def parse_rows_or_bytes(size: int | str | None, name: str) -> tuple[int | None, int | None]:
    """Parse a limit that is either a number of records or a size such as "256MB".

    Returns `(rows, bytes)`. One of the two is None, or both if `size` is None. `name` is the argument's name, for
    errors.
    """
    if size is None:
        return None, None
    if isinstance(size, str):
        is_bytes = not size.replace("_", "").isdecimal()
        limit = parse_size(size) if is_bytes else int(size)
    else:
        is_bytes = False
        limit = operator.index(size)
    if limit < 1:
        raise ValueError(f"{name} must be at least one record or byte, not {size!r}")
    return (None, limit) if is_bytes else (limit, None)
