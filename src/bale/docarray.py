"""Converts records to and from DocArray's encodings, without needing docarray or protobuf.

The functions have the names and arguments of DocArray's own methods. They are thin layers over `bale.open` and
`bale.write` with `format="docarray"`.
"""

import base64
import io
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from bale.dataset.dataset import view_of
from bale.dataset.opening import open as open_dataset
from bale.engine.tracking import tracked_blocks
from bale.errors import BaleError
from bale.formats.docarray import FORMAT, v2
from bale.formats.docarray.v1_writer import DocumentWriter
from bale.formats.docarray.wire import field
from bale.io.file_objects import MemoryFile
from bale.runtime.progress import Progress
from bale.views.view import View
from bale.writer.writer import write

__all__ = [
    "from_base64",
    "from_bytes",
    "from_protobuf",
    "load_binary",
    "save_binary",
    "to_base64",
    "to_bytes",
    "to_protobuf",
]

# For each of DocArray's protobuf classes: its version, and whether it holds many documents.
_CLASSES = {
    "DocumentProto": (1, False),
    "DocumentArrayProto": (1, True),
    "DocProto": (2, False),
    "DocListProto": (2, True),
}


def _writing_options(
    protocol: str | None, compression: str | None, progress: bool, options: dict[str, Any]
) -> dict[str, Any]:
    compress = options.pop("compress", None)
    if compress and compression and compress != compression:
        raise ValueError("compress and compression are the same option. Give only one of them")
    chosen = {
        "protocol": protocol,
        "compression": compression or compress,
        "progress": _pop_progress(progress, options),
    }
    return {"format": "docarray", **chosen, **options}


def _pop_progress(progress: bool, options: dict[str, Any]) -> bool:
    """Return whether to show progress, and remove DocArray's two names for that option from `options`."""
    return any([progress, options.pop("_show_progress", False), options.pop("show_progress", False)])


def to_bytes(
    records: Iterable[Any],
    protocol: str | None = None,
    compression: str | None = None,
    *,
    version: int = 1,
    progress: bool = False,
    allow_pickle: bool = False,
    **options: Any,
) -> bytes:
    """Return the bytes of a DocArray file. The default protocol is DocArray's own default for that version."""
    file, options = io.BytesIO(), _writing_options(protocol, compression, progress, options)
    write(file, records, version=version, allow_pickle=allow_pickle, **options)
    return file.getvalue()


def to_base64(
    records: Iterable[Any], protocol: str | None = None, compression: str | None = None, **options: Any
) -> str:
    """Return the result of `to_bytes` as base64 text."""
    return base64.b64encode(to_bytes(records, protocol, compression, **options)).decode()


def save_binary(
    records: Iterable[Any],
    file: Any,
    protocol: str | None = None,
    compress: str | None = None,
    progress: bool = False,
    **options: Any,
) -> None:
    """Write to a path or a binary file.

    As in DocArray, the suffixes of a path override the arguments, and an existing file is replaced.
    """
    options = _writing_options(protocol, options.pop("compression", None), progress, {"compress": compress, **options})
    if isinstance(file, str | os.PathLike):
        named = FORMAT.options_in_name(os.path.basename(file))
        options = {"overwrite": True, **options, **{name: value for name, value in named.items() if value}}
    write(file, records, **options)


def load_binary(
    file: Any,
    protocol: str | None = None,
    compress: str | None = None,
    progress: bool = False,
    streaming: bool = False,
    **options: Any,
) -> Any:
    """Read the documents of a path, a binary file or bytes. Return a list, or with `streaming` a generator.

    The protocol and the compression are detected, so they need not be given. `options` are those of `bale.open`.
    """
    compress = options.pop("compression", compress)
    if compress not in (None, *FORMAT.compressions):
        raise ValueError(f"compress must be one of {', '.join(FORMAT.compressions)}, not {compress!r}")
    source = MemoryFile(file) if isinstance(file, bytes | bytearray | memoryview) else file
    progress = _pop_progress(progress, options)
    documents = _read_documents(
        view_of(open_dataset(source, format="docarray", protocol=protocol, **options)), progress
    )
    return documents if streaming else list(documents)


def _read_documents(view: View, progress: bool) -> Iterator[Any]:
    with view, Progress(is_shown=progress) as bar:
        for block in tracked_blocks(view, bar, "reading"):
            yield from block.records()


def from_bytes(
    data: bytes | bytearray | memoryview,
    protocol: str | None = None,
    compress: str | None = None,
    progress: bool = False,
    **options: Any,
) -> list[Any]:
    """Return the documents in `data`. See `load_binary` for the arguments."""
    return list(load_binary(MemoryFile(data), protocol, compress, progress, **options))


def from_base64(
    text: str | bytes, protocol: str | None = None, compress: str | None = None, progress: bool = False, **options: Any
) -> list[Any]:
    """Return the documents in base64 text. See `load_binary` for the arguments."""
    return from_bytes(text.encode() if isinstance(text, str) else text, protocol, compress, progress, **options)


def _describe_class(message: Any) -> tuple[int, bool]:
    """Return the DocArray version of a protobuf class or message, and whether it holds many documents."""
    name = getattr(getattr(message, "DESCRIPTOR", None), "name", None)
    if name not in _CLASSES:
        raise TypeError(
            f"Expected one of DocArray's protobuf classes ({', '.join(_CLASSES)}), not {name or message!r:.60}"
        )
    return _CLASSES[name]


def from_protobuf(message: Any, **options: Any) -> Any:
    """Return a list of records for a message that holds many documents, or one record for a single document."""
    is_columns = getattr(getattr(message, "DESCRIPTOR", None), "name", None) == "DocVecProto"
    version, is_many = (2, True) if is_columns else _describe_class(message)
    data = message.SerializeToString()
    records = from_bytes(data if is_many else field(1, data), version=version, **options)
    return records if is_many else records[0]


def to_protobuf(records: Any, message_class: Any, ndarray_type: str | None = None, *, progress: bool = False) -> Any:
    """Return the records as an instance of `message_class`.

    In version 1, `ndarray_type` ("numpy" or "list") is the type that dense arrays will be loaded as.
    """
    version, is_many = _describe_class(message_class)
    if ndarray_type not in (None, "numpy", "list") or (version == 2 and ndarray_type == "list"):
        raise ValueError(f'ndarray_type must be None, "numpy", or in version 1 "list", not {ndarray_type!r}')
    if is_many == isinstance(records, Mapping):
        raise TypeError(
            f"{message_class.DESCRIPTOR.name} takes {'an iterable of records' if is_many else 'one record'}"
        )
    encode = v2.write_document if version == 2 else DocumentWriter(ndarray_type).write
    parts = []
    with Progress("encoding", is_shown=progress) as bar:
        for number, record in enumerate(records if is_many else [records]):
            try:
                parts.append(field(1, encode(record)) if is_many else encode(record))
            except BaleError as error:
                raise error._with_location(record=number) from None
            bar.advance(1, len(parts[-1]))
    return message_class.FromString(b"".join(parts))
