"""Support for tables from Ray 2.49 to 2.54, which pickled the shapes of tensor types instead of writing JSON.

If a later Ray has been imported, pyarrow passes it those shapes while parsing a schema, and Ray rejects them. So bale
rewrites them as JSON before pyarrow sees the schema. It uses its own pickle reader, which runs no code.
"""

import json
import re

from bale.errors import BaleError
from bale.message.unpickle.reader import PickleReader

# A FlatBuffers string is a 32-bit size, the bytes and a zero. This finds a short string that starts like a pickle, and
# captures its size.
_PICKLED_STRING = re.compile(rb"(?s)(?=(.)\0\0\0\x80[\x02-\x05])")


def pickled_shape_to_json(data: bytes) -> bytes | None:
    """Convert a pickled shape or rank to JSON. Returns None if `data` is anything else."""
    if not data.startswith(b"\x80"):
        return None
    try:
        value = PickleReader({}).read(data, max_size=1 << 16)
    except BaleError:
        return None
    numbers = value if type(value) is tuple else [value]
    if not all(type(number) is int for number in numbers):
        return None
    return json.dumps(value, separators=(",", ":")).encode()


def with_json_shapes(schema: bytes) -> bytes:
    """Rewrite the pickled shapes in a serialized Arrow schema, or in a header or footer that contains one.

    Each shape is overwritten in place, so all offsets and the total size stay the same.
    """
    if b"ray.data.arrow_" not in schema:
        return schema
    patched = bytearray(schema)
    for match in _PICKLED_STRING.finditer(schema):
        start, size = match.start(), match[1][0]
        text = pickled_shape_to_json(schema[start + 4 : start + 4 + size])
        if text and len(text) <= size:
            patched[start : start + 4 + size] = len(text).to_bytes(4, "little") + text.ljust(size, b"\0")
    return bytes(patched)
