"""Ray 2.49 to 2.54 pickled the shapes of their tensor types, where other releases write JSON.

Once a later Ray is imported, pyarrow hands it those shapes while it parses a schema, and Ray refuses them. So bale
turns them into JSON before pyarrow sees them. Its own reader of pickles does that, and runs no code.
"""

import json
import re

from bale.errors import BaleError
from bale.message.unpickle.reader import PickleReader

# A FlatBuffer's string is its size, its bytes and a zero. The group is the size of one that begins like a pickle.
_PICKLED_STRING = re.compile(rb"(?s)(?=(.)\0\0\0\x80[\x02-\x05])")


def unpickled_shape(data: bytes) -> bytes | None:
    """The JSON of a pickled shape or number of axes. None for anything else."""
    if not data.startswith(b"\x80"):
        return None
    try:
        value = PickleReader({}).read(data, max_size=1 << 16)
    except BaleError:
        return None
    numbers = value if type(value) is tuple else [value]
    return json.dumps(value, separators=(",", ":")).encode() if all(type(n) is int for n in numbers) else None


def with_json_shapes(schema: bytes) -> bytes:
    """A serialized Arrow schema, or a header or footer that holds one. Nothing moves, so its size stays the same."""
    if b"ray.data.arrow_" not in schema:
        return schema
    changed = bytearray(schema)
    for found in _PICKLED_STRING.finditer(schema):
        start, size = found.start(), found[1][0]
        text = unpickled_shape(schema[start + 4 : start + 4 + size])
        if text and len(text) <= size:
            changed[start : start + 4 + size] = len(text).to_bytes(4, "little") + text.ljust(size, b"\0")
    return bytes(changed)
