"""The structure that all samples of a dataset share, and its form in `index.json`.

A schema is a leaf's name in `data_format`, or `[kind, keys, children]`, where the kind is dict, list or tuple.
"""

import json
from collections.abc import Iterator
from typing import Any

from bale.errors import FormatError, LimitError, SchemaError
from bale.limits import MAX_DEPTH

SampleSchema = Any

_KINDS = {
    "builtins.dict": "dict",
    "collections.OrderedDict": "dict",
    "collections.defaultdict": "dict",
    "builtins.list": "list",
    "collections.deque": "list",
    "builtins.tuple": "tuple",
    "collections.namedtuple": "tuple",
}
_PICTURES = {"jpeg", "jpeg_array", "pil", "tifffile"}
_PICKLABLE = _PICTURES | {"str", "bool", "int", "float", "bytes", "pickle", "numpy", "tensor"}


def schema_from_config(data_spec: str | None, data_format: list[str]) -> SampleSchema:
    names = iter(data_format)

    def build(node: dict[str, Any], depth: int) -> SampleSchema:
        if depth > MAX_DEPTH:
            raise LimitError(f"the samples nest more than {MAX_DEPTH} levels deep")
        if node["type"] is None:
            return "" + next(names)
        if node["type"] not in _KINDS:
            raise FormatError(f"the samples hold a container of the unknown type {node['type']!r:.80}")
        children, keys = [build(child, depth + 1) for child in node["children_spec"]], None
        if _KINDS[node["type"]] == "dict":
            context = json.loads(node["context"]) if isinstance(node["context"], str) else node["context"]
            keys = list(context["dict_context"] if isinstance(context, dict) else context)
            if len(set(keys)) != len(children) or len(keys) != len(children):
                raise ValueError("a dict's keys do not match its values")
        return [_KINDS[node["type"]], keys, children]

    schema = build(json.loads(data_spec)[1] if data_spec else {"type": None}, 0)
    if next(names, None) is not None:
        raise ValueError("data_format has more leaves than data_spec")
    return schema


def data_spec_of(schema: SampleSchema) -> str:
    def describe(node: SampleSchema) -> dict[str, Any]:
        if isinstance(node, str):
            return {"type": None, "context": None, "children_spec": []}
        return {
            "type": f"builtins.{node[0]}",
            "context": json.dumps(node[1]),
            "children_spec": list(map(describe, node[2])),
        }

    return json.dumps([1, describe(schema)])


def leaves_of(schema: SampleSchema) -> Iterator[str]:
    if isinstance(schema, str):
        yield schema
    else:
        for child in schema[2]:
            yield from leaves_of(child)


def _family(schema: SampleSchema) -> str | None:
    return schema.removeprefix("no_header_").partition(":")[0] if isinstance(schema, str) else None


def unify(left: SampleSchema, right: SampleSchema) -> SampleSchema:
    """The narrowest schema that holds the samples of both. It keeps the order of `left`'s keys."""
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
    for name in (*leaves_of(left), *leaves_of(right)):
        if _family(name) not in _PICKLABLE:
            cause = (
                f"this differs in type or structure from the records before, and a {name} leaf allows no such change"
            )
            raise SchemaError(f"{cause}. Write a .bale file")
    return "pickle"


def _unify_child(key: Any, left: SampleSchema, right: SampleSchema) -> SampleSchema:
    try:
        return unify(left, right)
    except SchemaError as error:
        raise error._within(key) from None
