"""One part of a conversion: a dataset's records into a writer."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bale.batch.trees import rows_of
from bale.dataset.sequence import Dataset
from bale.errors import BaleError, SchemaError
from bale.formats.blocks import Block, ByteBlock
from bale.schema.field import Field
from bale.thread_pool import ordered_map
from bale.writer.part import PartWriter


@dataclass(frozen=True)
class Copier:
    dataset: Dataset
    rename: Mapping[str, str]
    is_raw: bool
    is_columnar: bool

    def _records(self, block: Block) -> Iterator[Any]:
        records = self._decoded(block)
        return map(partial(_renamed, names=self.rename), records) if self.rename else records

    def _decoded(self, block: Block) -> Iterator[Any]:
        pipeline, schema = self.dataset._pipeline, self.dataset.schema or {}
        if self.is_raw and isinstance(block, ByteBlock):
            return block.payloads()
        if self.is_columnar and (batch := pipeline.batch([block])).keys() == schema.keys():
            floats = {name: batch[name].astype(np.float64) for name, field in schema.items() if field == Field(float)}
            return iter(rows_of(batch | floats, len(block)))
        return block.records(pipeline.finish)

    def __call__(self, writer: PartWriter, skipped: int) -> None:
        view, encode = self.dataset._limited(skipped, None), writer.encode
        # An encoder holds the record in hand, and with blocks of both kinds both threads use it.
        encoding = threading.Lock()

        def prepare(block: Block) -> tuple[Block, Iterable[Any]]:
            # Other blocks may stand for files of any size, which must not all be in memory at once.
            if encode and isinstance(block, ByteBlock):
                with encoding:
                    return block, _placing_errors(encode, self._records(block), block)
            return block, self._records(block)

        # Another thread decodes and encodes while this one reads and writes.
        for block, prepared in ordered_map(prepare, filter(len, view._blocks()), 0 if view._pipe else 1):
            if isinstance(prepared, list):
                writer.extend(prepared)
            else:
                with encoding:
                    _placing_errors(writer.write, prepared, block)
            if writer.progress:
                writer.progress.advance(len(block), abs(block.size))


def _placing_errors(step: Callable[[Any], Any], records: Iterable[Any], block: Block) -> list[Any]:
    results: list[Any] = []
    try:
        results.extend(map(step, records))
    except BaleError as error:
        if error.path is None:
            error.record = None
            block.place(error, len(results))
        raise
    return results


def _take_out(record: Any, path: str) -> list[Any]:
    if not isinstance(record, dict):
        return []
    if path in record:
        return [record.pop(path)]
    head, _, rest = path.partition("/")
    found = _take_out(record.get(head), rest) if rest else []
    if found and not record[head]:
        del record[head]
    return found


def _renamed(record: Any, names: Mapping[str, str]) -> Any:
    for new, found in [(new, _take_out(record, old)) for old, new in names.items()]:
        if found and new in record:
            raise SchemaError("renaming would replace this field", field=new)
        if found:
            record[new] = found[0]
    return record
