"""Writing one Arrow file or stream."""

from typing import Any

import pyarrow as pa

from bale.columns.arrow.declared_types import with_dictionary_prefix
from bale.formats.table.writer import TableWriter


class ArrowWriter(TableWriter):
    def begin(self, file: Any, first: Any) -> Any:
        # A stream may replace a dictionary. In a file it can only grow.
        self._dictionaries: dict[int, Any] | None = None if self.options.extra.get("stream") else {}
        is_file = self._dictionaries is not None
        options = pa.ipc.IpcWriteOptions(
            compression=self.options.compression, use_threads=False, emit_dictionary_deltas=is_file
        )
        return (pa.ipc.new_file if is_file else pa.ipc.new_stream)(file, first.schema, options=options)

    def write_group(self, writer: Any, table: Any) -> None:
        for batch in table.combine_chunks().to_batches():
            arrays = batch.columns
            for position, array in enumerate(arrays):
                if self._dictionaries is not None and isinstance(array.type, pa.DictionaryType):
                    arrays[position] = with_dictionary_prefix(array, self._dictionaries.get(position, array.dictionary))
                    self._dictionaries[position] = arrays[position].dictionary
            writer.write_batch(pa.RecordBatch.from_arrays(arrays, schema=batch.schema))
