"""Stand-ins for the classes in DocArray's pickles, so that they load as plain data without running code.

A stand-in is a function that receives what the pickle would give the real class (its arguments, state, list elements
and dict items) and returns dicts, lists, arrays or `Sparse` values.
"""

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

# These attributes refer back to the object's owner, or duplicate data that is stored elsewhere.
_IGNORED_ATTRIBUTES = (
    "_reference_doc",
    "_reference_ns",
    "_ref_doc",
    "_id_to_index",
    "_subindices",
    "__private_attribute_values__",
)
# A v1 field with an empty or zero value of one of these types counts as unset.
_UNSET_WHEN_EMPTY = (str, bytes, list, dict, int, float, tuple)

Arguments = tuple[Any, ...]


def _document_fields(arguments: Arguments, state: Any, *others: Any) -> dict[str, Any]:
    """Return the fields of a v1 document that are set."""
    return {
        name: value
        for name, value in state.items()
        if value is not None and (type(value) not in _UNSET_WHEN_EMPTY or value)
    }


def _score_fields(arguments: Arguments, state: Any, *others: Any) -> dict[str, Any]:
    return {name: value for name, value in state.items() if value is not None and (name == "value" or value)}


def _unwrap(arguments: Arguments, state: Any, *others: Any) -> Any:
    """Return the content of a wrapper class, which is either its `_data` attribute or its first argument."""
    return arguments[0] if state is None else state["_data"]


def _document_array(arguments: Arguments, state: Any, *others: Any) -> list[Any]:
    documents = _unwrap(arguments, state)
    if isinstance(documents, dict):  # Releases 0.7 to 0.10 store the order separately.
        ids = state["_offset2ids"]
        if len(ids) > len(documents):
            raise ValueError("the array lists more documents than it holds")
        return [documents[id] for id in ids]
    return [*documents]


def _from_coo(arguments: Arguments, state: Any, *others: Any) -> Sparse:
    """Rebuild a SciPy matrix in coordinate format, from a constructor call or from its state."""
    if state is None:
        (values, coordinates), shape = arguments
    else:
        values, coordinates, shape = state["data"], state.get("coords") or (state["row"], state["col"]), state["_shape"]
    return Sparse(np.stack(coordinates, 1), values, shape)


def _from_compressed(is_by_rows: bool, arguments: Arguments, state: Any, *others: Any) -> Sparse:
    """Rebuild a SciPy CSR or CSC matrix."""
    return sparse_from_compressed(
        state["indptr"], state["indices"], state["data"], state["_shape"], is_by_rows=is_by_rows
    )


def _from_bsr(arguments: Arguments, state: Any, *others: Any) -> Sparse:
    """Rebuild a SciPy block sparse row matrix."""
    blocks = state["data"]
    if blocks.size == 0:
        return Sparse([], blocks.ravel(), state["_shape"])
    corners = sparse_from_compressed(
        state["indptr"], state["indices"], np.empty(len(blocks)), state["_shape"], is_by_rows=True
    ).indices
    within = np.indices(blocks.shape[1:]).reshape(2, -1).T
    return Sparse((corners[:, None] * blocks.shape[1:] + within).reshape(-1, 2), blocks.ravel(), state["_shape"])


def _read_nested_stream(makes_tensors: bool, *arguments: Any) -> list[Any]:
    """Read a v2 DocList or DocVec, which pickles itself as a protobuf stream (see `shards`)."""
    rest, documents = memoryview(arguments[-1])[9:], []
    while rest:
        end = 4 + int.from_bytes(rest[:4])
        if end > len(rest):
            raise ValueError("a DocList is cut off")
        documents.append(v2.read_document(bytes(rest[4:end]), makes_tensors))
        rest = rest[end:]
    if len(documents) != int.from_bytes(arguments[-1][1:9]):
        raise ValueError("a DocList has a different number of documents than its header says")
    return documents


