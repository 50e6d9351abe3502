"""Stand-ins for the classes in DocArray's pickles."""

import functools
import importlib
from typing import Any

import numpy as np

from bale.errors import UnsafeError
from bale.formats.docarray import v2
from bale.message.unpickle.numpy_types import NUMPY_STAND_INS
from bale.message.unpickle.reader import PickleReader, Rebuild, StandIn, arguments_only, unsafe_global_error
from bale.message.unpickle.standard import standard_table
from bale.message.unpickle.torch_types import sparse_from_compressed
from bale.values.sparse import Sparse

# These lead back to their owners, or only repeat what is elsewhere.
_IGNORED = (
    "_reference_doc",
    "_reference_ns",
    "_ref_doc",
    "_id_to_index",
    "_subindices",
    "__private_attribute_values__",
)
_BLANKABLE = (str, bytes, list, dict, int, float, tuple)

Parts = tuple[Any, ...]


def _set_fields(arguments: Parts, state: Any, *others: Any) -> dict[str, Any]:
    return {
        name: value for name, value in state.items() if value is not None and (type(value) not in _BLANKABLE or value)
    }


def _score_fields(arguments: Parts, state: Any, *others: Any) -> dict[str, Any]:
    return {name: value for name, value in state.items() if value is not None and (name == "value" or value)}


def _wrapper(arguments: Parts, state: Any, *others: Any) -> Any:
    """A class that holds its content as `_data`, or is called with it."""
    return arguments[0] if state is None else state["_data"]


def _document_array(arguments: Parts, state: Any, *others: Any) -> list[Any]:
    documents = _wrapper(arguments, state)
    if isinstance(documents, dict):  # Releases 0.7 to 0.10 keep the order apart.
        ids = state["_offset2ids"]
        if len(ids) > len(documents):
            raise ValueError("the array lists more documents than it holds")
        return [documents[id] for id in ids]
    return [*documents]


def _coo(arguments: Parts, state: Any, *others: Any) -> Sparse:
    if state is None:
        (values, coordinates), shape = arguments
    else:
        values, coordinates, shape = state["data"], state.get("coords") or (state["row"], state["col"]), state["_shape"]
    return Sparse(np.stack(coordinates, 1), values, shape)


def _compressed(is_by_rows: bool, arguments: Parts, state: Any, *others: Any) -> Sparse:
    return sparse_from_compressed(
        state["indptr"], state["indices"], state["data"], state["_shape"], is_by_rows=is_by_rows
    )


def _blocked(arguments: Parts, state: Any, *others: Any) -> Sparse:
    blocks = state["data"]
    if blocks.size == 0:
        return Sparse([], blocks.ravel(), state["_shape"])
    corners = sparse_from_compressed(
        state["indptr"], state["indices"], np.empty(len(blocks)), state["_shape"], is_by_rows=True
    ).indices
    within = np.indices(blocks.shape[1:]).reshape(2, -1).T
    return Sparse((corners[:, None] * blocks.shape[1:] + within).reshape(-1, 2), blocks.ravel(), state["_shape"])


def _nested_stream(makes_tensors: bool, *arguments: Any) -> list[Any]:
    rest, documents = memoryview(arguments[-1])[9:], []
    while rest:
        end = 4 + int.from_bytes(rest[:4])
        if end > len(rest):
            raise ValueError("a DocList is cut off")
        documents.append(v2.read_document(bytes(rest[4:end]), makes_tensors))
        rest = rest[end:]
    if len(documents) != int.from_bytes(arguments[-1][1:9]):
        raise ValueError("a DocList has the wrong count")
    return documents


