"""Brings an episode into LeRobot's shape: flat features with dots in their names, each a sequence of steps.

The writer stores the result, and `diff` compares it with what was stored. Each change is reported as a `Loss`.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from bale.aliases import Array
from bale.errors import BaleError, SchemaError
from bale.formats.base.losses import Loss, LossReporter
from bale.limits import MAX_DEPTH
from bale.values.image import Image, is_pil_image
from bale.values.tensors import is_tensor, tensor_to_array

# The features that every dataset has, and that follow from the positions of the steps.
NUMBERING = {"timestamp": "float32"} | dict.fromkeys(("frame_index", "episode_index", "index", "task_index"), "int64")
_MAX_RANK = 5


def stored_path(path: str) -> str:
    return "steps/" + path.removeprefix("steps/").replace("/", ".") if path.startswith("steps/") else path


def stored_record(record: Any, report: LossReporter) -> dict[str, Any]:
    """Return an episode whose steps are arrays of numbers, lists of text and lists of `Image`s."""
    if not isinstance(record, Mapping):
        raise SchemaError(f"a LeRobot record is an episode, a dict with steps, and not a {type(record).__name__}")
    steps: dict[str, Any] = {}
    others: dict[str, Any] = {}
    for key, value in record.items():
        # Flat formats, such as TFRecord, have the whole path in one name.
        if key != "steps" and not str(key).startswith("steps/"):
            if not _is_empty_dict(value, str(key), report):
                others[key] = _plain_value(value, str(key), report)
            continue
        for path, sequence in _leaves(value, key, report):
            name = stored_path(path).removeprefix("steps/")
            if name in steps or name in ("", ".", "..") or "\0" in name:
                raise SchemaError(f"the name {name!r} is taken or is not allowed. Rename the field", field=path)
            if "/" in path.removeprefix("steps/") or key != "steps":
                report(path, Loss.NESTING)
            try:
                steps[name] = _stored_sequence(sequence, partial(report, path))
            except BaleError as error:
                raise error._within(path) from None
    if not steps:
        raise SchemaError('a LeRobot record is an episode, but this has no steps. Put them under "steps"')
    first = next(iter(steps))
    for name, sequence in steps.items():
        if len(sequence) != len(steps[first]):
            raise SchemaError(f"the field has another number of steps than {first}", field=f"steps/{name}")
    return {"steps": steps, **others}


def _is_empty_dict(value: Any, path: str, report: LossReporter) -> bool:
    """Parquet cannot store a dict without fields."""
    if is_empty := isinstance(value, Mapping) and not value:
        report(path, Loss.EMPTIES)
    return is_empty


def _leaves(value: Any, path: str, report: LossReporter) -> Iterator[tuple[str, Any]]:
    """Yield the path and the sequence of each field. Steps are a dict of sequences or a list of dicts, at any level."""
    if path.count("/") > MAX_DEPTH:
        raise SchemaError("the steps nest too deeply, or contain themselves", field="steps")
    if isinstance(value, list | tuple) and value and all(isinstance(step, Mapping) for step in value):
        if any(step.keys() != value[0].keys() for step in value):
            raise SchemaError("the steps do not all have the same fields", field=path)
        report(path, Loss.STEP_LISTS)
        value = {key: [step[key] for step in value] for key in value[0]}
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _leaves(inner, f"{path}/{key}", report)
    elif path == "steps":
        raise SchemaError("the steps must be a dict of sequences, or a list of dicts that is not empty", field=path)
    else:
        yield path, value


def _stored_sequence(values: Any, report: Callable[[Loss], None]) -> Any:
    values = tensor_to_array(values) if is_tensor(values) else values
    if isinstance(values, np.ndarray) and values.ndim and values.dtype.kind in "SUOT":
        report(Loss.CONTAINERS)
        values = values.tolist()
    if not isinstance(values, list | tuple) and not (isinstance(values, np.ndarray) and values.ndim):
        raise SchemaError(f"expected a value for each step, but got one {type(values).__name__}")
    if not len(values):
        raise SchemaError("LeRobot cannot store an episode without steps")
    if isinstance(values, np.ndarray):
        return _stored_array(values, report)
    if all(isinstance(value, str) for value in values) or all(isinstance(value, Image) for value in values):
        return list(values)
    if all(map(is_pil_image, values)):
        return list(map(Image.from_pil, values))
    if all(isinstance(value, bytes) for value in values):
        return _from_bytes(values, report)
    try:
        array = np.array([tensor_to_array(value) if is_tensor(value) else value for value in values])
    except ValueError:
        raise SchemaError("LeRobot needs the same shape in every step") from None
    if array.dtype.kind == "f" and any(type(value) is int and abs(value) > 2**53 for value in values):
        raise SchemaError("a huge integer would be rounded among the floats of this field")
    report(Loss.CONTAINERS)
    return _stored_array(array, report)


def _from_bytes(values: Any, report: Callable[[Loss], None]) -> list[Any]:
    try:
        texts = [value.decode() for value in values]
    except UnicodeDecodeError:
        if not all(map(Image._detect_format, values)):
            raise SchemaError("LeRobot cannot store bytes that are neither text nor images. Drop the field") from None
        report(Loss.MEDIA)
        return list(map(Image, values))
    report(Loss.TEXT)
    return texts


def _stored_array(array: Array, report: Callable[[Loss], None]) -> Any:
    if array.dtype.kind not in "biuf" or array.itemsize > 8 or array.ndim > _MAX_RANK + 1 or not array.size:
        raise SchemaError(
            f"LeRobot stores text, images, and real numbers with up to {_MAX_RANK} axes, of one type in all steps. "
            f"It cannot store {array.dtype} of shape {array.shape[1:]}"
        )
    if array.dtype == np.uint8 and array.ndim == 4 and array.shape[3] in (1, 3):
        report(Loss.PIXELS)
        _, height, width, channels = array.shape
        mode = "RGB" if channels == 3 else "L"
        return [Image._from_pixels(pixels.tobytes(), mode, width, height) for pixels in array]
    if array.shape[1:] == (1,):
        report(Loss.SINGLE_ITEMS)
        array = array[:, 0]
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _plain_value(value: Any, path: str, report: LossReporter, depth: int = 0) -> Any:
    """Return a field of the episode as it comes back from the table of episodes."""
    value = tensor_to_array(value) if is_tensor(value) else value
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufSUT":
        report(path, Loss.CONTAINERS if value.ndim else Loss.WIDTHS)
        value = value.tolist()
    if depth < MAX_DEPTH and isinstance(value, Mapping) and value and all(isinstance(key, str) for key in value):
        kept = {key: inner for key, inner in value.items() if not _is_empty_dict(inner, f"{path}/{key}", report)}
        return {key: _plain_value(inner, f"{path}/{key}", report, depth + 1) for key, inner in kept.items()} or None
    if depth < MAX_DEPTH and isinstance(value, list | tuple):
        if isinstance(value, tuple):
            report(path, Loss.CONTAINERS)
        return [_plain_value(item, path, report, depth + 1) for item in value]
    if value is None or isinstance(value, bool | int | float | str | bytes):
        return value
    raise SchemaError(f"LeRobot cannot store a {type(value).__name__} outside the steps. Drop the field", field=path)
