"""TFDS's way to choose records: `train`, `train[:95%]`, `train[1_000:]`, `train[:2shard]`, `all`, and sums of these."""

import re

_END = r"(?:(-?[\d_.]+)(%|shard)?)?"
_TERM = re.compile(rf"([^\[]+)(?:\[{_END}(?:(:){_END})?\])?")


def chosen_rows(text: str, shard_lengths: dict[str, list[int]]) -> list[tuple[str, range]]:
    """For each term of `text`, its split and the rows of that. Raises `ValueError` if `text` makes no sense."""
    chosen = []
    for term in text.replace(" ", "").split("+"):
        found = _TERM.fullmatch(term)
        if term == "all":
            chosen += [(name, range(sum(lengths))) for name, lengths in shard_lengths.items()]
        elif found and found[1] in shard_lengths:
            chosen.append((found[1], _rows(found, shard_lengths[found[1]])))
        else:
            raise ValueError(term)
    return chosen


def _rows(term: re.Match[str], lengths: list[int]) -> range:
    _, start, start_unit, colon, stop, stop_unit = term.groups()
    # A unit on one end holds for both, so that train[10:20%] begins at a tenth.
    unit, rows = start_unit or stop_unit, range(sum(lengths))
    if (stop_unit or unit) != unit or (not colon and "[" in term[0] and unit != "shard"):
        raise ValueError(term[0])
    if unit == "%":
        first, last = (round(float(end) * len(rows) / 100) if end else None for end in (start, stop))
    else:
        first, last = (int(end) if end else None for end in (start, stop))
    if unit != "shard":
        return rows[first:last]
    shards = range(len(lengths))[first:last] if colon else range(len(lengths))[first:][:1]
    return range(sum(lengths[: shards.start]), sum(lengths[: shards.stop]))
