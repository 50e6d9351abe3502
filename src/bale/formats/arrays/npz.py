"""NumPy's `.npz`: a zip archive with an `.npy` file for each array, either stored or deflated.

`zipfile` reads the directory. The members are read here, because stored ones can be read by byte ranges. Random access
to a deflated member needs a decompressed copy. A member has one CRC-32 for all its rows.
"""

import errno
import io
import struct
import zipfile
import zlib
from collections.abc import Iterator
from functools import partial
from typing import Any

from bale.aliases import Array, Int64s
from bale.errors import CorruptError, FormatError
from bale.formats.arrays.npy import pieces_of, read_header
from bale.formats.arrays.shard import ArrayFormat, Listing
from bale.formats.arrays.stored import StoredArray
from bale.formats.base.probe import Probe
from bale.formats.base.shard import ReadOptions
from bale.io.buffered import CHUNK_SIZE, BufferedStream, ChunkStream, StreamBreakError
from bale.io.file import File
from bale.io.scratch import Scratch
from bale.runtime.locks import Lock

# The signature, and the sizes of the name and of the extra field, which follow.
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_SIGNATURE = b"PK\x03\x04"
_MAX_DEFLATE_RATIO = 1032
# A stored member up to this size is checked before any of its rows is returned. A larger one is checked by scans.
_MAX_CHECKED_AT_ONCE = 16 << 20
_REMOTE_CHUNK_SIZE = 4 << 20


class _Reader(io.RawIOBase):
    """The file object that `zipfile` needs. It never allocates more than the file has."""

    def __init__(self, file: File) -> None:
        self._file, self._position = file, 0

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = 0) -> int:
        position = offset + (0, self._position, self._file.size)[whence]
        if position < 0:
            raise OSError(errno.EINVAL, "negative position")
        self._position = position
        return position

    def read(self, size: int = -1) -> bytes:
        start = min(self._position, self._file.size)
        self._position = self._file.size if size < 0 else min(start + size, self._file.size)
        return self._file.read(start, self._position).tobytes()


class _Member(StoredArray):
    def __init__(self, file: File, info: zipfile.ZipInfo, scratch: Scratch) -> None:
        if info.flag_bits & 1 or info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise FormatError("the array is encrypted, or compressed in a way that NumPy does not use. Unpack the file")
        self.file, self._info, self._scratch = file, info, scratch
        self.is_compressed = info.compress_type == zipfile.ZIP_DEFLATED
        self._start = self._find_start()
        self._lock, self._is_verified = Lock(), False
        self._copy: File | None = None
        header = read_header(self._peek)
        self._header_size = header.size
        super().__init__(file, self._start + header.size, *header[1:])
        if header.size + self.size != info.file_size:
            sizes = f"{info.file_size} bytes, but its header describes {header.size + self.size}"
            raise CorruptError(f"the array {info.filename} has {sizes}")

    def _find_start(self) -> int:
        info, start = self._info, self._info.header_offset + _LOCAL_HEADER.size
        if _LOCAL_HEADER.size <= start <= self.file.size:
            signature, *sizes = _LOCAL_HEADER.unpack(self.file.read(info.header_offset, start).tobytes())
            start += sum(sizes)
            most = info.compress_size * (_MAX_DEFLATE_RATIO if self.is_compressed else 1)
            if signature == _SIGNATURE and start + info.compress_size <= self.file.size and info.file_size <= most:
                return start
        raise CorruptError(f"the archive's entry for {info.filename} is damaged")

    def _peek(self, size: int) -> bytes:
        head = b""
        for chunk in self._chunks(max(size, 1024)):
            if isinstance(chunk, StreamBreakError):
                raise CorruptError(str(chunk))
            head += chunk
            if len(head) >= size:
                break
        return head[:size]

    def _chunks(self, step: int) -> Iterator[Any]:
        """Yield the member's bytes. Reading fails before the last chunk if they do not match the checksum."""
        info, end, inflater = self._info, self.byte_range[1], zlib.decompressobj(-zlib.MAX_WBITS)
        left, checksum = info.file_size, 0
        for start in range(self._start, end, step):
            data: Any = self.file.read(start, min(start + step, end)).data
            while left:
                try:
                    chunk = inflater.decompress(data, min(left, CHUNK_SIZE)) if self.is_compressed else data[:left]
                except zlib.error:
                    yield StreamBreakError(f"the compressed data of {info.filename} is damaged")
                    return
                if not chunk:
                    break
                data = inflater.unconsumed_tail
                left, checksum = left - len(chunk), zlib.crc32(chunk, checksum)
                if not left and checksum != info.CRC:
                    yield StreamBreakError(f"checksum mismatch in {info.filename}, so any of its rows may have changed")
                    return
                yield chunk
        if left:
            yield StreamBreakError(f"{info.filename} is shorter than the archive says")

    def _content(self) -> BufferedStream:
        return BufferedStream(
            ChunkStream(self._chunks(_REMOTE_CHUNK_SIZE if self.file.is_slow_to_seek else CHUNK_SIZE))
        )

    @property
    def byte_range(self) -> tuple[int, int]:
        return self._start, self._start + self._info.compress_size

    def whole_rows(self) -> int:
        return self.shape[0]

    def verify(self) -> None:
        with self._lock:
            if not self._is_verified:
                for _ in pieces_of(self._content()):
                    pass
                self._is_verified = True

    def read(self, rows: Int64s) -> Array:
        if not self.is_compressed:
            if self.size <= _MAX_CHECKED_AT_ONCE and not self.file.is_slow_to_seek:
                self.verify()
            return super().read(rows)
        with self._lock:
            if self._copy is None:
                kind = f"inflated-{self._start}"
                found = self._scratch.find_copy(self.file, kind)
                self._copy = found or self._scratch.make_copy(self.file, kind, pieces_of(self._content()))
        return self._read_from(self._copy, self._header_size, rows)

    def scan(self, start: int, stop: int, step: int) -> Iterator[Array]:
        if start or self.has_scattered_rows or self._copy or (self._is_verified and not self.is_compressed):
            if not start and not self.is_compressed:
                self.verify()
            yield from super().scan(start, stop, step)
            return
        window = self._content()
        window.take(self._header_size)
        for first in range(0, stop, step):
            count = min(step, stop - first)
            if not window.fill(count * self.row_size):
                raise CorruptError(window.breakage or f"{self._info.filename} is cut off")
            rows = self._rows_in(window.data, count)
            window.advance(rows.nbytes)
            yield rows


class Npz(ArrayFormat):
    name = "npz"
    suffixes = ("npz",)
    has_checksums = True

    def sniff(self, probe: Probe) -> bool:
        if not probe.start.startswith(b"PK"):
            return False
        name = probe.head[_LOCAL_HEADER.size :][: int.from_bytes(probe.head[26:28], "little")]
        return probe.suffix == "npz" or (probe.start.startswith(_SIGNATURE) and name.endswith(b".npy"))

    def list_arrays(self, file: File, options: ReadOptions) -> Listing:
        try:
            members = [info for info in zipfile.ZipFile(_Reader(file)).infolist() if not info.is_dir()]
        except (zipfile.BadZipFile, ValueError, NotImplementedError, struct.error, IndexError):
            raise CorruptError("the archive is cut off, or its directory is damaged") from None
        scratch = options.scratch
        return Listing({info.filename.removesuffix(".npy"): partial(_Member, file, info, scratch) for info in members})


FORMAT = Npz()
