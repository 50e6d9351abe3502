"""Hashes a function's code, so that a resumed build can tell whether the function was edited.

The digest covers the function's instructions and constants, and follows its closure and its globals into the user's
other functions, classes and modules. Installed libraries are represented only by their names. Lists and dicts often
change while a program runs, so they are covered only if they are globals with an upper-case name.
"""

import functools
import hashlib
import os
import sys
import sysconfig
import types
from collections.abc import Iterator
from typing import Any

_CONSTANT_TYPES = (type(None), bool, int, float, complex, str, bytes, range, os.PathLike)


def code_fingerprint(function: Any) -> str:
    return hashlib.sha256(ascii(list(_describe(function, (), {}))).encode()).hexdigest()


def _is_user_module(module_name: str | None) -> bool:
    """Whether the module is the user's own code, as opposed to an installed or standard library."""
    path = getattr(sys.modules.get(module_name or ""), "__file__", None)
    if path is None:
        return module_name not in sys.stdlib_module_names
    return "-packages" not in path and not path.startswith(sysconfig.get_path("stdlib")) and module_name != "bale"


def _names_in(code: types.CodeType) -> list[str]:
    inner = (name for value in code.co_consts if isinstance(value, types.CodeType) for name in _names_in(value))
    return [*code.co_names, *inner]


def _describe(value: Any, names: tuple[str, ...], seen: dict[int, Any], is_constant: bool = False) -> Iterator[Any]:
    """Yield the plain values that identify `value`.

    `names` are the names that the enclosing code uses, which select the attributes of a module that matter. With
    `is_constant`, the contents of lists, dicts and sets are included.
    """
    if isinstance(value, _CONSTANT_TYPES):
        yield value
        return
    if isinstance(value, frozenset) or (is_constant and isinstance(value, set)):
        yield sorted(map(ascii, value))
        return
    if id(value) in seen:
        return
    if not isinstance(value, tuple | types.ModuleType):
        seen[id(value)] = value
    parts: list[Any] = []
    if isinstance(value, tuple) or (is_constant and isinstance(value, list | dict)):
        parts = list(value.items() if isinstance(value, dict) else value)
    elif isinstance(value, types.CodeType):
        parts = [value.co_code, value.co_names, value.co_consts]
    elif isinstance(value, types.FunctionType) and _is_user_module(value.__module__):
        yield from _describe_function(value, seen)
    elif isinstance(value, types.ModuleType):
        if _is_user_module(value.__name__):
            yield from _describe_module(value, names, seen)
    elif isinstance(value, functools.partial):
        parts = [value.func, value.args, *value.keywords.items()]
    elif isinstance(value, types.MethodType):
        parts = [value.__func__, value.__self__]
    elif isinstance(value, property):
        parts = [value.fget]
    elif isinstance(value, type) and _is_user_module(value.__module__):
        parts = [*value.__bases__, *(item for name, item in vars(value).items() if name != "__firstlineno__")]
    elif isinstance(value, type | types.FunctionType | types.BuiltinFunctionType):
        parts = [value.__qualname__, vars(value).get("__wrapped__") if hasattr(value, "__dict__") else None]
    elif isinstance(value, staticmethod | classmethod):
        parts = [value.__func__]
    else:
        attributes = getattr(value, "__dict__", {})
        state = attributes.items() if _is_user_module(type(value).__module__) else [attributes.get("__wrapped__")]
        parts = [type(value), *state]
    for part in parts:
        yield from _describe(part, names, seen, is_constant)


def _describe_module(module: types.ModuleType, names: tuple[str, ...], seen: dict[int, Any]) -> Iterator[Any]:
    for name in names:
        if name in vars(module):
            other_names = tuple(other for other in names if other != name)
            yield from _describe(vars(module)[name], other_names, seen, name.isupper())


def _describe_function(function: types.FunctionType, seen: dict[int, Any]) -> Iterator[Any]:
    names = tuple(dict.fromkeys(_names_in(function.__code__)))
    defaults = function.__defaults__, *(function.__kwdefaults__ or {}).items()
    yield from _describe((function.__code__, defaults), names, seen)
    for cell in function.__closure__ or ():
        try:
            contents = cell.cell_contents
        except ValueError:  # The variable has not been assigned yet.
            continue
        yield from _describe(contents, names, seen)
    for name in names:
        if name in function.__globals__:
            yield from _describe(function.__globals__[name], names, seen, name.isupper())
