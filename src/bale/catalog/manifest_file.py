"""The bytes of a manifest. `docs/manifests.md` specifies them.

A header and a summary of all shards come first. Then follows a section for each shard, with its record offsets, which
is read only when that shard needs it. Summary and sections are compressed messages, and each has a checksum.
"""

import struct
from typing import Any

from bale import _core
from bale.aliases import Buffer
from bale.errors import BaleError, CorruptError, FormatError
from bale.io.compression.codecs import compress, decompress
from bale.io.file import File
from bale.limits import MAX_RECORD_SIZE

MAGIC, VERSION = b"\x89balemf\n", 1
# The magic, the version, the summary's size, and the checksum of those three.
_HEADER = struct.Struct("<8sIQI")
HEADER_SIZE = _HEADER.size
_END_SIZE = 4096


def is_manifest(file: File) -> bool:
    return file.peek(len(MAGIC)) == MAGIC


def encode_section(value: Any) -> bytes:
    data = compress(_core.dumps(value), "zstd")
    return _core.crc32c(data).to_bytes(4, "little") + data


def encode_header(summary_size: int) -> bytes:
    start = _HEADER.pack(MAGIC, VERSION, summary_size, 0)[:-4]
    return start + _core.crc32c(start).to_bytes(4, "little")


def damaged_error(file: File, offset: int | None = None) -> CorruptError:
    return CorruptError("the manifest is damaged. Rebuild it with `bale manifest`", path=file.name, offset=offset)


def read_summary_bytes(file: File) -> bytes:
    header = file.peek(HEADER_SIZE)
    if len(header) < HEADER_SIZE or _core.crc32c(header[:-4]) != _HEADER.unpack(header)[3]:
        raise damaged_error(file, 0)
    _, version, size, _ = _HEADER.unpack(header)
    if version != VERSION:
        raise FormatError(f"the manifest has version {version}. Upgrade bale to read it", path=file.name)
    return read_range(file, HEADER_SIZE, HEADER_SIZE + size)


def read_range(file: File, start: int, end: int) -> bytes:
    if not 0 <= start <= end <= file.size:
        raise damaged_error(file, file.size)
    return file.read(start, end).tobytes()


def decode_section(file: File, data: bytes, offset: int, *, arrays: str = "numpy") -> dict[str, Any]:
    if len(data) < 4 or _core.crc32c(data[4:]) != int.from_bytes(data[:4], "little"):
        raise damaged_error(file, offset)
    try:
        value = _core.load_message(decompress(data[4:], "zstd", MAX_RECORD_SIZE), True, arrays == "stored", False)
    except BaleError as error:
        raise error._with_location(file.name, None, offset) from None
    if not isinstance(value, dict):
        raise damaged_error(file, offset)
    return value


def checksum_of_ends(file: File) -> int:
    """Return a checksum that recognizes a shard after it was copied, without reading all of it."""
    file.prefetch_ends()
    tail: Buffer = file.read(max(0, file.size - _END_SIZE), file.size)
    return _core.crc32c(tail, _core.crc32c(file.peek(_END_SIZE)))


def version_of(file: File) -> int:
    """Return a checksum of the file's place and version, or -1 if its storage tells no version."""
    identity = file.identity
    return -1 if identity is None else _core.crc32c(identity.encode(errors="surrogatepass"))
