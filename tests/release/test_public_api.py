"""public_api.txt lists all that programs may rely on. Lines and arguments with defaults may be added, and no more."""

import ast
import dataclasses
import inspect
import re
from pathlib import Path

import pytest
import typer

import bale
from bale.cli import app
from bale.registry import all_formats

PACKAGE = Path(bale.__file__).parent
LISTED = (Path(__file__).parent / "public_api.txt").read_text().splitlines()
# What Python adds to classes by itself, which differs between its versions.
IMPLICIT = {"__annotate_func__", "__replace__", "__weakref__", "__dict__"}


def signature(function):
    is_native = function is bale.dumps or function is bale.loads
    if not (is_native or inspect.isfunction(function) or inspect.ismethod(function)):
        return ""
    parameters = [item.replace(annotation=item.empty) for item in inspect.signature(function).parameters.values()]
    return re.sub(r" at 0x\w+", "", str(inspect.Signature(parameters)))


def members(value):
    own = {
        name: member
        for cls in getattr(value, "__mro__", ())
        if cls.__module__.startswith("bale")
        for name, member in vars(cls).items()
    }
    names = {name for name in own if name[0] != "_"}
    names |= {name for name, member in own.items() if name.startswith("__") and callable(member)} - IMPLICIT
    if dataclasses.is_dataclass(value):
        names |= {field.name for field in dataclasses.fields(value)}
    return sorted(names - {"__init__"} if value is bale.Dataset else names)  # Only `bale.open` makes a Dataset.


def python_names():
    for module in (bale, bale.dam, bale.docarray, bale.litdata, bale.rpc):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            yield path + signature(value)
            yield from (f"{path}.{member}{signature(getattr(value, member, None))}" for member in members(value))
    # Read from the source, since importing it needs Ray.
    yield "bale.integrations.ray.MEDIA_TYPE"
    for node in ast.parse((PACKAGE / "integrations" / "ray.py").read_text()).body:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name[0] != "_":
            for argument in ast.walk(node.args):
                argument.annotation = None
            yield f"bale.integrations.ray.{node.name}({ast.unparse(node.args)})"


def format_options():
    for format in all_formats():
        yield f"format {format.name}"
        yield from (f"format {format.name}: read with {name}=" for name in format.read_options)
        yield from (f"format {format.name}: write with {name}=" for name in getattr(format, "write_options", ()))


def flags():
    group = typer.main.get_command(app)
    for name, command in {"": group, **group.commands}.items():
        for parameter in command.params:
            yield from (" ".join(f"bale {name} {flag}".split()) for flag in parameter.opts)


def test_the_public_api_is_the_listed_one():
    assert [*python_names(), *format_options(), *flags()] == [line for line in LISTED if "**options:" not in line]
    assert not set(bale.__all__) & {path.stem for path in PACKAGE.iterdir()}


VALUES = {
    "allow_pickle": True,
    "append": False,
    "arrays": "numpy",
    "cache_dir": "cache",
    "cache_size": "1GB",
    "compression": "zstd",
    "fields": ["a"],
    "format": "bale",
    "max_record_size": 1000,
    "metadata": {"a": 1},
    "on_damage": "skip",
    "overwrite": True,
    "raw": False,
    "schema": {"a": int},
    "shard_size": 1,
    "split": None,
    "storage_options": {},
}
CALLS = {
    "build": lambda **options: bale.build("b.bale", dict, [{"a": 1}], **options),
    "convert": lambda **options: bale.convert("a.bale", "b.bale", **options),
    "repair": lambda **options: bale.repair("a.bale", "b.bale", **options).records,
    "verify": lambda **options: bale.verify("a.bale", **options).records,
    "write": lambda **options: bale.write("b.bale", [{"a": 1}], **options),
}
PASSED_ON = [found.groups() for line in LISTED if (found := re.fullmatch(r"bale\.(\w+) \*\*options: (\w+)", line))]


@pytest.mark.parametrize(("function", "option"), PASSED_ON)
def test_an_option_that_is_passed_on_is_taken(function, option):
    bale.write("a.bale", [{"a": 1}])
    assert CALLS[function](**{option: VALUES[option]}) == 1
