"""What goes along with a view's records, into another dataset or another library."""

from collections.abc import Mapping
from typing import Any

from bale.formats.base.format import HoldsTables
from bale.formats.base.writer import DECLARED_TYPES, WriteOptions
from bale.views.view import View


def metadata_of(view: View, renames: Mapping[str, str] | None = None) -> dict[str, Any]:
    """With the source's Arrow types, as far as `fields=`, a schema and `renames` leave them standing."""
    metadata, renames, selection = dict(view.metadata), renames or {}, view.options.selection
    if isinstance(classes := metadata.get("classes"), dict) and renames:
        metadata["classes"] = {renames.get(path, path): names for path, names in classes.items()}
    declared = view.declared_types and view.declared_types()
    retyped = {} if view.has_stored_schema else view.pipeline.schema or {}
    if declared and (selection or retyped or renames):
        from bale.columns.arrow.declarations import Declaration

        def is_kept(name: str) -> bool:
            is_retyped = any(f"{path}/".startswith(f"{name}/") for path in retyped)
            return not is_retyped and (selection is None or selection.includes(name))

        declared = Declaration.from_bytes(declared).changed(is_kept, renames).to_bytes()
    return metadata | {DECLARED_TYPES: declared} if declared else metadata


def exporter_of(view: View, size: int | None = None, drop_last: bool = False) -> Any:
    from bale.formats.table.export import Exporter

    options = WriteOptions(
        metadata=metadata_of(view),
        allow_pickle=view.options.allow_pickle,
        merges_numbers=view.format.has_one_number_type and not view.pipeline.is_mapped,
    )
    return Exporter(lambda: view.built(view.pipeline.columns, size, drop_last), options)


def arrow_stream(view: View) -> Any:
    """A `pyarrow.RecordBatchReader`."""
    is_one_table = isinstance(view.format, HoldsTables) and len(view.backing.shards) == 1
    is_uniform = is_one_table and view.pipeline.finish is None
    return exporter_of(view).reader(
        is_uniform=is_uniform and not view.pipeline.is_mapped, can_repeat=not view.backing.pipe
    )
