"""The columns of one table, and how they are decoded."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from bale.columns.arrow import array_encodings, hf_features, types
from bale.columns.arrow.extensions import fields_with_extensions, list_extensions
from bale.columns.arrow.gather import Gatherer
from bale.columns.arrow.reader import ArrowReader
from bale.columns.arrow.sizes import may_expand
from bale.columns.arrow.specs import NONE_MASKS_COLUMN, PLACEHOLDER_COLUMN, Layout
from bale.errors import FormatError
from bale.formats.base.shard import ReadOptions
from bale.runtime.locks import cached_property
from bale.schema.field import Field, Schema


class TableSchema:
    """What all blocks of one table share.

    `arrow` is the Arrow schema of all columns, including those that are not read. `layout` describes the columns that
    bale wrote.
    """

    def __init__(self, arrow: Any, layout: Layout, options: ReadOptions) -> None:
        self.names: list[str] = arrow.names
        if len(set(self.names)) < len(self.names):
            repeated = next(name for name in self.names if len(arrow.get_all_field_indices(name)) > 1)
            raise FormatError(f"the table has two columns named {repeated!r:.100}")
        # pyarrow decodes nested names lazily. Read them now, so that invalid UTF-8 is reported as a damaged file.
        _names_within(arrow.types)
        self.arrow, self.layout = hf_features.with_json_marks(arrow), layout
        extended = fields_with_extensions(self.arrow)
        self.reader = ArrowReader(options.arrays == "stored", options.allow_pickle, extension_fields=extended)
        self.extensions = {name: list_extensions(column) for name, column in extended.items()}
        self.max_record_size = options.max_record_size
        # The schema that will be applied to the records. It only serves to avoid conversions that it would undo.
        self.applied_schema: Schema | None = options.schema
        self._batch_schemas: list[BatchSchema] = []

    def batch_schema(self, arrow: Any) -> "BatchSchema":
        """Return the `BatchSchema` for batches of this table that have the Arrow schema `arrow`."""
        for known in self._batch_schemas:
            if known.arrow.equals(arrow):
                return known
        created = BatchSchema(self, arrow)
        self._batch_schemas.append(created)
        return created

    @cached_property
    def full_layout(self) -> Layout:
        """A layout with an entry for every column. For those that bale did not write, the meaning of nulls is None."""
        layout = {}
        for column in self.arrow:
            spec, nulls = self.layout.get(column.name, (["arrow"], None))
            if column.name != PLACEHOLDER_COLUMN and not (column.name == NONE_MASKS_COLUMN and self.layout):
                plain = column.with_type(array_encodings.decoded_type(column.type))
                layout[column.name] = [types.declared_spec(plain) if spec[0] == "arrow" else spec, nulls]
        return layout


class BatchSchema:
    """The columns that some batches of a table have. It holds everything that would be slow to work out per batch."""

    def __init__(self, table: TableSchema, arrow: Any) -> None:
        self.table, self.arrow = table, arrow
        self._gatherers: dict[tuple[bool, bool], Gatherer] = {}

    @cached_property
    def expanding_columns(self) -> list[int]:
        """The positions of the columns whose values may be far larger than their buffers."""
        return _positions(map(may_expand, self.arrow.types))

    @cached_property
    def _encoded_columns(self) -> list[int]:
        return _positions(map(array_encodings.may_need_decoding, self.arrow.types))

    def decode(self, batch: Any) -> Any:
        """Return `batch` without the encodings that pyarrow cannot take rows from or concatenate."""
        return array_encodings.recode_columns(batch, self._encoded_columns, array_encodings.decoded_type)

    def gatherer(self, *, includes_strings: bool, includes_lists: bool) -> Gatherer:
        key = includes_strings, includes_lists
        if key not in self._gatherers:
            table = self.table
            final_dtypes = {
                name: field.dtype
                for name, field in (table.applied_schema or {}).items()
                if isinstance(field, Field) and isinstance(field.dtype, np.dtype) and not field.encoding
            }
            self._gatherers[key] = Gatherer(
                self.arrow,
                table.layout,
                table.extensions,
                final_dtypes,
                includes_strings=includes_strings,
                includes_lists=includes_lists,
            )
        return self._gatherers[key]

    def is_compatible(self, other: "BatchSchema") -> bool:
        """Return whether batches with this schema and with `other` can be concatenated and then decoded as one."""
        if self is other:
            return True
        ours, theirs = self.table, other.table
        is_read_alike = ours is theirs or (ours.layout == theirs.layout and ours.extensions == theirs.extensions)
        return is_read_alike and self.arrow.equals(other.arrow)


def _names_within(arrow_types: Iterable[Any]) -> list[str | None]:
    """Return the names of the nested fields and the time zones in these types."""
    names = []
    for arrow_type in arrow_types:
        if arrow_type.num_fields:
            for child in map(arrow_type.field, range(arrow_type.num_fields)):
                names += [child.name, *_names_within([child.type])]
        elif isinstance(arrow_type, pa.TimestampType):
            names.append(arrow_type.tz)
        elif isinstance(arrow_type, pa.DictionaryType):
            names += _names_within([arrow_type.value_type])
        elif isinstance(arrow_type, pa.BaseExtensionType):
            names += _names_within([arrow_type.storage_type])
    return names


def _positions(flags: Iterable[bool]) -> list[int]:
    return [position for position, flag in enumerate(flags) if flag]
