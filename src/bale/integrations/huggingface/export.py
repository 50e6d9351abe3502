"""Exports a view as a `datasets.Dataset`.

That class is an Arrow table, so the records are written to a file, which datasets maps into memory. datasets caches the
results of `map` by a dataset's fingerprint. Neither a view's description nor its files tell what its functions return,
so the fingerprint is a hash of the exported bytes.
"""

import dataclasses
import hashlib
import json
import os
import uuid
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from bale.columns.arrow import specs, types
from bale.dataset.as_dataset import as_dataset
from bale.dataset.dataset import seekable_view_of
from bale.engine.export import exporter_of
from bale.errors import SchemaError
from bale.schema.classes import get_class_names

_JSON_KINDS = {"null", "bool", "int", "float", "str", "list", "struct"}


def to_datasets(dataset: Any, *, cache_dir: str | os.PathLike[str] | None = None) -> Any:
    """Convert a dataset or view to a `datasets.Dataset`, with class names and media as its features.

    Each call reads all records at least twice, and streams them to a file that is named after its contents. A field
    that no Arrow type holds exactly, such as chat messages whose keys vary, becomes a `Json` feature.

    Args:
        dataset: A dataset, or anything that `as_dataset` accepts, whose records are dicts.
        cache_dir: The folder for the file. The default is the folder `bale` in the cache of the datasets library.

    Examples:
        >>> from bale.integrations.huggingface import to_datasets
        >>> chats = to_datasets(bale.open("chats.jsonl").unique("messages"))
        >>> trl.SFTTrainer(model, train_dataset=chats).train()
    """
    try:
        import datasets
    except ModuleNotFoundError as error:
        raise ImportError(f"to_datasets needs {error.name}. Run: pip install datasets") from error

    dataset = as_dataset(dataset)
    view = seekable_view_of(dataset)
    exporter, classes = exporter_of(view), get_class_names(view.info.metadata)
    layout = exporter.scan_layout()
    # A table may declare types that datasets lacks, such as tensors and maps. After a `map` they are plain values.
    if any(_feature_of(datasets, column) is None for column in types.layout_to_schema(layout)):
        dataset = dataset.map(dict)
        exporter = exporter_of(seekable_view_of(dataset))
        layout = exporter.scan_layout()
    if json_fields := _json_fields(layout, classes):
        exporter = exporter_of(seekable_view_of(dataset.map(partial(_with_json_text, json_fields))))
        exporter.scan_layout()
    reader = exporter.reader(is_uniform=True, can_repeat=False)
    features = datasets.Features()
    for column in reader.schema:
        feature = datasets.Json() if column.name in json_fields else _feature_of(datasets, column, reader.schema)
        if feature is None:
            raise SchemaError(f"datasets has no feature for {column.type}. Convert or drop it", field=column.name)
        features[column.name] = _with_classes(datasets, feature, column.name, classes)
    folder = Path(datasets.config.HF_DATASETS_CACHE, "bale") if cache_dir is None else Path(cache_dir).expanduser()
    path = _store(reader, features.arrow_schema, folder.absolute())
    table = datasets.table.MemoryMappedTable.from_file(str(path))
    return datasets.Dataset(table, datasets.DatasetInfo(features=features), fingerprint=path.parent.name)


def _json_fields(layout: specs.Layout, classes: Mapping[str, Any]) -> list[str]:
    """Return the fields that need JSON to keep their values."""
    if specs.OVERFLOW_COLUMN in layout:
        raise SchemaError("the records have too many different fields for one table. Choose some with select_fields")
    names = []
    for name, (spec, _) in layout.items():
        entries = list(specs.iter_entries({name: [spec, None]}))
        kinds = {spec[0] for _, (spec, _) in entries}
        # A struct would give None for each key that a dict lacks, and a chat template would print those keys.
        has_gaps = any(nulls in ("absent", "both") for _, (_, nulls) in entries)
        has_classes = any("/".join(path) in classes for path, _ in entries)
        if "message" in kinds or (has_gaps and kinds <= _JSON_KINDS and not has_classes):
            names.append(name)
    return names


def _with_json_text(names: list[str], record: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _json_text(value, name) if name in names else value for name, value in record.items()}


def _json_text(value: Any, name: str) -> str | None:
    try:
        text = json.dumps(value, ensure_ascii=False, allow_nan=False)
        if json.loads(text) == value:
            return None if value is None else text
    except (TypeError, ValueError):
        pass
    raise SchemaError("neither one Arrow type nor JSON holds the field's values. Give them one type", field=name)


def _feature_of(datasets: Any, column: Any, schema: Any = None) -> Any:
    """Return the feature that `schema` declares for a column, or else that of its type. None if there is none."""
    try:
        return datasets.Features.from_arrow_schema(pa.schema([column], schema and schema.metadata))[column.name]
    except ValueError:
        return None


def _with_classes(datasets: Any, feature: Any, path: str, classes: Mapping[str, Any]) -> Any:
    """Make class labels of integers of any width. An Arrow schema declares only those that are int64."""
    if isinstance(feature, dict):
        return {name: _with_classes(datasets, inner, f"{path}/{name}", classes) for name, inner in feature.items()}
    if isinstance(feature, datasets.List | datasets.LargeList):
        return dataclasses.replace(feature, feature=_with_classes(datasets, feature.feature, path, classes))
    if path in classes and isinstance(feature, datasets.Value) and pa.types.is_integer(feature.pa_type):
        return datasets.ClassLabel(names=[str(name) for name in classes[path]])
    return feature


def _store(batches: Iterator[Any], schema: Any, folder: Path) -> Path:
    """Write the batches to `folder/HASH/data.arrow` and return that path. Several processes may do so at once."""
    folder.mkdir(parents=True, exist_ok=True)
    temporary = folder / f"{uuid.uuid4().hex}.tmp"
    try:
        with pa.OSFile(str(temporary), "wb") as sink, pa.ipc.new_stream(sink, schema) as writer:
            for batch in batches:
                writer.write_batch(batch.cast(schema))
        with temporary.open("rb") as file:
            path = folder / hashlib.file_digest(file, "sha256").hexdigest()[:32] / "data.arrow"
            os.fsync(file.fileno())
        path.parent.mkdir(exist_ok=True)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
    return path
