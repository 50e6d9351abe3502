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
    """Convert a dataset to another format, in bounded memory.

    A value that the destination cannot hold raises `SchemaError` with its record and field.

    Args:
        source: Anything that `bale.open` accepts, a `Dataset`, a list of these in any formats, or a table that has
            `__arrow_c_stream__`.
        dest: A path or URL, whose suffixes give the format and the compression, or a binary file object.
        source_format: The format of `source`, if it should not be detected.
        rename: Maps old field names to new names.
        limit: Convert at most this many records.
        shuffle: Write the records in random order.
        seed: Determines the results of `shuffle`, `sample` and `split_into`.
        sample: Convert this many records, chosen at random.
        split_into: Maps names to shares, as in `Dataset.split`. One dataset is written for each name.
        check: Read the result back, and raise `CorruptError` if it differs from the source.
        workers: The number of processes that convert shards. The default is one for each core if the source is large.
            The result does not depend on the number.
        resume: Continue an interrupted conversion from its finished shards.
        overwrite: Replace an existing dataset once the new one is complete.
        progress: Show a progress bar.
        **options: The options of `bale.open` and `Writer`. `format` is the format of `dest`. With `raw=True`, undecoded
            payloads become records of bytes, or the reverse.

    Returns:
        The number of records written.

    Examples:
        >>> bale.convert("train.bale", "train.parquet", rename={"text": "review"}, check=True)
        100
    """
    selection = RecordSelection(limit, shuffle, seed, sample, split_into)
    conversion = Conversion(as_source(source), dest, source_format, rename, selection, check, options)
    with Progress(is_shown=progress) as bar:
        results = conversion.run(workers, bar, overwrite=overwrite, resume=resume)
    for result in results:
        if result.diff:
            raise CorruptError(f"the result differs from the source: {result.diff!r:.2000}", path=result.dest)
    return sum(result.records for result in results)
