"""`zip`: the fields of several views side by side."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Self

import numpy as np

from bale.aliases import Int64s
from bale.columns.batches import mappings_to_dicts
from bale.columns.model import Column, Objects, Struct
from bale.columns.paths import Selection, is_dict_column
from bale.columns.typed_columns import to_typed_column
from bale.columns.widening import with_common_integers
from bale.errors import BaleError
from bale.formats.base.block import Block, gather
from bale.schema.classes import get_class_names
from bale.views.declared_types import joined_types
from bale.views.info import computed_info
from bale.views.order import Blocks
from bale.views.view import Context, Input, SizedView, View


def _merged(parts: Sequence[Any]) -> dict[Any, Any]:
    """Join one record, or the columns, of each source."""
    merged: dict[Any, Any] = {}
    for number, part in enumerate(parts):
        if not isinstance(part, Mapping):
            kind = type(part).__name__
            raise TypeError(f'zip needs dicts, but dataset {number} has a {kind}. Name it, as in {{"name": array}}')
        if clashes := merged.keys() & part.keys():
            raise ValueError(f"Two of the datasets have the field {min(clashes, key=str)!r}. Rename or drop one")
        merged.update(part)
    return merged


class Zip(SizedView):
    keeps_all_rows = True

    def __init__(self, sources: Sequence[View], context: Context) -> None:
        lengths, infos = list(map(len, sources)), [source.info for source in sources]
        if len(set(lengths)) > 1:
            raise ValueError(f"zip needs datasets of one length, but they have {lengths} records")
        firsts: list[Any] = [source.record_reader(context)(0) if lengths[0] else {} for source in sources]
        _merged(firsts)
        metadata = {key: value for info in reversed(infos) for key, value in info.metadata.items()}
        classes = {path: names for info in infos for path, names in get_class_names(info.metadata).items()}
        declared = [info.declared_types for info in infos]
        info = computed_info(
            infos,
            metadata=copy.deepcopy(metadata | ({"classes": classes} if classes else {})),
            schema=_merged([info.schema for info in infos]) if all(info.schema for info in infos) else None,
            declared_types=partial(joined_types, declared) if any(declared) else None,
            token_dtypes={path: dtype for info in infos for path, dtype in info.token_dtypes.items()},
        )
        super().__init__(sources, info)
        self.length, self._names = lengths[0], [list(map(str, first)) for first in firsts]
        # The sources that are read. A projection may leave some out.
        self._used = list(range(len(sources)))

    def describe(self) -> str:
        return f"zip([{', '.join(parent.describe() for parent in self.parents)}])"

    def record_size(self, decoded: bool = False) -> float:
        return sum(parent.record_size(decoded) for parent in self.parents)

    def blocks(self) -> Blocks:
        """Those of the source that a full shuffle would slow down most."""
        return max(self.parents, key=lambda parent: (parent.is_sequential, parent.record_size())).blocks()

    def inputs(self, rows: Int64s) -> list[Input]:
        return [Input(self.parents[number], rows) for number in self._used]

    def project(self, paths: Sequence[str]) -> View:
        owners = [[any(map(Selection([path]).touches, names)) for names in self._names] for path in paths]
        # A field that no first record has may turn up in any source.
        used = [number for number in self._used if any(row[number] or not any(row) for row in owners)]
        other = self.with_parents([parent.project(paths) for parent in self.parents])
        other._used = used or self._used[:1]
        return other

    def read(self, rows: Int64s, context: Context) -> Block:
        sources = self.inputs(rows)
        return _ZippedBlock(self, [context.for_input(source).read(source.view, rows) for source in sources])


class _ZippedBlock(Block):
    def __init__(self, view: Zip, blocks: list[Block]) -> None:
        self._view, self._blocks = view, blocks

    def __len__(self) -> int:
        return len(self._blocks[0])

    @property
    def size(self) -> int:
        return sum(block.size for block in self._blocks)

    def take(self, rows: slice | Int64s) -> Block:
        return _ZippedBlock(self._view, [block.take(rows) for block in self._blocks])

    def records(self) -> Iterator[Any]:
        return map(_merged, zip(*(block.records() for block in self._blocks), strict=True))

    def locate(self, error: BaleError, row: int) -> None:
        self._blocks[0].locate(error, row)

    def can_join(self, other: Block) -> bool:
        return type(other) is _ZippedBlock and other._view is self._view

    def joined_columns(self, blocks: Sequence[Self], order: Int64s | None) -> Column:
        columns = []
        for source, own in zip(
            self._view.inputs(np.empty(0, np.int64)),
            zip(*(block._blocks for block in blocks), strict=True),
            strict=True,
        ):
            column = to_typed_column(mappings_to_dicts(gather(own, order).columns()))
            columns.append(with_common_integers(column) if source.view.info.is_joined else column)
        if structs := [column for column in columns if is_dict_column(column)]:
            names = [name for struct in structs for name in struct.fields]
            if len(structs) == len(columns) and len(set(names)) == len(names):
                gaps_are_empty = all(struct.gaps_are_empty for struct in structs)
                fields = _merged([struct.fields for struct in structs])
                return Struct(len(columns[0]), fields, gaps_are_empty=gaps_are_empty)
        return Objects(list(map(_merged, zip(*(column.to_list() for column in columns), strict=True))))

    def shared(self) -> Block:
        return _ZippedBlock(self._view, [block.shared() for block in self._blocks])
