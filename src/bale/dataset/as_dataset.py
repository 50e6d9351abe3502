"""`bale.as_dataset`, and how the functions that take a dataset accept other data through it."""

import os
import sys
from typing import Any

from bale.dataset.dataset import Dataset
from bale.io.file_objects import ArrowStream
from bale.values.tensors import is_tensor
from bale.views.arrays import ArrayView, is_group
from bale.views.select import Select, checked_rows
from bale.views.sequence import batched_view_of_sequence, is_sequence
from bale.views.view import View


def as_dataset(data: Any) -> Dataset:
    """Return a dataset that reads from arrays, a table or a sequence, without copying the data.

    NumPy arrays, memory maps, tensors, and the arrays and groups of h5py and Zarr are read a batch at a time. The
    values of a table are returned as they would be from a Parquet file. The data must not change while the dataset is
    in use.

    Args:
        data: A dict of equally long arrays or lists, which may be nested; a single array, whose rows become the
            records; a pyarrow, pandas or polars table, or a `datasets.Dataset`; or any other sequence, such as a list
            of records or a PyTorch dataset.

    Examples:
        >>> dataset = bale.as_dataset({"x": np.zeros((100, 8)), "y": np.arange(100)})
        >>> len(dataset), dataset[0]["x"].shape
        (100, (8,))
    """
    return data if isinstance(data, Dataset) else Dataset(_view_of(data))


def is_columnar(data: Any) -> bool:
    """Whether `data` holds columns by name, so that indexing or iterating it would give no records."""
    is_table = hasattr(type(data), "__arrow_c_stream__") and not (isinstance(data, Dataset) or _is_column(data))
    return is_table or is_group(data)


def as_source(source: Any) -> Any:
    """For a function that also takes paths and streams of tables: make a dataset of any other data."""
    if hasattr(source, "__arrow_c_stream__") or hasattr(source, "read"):
        return source
    if isinstance(source, list | tuple):
        is_data = (
            bool(source)
            and not isinstance(source[0], str | bytes | os.PathLike | Dataset)
            and not hasattr(source[0], "read")
        )
        return as_dataset(source) if is_data else source
    return as_dataset(source) if is_group(source) or _is_array(source) or is_sequence(source) else source


def _is_column(data: Any) -> bool:
    return not any(hasattr(data, name) for name in ("columns", "schema"))


def _is_array(data: Any) -> bool:
    return is_tensor(data) or (hasattr(data, "shape") and hasattr(data, "dtype"))


def _view_of(data: Any) -> View:
    if isinstance(data, getattr(sys.modules.get("datasets"), "Dataset", ())):
        return _view_of_hugging_face(data)
    if is_group(data) or _is_array(data):
        return ArrayView(data)
    if stream := ArrowStream.of(data):
        from bale.views.table import TableView  # pyarrow is slow to import.

        return TableView(stream.reader.read_all(), stream.name)
    if not is_sequence(data):
        advice = ". For a path, use bale.open" if isinstance(data, str | os.PathLike) else ""
        raise TypeError(
            f"Expected a dataset, a dict of arrays, a table or a sequence, not {type(data).__name__}{advice}"
        )
    return batched_view_of_sequence(data)


def _view_of_hugging_face(data: Any) -> View:
    from bale.views.table import TableView

    format = data.format
    if format["type"] is not None or set(format["columns"]) != set(data.column_names):
        return batched_view_of_sequence(data)  # Its own format or transform decides what a record is.
    table = data.data.table.replace_schema_metadata(data.features.arrow_schema.metadata)
    view = TableView(table, "<datasets.Dataset>")
    # `select` and `shuffle` leave the table as it is. No public call gives their rows without copying the data.
    return view if data._indices is None else Select(view, checked_rows(view, data._indices.column(0).to_numpy()))
