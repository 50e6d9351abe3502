"""Decodes serialized Examples and SequenceExamples into records and columns."""

from typing import Any

from bale import _core


class ExampleDecoder:
    """A picklable wrapper around the core's decoder. It decodes only `fields`, or every field if that is None."""

    def __init__(self, fields: tuple[str, ...] | None) -> None:
        self._fields = fields
        core = _core.ExampleDecoder(fields)
        self.record, self.columns, self.detached_record = core.record, core.columns, core.detached_record

    def __reduce__(self) -> tuple[Any, ...]:
        return ExampleDecoder, (self._fields,)

    def unselected(self) -> "ExampleDecoder":
        """Return a decoder for all fields."""
        return ExampleDecoder(None)
