"""public_api.txt pins the names, arguments and flags that the manual shows, which programs may rely on."""

import ast
import dataclasses
import inspect
import re
from pathlib import Path

import pytest
import typer

import bale
from bale.cli import app
from bale.formats.registry import all_formats
from bale.integrations import huggingface

PACKAGE = Path(bale.__file__).parent
LISTED = (Path(__file__).parent / "public_api.txt").read_text().splitlines()
ROOT = Path(__file__).parents[2]
MANUAL = "\n".join(page.read_text() for page in [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")])
# The words in the manual's code blocks and inline code.
SHOWN = set(re.findall(r"[\w-]+", " ".join(re.findall(r"```.*?```|`[^`\n]+`|^    [^\n]+", MANUAL, re.DOTALL | re.M))))
PROTOCOLS = {"__init__", "__len__", "__iter__", "__getitem__", "__enter__", "__exit__"}
# The manual defines these modules as the interfaces of the original libraries, without listing every name.
BORROWED = ("bale.dam", "bale.docarray", "bale.litdata", "bale.rpc")


def signature(function):
    is_native = function is bale.dumps or function is bale.loads
    if not (is_native or inspect.isfunction(function) or inspect.ismethod(function)):
        return ""
    parameters = [
        item.replace(annotation=item.empty)
        for item in inspect.signature(function).parameters.values()
        if item.kind is not item.KEYWORD_ONLY or item.name in SHOWN
    ]
    return re.sub(r" at 0x\w+", "", str(inspect.Signature(parameters)))


def members(value, is_borrowed):
    if not isinstance(value, type) or issubclass(value, Exception):
        return []
    classes = [cls for cls in value.__mro__ if cls.__module__.startswith("bale")]
    names = {name for cls in classes for name in vars(cls)}
    if dataclasses.is_dataclass(value):
        names |= {field.name for field in dataclasses.fields(value)}
    if value in (bale.Dataset, bale.Mix, bale.Damage, bale.Diff, bale.Report):  # Only bale makes these.
        names.discard("__init__")
    if value is bale.Mix:
        names -= vars(bale.Dataset).keys()
    return sorted(name for name in names if name in SHOWN | PROTOCOLS or (is_borrowed and name[0] != "_"))


def python_names():
    for module in (bale, bale.dam, bale.docarray, bale.litdata, bale.rpc, huggingface):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            yield path + signature(value)
            yield from (
                f"{path}.{member}{signature(getattr(value, member, None))}"
                for member in members(value, module.__name__ in BORROWED)
            )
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
        yield from (f"format {format.name}: read with {name}=" for name in format.read_options if name in SHOWN)
        yield from (
            f"format {format.name}: write with {name}="
            for name in getattr(format, "write_options", ())
            if name in SHOWN
        )


def flags():
    group = typer.main.get_command(app)
    for name, command in {"": group, **group.commands}.items():
        for parameter in command.params:
            yield from (
                " ".join(f"bale {name} {flag}".split())
                for flag in parameter.opts
                if flag[0] == "-" and (flag in SHOWN or flag[2:].replace("-", "_") in SHOWN)
            )


def test_the_public_api_is_the_listed_one():
    listed = [line for line in LISTED if "**options:" not in line]
    assert sorted([*python_names(), *format_options(), *flags()]) == sorted(listed)
    assert not set(bale.__all__) & {path.stem for path in PACKAGE.iterdir()}


def test_every_public_name_is_in_the_manual_and_pickles_under_its_public_path():
    assert set(bale.__all__) <= SHOWN
    for module in (bale, bale.dam, bale.litdata, bale.rpc):
        classes = [value for name in module.__all__ if isinstance(value := getattr(module, name), type)]
        assert {cls.__module__ for cls in classes} == {module.__name__}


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
