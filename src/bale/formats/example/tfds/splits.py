"""Parses TFDS's split expressions.

A term is a split's name with an optional slice, as in `train`, `train[:95%]`, `train[1_000:]` or `train[:2shard]`, or
it is `all`. Terms can be joined with `+`.
"""

import re

_BOUND = r"(?:(-?[\d_.]+)(%|shard)?)?"
_TERM = re.compile(rf"([^\[]+)(?:\[{_BOUND}(?:(:){_BOUND})?\])?")


def parse_split(expression: str, shard_lengths: dict[str, list[int]]) -> list[tuple[str, range]]:
    """Return `(split name, rows)` for each term of `expression`. Raises `ValueError` if the expression is invalid."""
    terms = []
    for term in expression.replace(" ", "").split("+"):
        match = _TERM.fullmatch(term)
        if term == "all":
            terms += [(name, range(sum(lengths))) for name, lengths in shard_lengths.items()]
        elif match and match[1] in shard_lengths:
            terms.append((match[1], _slice_rows(match, shard_lengths[match[1]])))
        else:
            raise ValueError(term)
    return terms


def _slice_rows(term: re.Match[str], lengths: list[int]) -> range:
    """Return the rows that `term` selects from a split whose shards have the given `lengths`."""
    _, start, start_unit, colon, stop, stop_unit = term.groups()
    # A unit on either bound applies to both, so train[10:20%] begins at 10%.
    unit, rows = start_unit or stop_unit, range(sum(lengths))
    has_mixed_units = (stop_unit or unit) != unit
    is_single_index = not colon and "[" in term[0]
    if has_mixed_units or (is_single_index and unit != "shard"):
        raise ValueError(term[0])
    if unit == "%":
        first, last = (round(float(bound) * len(rows) / 100) if bound else None for bound in (start, stop))
    else:
        first, last = (int(bound) if bound else None for bound in (start, stop))
    if unit != "shard":
        return rows[first:last]
    shards = range(len(lengths))[first:last] if colon else range(len(lengths))[first:][:1]
    return range(sum(lengths[: shards.start]), sum(lengths[: shards.stop]))
