"""Examples and SequenceExamples into records and batches."""

from typing import Any

from bale import _core
from bale.aliases import ByteArray, Extents, Int64s
from bale.batch.ragged import Ragged


class ExampleDecoder:
    """In a batch, the fields in `singles` have no list around a lone bytes value."""

    def __init__(self, fields: tuple[str, ...] | None, singles: list[str]) -> None:
        self._arguments = fields, singles
        self._core = _core.ExampleDecoder(fields, singles)
        self.record = self._core.record

    def __reduce__(self) -> tuple[Any, ...]:
        return ExampleDecoder, self._arguments

    def batch(self, parts: list[tuple[ByteArray, Extents]], order: Int64s | None) -> Any:
        return self._core.batch(parts, order, Ragged)
