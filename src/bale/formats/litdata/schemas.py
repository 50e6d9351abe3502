"""The structure that all samples of a LitData dataset share, and its form in `index.json`.

A sample is a tree of containers whose leaves are serialized values. The index describes the tree in `data_spec`, which
is a PyTorch pytree spec, and lists the leaves' types in `data_format`. Here a schema is either a leaf type or `[kind,
keys, children]`, where the kind is "dict", "list" or "tuple", and only a dict has keys.
"""

import json
from collections.abc import Iterator
from typing import Any

from bale.errors import FormatError, LimitError, SchemaError
from bale.limits import MAX_DEPTH

SampleSchema = Any

_CONTAINER_KINDS = {
    "builtins.dict": "dict",
    "collections.OrderedDict": "dict",
    "collections.defaultdict": "dict",
    "builtins.list": "list",
    "collections.deque": "list",
    "builtins.tuple": "tuple",
    "collections.namedtuple": "tuple",
}
_IMAGE_LEAVES = {"jpeg", "jpeg_array", "pil", "tifffile"}
# The leaf types whose values can be pickled instead when samples disagree.
_PICKLABLE = _IMAGE_LEAVES | {"str", "bool", "int", "float", "bytes", "pickle", "numpy", "tensor"}


def schema_from_config(data_spec: str | None, data_format: list[str]) -> SampleSchema:
    """Build a schema from the `data_spec` and `data_format` of an index."""
    names = iter(data_format)

    def build(node: dict[str, Any], depth: int) -> SampleSchema:
        if depth > MAX_DEPTH:
            raise LimitError(f"the samples nest more than {MAX_DEPTH} levels deep")
        if node["type"] is None:
            return "" + next(names)  # Raises TypeError unless the name is a string.
        if node["type"] not in _CONTAINER_KINDS:
            raise FormatError(f"the samples hold a container of the unknown type {node['type']!r:.80}")
        children, keys = [build(child, depth + 1) for child in node["children_spec"]], None
        if _CONTAINER_KINDS[node["type"]] == "dict":
            context = json.loads(node["context"]) if isinstance(node["context"], str) else node["context"]
            keys = list(context["dict_context"] if isinstance(context, dict) else context)
            if len(set(keys)) != len(children) or len(keys) != len(children):
                raise ValueError("a dict's keys do not match its values")
        return [_CONTAINER_KINDS[node["type"]], keys, children]

    schema = build(json.loads(data_spec)[1] if data_spec else {"type": None}, 0)
    if next(names, None) is not None:
        raise ValueError("data_format has more leaves than data_spec")
    return schema


def to_data_spec(schema: SampleSchema) -> str:
    """Return the `data_spec` text for a schema."""

    def describe(node: SampleSchema) -> dict[str, Any]:
        if isinstance(node, str):
            return {"type": None, "context": None, "children_spec": []}
        return {
            "type": f"builtins.{node[0]}",
            "context": json.dumps(node[1]),
            "children_spec": list(map(describe, node[2])),
        }

    return json.dumps([1, describe(schema)])


def iter_leaves(schema: SampleSchema) -> Iterator[str]:
    """Yield the leaf types in the order of `data_format`."""
    if isinstance(schema, str):
        yield schema
    else:
        for child in schema[2]:
            yield from iter_leaves(child)


def _family(schema: SampleSchema) -> str | None:
    """Return a leaf type without its details, such as "numpy" for "no_header_numpy:3". Return None for a container."""
    return schema.removeprefix("no_header_").partition(":")[0] if isinstance(schema, str) else None


def unify(left: SampleSchema, right: SampleSchema) -> SampleSchema:
    """Return the narrowest schema that fits the samples of both schemas. Keys keep their order in `left`."""
    if left is None or right is None or left == right:
        return left or right
    if isinstance(left, list) and isinstance(right, list) and left[0] == right[0] and len(left[2]) == len(right[2]):
        keys = left[1] or range(len(left[2]))
        others = dict(zip(right[1] or keys, right[2], strict=True))
        if others.keys() == set(keys):
            return [
                left[0],
                left[1],
                [_unify_child(key, child, others[key]) for key, child in zip(keys, left[2], strict=True)],
            ]
    families = {_family(left), _family(right)}
    if families in ({"numpy"}, {"tensor"}):
        return families.pop()
    if families == {"video"}:
        return left
    for name in (*iter_leaves(left), *iter_leaves(right)):
        if _family(name) not in _PICKLABLE:
            raise SchemaError(
                f"the value differs in type or structure from the earlier records, and a {name} leaf cannot change "
                "its type. Write a .bale file"
            )
    return "pickle"


def _unify_child(key: Any, left: SampleSchema, right: SampleSchema) -> SampleSchema:
    try:
        return unify(left, right)
    except SchemaError as error:
        raise error._within(key) from None
