"""A look at the start of a file."""

import re

from bale.formats.base.text import decode_text
from bale.io.compression.streams import codec_of, open_decompressed
from bale.io.file import File
from bale.io.file_objects import MemoryFile
from bale.io.shard_names import last_suffix
from bale.runtime.locks import cached_property

HEAD_SIZE = 64 << 10

_SIGNATURES = {
    rb"version https://git-lfs": "a Git LFS pointer, not the data. Run `git lfs pull`",
    rb"/annex/objects/": "a git-annex pointer, not the data. Run `git annex get`",
    rb"\xff\xd8\xff": "a JPEG picture",
    rb"\x89PNG\r\n": "a PNG picture",
    rb"GIF8[79]a": "a GIF picture",
    rb"%PDF-": "a PDF document",
    rb"PK\x03\x04": "a zip archive. Unpack it first",
    rb"(?s).{257}ustar": "a tar archive",
    rb"\x93NUMPY": "a NumPy .npy file",
    rb"\x89HDF\r\n": "an HDF5 file",
    rb"PAR1": "a Parquet file",
    rb"ARROW1": "an Arrow file",
    rb"FEA1": "a Feather file of version 1. Write it again as version 2",
    rb"SQLite format 3": "an SQLite database",
    rb"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f": "a Riegeli or ArrayRecord file",
    rb"\x89bale\r\n\x1a": "a .bale file",
}
_TEXT_SIGNATURES = {
    r"(?i)\s*<(!doctype html|html|head|body)": "an HTML page, as a failed download leaves",
    r"\s*<\?xml": "an XML document, as a failed download from an object store leaves",
}


def guess_file_type(head: bytes) -> str | None:
    """What a file that begins with `head` looks like, if that is something well known."""
    for signature, description in _SIGNATURES.items():
        if re.match(signature, head):
            return description
    text = decode_text(head[:4096], errors="replace")
    for pattern, description in _TEXT_SIGNATURES.items():
        if re.match(pattern, text):
            return description
    return (
        "text" if len(head) >= 4 and not re.search(rb"[\x00-\x08\x0e-\x1f]", head[:4096]) and _is_utf8(head) else None
    )


def _is_utf8(head: bytes) -> bool:
    try:
        head.decode()
    except UnicodeDecodeError as error:
        return error.start >= len(head) - 3 > 1000
    return True


class Probe:
    """Reads no more than is asked for, so that sniffing does not stall on a slow pipe."""

    def __init__(self, source: File) -> None:
        self.file = source

    @property
    def suffix(self) -> str:
        """The last suffix of the file's name that is not a codec's."""
        return last_suffix(self.file.name)

    @cached_property
    def start(self) -> bytes:
        return self.file.peek(12)

    @cached_property
    def head(self) -> bytes:
        return self.file.peek(HEAD_SIZE)

    @cached_property
    def codec(self) -> str | None:
        return codec_of(self.start)

    @cached_property
    def _inflated(self) -> tuple[bytes, bool]:
        # A codec with large blocks may give nothing for the first 64 KiB.
        source = MemoryFile(self.file.peek(16 * HEAD_SIZE)) if self.file.is_pipe and self.codec else self.file
        window = open_decompressed(source, self.codec)
        return window.take(HEAD_SIZE), window.breakage is None

    @property
    def content(self) -> bytes:
        """The first bytes after decompression."""
        return self._inflated[0] if self.codec else self.head

    @cached_property
    def text(self) -> str | None:
        """The start of the content, if it is text and not something well known, such as an error page."""
        content = self.head if self.codec == "zlib" else self.content
        text = decode_text(content, errors="replace")
        is_other = re.search(r"[\x00-\x08\x0e-\x1f]", text[:4096]) or guess_file_type(content) not in (None, "text")
        return None if is_other else text

    @property
    def is_empty(self) -> bool:
        """Whether the file holds no bytes, be it plain or compressed."""
        return not self.start or (self.codec is not None and self._inflated == (b"", True))
