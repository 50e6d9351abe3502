"""The time zones of a table's columns, which records cannot carry because NumPy's times have none."""

from collections.abc import Sequence


def zoned_columns(declared_types: Sequence[bytes | None]) -> bytes | None:
    """Of the Arrow types that some sources declare, the columns that hold zoned times in all of them."""
    if not all(declared_types):
        return None
    from bale.columns.arrow.declarations import Declaration  # pyarrow is slow to import.

    declarations = [Declaration.from_bytes(data) for data in declared_types if data]
    zoned = [{path[0] for path in own.paths_of(lambda leaf: bool(getattr(leaf, "tz", None)))} for own in declarations]
    names = set.intersection(*zoned)
    kept = declarations[0].changed(names.__contains__, {})
    return Declaration(kept.schema.remove_metadata()).to_bytes() if names else None
