"""Examples and SequenceExamples into records and batches."""

from typing import Any

from bale import _core
from bale.aliases import ByteArray, Extents, Int64s
from bale.batch.ragged import Ragged


class ExampleDecoder:
    def __init__(self, fields: tuple[str, ...] | None) -> None:
        self._fields = fields
        self._core = _core.ExampleDecoder(fields)
        self.record = self._core.record

    def __reduce__(self) -> tuple[Any, ...]:
        return ExampleDecoder, (self._fields,)

    def batch(self, parts: list[tuple[ByteArray, Extents]], order: Int64s | None) -> Any:
        return self._core.batch(parts, order, Ragged)
