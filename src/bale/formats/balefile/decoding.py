"""Messages into records and columns."""

from dataclasses import replace
from typing import Any

from bale import _core
from bale.formats.base.shard import ReadOptions


class MessageDecoder:
    def __init__(self, options: ReadOptions) -> None:
        self._options = options
        self.core = _core.RecordDecoder(options.fields, options.arrays == "stored", options.allow_pickle)
        self.record, self.columns, self.detached_record = self.core.record, self.core.columns, self.core.detached_record

    def __reduce__(self) -> tuple[Any, ...]:
        return MessageDecoder, (self._options,)

    def unselected(self) -> "MessageDecoder":
        return MessageDecoder(replace(self._options, fields=None, allow_pickle=False))
