"""The layers, the public names, and the manual's examples."""

import ast
import importlib
import inspect
import re
import runpy
from pathlib import Path

import pytest
from support import run_python

import bale

ROOT = Path(__file__).parent.parent
PACKAGE = ROOT / "src" / "bale"
LAYERS = [
    "errors aliases _core extras sizes threads thread_pool",
    "damage progress storage compression",
    "values schema batch",
    "message unpickle",
    "formats",
    "dataset writer registry",
    "jobs loader",
    "rpc dam litdata docarray",
    "integrations __init__",
    "cli __main__",
]
HEIGHTS = {name: height for height, names in enumerate(LAYERS) for name in names.split()}
FORMATS = {"tfrecord", "balefile", "dam", "litdata", "docarray", "parquet", "jsonl", "csv", "images"}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom | ast.Import):
            names = [
                f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
                for alias in node.names
            ]
            yield from (name.split(".")[1:] or ["__init__"] for name in names if name.split(".")[0] == "bale")


def test_imports_point_down_and_no_format_imports_another():
    for path in PACKAGE.rglob("*.py"):
        own = path.relative_to(PACKAGE).with_suffix("").parts
        for imported in imports_of(path):
            assert HEIGHTS[imported[0]] <= HEIGHTS[own[0]], (own, imported)
            assert (
                imported[0] != "formats" or imported[1] not in FORMATS or own[0] != "formats" or own[1] == imported[1]
            ), (own, imported)


def test_the_cores_parsers_know_nothing_of_python():
    for path in (ROOT / "src" / "core").rglob("*.*"):
        assert path.parent.name == "python" or not re.search(
            r"#include .*(python|nanobind|numpy|unistd)", path.read_text(), re.I
        ), path


def test_importing_bale_loads_no_library_but_numpy():
    code = "import sys, numpy; before = set(sys.modules); import bale; print(*set(sys.modules) - before)"
    loaded = {name.partition(".")[0] for name in run_python(code).stdout.split()}
    assert loaded - importlib.import_module("sys").stdlib_module_names <= {"bale", "numpy"}


def public_api():
    def signature(function):
        parameters = inspect.signature(function).parameters.values()
        return re.sub(
            r" at 0x\w+",
            "",
            str(inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters])),
        )

    for module in (bale, bale.dam, bale.docarray, bale.litdata, bale.rpc):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            yield path + (signature(value) if inspect.isfunction(value) else "")
            own_classes = [cls for cls in getattr(value, "__mro__", ()) if cls.__module__.startswith("bale")]
            for member in sorted(
                {member for cls in own_classes for member in vars(cls) if member[0] != "_" or member == "__init__"}
            ):
                attribute = getattr(value, member)
                yield f"{path}.{member}" + (
                    signature(attribute) if inspect.isfunction(attribute) or inspect.ismethod(attribute) else ""
                )
    # Read from the source, since importing it needs Ray.
    yield "bale.integrations.ray.MEDIA_TYPE"
    for node in ast.parse((PACKAGE / "integrations" / "ray.py").read_text()).body:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name[0] != "_":
            for argument in ast.walk(node.args):
                argument.annotation = None
            yield f"bale.integrations.ray.{node.name}({ast.unparse(node.args)})"


def test_the_public_api_is_the_listed_one():
    """Lines may be added to the list, and arguments with defaults. Nothing else may change."""
    assert list(public_api()) == (ROOT / "tests" / "public_api.txt").read_text().splitlines()
    assert not set(bale.__all__) & {path.stem for path in PACKAGE.iterdir()}


PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manuals_examples_run_and_its_links_lead_somewhere(page):
    text = page.read_text()
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), {"__name__": "__main__"})
    for link in re.findall(r"\]\((?!https?:|#)([^)#]+)", text):
        assert (page.parent / link).exists(), link


def test_randomly_changed_input_raises_nothing_but_bales_errors():
    fuzzer = runpy.run_path(str(ROOT / "fuzz" / "readers.py"))
    assert list(fuzzer["failures"](range(3000))) == []
