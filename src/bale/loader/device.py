"""Copying batches to a torch device, ahead of the step that needs them.

For CUDA, a background thread copies each batch into pinned memory and from there to the GPU, on a stream of its own.
The pinned buffers come from torch's caching allocator. That reuses them, but only once the copy from them has finished.
"""

import contextlib
from collections.abc import Callable, Generator, Iterator, Mapping, MutableMapping
from copy import copy
from functools import partial
from typing import Any

from bale.columns.ragged import Ragged, named_tuple_class, to_tensors
from bale.runtime.executor import ordered_map
from bale.runtime.extras import require
from bale.values.tensors import is_tensor


def checked_device(device: Any) -> Any:
    """Return `device` as a `torch.device`, or raise if this machine has no such device."""
    torch = require("torch", "torch", "Loader(device=)")
    try:
        found = torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise ValueError(f'device must name a torch device such as "cuda", not {device!r}: {error}') from None
    # Counting the GPUs does not start CUDA, so the program may still fork or choose its device later.
    if found.type == "cuda" and (found.index or 0) >= torch.cuda.device_count():
        count = torch.cuda.device_count()
        cause = (
            f"torch finds {count} CUDA GPU{'s' * (count != 1)}"
            if torch.version.cuda or torch.version.hip
            else "this build of torch has no CUDA"
        )
        raise ValueError(
            f'The device {found} is not available, since {cause}. For the CPU, pass arrays="torch" instead'
        )
    return found


def _map_tensors(value: Any, change: Callable[[Any], Any]) -> Any:
    if is_tensor(value):
        return change(value)
    if type(value) is Ragged:
        return Ragged(*(_map_tensors(part, change) for part in (value.values, value.offsets, value.shapes)))
    if isinstance(value, Mapping):
        # A copy keeps the class of a tokenizer's output.
        result = copy(value) if isinstance(value, MutableMapping) else {}
        result.update({name: _map_tensors(to_tensors(item), change) for name, item in value.items()})
        return result
    if type(value) in (list, tuple) or named_tuple_class(value):
        items = [item if type(item) in (str, bytes) else _map_tensors(item, change) for item in value]
        return getattr(type(value), "_make", type(value))(items)
    return value


def on_device(batches: Iterator[tuple[Any, Any]], device: Any) -> Generator[tuple[Any, Any], None, None]:
    """Move the first item of each pair to the device. The next pair is copied while the caller works on one."""
    import torch

    if device.type != "cuda":
        for batch, rest in batches:
            yield _map_tensors(to_tensors(batch), lambda tensor: tensor.to(device)), rest
        return
    # Each thread has its own current device, and the caller's is meant.
    device = torch.device("cuda", torch.cuda.current_device() if device.index is None else device.index)
    side_stream = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
    with contextlib.closing(ordered_map(partial(_start_copy, side_stream), batches, 1)) as started:
        for batch, rest, tensors, copied in started:
            stream = torch.cuda.current_stream(device)
            stream.wait_event(copied)
            for tensor in tensors:
                # Otherwise the copying stream could get this memory again while the step still uses it.
                tensor.record_stream(stream)
            yield batch, rest


def _start_copy(stream: Any, pair: tuple[Any, Any]) -> tuple[Any, Any, list[Any], Any]:
    """Return the batch on the GPU, the rest of the pair, the batch's tensors, and an event for the end of the copy."""
    import torch

    tensors = []

    def start(tensor: Any) -> Any:
        if tensor.device.type == "cpu" and tensor.layout == torch.strided:
            tensors.append(tensor.pin_memory().to(stream.device, non_blocking=True))
            return tensors[-1]
        return tensor.to(stream.device)

    with torch.cuda.device(stream.device), torch.cuda.stream(stream):
        return _map_tensors(to_tensors(pair[0]), start), pair[1], tensors, stream.record_event()
