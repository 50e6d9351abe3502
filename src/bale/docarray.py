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
    """Encode records as the bytes of a DocArray file.

    Args:
        records: The documents, as dicts.
        protocol: DocArray's name of the encoding, such as `"protobuf"` or `"protobuf-array"`. The default is DocArray's
            own default for `version`.
        compression: The name of a codec, such as `"lz4"` or `"gzip"`. DocArray's name for this option, `compress`, also
            works.
        version: 1 for a `DocumentArray`, or 2 for a `DocList`.
        progress: Show a progress bar.
        allow_pickle: Allow values that can only be stored as arbitrary pickles.
        **options: The options of `bale.Writer`.

    Examples:
        >>> data = bale.docarray.to_bytes([{"id": "a", "text": "hello"}], "protobuf", "gzip")
        >>> bale.docarray.from_bytes(data)[0]["text"]
        'hello'
    """
    file, options = io.BytesIO(), _writing_options(protocol, compression, progress, options)
    write(file, records, version=version, allow_pickle=allow_pickle, **options)
    return file.getvalue()


def to_base64(
    records: Iterable[Any], protocol: str | None = None, compression: str | None = None, **options: Any
) -> str:
    """Encode records as `to_bytes` does, and return the result as base64 text.

    Args:
        records: The documents, as dicts.
        protocol: DocArray's name of the encoding, such as `"protobuf"`.
        compression: The name of a codec, such as `"lz4"` or `"gzip"`.
        **options: The other options of `to_bytes`.

    Examples:
        >>> text = bale.docarray.to_base64([{"id": "a", "text": "hello"}], "protobuf")
    """
    return base64.b64encode(to_bytes(records, protocol, compression, **options)).decode()


def save_binary(
    records: Iterable[Any],
    file: Any,
    protocol: str | None = None,
    compress: str | None = None,
    progress: bool = False,
    **options: Any,
) -> None:
    """Write records to a DocArray file.

    As in DocArray, the suffixes of a path override `protocol` and `compress`, and an existing file is replaced.

    Args:
        records: The documents, as dicts.
        file: A path or a binary file object.
        protocol: DocArray's name of the encoding, such as `"protobuf"`.
        compress: The name of a codec, such as `"lz4"` or `"gzip"`.
        progress: Show a progress bar.
        **options: `version`, and the options of `bale.Writer`.

    Examples:
        >>> bale.docarray.save_binary([{"id": "a", "text": "hello"}], "docs.protobuf.lz4")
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
    """Read the documents of a DocArray file as a list of dicts.

    Args:
        file: A path, a binary file object or bytes.
        protocol: DocArray's name of the encoding. By default, it is detected.
        compress: Accepted as in DocArray. The compression is always detected.
        progress: Show a progress bar.
        streaming: Return a generator instead of a list.
        **options: The options of `bale.open`.

    Examples:
        >>> bale.docarray.save_binary([{"id": "a", "text": "hello"}], "docs.protobuf.lz4")
        >>> bale.docarray.load_binary("docs.protobuf.lz4")[0]["text"]
        'hello'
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
    """Decode the bytes of a DocArray file to a list of dicts.

    Args:
        data: The bytes, from `to_bytes` here or in DocArray.
        protocol: DocArray's name of the encoding. By default, it is detected.
        compress: Accepted as in DocArray. The compression is always detected.
        progress: Show a progress bar.
        **options: The options of `bale.open`.

    Examples:
        >>> data = bale.docarray.to_bytes([{"id": "a", "text": "hello"}])
        >>> bale.docarray.from_bytes(data)[0]["text"]
        'hello'
    """
    return list(load_binary(MemoryFile(data), protocol, compress, progress, **options))


def from_base64(
    text: str | bytes, protocol: str | None = None, compress: str | None = None, progress: bool = False, **options: Any
) -> list[Any]:
    """Decode a DocArray file in base64 text to a list of dicts.

    Args:
        text: The text, from `to_base64` here or in DocArray.
        protocol: DocArray's name of the encoding. By default, it is detected.
        compress: Accepted as in DocArray. The compression is always detected.
        progress: Show a progress bar.
        **options: The options of `bale.open`.

    Examples:
        >>> text = bale.docarray.to_base64([{"id": "a", "text": "hello"}])
        >>> bale.docarray.from_base64(text)[0]["text"]
        'hello'
    """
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
    """Convert one of DocArray's protobuf messages to records.

    Args:
        message: A `DocumentProto`, `DocumentArrayProto`, `DocProto`, `DocListProto` or `DocVecProto`.
        **options: The options of `from_bytes`.

    Returns:
        One record for a single document, or a list of records for a message that holds many documents.

    Examples:
        >>> records = bale.docarray.from_protobuf(doc_list.to_protobuf())
    """
    is_columns = getattr(getattr(message, "DESCRIPTOR", None), "name", None) == "DocVecProto"
    version, is_many = (2, True) if is_columns else _describe_class(message)
    data = message.SerializeToString()
    records = from_bytes(data if is_many else field(1, data), version=version, **options)
    return records if is_many else records[0]


def to_protobuf(records: Any, message_class: Any, ndarray_type: str | None = None, *, progress: bool = False) -> Any:
    """Convert records to one of DocArray's protobuf messages.

    Args:
        records: One record for `DocumentProto` and `DocProto`, or an iterable of records for the other classes.
        message_class: `DocumentProto`, `DocumentArrayProto`, `DocProto` or `DocListProto`.
        ndarray_type: In version 1, the type that DocArray will load dense arrays as: `"numpy"` or `"list"`.
        progress: Show a progress bar.

    Examples:
        >>> from docarray.proto import DocListProto
        >>> message = bale.docarray.to_protobuf([{"id": "a", "text": "hello"}], DocListProto)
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
