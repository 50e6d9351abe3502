"""Views that apply one of bale's own changes to each record: a schema, a choice of fields, new labels, or tensors."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from bale.aliases import Int64s
from bale.columns.model import Column
from bale.columns.ragged import to_tensors
from bale.errors import BaleError
from bale.formats.base.block import Block, Serialized, WrappedBlock, gather
from bale.formats.base.scan_task import ScanTask
from bale.views.info import ViewInfo
from bale.views.view import Context, RowwiseView, View


class Edit:
    """A change to records, which gives the same result on a single record and on a column. It may change its input."""

    # Whether a writer gets the same values without this edit, so that it can copy payloads and Arrow rows.
    keeps_values = False

    def record(self, record: Any) -> Any:
        return record

    def column(self, column: Column) -> Column:
        return column

    def inspect(self, block: Block) -> None:
        """Called with each block before the first of its records is edited."""

    @property
    def is_needed(self) -> bool:
        return True

    def keeps_fields(self, paths: Sequence[str]) -> bool:
        """Whether `column` leaves these fields as they are."""
        return self.keeps_values

    def project(self, paths: Sequence[str]) -> "Edit | None":
        """The edit for records that may have only these fields. None if it can be left out."""
        return self

    def finish_scan(self) -> None:
        """Called once all records have been read."""


class FunctionEdit(Edit):
    """Adapts any object that has `record` and `column`."""

    def __init__(self, change: Any) -> None:
        self.record, self.column = change.record, change.column  # type: ignore[method-assign]


class _ToTensors(Edit):
    """Columns stay as they are, since a batch is converted as a whole when it is finished."""

    keeps_values = True

    def record(self, record: Any) -> Any:
        return to_tensors(record)


class EditedBlock(WrappedBlock):
    def __init__(self, edit: Edit, block: Block) -> None:
        self._edit, self._block, self.is_verified, self._count = edit, block, block.is_verified, len(block)

    def __len__(self) -> int:
        return self._count

    @property
    def size(self) -> int:
        return self._block.size

    def take(self, rows: slice | Int64s) -> Block:
        return EditedBlock(self._edit, self._block.take(rows))

    def records(self) -> Iterator[Any]:
        self._edit.inspect(self._block)
        edit = self._edit.record
        for row, record in enumerate(self._block.records()):
            try:
                yield edit(record)
            except BaleError as error:
                self.locate(error, row)
                raise

    def locate(self, error: BaleError, row: int) -> None:
        self._block.locate(error, row)

    def can_join(self, other: Block) -> bool:
        return type(other) is EditedBlock and other._edit is self._edit

    def joined(self, blocks: Sequence[Self], order: Int64s | None) -> Block:
        return EditedBlock(self._edit, gather([block._block for block in blocks], order))

    def joined_columns(self, blocks: Sequence[Self], order: Int64s | None) -> Column:
        inner = gather([block._block for block in blocks], order)
        self._edit.inspect(inner)
        return self._edit.column(inner.columns())

    def serialize(self, blocks: Sequence[Self]) -> Serialized | None:
        inner = [block._block for block in blocks]
        found = inner[0].serialize(inner) if all(map(inner[0].can_join, inner)) else None
        return found and Serialized(found.data, partial(_restore_edited, self._edit, found.restore))

    def deferred(self) -> Column:
        if not self._edit.keeps_values:
            return self.columns()
        self._edit.inspect(self._block)
        return self._block.deferred()

    def payloads(self) -> Iterator[bytes]:
        return self._block.payloads()

    def shared(self) -> Block:
        return EditedBlock(self._edit, self._block.shared())

    def field_paths(self) -> Iterator[str]:
        return self._block.field_paths()


def _restore_edited(edit: Edit, restore: Callable[[Any, Any], Block], data: Any, locator: Any) -> Block:
    return EditedBlock(edit, restore(data, locator))


class Edited(RowwiseView):
    def __init__(self, parent: View, edit: Edit, info: ViewInfo | None = None) -> None:
        super().__init__([parent], info or parent.info)
        self.edit = edit

    def _wrap(self, block: Block) -> Block:
        return EditedBlock(self.edit, block) if self.edit.is_needed else block

    def read(self, rows: Int64s, context: Context) -> Block:
        return self._wrap(context.read(self.parents[0], rows))

    def scan(self, context: Context, start: int = 0, stop: int | None = None) -> Iterator[ScanTask]:
        wrap = partial(EditedBlock, self.edit)
        tasks = self.parents[0].scan(context, start, stop)
        return (task.then(wrap) for task in tasks) if self.edit.is_needed else tasks

    def record_reader(self, context: Context) -> Callable[[int], Any]:
        read_parent, edit = self.parents[0].record_reader(context), self.edit.record

        def read_record(row: int) -> Any:
            record = read_parent(row)
            try:
                return edit(record)
            except BaleError as error:
                context.read(self.parents[0], np.array([row])).locate(error, 0)
                raise

        return read_record

    def keeps_fields(self, paths: Sequence[str]) -> bool:
        return self.edit.keeps_fields(paths)

    def project(self, paths: Sequence[str]) -> View:
        parent, edit = self.parents[0].project(paths), self.edit.project(paths)
        return parent if edit is None else Edited(parent, edit, self.info)

    def finish_scan(self) -> None:
        # A subset may lack a field that other records have.
        if all(view.keeps_all_rows or not view.parents for view in self.walk()):
            self.edit.finish_scan()
        super().finish_scan()


def with_tensors(view: View) -> View:
    """The view with torch tensors in place of its arrays."""
    return Edited(view, _ToTensors(), replace(view.info, wants_tensors=True))


def with_wanted_arrays(view: View) -> View:
    """For a view that makes NumPy arrays, although its source may have been opened with `arrays="torch"`."""
    return with_tensors(view) if view.info.wants_tensors else view
