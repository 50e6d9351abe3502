"""Whatever a message advises exists."""

import ast
import inspect
import re
from pathlib import Path

import pytest
import typer.main
from support import pipe_of, run_bale

import bale
from bale.cli import app
from bale.cli.advice import describe
from bale.formats.registry import all_formats
from bale.integrations import huggingface

SOURCE = Path(__file__).parents[2] / "src"
MARKUP = ("page.py", "charts.py", "html_preview.py")
# Options of Mosaic and the Trainer, the name of a split, and two keys of storage_options.
NOT_OPTIONS = {"remove_unused_columns", "allow_unsafe_types", "train", "anon", "endpoint_url"}
COMMANDS = typer.main.get_command(app).commands
FLAGS = {name: {flag for option in command.params for flag in option.opts} for name, command in COMMANDS.items()}


def messages(*folders):
    """Every piece of text with several words in the source, but for docstrings and reprs."""
    assert all(any(SOURCE.glob(folder)) for folder in folders)
    for path in (path for folder in folders for path in SOURCE.glob(folder)):
        if path.suffix != ".py":
            texts = re.findall(r'"([^"\n]*)"', re.sub(r"(?m)^ *//.*", "", path.read_text()))
        else:
            nodes = list(ast.walk(ast.parse(path.read_text())))
            left_out = {node.value for node in nodes if isinstance(node, ast.Expr)}
            left_out.update(*(ast.walk(node) for node in nodes if getattr(node, "name", "") == "__repr__"))
            texts = [node.value for node in nodes if isinstance(node, ast.Constant) and node not in left_out]
        yield from (text for text in texts if isinstance(text, str) and " " in text and path.name not in MARKUP)


def options_in(text):
    return re.findall(r"(?:^|(?<= ))([a-z_]{3,})=", text)


def test_options_flags_and_commands_exist():
    public = [getattr(module, name) for module in (bale, bale.docarray, bale.rpc) for name in module.__all__]
    public += [huggingface.causal_lm, huggingface.to_datasets]
    methods = [method for item in public if inspect.isclass(item) for method in vars(item).values()]
    functions = [*filter(inspect.isroutine, public), *filter(inspect.isfunction, methods)]
    options = {name for function in functions for name in inspect.signature(function).parameters}
    options.update(*((*format.read_options, *getattr(format, "write_options", ())) for format in all_formats()))
    texts = list(messages("bale/**/*.py", "core/**/*.cpp"))
    assert {"raw", "path_column"} <= {name for text in texts for name in options_in(text)} <= options | NOT_OPTIONS
    # The one flag that is not bale's is tar's.
    assert {flag for text in texts for flag in re.findall(r"--[a-z][a-z-]+", describe(text))} <= {"--sparse"}.union(
        *FLAGS.values()
    )
    assert {name for text in texts for name in re.findall(r"`bale (\w+)", text)} <= FLAGS.keys()


@pytest.mark.parametrize("command", ["convert", "diff", "extract", "info", "stats", "show", "verify", "repair"])
def test_every_command_that_reads_has_the_flags_that_reading_advises(command):
    reading = messages(
        "bale/catalog/folders.py",
        "bale/catalog/media_manifests.py",
        "bale/message/unpickle/*.py",
        "bale/formats/media_folder/*.py",
        "bale/formats/text/**/*.py",
        "bale/formats/example/tfds/*.py",
    )
    advised = {flag for text in reading for flag in re.findall(r"--[a-z][a-z-]+", describe(text))}
    assert {"--allow-pickle", "--path-column", "--split"} <= advised <= FLAGS[command]


def test_convert_advises_the_flag_for_the_sources_format():
    Path("x").write_bytes(bytes(range(200, 250)))
    assert "pass --source-format to" in run_bale("convert", "x", "y.bale", status=2).stderr
    assert "pass --format to" in run_bale("info", "x", status=2).stderr
    with pytest.raises(bale.FormatError, match="pass source_format= to"):
        bale.convert("x", "y.bale")


def test_quoted_data_that_looks_like_an_option_is_shown_as_it_is():
    error = ValueError("The row 'a raw=True' is odd. Pass header=False, skip_lines=2 or raw=True")
    assert describe(error) == "The row 'a raw=True' is odd. Pass --no-header, --skip-lines=2 or --raw"


PAYLOADS = [b"\x09" + bytes(8), b"\x18\x01"]


@pytest.mark.parametrize("between", ["y.bale", "y.jsonl", "y.litdata", "y.tfrecord.gz"])
def test_raw_payloads_go_there_and_back(between):
    bale.write("x.tfrecord", PAYLOADS, raw=True)
    if "tfrecord" not in between:
        assert "--raw" in run_bale("convert", "x.tfrecord", between, status=2).stderr
    run_bale("convert", "x.tfrecord", between, "--raw")
    assert list(bale.open(between, raw="tfrecord" in between)) == PAYLOADS
    assert bale.convert(between, "z.tfrecord", raw=True) == 2
    assert Path("z.tfrecord").read_bytes() == Path("x.tfrecord").read_bytes()


def test_raw_payloads_come_through_a_pipe_and_take_no_schema():
    bale.write("x.tfrecord", PAYLOADS, raw=True)
    with pipe_of(Path("x.tfrecord").read_bytes()) as pipe:
        bale.convert(pipe, "y.bale", raw=True)
    assert list(bale.open("y.bale")) == PAYLOADS
    with pytest.raises(ValueError, match="takes none of"):
        bale.convert("x.tfrecord", "z.bale", raw=True, schema="infer")
