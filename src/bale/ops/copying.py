"""One part of a conversion: a view's columns into a writer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from bale.columns.model import Column
from bale.columns.paths import renamed
from bale.formats.base.blocks import Block
from bale.views.unseen import UnseenFields
from bale.views.view import View
from bale.writer.copy import copy_blocks, payloads_of
from bale.writer.part import PartWriter
from bale.writer.target_casts import TargetCasts


@dataclass(frozen=True)
class Copier:
    view: View
    rename: Mapping[str, str]
    is_raw: bool
    adjusted: TargetCasts

    def __call__(self, writer: PartWriter, skipped: int) -> dict[str, str | None] | None:
        """Returns the names that no record had, each with the nearest real one. None if the part is empty."""
        view, unrenamed = self.view.limited(skipped, None), UnseenFields(self.rename)
        pipeline = view.pipeline

        def column_of(blocks: Sequence[Block]) -> Column:
            column = self.adjusted(pipeline.columns(blocks) if pipeline.is_mapped else pipeline.stored_columns(blocks))
            if unrenamed.paths:
                unrenamed.see(column)
            return renamed(column, self.rename) if self.rename else column

        def checked_payloads(blocks: Sequence[Block]) -> Column:
            if view.format.is_text and not view.options.raw:  # No checksum has vouched for these.
                pipeline.typed_columns(blocks)
            return payloads_of(blocks)

        reader = checked_payloads if self.is_raw else column_of
        reads_ahead = not view.backing.pipe and not view.is_mapped
        copy_blocks(view.blocks(), writer, reader, pipeline.finish, reads_ahead=reads_ahead)
        if skipped:
            return {}  # The records that were written earlier may have had any.
        return pipeline.unseen.nearest() | unrenamed.nearest() if writer.count else None