def _unknown_class(allow_pickle: bool, module: str, name: str) -> StandIn:
    """v2 pickles name the user's own classes, so a model is known by its state."""

    def rebuild(arguments: Parts, state: Any, elements: Any, pairs: Any, is_new: bool) -> Any:
        if (
            isinstance(state, dict)
            and "__dict__" in state
            and state.keys() & {"__fields_set__", "__pydantic_fields_set__"}
        ):
            fields = state["__dict__"] | (state.get("__pydantic_extra__") or {})
            return {key: value for key, value in fields.items() if value is not None}
        if module.startswith("docarray.typing.") and len(arguments) == 1 and isinstance(arguments[0], str | bytes):
            return arguments[0]
        if module.startswith("docarray.array.") and name.startswith("DocList"):
            return elements or []
        if not allow_pickle:
            raise unsafe_global_error(f"{module}.{name}")
        return _really_built(module, name, arguments, state, elements, pairs, is_new)

    return StandIn(f"{module}.{name}", rebuild)


def _imported(module: str, name: str) -> Any:
    return functools.reduce(getattr, name.split("."), importlib.import_module(module))


def _really_built(module: str, name: str, arguments: Parts, state: Any, elements: Any, pairs: Any, is_new: bool) -> Any:
    maker = _imported(module, name)
    arguments = tuple(_imported(*item.name.rsplit(".", 1)) if isinstance(item, StandIn) else item for item in arguments)
    built = maker.__new__(maker, *arguments) if is_new else maker(*arguments)
    if hasattr(built, "__setstate__") and state is not None:
        built.__setstate__(state)
    else:
        for attributes in state if isinstance(state, tuple) else [state]:
            for key, value in (attributes or {}).items():
                object.__setattr__(built, key, value)
    if elements:
        built.extend(elements)
    for key, value in (pairs or {}).items():
        built[key] = value
    return built


def _as_data_or_really_built(name: str, rebuild: Rebuild, *parts: Any) -> Any:
    """For arrays of objects or records, which the stand-ins refuse."""
    try:
        return rebuild(*parts)
    except (UnsafeError, ValueError):
        module, _, attribute = name.rpartition(".")
        return _really_built(module, attribute, *parts)


@functools.cache
def pickle_reader(makes_tensors: bool, allow_pickle: bool) -> PickleReader:
    matrices: dict[str, Rebuild] = {
        "coo": _coo,
        "csr": functools.partial(_compressed, True),
        "csc": functools.partial(_compressed, False),
        "bsr": _blocked,
    }
    arrays = ("DocumentArray", "array.memory.DocumentArrayInMemory", "array.chunk.ChunkArray", "array.match.MatchArray")
    table: dict[str, Rebuild | None] = {
        **standard_table(makes_tensors),
        **{f"docarray.{name}": _document_array for name in arrays},
        **{f"docarray.{name}": _wrapper for name in ("Document", "document.Document", "score.NamedScore")},
        "docarray.document.data.DocumentData": _set_fields,
        "docarray.score.data.NamedScoreData": _score_fields,
        "docarray.array.storage.base.helper.Offset2ID": lambda arguments, state, *others: state["ids"],
        "docarray.array.mixins.io.from_gen._raise_attribute_error": None,
        "docarray.unpickle_doclist": arguments_only(functools.partial(_nested_stream, makes_tensors)),
        "docarray.unpickle_docvec": arguments_only(functools.partial(_nested_stream, makes_tensors)),
        "torch._tensor._rebuild_from_type_v2": arguments_only(
            lambda make, _, parts, state: make.rebuild(parts, None, None, None, False)
        ),
        "scipy.sparse.coo_matrix": _coo,
        **{
            f"scipy.sparse.{prefix}{layout}.{layout}_{kind}": rebuild
            for layout, rebuild in matrices.items()
            for prefix in ("", "_")
            for kind in ("matrix", "array")
        },
    }
    for name, rebuild in NUMPY_STAND_INS.items() if allow_pickle else ():
        if rebuild and name.startswith("numpy."):
            table[name] = functools.partial(_as_data_or_really_built, name, rebuild)
    return PickleReader(table, functools.partial(_unknown_class, allow_pickle), _IGNORED)
