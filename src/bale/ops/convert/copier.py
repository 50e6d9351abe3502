"""Copies the records of a view into a writer, which is the work of one part of a conversion."""

from collections.abc import Mapping
from dataclasses import dataclass

from bale.columns.model import Column
from bale.columns.paths import with_renamed_fields
from bale.columns.typed_columns import to_typed_column
from bale.engine import engine
from bale.formats.base.block import Block, decode
from bale.views.fields import ExpectedFields, unseen_fields
from bale.views.slice import limited
from bale.views.view import View
from bale.writer.copy import copy_blocks, payloads_of
from bale.writer.part import PartWriter
from bale.writer.target_casts import TargetCasts

# Each requested field that no record had, with the most similar field that exists.
MissingFields = dict[str, str | None]


@dataclass(frozen=True)
class Copier:
    """Writes the records of `view`. If `is_raw`, their payloads are copied without being encoded again."""

    view: View
    rename: Mapping[str, str]
    is_raw: bool
    casts: TargetCasts
    # False if the conversion prefetches the shards of all its parts together.
    prefetches_shards: bool = True

    def __call__(self, writer: PartWriter, skipped: int) -> MissingFields | None:
        """Write the records after the first `skipped`. Return the missing fields, or None if there are no records."""
        view = limited(self.view, skipped, None)
        info = self.view.info
        to_rename = ExpectedFields(self.rename)

        def column_of(block: Block) -> Column:
            column = to_rename.column(self.casts(block.deferred()))
            return with_renamed_fields(column, self.rename) if self.rename else column

        def checked_payloads(block: Block) -> Column:
            if info.format and info.format.is_text and not info.options.raw:  # Text has no checksums, so validate it.
                decode(block, to_typed_column)
            return payloads_of(block)

        copy_blocks(
            engine.blocks(view, prefetches_shards=self.prefetches_shards),
            writer,
            checked_payloads if self.is_raw else column_of,
            uses_thread=not view.pipe and not info.is_mapped,
        )
        if skipped:
            return {}  # The records that were written earlier may have had any field.
        return unseen_fields(view) | to_rename.nearest() if writer.count else None
