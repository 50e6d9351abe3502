"""Reads and writes Ray Datasets, and encodes values for Ray Serve. All nodes must see the data at the same paths."""

import os
import pickle
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from bale.columns.arrow.bale_metadata import build_table_metadata
from bale.columns.arrow.types import declared_spec
from bale.columns.batches import batch_to_column
from bale.columns.ragged import to_tensors
from bale.dataset.dataset import Dataset, view_of
from bale.dataset.opening import open as open_dataset
from bale.engine import engine
from bale.engine.batches import decode_batch
from bale.errors import BaleError
from bale.integrations.ray_sink import Sink
from bale.io.resolve import resolve_path
from bale.message.codec import dump_buffers, dumps, loads
from bale.runtime.extras import require
from bale.schema.classes import get_class_names
from bale.values.tensors import is_tensor, tensor_to_array
from bale.views.files import files_of
from bale.views.slice import limited, sliced
from bale.views.view import View
from bale.writer.staged import StagedTransaction
from bale.writer.target import target_of

__all__ = ["MEDIA_TYPE", "decode_request", "encode_response", "read", "wrap", "write"]

MEDIA_TYPE = "application/vnd.bale.message"
# A larger file is read by several tasks. For more parallelism, they may be as small as the second size.
_TASK_SIZE, _MIN_TASK_SIZE = 128 << 20, 1 << 20

_data = require("ray.data", "ray", "bale.integrations.ray")
_block = require("ray.data.block", "ray", "bale.integrations.ray")
_extensions = require("ray.data.extensions", "ray", "bale.integrations.ray")


def _read_tables(view: View) -> Iterator[Any]:
    classes = get_class_names(view.info.metadata)
    for batch, _, _ in engine.map_blocks(view, partial(decode_batch, info=view.info)):
        batch = to_tensors(batch) if view.info.wants_tensors else batch
        columns = batch if isinstance(batch, dict) else {"item": batch}
        yield _with_classes(_table_of(columns), classes) if classes else _table_of(columns)


def _with_classes(table: Any, classes: dict[str, list[Any]]) -> Any:
    """Put class names in the schema's metadata, as Parquet does. Ray drops them if a function makes new blocks."""
    layout = {column.name: [declared_spec(column), None] for column in table.schema}
    return table.replace_schema_metadata(build_table_metadata({}, layout, {"classes": classes}))


def _table_of(columns: dict[Any, Any]) -> Any:
    """Convert a batch to an Arrow table.

    Ray would turn arrays that it has no tensor type for into lists, so those are stored as Python objects instead.
    """
    arrays = {}
    for name, column in columns.items():
        rows = column if type(column) is list or _is_arrow_array(column) else batch_to_column(column).to_list()
        if _is_arrow_array(rows) or all(_is_arrow_array(row) or _is_plain(row) for row in rows):
            block = _block.BlockAccessor.batch_to_block({name: rows})
            arrays[name] = _block.BlockAccessor.for_block(block).to_arrow().column(0)
        else:
            arrays[name] = _extensions.ArrowPythonObjectArray.from_objects(rows)
    return pa.table(arrays)


def _is_arrow_array(value: Any) -> bool:
    array = tensor_to_array(value) if is_tensor(value) else value
    if type(array) is not np.ndarray:
        return False
    if array.dtype.kind in "mM":
        return np.datetime_data(array.dtype)[0] in ("s", "ms", "us", "ns")
    return array.dtype.kind in "biufSU" and array.dtype.isbuiltin != 2


def _is_plain(value: Any) -> bool:
    if type(value) in (dict, list):
        return all(map(_is_plain, value.values() if type(value) is dict else value))
    return value is None or type(value) in (bool, int, float, str, bytes)