def _unknown_class(allow_pickle: bool, module: str, name: str) -> StandIn:
    """Return a stand-in for a class that is not in the table.

    v2 pickles name the user's own document classes, so a pydantic model is recognized by its state instead of its name.
    """

    def rebuild(arguments: Arguments, state: Any, elements: Any, pairs: Any, is_new: bool) -> Any:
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
        return _construct(module, name, arguments, state, elements, pairs, is_new)

    return StandIn(f"{module}.{name}", rebuild)


def _import_global(module: str, name: str) -> Any:
    return functools.reduce(getattr, name.split("."), importlib.import_module(module))


def _construct(
    module: str, name: str, arguments: Arguments, state: Any, elements: Any, pairs: Any, is_new: bool
) -> Any:
    """Import the real class and build the object as `pickle` would. This runs code, so it needs `allow_pickle`."""
    constructor = _import_global(module, name)
    arguments = tuple(
        _import_global(*item.name.rsplit(".", 1)) if isinstance(item, StandIn) else item for item in arguments
    )
    instance = constructor.__new__(constructor, *arguments) if is_new else constructor(*arguments)
    if hasattr(instance, "__setstate__") and state is not None:
        instance.__setstate__(state)
    else:
        for attributes in state if isinstance(state, tuple) else [state]:
            for key, value in (attributes or {}).items():
                object.__setattr__(instance, key, value)
    if elements:
        instance.extend(elements)
    for key, value in (pairs or {}).items():
        instance[key] = value
    return instance


def _rebuild_or_construct(name: str, rebuild: Rebuild, *parts: Any) -> Any:
    """Use the stand-in if possible, and otherwise NumPy itself, as object arrays and structured arrays require."""
    try:
        return rebuild(*parts)
    except (UnsafeError, ValueError):
        module, _, attribute = name.rpartition(".")
        return _construct(module, attribute, *parts)


@functools.cache
def pickle_reader(makes_tensors: bool, allow_pickle: bool) -> PickleReader:
    """Return the reader for DocArray's pickles, of both versions."""
    matrices: dict[str, Rebuild] = {
        "coo": _from_coo,
        "csr": functools.partial(_from_compressed, True),
        "csc": functools.partial(_from_compressed, False),
        "bsr": _from_bsr,
    }
    arrays = ("DocumentArray", "array.memory.DocumentArrayInMemory", "array.chunk.ChunkArray", "array.match.MatchArray")
    table: dict[str, Rebuild | None] = {
        **standard_table(makes_tensors),
        **{f"docarray.{name}": _document_array for name in arrays},
        **{f"docarray.{name}": _unwrap for name in ("Document", "document.Document", "score.NamedScore")},
        "docarray.document.data.DocumentData": _document_fields,
        "docarray.score.data.NamedScoreData": _score_fields,
        "docarray.array.storage.base.helper.Offset2ID": lambda arguments, state, *others: state["ids"],
        "docarray.array.mixins.io.from_gen._raise_attribute_error": None,
        "docarray.unpickle_doclist": arguments_only(functools.partial(_read_nested_stream, makes_tensors)),
        "docarray.unpickle_docvec": arguments_only(functools.partial(_read_nested_stream, makes_tensors)),
        "torch._tensor._rebuild_from_type_v2": arguments_only(
            lambda make, _, parts, state: make.rebuild(parts, None, None, None, False)
        ),
        "scipy.sparse.coo_matrix": _from_coo,
        **{
            f"scipy.sparse.{prefix}{layout}.{layout}_{kind}": rebuild
            for layout, rebuild in matrices.items()
            for prefix in ("", "_")
            for kind in ("matrix", "array")
        },
    }
    for name, rebuild in NUMPY_STAND_INS.items() if allow_pickle else ():
        if rebuild and name.startswith("numpy."):
            table[name] = functools.partial(_rebuild_or_construct, name, rebuild)
    return PickleReader(table, functools.partial(_unknown_class, allow_pickle), _IGNORED_ATTRIBUTES)
