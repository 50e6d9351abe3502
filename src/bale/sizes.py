"""Sizes as people write them."""

import operator
import re

_PREFIXES = "kmgt"


def parse_size(text: str) -> int:
    """The bytes in "256MB" (powers of 1000) or "1.5GiB" (powers of 1024)."""
    found = re.fullmatch(r"\s*([0-9]+\.?[0-9]*)\s*(?:([kmgt])(i?)b?|b)\s*", text.lower())
    if not found:
        raise ValueError(f'{text!r} is not a size such as "256MB" or "1GiB"')
    power = _PREFIXES.index(found[2]) + 1 if found[2] else 0
    return int(float(found[1]) * (1024 if found[3] else 1000) ** power)


def describe_size(size: int) -> str:
    power = min((len(str(size)) - 1) // 3, len(_PREFIXES))
    return f"{size / 1000**power:.1f} {'kMGT'[power - 1]}B" if power else f"{size} bytes"


def rows_or_bytes(size: int | str | None, name: str) -> tuple[int | None, int | None]:
    """The value of the argument `name`, which is a number of records, or a size such as "256MB"."""
    if size is None:
        return None, None
    is_bytes = isinstance(size, str) and not size.replace("_", "").isdecimal()
    limit = (parse_size(size) if is_bytes else int(size)) if isinstance(size, str) else operator.index(size)
    if limit < 1:
        raise ValueError(f"{name} must be at least one record or byte, not {size!r}")
    return (None, limit) if is_bytes else (limit, None)
