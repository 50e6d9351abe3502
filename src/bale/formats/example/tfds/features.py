"""Parses TFDS's `features.json`, and uses it to turn a flat Example into a nested, typed record.

The file names Python classes. Those names are only compared as text, and never imported.
"""

import json
import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from bale.errors import BaleError, FormatError, LimitError, SchemaError
from bale.io.compression.codecs import decompress
from bale.limits import MAX_DEPTH
from bale.values.audio import Audio
from bale.values.image import Image
from bale.values.tensors import dtype_from_name


class Leaf(NamedTuple):
    """A feature that holds values rather than other features.

    `kind` is "tensor", "text", "image" or "audio". In `shape`, -1 is a length that varies. `encoding` is "none",
    "bytes" or "zlib". `rank` is the number of sequences that enclose the feature.
    """

    kind: str
    dtype: str
    shape: tuple[int, ...]
    encoding: str
    rank: int
    is_optional: bool = False


# A Leaf, or a dict of features.
Feature = Any

# Older TFDS releases identify a feature by its class name. This maps those names to the current JSON keys.
_LEGACY_KINDS = {
    "FeaturesDict": "featuresDict",
    "ClassLabel": "classLabel",
    "BBoxFeature": "boundingBox",
    "TranslationVariableLanguages": "translation",
}


def _wraps_fields(node: dict[str, Any], content: dict[str, Any]) -> bool:
    """Return whether the "features" key of a legacy FeaturesDict holds its fields, rather than being a field itself."""
    inner = content.get("features")
    is_feature = isinstance(inner, dict) and isinstance(inner.get("type") or inner.get("pythonClassName"), str)
    return "proto_cls" in node or (inner is not None and not is_feature)


