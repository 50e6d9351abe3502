"""`bale.convert`, which streams any source into a new dataset.

`arguments` divides the options between reading and writing, and `source` opens the source, once. `selection` picks the
records and assigns them to splits. `conversion` then works out the target and runs the job: `parts` divides the records
into parts that can be written independently, and a `Copier` writes each part.
"""

from collections.abc import Mapping
from typing import Any

from bale.dataset.as_dataset import as_source
from bale.errors import CorruptError
from bale.ops.convert.conversion import Conversion
from bale.ops.convert.selection import RecordSelection
from bale.runtime.progress import Progress


def convert(
    source: Any,
    dest: Any,
    *,
    source_format: str | None = None,
    rename: Mapping[str, str] | None = None,
    limit: int | None = None,
    shuffle: bool = False,
    seed: int = 0,
    sample: int | None = None,
    split_into: Mapping[str, float] | None = None,
    check: bool = False,
    workers: int | None = None,
    resume: bool = False,
    overwrite: bool = False,
    progress: bool = False,
    **options: Any,
) -> int:
    """Stream `source` into a new dataset, and return the number of records.

    `source` is anything that `bale.open` takes, a `Dataset`, a list of these in any formats, or a table that has
    `__arrow_c_stream__`. `dest` is a path or a binary file. `options` are those of `bale.open` and of `Writer`, except
    that `format` is the format of `dest`. `rename` maps field paths to new ones. Shards are converted in `workers`
    processes, and the result does not depend on how many. With `raw=True`, payloads become records of bytes, or the
    reverse.

    `sample` takes that many records at random, `split_into` writes a dataset for each name's share, and `shuffle` gives
    a random order. All three follow `seed`. `check` reads the result back, and raises `CorruptError` if it differs.
    """
    selection = RecordSelection(limit, shuffle, seed, sample, split_into)
    conversion = Conversion(as_source(source), dest, source_format, rename, selection, check, options)
    with Progress(is_shown=progress) as bar:
        results = conversion.run(workers, bar, overwrite=overwrite, resume=resume)
    for result in results:
        if result.diff:
            raise CorruptError(f"the result differs from the source: {result.diff!r:.2000}", path=result.dest)
    return sum(result.records for result in results)
