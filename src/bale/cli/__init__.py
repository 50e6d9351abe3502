"""The `bale` command.

Each subcommand is a function in its own module, which calls a job in `bale.ops`, prints the outcome and returns an exit
status. Typer builds the parser from the function's signature, and `flags` adds a flag for each declared option. Results
go to stdout. Remarks, errors and progress go to stderr.
"""

import functools
import sys
import warnings
from collections.abc import Callable
from typing import Annotated, Any

import typer

import bale
from bale.cli import convert, diff, extract, index, info, manifest, repair, show, stats, verify
from bale.cli.advice import describe, register_flags
from bale.cli.arguments import with_ray_address
from bale.cli.flags import with_option_flags
from bale.cli.help import Command, Overview
from bale.cli.terminal import DAMAGED, FAILED, emit, remark, stop_printing

app = typer.Typer(
    cls=Overview,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        emit(f"bale {bale.__version__}")
        raise typer.Exit


@app.callback()
def _overview(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Convert, inspect, check and repair machine-learning datasets.

    Exit status: 0 clean, 1 damage or differences found, 2 failure.
    """


def _with_exit_status(command: Callable[..., int]) -> Callable[..., None]:
    """Make `command` print its warnings and expected errors as remarks, and exit with its status."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("default", UserWarning)
                warnings.showwarning = lambda message, *_, **__: remark(f"warning: {describe(message)}")
                status = command(**arguments)
        except (bale.BaleError, OSError, ValueError, TypeError, IndexError, ImportError, MemoryError) as error:
            if (
                isinstance(error, BrokenPipeError) and arguments.get("dest") == "-"
            ):  # The reader, such as head, stopped early.
                stop_printing(sys.stdout)
                return
            remark(f"error: {describe(error)}")
            status = DAMAGED if isinstance(error, bale.CorruptError) else FAILED
        raise typer.Exit(status)

    return run


def _add_commands(*commands: Callable[..., int]) -> None:
    for command in map(with_option_flags, commands):
        register_flags(command)
        app.command(cls=Command)(_with_exit_status(command))


_add_commands(convert.convert, info.info, stats.stats, show.show, diff.diff)
_add_commands(extract.extract, verify.verify, repair.repair, manifest.manifest, index.index)


def main() -> None:
    try:
        app(with_ray_address(sys.argv[1:]), prog_name="bale")
    except Exception:
        # Python's own status for a crash is 1, which here would mean damaged data.
        sys.excepthook(*sys.exc_info())
        sys.exit(FAILED)
