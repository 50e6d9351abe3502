"""The parts of a `.bale` file. docs/spec-bale.md is the specification."""

import struct
from typing import NamedTuple

import numpy as np

from bale import _core
from bale.aliases import Buffer, ByteArray, Extents
from bale.errors import CorruptError, FormatError
from bale.io.compression.codecs import compress, decompress
from bale.io.file import File

MAGIC = b"\x89bale\r\n\x1a"
VERSION = 1
FILE_HEADER_SIZE, FRAME_HEADER_SIZE, TRAILER_SIZE = 16, 32, 64
RECORD, GROUP, METADATA, PAGE, GROUP_PAGE, DIRECTORY, TRAILER = range(1, 8)
CODECS = (None, "zstd", "lz4")
GROUP_SIZE = 64 << 10
# The columns of the core's tables of frames.
KIND, CODEC, COUNT, FIRST, START, END = range(6)

_IDENTITY = struct.Struct("<8sHBB")
_TRAILER = struct.Struct("<12sB3xQQ")
_OWN_IDENTITY = _IDENTITY.pack(MAGIC, VERSION, 0, 0)
FILE_HEADER = _OWN_IDENTITY + _core.crc32c(_OWN_IDENTITY).to_bytes(4, "little")


def padded(size: int) -> int:
    return size + -size % 8


def needs_upgrade(what: str, path: str) -> FormatError:
    return FormatError(f"the file {what}, which this bale cannot read. Upgrade bale", path=path)


def check_identity(identity: bytes, path: str) -> None:
    _, version, required_flags, _ = _IDENTITY.unpack_from(identity)
    if version != VERSION or required_flags:
        raise needs_upgrade(
            f"is of version {version}" if version != VERSION else f"has the flags {required_flags:#x}", path
        )


def is_file_header(head: bytes, path: str) -> bool:
    is_intact = head[:8] == MAGIC and head[12:16] == _core.crc32c(head[:12]).to_bytes(4, "little")
    if is_intact:
        check_identity(head, path)
    return is_intact


class Frame(NamedTuple):
    kind: int
    records: int
    first: int
    payload: ByteArray


def read_frame(source: File, offset: int, size: int | None = None) -> Frame | None:
    """The frame at `offset`, if it is intact. Knowing its `size` saves a read."""
    if size is None and 0 <= offset <= source.size - FRAME_HEADER_SIZE:
        header = _core.bale_read_header(source.read(offset, offset + FRAME_HEADER_SIZE), offset)
        size = header and FRAME_HEADER_SIZE + padded(header[4])
    if size is None or not 0 <= offset < offset + size <= source.size:
        return None
    data = source.read(offset, offset + size)
    for kind, _, count, first, start, end in _core.bale_check_frames(
        data, np.array([[offset, offset + size]])
    ).tolist():
        return Frame(kind, count, first, data[start:end])
    return None


class Trailer(NamedTuple):
    """`directory` and `metadata` are offsets of frames; the latter is 0 for none. `end` is where the trailer ends."""

    records: int
    codec: int
    directory: int
    metadata: int
    end: int = 0

    def payload(self) -> bytes:
        return _TRAILER.pack(_OWN_IDENTITY, self.codec, self.directory, self.metadata)


def read_trailer(source: File, end: int) -> Trailer | None:
    frame = read_frame(source, end - TRAILER_SIZE, TRAILER_SIZE)
    if frame is None or frame.kind != TRAILER or len(frame.payload) != _TRAILER.size:
        return None
    identity, codec, directory, metadata = _TRAILER.unpack(frame.payload.tobytes())
    check_identity(identity, source.name)
    return Trailer(frame.first, codec, directory, metadata, end)


def find_last_trailer(source: File) -> Trailer | None:
    end = source.size
    while end > TRAILER_SIZE:
        start = max(0, end - (1 << 20))
        data = source.read(start, end).tobytes()
        at = len(data)
        while (at := data.rfind(MAGIC, 0, at)) >= 0:
            if trailer := read_trailer(source, start + at + _TRAILER.size):
                return trailer
        end = start and start + len(MAGIC)
    return None


def pack_group(messages: list[bytes], codec: str) -> tuple[int, bytes]:
    """The codec's number, which is 0 if compressing gains nothing, and the payload."""
    sizes = np.array([len(message) for message in messages], "<u8")
    plain = b"".join([sizes.tobytes(), *(part for message in messages for part in (message, bytes(-len(message) % 8)))])
    packed = compress(plain, codec)
    return (CODECS.index(codec), packed) if len(packed) < len(plain) else (0, plain)


def unpack_group(payload: Buffer, codec: int, count: int, max_record_size: int, path: str) -> tuple[ByteArray, Extents]:
    if codec >= len(CODECS):
        raise needs_upgrade(f"uses codec {codec}", path)
    name = CODECS[codec]
    data = np.frombuffer(decompress(payload, name, max_record_size + 4 * GROUP_SIZE) if name else payload, np.uint8)
    sizes = data[: 8 * count].view("<i8") if 0 < 8 * count <= len(data) else np.array([-1])
    rooms = (sizes + 7) // 8 * 8
    starts = np.cumsum(rooms) - rooms + 8 * count
    if sizes.min() < 0 or sizes.max() > len(data) or starts[-1] + rooms[-1] != len(data):
        raise CorruptError("the sizes in a group of records do not add up")
    return data, np.stack([starts, starts + sizes], 1)
