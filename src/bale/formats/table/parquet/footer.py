"""What a Parquet footer says about its column chunks.

A column chunk holds the values of one leaf column in one row group. pyarrow's accessors for chunks abort the process if
they meet a nonsensical value, and are slow for wide tables, so the core parses the footer instead.
"""

import numpy as np

from bale import _core
from bale.aliases import Array
from bale.errors import CorruptError
from bale.io.file import File

# The fields of the core's `ColumnChunk`, which describes them.
_CHUNK_FIELDS = (
    *("group", "leaf", "physical_type", "encodings", "codec", "value_count", "null_count"),
    *("start", "compressed_size", "uncompressed_size", "byte_array_size"),
)
_CHUNK_DTYPE = np.dtype([(name, np.int64) for name in _CHUNK_FIELDS])

# The numbers below are those of parquet.thrift.
CODECS = dict(enumerate((None, "snappy", "gzip", "lzo", "brotli", "lz4", "zstd", "lz4")))
BYTE_ARRAY, FIXED_LEN_BYTE_ARRAY = 6, 7
# The bytes that a decoded value of each physical type takes at least.
VALUE_SIZES = np.array([1, 4, 8, 8, 4, 8, 4, 1])
# Masks for a chunk's `encodings`: PLAIN_DICTIONARY and RLE_DICTIONARY, and DELTA_BYTE_ARRAY.
DICTIONARY_ENCODINGS, PREFIX_ENCODING = 1 << 2 | 1 << 8, 1 << 7


def read_footer(file: File) -> bytes:
    end = file.size - 8
    start = max(0, end - int.from_bytes(file.read(end, end + 4).tobytes(), "little"))
    return file.read(start, end).tobytes()


def read_column_chunks(file: File, group_count: int, leaf_count: int) -> Array:
    """Return a structured array of the file's chunks, by row group and leaf. Malformed bytes raise `ValueError`."""
    try:
        chunks: Array = _core.parse_parquet_footer(read_footer(file)).view(_CHUNK_DTYPE).ravel()
    except CorruptError as error:
        raise ValueError(error.cause) from None
    if len(chunks) != group_count * leaf_count or (chunks["leaf"] >= leaf_count).any():
        raise ValueError("its row groups do not have the columns of its schema")
    # For this encoding, pyarrow records the size without the shared prefixes, which says nothing about the values.
    chunks["byte_array_size"][chunks["encodings"] & PREFIX_ENCODING != 0] = -1
    return chunks.reshape(group_count, leaf_count)
