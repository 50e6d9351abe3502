"""Inspects the first bytes of a file, to detect its format or to tell the user what it holds instead."""

import re

from bale.formats.base.text import decode_text
from bale.io.compression.streams import codec_of, open_decompressed
from bale.io.file import File
from bale.io.file_objects import MemoryFile
from bale.io.shard_names import last_suffix
from bale.runtime.locks import cached_property

HEAD_SIZE = 64 << 10

# Each description completes the sentence "It looks like ..." in an error message.
_SIGNATURES = {
    rb"version https://git-lfs": "a Git LFS pointer, not the data. Run `git lfs pull`",
    rb"/annex/objects/": "a git-annex pointer, not the data. Run `git annex get`",
    rb"\xff\xd8\xff": "a JPEG image",
    rb"\x89PNG\r\n": "a PNG image",
    rb"GIF8[79]a": "a GIF image",
    rb"%PDF-": "a PDF document",
    rb"PK\x03\x04": "a zip archive. Unpack it first",
    rb"(?s).{257}ustar": "a tar archive",
    rb"\x93NUMPY": "a NumPy .npy file",
    rb"\x89HDF\r\n": "an HDF5 file. Open it with h5py, and pass its arrays to bale.as_dataset",
    rb"PAR1": "a Parquet file",
    rb"ARROW1": "an Arrow file",
    rb"FEA1": "a Feather file of version 1. Write it again as version 2",
    rb"SQLite format 3": "an SQLite database",
    rb"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f": "a Riegeli or ArrayRecord file",
    rb"\x89bale\r\n\x1a": "a .bale file",
}
_TEXT_SIGNATURES = {
    r"(?i)\s*<(!doctype html|html|head|body)": "an HTML page, perhaps from a failed download",
    r"\s*<\?xml": "an XML document, perhaps from a failed download from an object store",
}


def guess_file_type(head: bytes) -> str | None:
    """Describe the well-known type of a file that begins with `head`, or return None if there is none."""
    for signature, description in _SIGNATURES.items():
        if re.match(signature, head):
            return description
    text = decode_text(head[:4096], errors="replace")
    for pattern, description in _TEXT_SIGNATURES.items():
        if re.match(pattern, text):
            return description
    has_control_bytes = re.search(rb"[\x00-\x08\x0e-\x1f]", head[:4096])
    return "text" if len(head) >= 4 and not has_control_bytes and _is_utf8(head) else None


def _is_utf8(head: bytes) -> bool:
    """Return whether `head` is UTF-8. A long head may end in the middle of a character."""
    try:
        head.decode()
    except UnicodeDecodeError as error:
        last_character = len(head) - 3
        return last_character > 1000 and error.start >= last_character
    return True


class Probe:
    """The start of a file, in the forms that the formats' `sniff` methods need.

    Each property reads only the bytes that it needs, so that format detection does not stall on a slow pipe.
    """

    def __init__(self, file: File) -> None:
        self.file = file

    @property
    def suffix(self) -> str:
        """The last suffix of the file's name, not counting a compression suffix such as `.gz`."""
        return last_suffix(self.file.name)

    @cached_property
    def start(self) -> bytes:
        """The first 12 stored bytes, which are enough for a magic number or a TFRecord header."""
        return self.file.peek(12)

    @cached_property
    def head(self) -> bytes:
        """The first `HEAD_SIZE` stored bytes."""
        return self.file.peek(HEAD_SIZE)

    @cached_property
    def codec(self) -> str | None:
        """The compression codec that the first bytes indicate, if any."""
        return codec_of(self.start)

    @cached_property
    def _decompressed(self) -> tuple[bytes, bool]:
        """The first `HEAD_SIZE` decompressed bytes, and whether they decompressed without an error."""
        # A pipe can be read only once, so decompress a copy of its start. The copy is larger than the head because a
        # codec with large blocks may produce nothing from the first 64 KiB.
        file = MemoryFile(self.file.peek(16 * HEAD_SIZE)) if self.file.is_pipe and self.codec else self.file
        window = open_decompressed(file, self.codec)
        return window.take(HEAD_SIZE), window.breakage is None

    @property
    def content(self) -> bytes:
        """The first `HEAD_SIZE` bytes, after decompression if the file is compressed."""
        return self._decompressed[0] if self.codec else self.head

    @cached_property
    def text(self) -> str | None:
        """The start of the content as text, or None if it is binary or of a well-known type such as HTML."""
        content = self.head if self.codec == "zlib" else self.content
        text = decode_text(content, errors="replace")
        if re.search(r"[\x00-\x08\x0e-\x1f]", text[:4096]):
            return None
        return text if guess_file_type(content) in (None, "text") else None

    @property
    def is_empty(self) -> bool:
        """Whether the file has no bytes, or decompresses to none."""
        return not self.start or (self.codec is not None and self._decompressed == (b"", True))
