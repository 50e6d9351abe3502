"""`dumps`, `dump_buffers` and `loads`."""

from collections.abc import Sequence
from typing import Any, Literal

from bale import _core
from bale.aliases import Buffer
from bale.columns.ragged import to_tensors

dumps = _core.dumps
dump_buffers = _core.dump_buffers


def loads(
    data: Buffer | Sequence[Buffer],
    *,
    copy: bool = False,
    arrays: Literal["stored", "numpy", "torch"] = "stored",
    allow_pickle: bool = False,
) -> Any:
    """Decode a message, given as one buffer or a list of them. No code that it names runs without `allow_pickle`.

    Unless `copy` is set, arrays are views of `data`, and read-only if that is. A tensor is copied out of read-only
    data, since torch cannot mark it so.
    """
    if arrays == "stored":
        return _core.loads(data, copy, True, allow_pickle)
    if arrays not in ("numpy", "torch"):
        raise ValueError(f'arrays must be "stored", "numpy" or "torch", not {arrays!r}')
    value = _core.loads(data, copy, False, allow_pickle)
    return to_tensors(value) if arrays == "torch" else value
