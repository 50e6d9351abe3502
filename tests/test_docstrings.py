"""Every public function, class and method has a docstring that lists its arguments, and an example that works."""

import ast
import dataclasses
import doctest
import inspect
import re
import wave
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from media_samples import picture_file, video_file

import bale
from bale.integrations import huggingface

PACKAGE = Path(bale.__file__).parent
DOCS = Path(__file__).parent.parent / "docs"
NATIVE = ("dump_buffers", "dumps", "loads")
# These examples need Ray, docarray, transformers or a GPU.
ONLY_COMPILED = re.compile(r"\.ray\.|_protobuf$|supports_packing|to_datasets|pin_memory")


class Documented(NamedTuple):
    path: str
    docstring: str | None
    arguments: list[str]


def parameters_of(function):
    return [name for name in inspect.signature(function).parameters if name != "self"]


def read_from_source(file, module, is_wanted):
    for node in ast.parse((PACKAGE / file).read_text()).body:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and is_wanted(node.name):
            arguments = [item.arg for item in ast.walk(node.args) if isinstance(item, ast.arg)]
            yield Documented(f"{module}.{node.name}", ast.get_docstring(node), arguments)


def constructor_arguments(cls):
    if dataclasses.is_dataclass(cls):
        return [field.name for field in dataclasses.fields(cls)]
    is_made_by_bale = issubclass(cls, bale.Dataset)
    shares_base_arguments = issubclass(cls, bale.BaleError) and cls is not bale.BaleError
    if is_made_by_bale or shares_base_arguments or not inspect.isfunction(cls.__init__):
        return []
    return parameters_of(cls.__init__)


def public_objects():
    for module in (bale, bale.dam, bale.docarray, bale.litdata, bale.rpc, huggingface):
        yield from ((f"{module.__name__}.{name}", getattr(module, name)) for name in module.__all__)


def public_members(is_wanted):
    for path, cls in public_objects():
        if isinstance(cls, type):
            yield from ((f"{path}.{name}", item) for name, item in inspect.getmembers(cls, is_wanted) if name[0] != "_")


def public_callables():
    for path, value in public_objects():
        if isinstance(value, type):
            yield Documented(path, value.__doc__ and inspect.cleandoc(value.__doc__), constructor_arguments(value))
        elif inspect.isfunction(value):
            yield Documented(path, inspect.getdoc(value), parameters_of(value))
    for path, method in public_members(lambda item: inspect.isfunction(item) or inspect.ismethod(item)):
        yield Documented(path, inspect.getdoc(method), parameters_of(method))
    yield from read_from_source("_core.pyi", "bale", NATIVE.__contains__)
    yield from read_from_source("integrations/ray.py", "bale.integrations.ray", lambda name: name[0] != "_")


CALLABLES = list(public_callables())
# A method that several classes inherit is run once.
WITH_DISTINCT_DOCSTRINGS = list({item.docstring: item for item in reversed(CALLABLES)}.values())


def listed_arguments(docstring):
    section = re.search(r"^(?:Args|Attributes):\n((?:    .*\n)+)", docstring, re.MULTILINE)
    return re.findall(r"^    \**(\w+):", section[1], re.MULTILINE) if section else []


def test_every_docstring_lists_its_arguments_and_has_an_example():
    for path, docstring, arguments in CALLABLES:
        assert "Examples:\n    >>> " in (docstring or ""), path
        assert sorted(listed_arguments(docstring)) == sorted(arguments), path


def test_every_property_has_a_docstring():
    properties = dict(public_members(lambda item: isinstance(item, property)))
    assert "bale.Dataset.schema" in properties
    assert [path for path, item in properties.items() if not item.__doc__] == []


def test_the_api_reference_includes_every_public_name():
    pages = "\n".join(page.read_text() for page in DOCS.glob("api-*.md"))
    included = set(re.findall(r"^::: (\S+)", pages.replace("bale._core.", "bale."), re.MULTILINE))
    assert [path for path, _ in public_objects() if not {path, path.rpartition(".")[0]} & included] == []


def write_speech(path):
    with wave.open(path, "wb") as file:
        file.setparams((2, 2, 48_000, 0, "NONE", ""))
        file.writeframes(bytes(2 * 48_000 * 4))


def write_reviews(path):
    bale.write(path, ({"text": f"review {i}", "label": i % 2} for i in range(100)))


def write_truncated(path):
    write_reviews(path)
    Path(path).write_bytes(Path(path).read_bytes()[:-1])


# The files that examples may read without making them. docs/api.md describes them.
SAMPLE_FILES = {
    "train.bale": write_reviews,
    "truncated.tfrecord": write_truncated,
    "photo.jpg": lambda path: Path(path).write_bytes(picture_file("JPEG", pixels=np.zeros((480, 640, 3), np.uint8))),
    "scan.tiff": lambda path: Path(path).write_bytes(picture_file("TIFF")),
    "speech.wav": write_speech,
    "clip.mp4": lambda path: Path(path).write_bytes(video_file(has_sound=True)),
}


@pytest.mark.parametrize("item", WITH_DISTINCT_DOCSTRINGS, ids=lambda item: item.path)
def test_the_example_gives_the_output_that_it_shows(item):
    test = doctest.DocTestParser().get_doctest(item.docstring, {"bale": bale, "np": np}, item.path, None, 0)
    assert [compile(example.source, item.path, "single") for example in test.examples]
    if ONLY_COMPILED.search(item.path):
        return
    for path, write in SAMPLE_FILES.items():
        if f'"{path}"' in item.docstring:
            write(path)
    report = []
    doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS).run(test, out=report.append)
    assert not report, "".join(report)
