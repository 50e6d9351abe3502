"""The public functions `dumps`, `dump_buffers` and `loads`. They are the core's own functions, without a wrapper."""

from collections.abc import Sequence
from typing import Any, Literal

from bale import _core
from bale.aliases import Buffer
from bale.columns.ragged import to_tensors

dumps = _core.dumps
dump_buffers = _core.dump_buffers
loads = _core.loads


def loads_with_options(
    data: Buffer | Sequence[Buffer],
    *,
    copy: bool = False,
    arrays: Literal["stored", "numpy", "torch"] = "stored",
    allow_pickle: bool = False,
) -> Any:
    """Implement `loads` for calls with keyword arguments. The core forwards those calls to this function by name."""
    if arrays == "stored":
        return _core.load_message(data, copy, True, allow_pickle)
    if arrays not in ("numpy", "torch"):
        raise ValueError(f'arrays must be "stored", "numpy" or "torch", not {arrays!r}')
    value = _core.load_message(data, copy, False, allow_pickle)
    return to_tensors(value) if arrays == "torch" else value
