"""The Arrow types that a table declared, on their way through views to another table.

Records cannot carry them: NumPy's times have no zone, and Python's integers no width. So a view passes on a function
that gives the types of the columns that it leaves as they are.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from bale.columns.paths import Selection
from bale.formats.base.writer import DECLARED_TYPES
from bale.views.info import ViewInfo

DeclaredTypes = Callable[[], bytes | None] | None


def _changed(declared: Callable[[], bytes | None], is_kept: Callable[[str], bool], renames: Any) -> bytes | None:
    if not (data := declared()):
        return None
    from bale.columns.arrow.declared_schema import DeclaredSchema  # pyarrow is slow to import.

    return DeclaredSchema.from_bytes(data).select_and_rename(is_kept, renames).to_bytes()


def keeping_types(declared: DeclaredTypes, selection: Selection | None) -> DeclaredTypes:
    return partial(_changed, declared, selection.includes, {}) if declared and selection else declared


def _is_outside(paths: Sequence[str], name: str) -> bool:
    return not any(f"{path}/".startswith(f"{name}/") for path in paths)


def dropping_types(declared: DeclaredTypes, paths: Sequence[str]) -> DeclaredTypes:
    """Without the columns in which a schema retypes one of these paths."""
    return declared and partial(_changed, declared, partial(_is_outside, paths), {})


def renaming_types(declared: DeclaredTypes, names: Mapping[str, str]) -> DeclaredTypes:
    return declared and partial(_changed, declared, partial(_is_outside, ()), names)


def joined_types(sources: Sequence[DeclaredTypes]) -> bytes | None:
    """The types of sources that lie side by side."""
    if not (found := [data for declared in sources if declared and (data := declared())]):
        return None
    import pyarrow as pa

    from bale.columns.arrow.declared_schema import DeclaredSchema

    fields = [field for data in found for field in DeclaredSchema.from_bytes(data).schema]
    return found[0] if len(found) == 1 else DeclaredSchema(pa.schema(fields)).to_bytes()


def common_types(sources: Sequence[DeclaredTypes]) -> bytes | None:
    """If the sources declare different types, only their time zones carry over."""
    first, *others = found = [declared and declared() for declared in sources]
    return first if all(other == first for other in others) else _zoned_columns(found)


def only_time_zones(declared: Callable[[], bytes | None]) -> bytes | None:
    return _zoned_columns([declared()])


def _zoned_columns(sources: Sequence[bytes | None]) -> bytes | None:
    """The columns that hold zoned times in all sources."""
    if not all(sources):
        return None
    from bale.columns.arrow.declared_schema import DeclaredSchema

    declarations = [DeclaredSchema.from_bytes(data) for data in sources if data]
    zoned = [
        {path[0] for path in own.paths_with_type(lambda leaf: bool(getattr(leaf, "tz", None)))} for own in declarations
    ]
    names = set.intersection(*zoned)
    kept = declarations[0].select_and_rename(names.__contains__, {})
    return DeclaredSchema(kept.schema.remove_metadata()).to_bytes() if names else None


def metadata_to_write(info: ViewInfo, renames: Mapping[str, str] | None = None) -> dict[str, Any]:
    """The metadata that a copy of the records inherits, including their Arrow types."""
    metadata = dict(info.metadata)
    if isinstance(classes := metadata.get("classes"), dict) and renames:
        metadata["classes"] = {renames.get(path, path): names for path, names in classes.items()}
    declared = info.declared_types
    data = declared and (_changed(declared, lambda _: True, renames) if renames else declared())
    return metadata | {DECLARED_TYPES: data} if data else metadata
