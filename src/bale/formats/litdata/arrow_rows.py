"""The records of a chunk that holds an Arrow file."""

from typing import Any

import numpy as np

from bale.aliases import Int64s
from bale.errors import CorruptError
from bale.extras import require
from bale.storage.file_objects import SourceFile


def arrow_records(source: SourceFile, path: str, rows: Int64s, total: int) -> list[Any]:
    """The records at ascending `rows`, of the `total` that the index promises."""
    arrow = require("pyarrow", "arrow", "Reading LitData's Arrow chunks")
    records, first = [], 0
    try:
        file = arrow.ipc.open_file(source)
        # All batches but the last have the same number of rows.
        step, last = file.get_batch(0).num_rows, file.num_record_batches - 1
        if last * step + file.get_batch(last).num_rows != total:
            raise ValueError("they are not as many as the index says")
        for position in np.unique(rows // step).tolist():
            batch, first = file.get_batch(position), position * step
            batch.validate(full=True)
            wanted = rows[rows // step == position] - first
            is_whole = len(wanted) == len(batch) and np.array_equal(wanted, np.arange(len(batch)))
            records += (batch if is_whole else batch.take(wanted)).to_pylist()
    except (arrow.ArrowException, ValueError, OSError, ZeroDivisionError) as error:
        raise CorruptError(f"the chunk's Arrow rows cannot be read: {error}", path=path, record=first) from None
    return records
