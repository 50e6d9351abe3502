"""The layers and the manual's examples."""

import ast
import graphlib
import importlib
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from support import run_python

ROOT = Path(__file__).parent.parent
PACKAGE = ROOT / "src" / "bale"
LAYERS = [
    "errors aliases limits _core sizes damage",
    "runtime",
    "io",
    "values columns schema message display",
    "formats",
    "catalog",
    "views",
    "engine",
    "dataset writer",
    "ops loader",
    "rpc dam litdata docarray",
    "integrations __init__",
    "cli __main__",
]
HEIGHTS = {name: height for height, names in enumerate(LAYERS) for name in names.split()}
# What all families of formats may import.
SHARED_BY_FORMATS = ("base", "registry")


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
            if imported[0] == own[0] == "formats":
                assert imported[1] in (own[1], *SHARED_BY_FORMATS), (own, imported)


def test_imports_make_no_circle():
    def module_at(parts):
        names = (parts[:size] for size in range(len(parts), 0, -1))
        return next((name for name in names if name in modules), None)

    modules = {
        tuple(part for part in path.relative_to(PACKAGE).with_suffix("").parts if part != "__init__"): path
        for path in PACKAGE.rglob("*.py")
    }
    graph = {name: {module_at(tuple(parts)) for parts in imports_of(path)} for name, path in modules.items()}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) >= len(modules)


def test_only_its_own_module_uses_a_datasets_private_names():
    private = r"\b(dataset|ds|view)\._[a-z]"
    assert [path.name for path in PACKAGE.rglob("*.py") if re.search(private, path.read_text())] == ["dataset.py"]


def core_folders_with(pattern):
    core = ROOT / "src" / "core"
    return {path.relative_to(core).parts[0] for path in core.rglob("*.*") if re.search(pattern, path.read_text())}


def test_only_the_cores_bindings_know_of_python():
    assert core_folders_with(r"(?i)#include .*(python|nanobind|numpy)") == {"python"}


def test_only_the_cores_io_folder_reads_files():
    assert core_folders_with(r"\b(pread\w*|fstat|posix_fadvise|fopen)\(|<(fcntl.h|sys/stat.h|fstream)>") == {"io"}
    assert core_folders_with(r'#include (<unistd.h>|"io/)') == {"io", "python"}


def test_importing_bale_loads_no_library_but_numpy():
    code = "import sys, numpy; before = set(sys.modules); import bale; print(*set(sys.modules) - before)"
    loaded = {name.partition(".")[0] for name in run_python(code).stdout.split()}
    # Python 3.15 does not list this module of its own.
    assert loaded - importlib.import_module("sys").stdlib_module_names <= {"bale", "numpy", "_missing_stdlib_info"}


README = ROOT / "README.md"
PAGES = [README, ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
# Their examples need data or other frameworks, and have their own tests.
TESTED_ELSEWHERE = ("recipes.md", "language-models.md")


def code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def run_shell_block(block):
    """Run the commands and return their output. Commands that build or install bale are left out."""
    commands = re.sub(r"(?m)^(make|pip) .*", "", block)
    script = f'bale() {{ {shlex.quote(sys.executable)} -m bale "$@"; }}\n{commands}'
    result = subprocess.run(["sh", "-ec", script], stdin=subprocess.DEVNULL, capture_output=True, timeout=300)
    assert result.returncode == 0, f"{block}\n{result.stderr.decode()}"
    return result.stdout.decode()


@pytest.mark.parametrize("page", [page for page in PAGES if page.name not in TESTED_ELSEWHERE], ids=lambda p: p.name)
def test_the_manuals_examples_run(page):
    exec("\n".join(code_blocks(page, "python")), {"__name__": "__main__"})
    output = "".join(map(run_shell_block, code_blocks(page, "sh")))
    if page == README:
        [shown_statistics] = code_blocks(page, "text")
        assert output.endswith(shown_statistics)


def test_pages_that_are_tested_elsewhere_have_no_shell_examples_to_miss():
    assert [code_blocks(ROOT / "docs" / name, "sh") for name in TESTED_ELSEWHERE] == [[], []]


def test_the_manuals_links_lead_somewhere():
    for page in PAGES:
        for link in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text()):
            assert (page.parent / link).exists(), (page.name, link)


def test_randomly_changed_input_raises_nothing_but_bales_errors():
    fuzzer = runpy.run_path(str(ROOT / "fuzz" / "readers.py"))
    assert list(fuzzer["failures"](range(3000))) == []
