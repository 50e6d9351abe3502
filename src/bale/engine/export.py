"""A view as Arrow batches, for other libraries."""

from typing import Any

from bale.columns.model import Column
from bale.engine.engine import map_blocks
from bale.formats.base.block import Block, decode
from bale.formats.base.format import HoldsTables
from bale.formats.base.writer import WriteOptions
from bale.views.declared_types import metadata_to_write
from bale.views.files import leaves_of
from bale.views.view import View


def exporter_of(view: View, size: int | None = None, drop_last: bool = False) -> Any:
    from bale.formats.table.export import Exporter  # pyarrow is slow to import.

    info = view.info
    options = WriteOptions(
        metadata=metadata_to_write(info),
        allow_pickle=info.options.allow_pickle,
        merges_numbers=info.has_one_number_type,
    )

    def column_of(block: Block) -> Column:
        # A table's rows stay undecoded, so that they can be copied as they are.
        is_table = isinstance(info.format, HoldsTables) and info.schema is None and not info.is_mapped
        return block.deferred() if is_table else decode(block, lambda column: column)

    return Exporter(lambda: map_blocks(view, column_of, size, drop_last), options)


def arrow_stream(view: View) -> Any:
    """A `pyarrow.RecordBatchReader` of the records."""
    info = view.info
    is_one_table = isinstance(info.format, HoldsTables) and sum(len(files.shards) for files in leaves_of(view)) == 1
    is_uniform = is_one_table and info.schema is None and not info.is_mapped
    return exporter_of(view).reader(is_uniform=is_uniform, can_repeat=not view.pipe)