def leaf_keys(feature: Feature, keys: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    """Yield the path of each leaf, as a tuple of keys."""
    if isinstance(feature, dict):
        for key, inner in feature.items():
            yield from leaf_keys(inner, (*keys, key))
    else:
        yield keys


def parse_feature(node: dict[str, Any], rank: int = 0, depth: int = 0, is_optional: bool = False) -> Feature:
    """Parse one node of `features.json`. Sequences and optionals are folded into the leaves that they enclose."""
    if depth > MAX_DEPTH:
        raise LimitError(f"the features nest more than {MAX_DEPTH} levels deep")
    name = (node.get("pythonClassName") or node["type"]).rpartition(".")[2]
    kind, body = next(((key, value) for key, value in node.items() if isinstance(value, dict)), ("", {}))
    if "type" in node or kind == "jsonFeature":  # Older releases, and custom features.
        body = body["json"] if kind == "jsonFeature" else node["content"]
        body = json.loads(body) if isinstance(body, str) else body
        kind = _LEGACY_KINDS.get(name, name.lower())
        # The fields are nested under "features" only if the content is a protobuf message.
        if kind == "featuresDict" and not _wraps_fields(node, body):
            body = {"features": body}
        if name == "TranslationVariableLanguages":
            body = {"variableLanguagesPerExample": True}
    if kind == "featuresDict":
        return {
            key: parse_feature(inner, rank, depth + 1, is_optional) for key, inner in body.get("features", {}).items()
        }
    if kind in ("sequence", "dataset", "optional"):
        return parse_feature(body["feature"], rank + (kind != "optional"), depth + 1, is_optional or kind == "optional")
    is_optional |= bool(body.get("optional"))
    text = Leaf("text", "string", (), "none", rank, is_optional)
    if kind == "translation" and body.get("variableLanguagesPerExample"):
        return dict.fromkeys(("language", "translation"), text._replace(rank=rank + 1))
    if kind in ("text", "translation"):
        return text if kind == "text" else dict.fromkeys(body["languages"], text)
    if kind == "classLabel":
        return Leaf("tensor", "int64", (), "none", rank, is_optional)
    if kind == "boundingBox":
        return Leaf("tensor", "float32", (4,), "none", rank, is_optional)
    if kind in ("image", "video"):
        return Leaf("image", body.get("dtype", "uint8"), (), "none", rank + (kind == "video"), is_optional)
    if kind not in ("tensor", "scalar", "audio"):
        raise FormatError(f"bale does not know the TFDS feature {name!r:.60}. Open the shard files directly")
    lengths = body.get("shape", [None] if kind == "audio" else [])
    lengths = lengths.get("dimensions", []) if isinstance(lengths, dict) else lengths
    shape = tuple(-1 if length is None else int(length) for length in lengths)
    encoding = body.get("encoding", "none").lower()
    return Leaf(
        "audio" if kind == "audio" else "tensor", body.get("dtype", "int64"), shape, encoding, rank, is_optional
    )


def decode_feature(feature: Feature, example: dict[str, Any], key: str, max_size: int) -> Any:
    """Rebuild the value of `feature` from a flat `example`, in which it is stored under `key`.

    `max_size` limits how many bytes a compressed tensor may expand to.
    """
    if isinstance(feature, dict):
        return {
            name: decode_feature(inner, example, f"{key}/{name}" if key else name, max_size)
            for name, inner in feature.items()
        }
    rank = feature.rank
    try:
        # A tensor with several unknown lengths is stored as two features, its bytes and its shape.
        values_key = f"{key}/value" if feature.shape.count(-1) > 1 and feature.encoding != "none" else key
        flat_suffix = "/ragged_flat_values" if rank > 1 else ""
        stored = example.get(values_key + flat_suffix)
        if not rank and (stored is None or (feature.is_optional and not len(stored))):
            return None
        values = _decode_values(feature, stored, example.get(f"{key}/shape{flat_suffix}"), max_size)
        if not rank:
            [value] = values
            return value.item() if isinstance(value, np.int64 | np.float64 | np.bool_) else value
        # Nested sequences are stored flat, with the row lengths of each level. Regroup them, innermost first.
        for level in reversed(range(rank - 1)):
            row_lengths = example.get(f"{values_key}/ragged_row_lengths_{level}", [])
            bounds = [0, *np.cumsum(row_lengths).astype(np.int64).tolist()]
            if bounds[-1] != len(values) or bounds != sorted(bounds):
                raise ValueError("the rows' lengths do not add up")
            values = [values[start:stop] for start, stop in pairwise(bounds)]
        return values
    except BaleError as error:
        raise error._within(key) from None
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise SchemaError(f"the value does not match features.json ({error})", field=key) from None


def _decode_values(feature: Leaf, stored: Any, stored_shapes: Any, max_size: int) -> Any:
    """Return one value for each step of a sequence, or a single value in a container if the feature is in none."""
    kind, dtype, shape, encoding, rank, _ = feature
    stored = [] if stored is None else stored
    if kind == "image":
        # TFDS stores a float image as a PNG whose four channels are the bytes of each float.
        return [Image(data).decode().view("<f4") if dtype == "float32" else Image(data) for data in stored]
    if kind == "audio" and encoding == "none" and isinstance(stored, list) and stored:
        return list(map(Audio, stored))
    steps_shape = (-1,) if rank else (1,)
    if dtype == "string":
        texts = np.array([_text_or_bytes(data) for data in stored], object)
        return texts.reshape(steps_shape + shape).tolist() if stored or not rank else []
    if encoding == "none":
        if not len(stored) and (rank or min(shape, default=1) <= 0):
            return np.empty([max(length, 0) for length in steps_shape + shape], dtype_from_name(dtype))
        return np.asarray(stored).astype(dtype_from_name(dtype), copy=False).reshape(steps_shape + shape)
    shapes = [shape] * len(stored) if stored_shapes is None else np.reshape(stored_shapes, (-1, len(shape)))
    parts = (decompress(data, "zlib", max_size // len(stored)) if encoding == "zlib" else data for data in stored)
    arrays = [
        np.frombuffer(bytearray(data), dtype_from_name(dtype)).reshape(step_shape)
        for data, step_shape in zip(parts, shapes, strict=True)
    ]
    has_fixed_shape = min(shape, default=0) >= 0 and math.prod(shape) > 0
    return np.array(arrays, dtype_from_name(dtype)).reshape(len(arrays), *shape) if has_fixed_shape else arrays


def _text_or_bytes(data: bytes) -> str | bytes:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data