def _slices(view: View, wanted: int, files: list[str] | None) -> Iterator[tuple[View, int, list[str] | None]]:
    """Cut a view into about `wanted` slices, at the borders of its blocks if it is read by blocks."""
    bounds = view.blocks().bounds if view.is_sequential else range(len(view) + 1)
    count = max(1, min(wanted, len(bounds) - 1))
    cuts = [int(bounds[part * (len(bounds) - 1) // count]) for part in range(count + 1)]
    for start, stop in pairwise(cuts):
        yield sliced(view, slice(start, stop)), int((stop - start) * view.record_size()), files


class _Source(_data.Datasource):  # type: ignore[misc,name-defined]
    def __init__(self, view: View) -> None:
        super().__init__()
        self._view = view

    def estimate_inmemory_data_size(self) -> int | None:
        files = files_of(self._view)
        return None if files is None else files.known_size

    def _parts(self, parallelism: int) -> Iterator[tuple[View, int | None, list[str] | None]]:
        """Yield the view of each read task, with its size in bytes and its file names, where those are known."""
        view = self._view
        parts = view.per_shard()
        if parts is None:
            yield from _slices(view, parallelism, None)
            return
        total_size = max(self.estimate_inmemory_data_size() or 0, 1)
        for part, shard in zip(parts, view.shards, strict=True):
            size = shard.file.known_size or 0
            wanted = max(size // _TASK_SIZE, min(size // _MIN_TASK_SIZE, parallelism * size // total_size))
            # A compressed stream can only be read from its start, and a file without a count would be scanned twice.
            if wanted > 1 and part.knows_length and not shard.is_stream:
                yield from _slices(part, wanted, [shard.file.name])
            else:
                yield part, shard.file.known_size, [shard.file.name]

    def get_read_tasks(
        self, parallelism: int, per_task_row_limit: int | None = None, data_context: Any = None
    ) -> list[Any]:
        return [
            _data.ReadTask(
                partial(_read_tables, limited(part, 0, per_task_row_limit)),
                _block.BlockMetadata(num_rows=None, size_bytes=size, exec_stats=None, input_files=files),
            )
            for part, size, files in self._parts(parallelism)
        ]


def read(source: Any, **options: Any) -> Any:
    """Read a dataset in any format as a Ray Dataset.

    Each shard becomes one task. A large shard with a known record count, or a view that selects or reorders records, is
    divided into slices instead. A record that is not a dict becomes the column `item`.

    Args:
        source: A `bale.Dataset`, or anything that `bale.open` accepts.
        **options: The options of `bale.open`, if `source` is not a `Dataset`.

    Examples:
        >>> from bale.integrations.ray import read
        >>> rows = read("train.tfrecord", schema="infer")
    """
    if isinstance(source, Dataset) and options:
        raise TypeError(f"A Dataset is read with the options it was opened with. Pass {min(options)}= to bale.open")
    dataset = source if isinstance(source, Dataset) else open_dataset(source, **options)
    return _data.read_datasource(_Source(view_of(dataset)))


def write(
    dataset: Any, dest: str | os.PathLike[str], *, overwrite: bool = False, storage_options: Any = None, **options: Any
) -> int:
    """Write a Ray Dataset atomically, in any format.

    Each block is written as `bale.write` writes a table, so columns keep their Arrow types.

    Args:
        dataset: The Ray Dataset.
        dest: A path or URL that all nodes can reach. Its suffixes give the format and the compression.
        overwrite: Replace an existing dataset once the new one is complete.
        storage_options: Settings for remote storage, such as credentials or an endpoint.
        **options: The options of `bale.Writer`.

    Returns:
        The number of records written.

    Examples:
        >>> from bale.integrations.ray import write
        >>> count = write(ray.data.range(1000), "numbers.bale")
    """
    path = resolve_path(dest, storage_options)
    transaction = StagedTransaction.begin(path, target_of(path.name, **options), overwrite)
    try:
        sink = Sink(transaction.staging.folder, transaction.target)
        dataset.write_datasink(sink)
        transaction.target, shards = sink.finish()
        transaction.commit(shards)
    except BaseException:
        transaction.abort()
        raise
    return sum(shard.records for shard in shards)


class _MessagePickler:
    """Pickles as a bale message with out-of-band buffers, and unpickles as the value in that message."""

    def __init__(self, buffers: list[bytes | memoryview]) -> None:
        self._buffers = buffers

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return loads, (list(map(pickle.PickleBuffer if protocol >= 5 else bytes, self._buffers)),)


def wrap(value: Any) -> Any:
    """Wrap an argument or a result of a call between Ray Serve deployments, so that torch tensors travel faster.

    The receiver gets `value` itself, not the wrapper.

    Args:
        value: Any value that `bale.dumps` accepts. Its arrays are not copied here, so leave them unchanged until the
            call is done.

    Examples:
        >>> from bale.integrations.ray import wrap
        >>> response = handle.remote(wrap({"pixels": torch.zeros(8, 3, 224, 224)}))
    """
    return _MessagePickler(dump_buffers(value))


async def decode_request(request: Any, *, max_size: int = 256 << 20, **options: Any) -> Any:
    """Decode the message in the body of an HTTP request. The body is never unpickled.

    Args:
        request: A Starlette request, as Ray Serve passes to a deployment.
        max_size: The limit on the size of the body, in bytes.
        **options: `copy` and `arrays`, as in `bale.loads`.

    Raises:
        HTTPException: With status 400 if the body is not a valid message, or 413 if it is larger than `max_size`.

    Examples:
        >>> from bale.integrations.ray import decode_request, encode_response
        >>> async def handle(request):
        ...     batch = await decode_request(request)
        ...     return encode_response(batch["x"].sum())
    """
    from starlette.exceptions import HTTPException

    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > max_size:
            raise HTTPException(413, f"the body has more than {max_size} bytes")
    try:
        return loads(body, allow_pickle=False, **options)
    except BaleError as error:
        raise HTTPException(400, ascii(str(error))[1:-1]) from None


def encode_response(value: Any, status_code: int = 200) -> Any:
    """Return a Starlette response whose body is a message. The client decodes the body with `bale.loads`.

    The content type is `MEDIA_TYPE`, which is `application/vnd.bale.message`.

    Args:
        value: Any value that `bale.dumps` accepts.
        status_code: The HTTP status of the response.

    Examples:
        >>> from bale.integrations.ray import encode_response
        >>> response = encode_response({"scores": np.zeros(10)})
    """
    from starlette.responses import Response

    return Response(dumps(value), status_code, media_type=MEDIA_TYPE)
