"""The `bale` command. Results go to stdout and remarks to stderr."""

import functools
import sys
import warnings
from collections.abc import Callable
from typing import Annotated, Any

import typer

import bale
from bale.cli import convert, diff, extract, index, info, repair, show, stats, verify
from bale.cli.arguments import with_ray_address
from bale.cli.help import Command, Overview
from bale.cli.reading_options import with_reading_flags
from bale.cli.terminal import DAMAGED, FAILED, emit, explain, remark, stop_printing

app = typer.Typer(
    cls=Overview,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def _print_version(is_asked: bool) -> None:
    if is_asked:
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
    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("default", UserWarning)
                warnings.showwarning = lambda message, *place, **more: remark(f"warning: {explain(message)}")
                status = command(**arguments)
        except (bale.BaleError, OSError, ValueError, TypeError, IndexError, ImportError, MemoryError) as error:
            if isinstance(error, BrokenPipeError) and arguments.get("dest") == "-":  # The reader has seen enough.
                stop_printing(sys.stdout)
                return
            remark(f"error: {explain(error)}")
            status = DAMAGED if isinstance(error, bale.CorruptError) else FAILED
        raise typer.Exit(status)

    return run


for _command in (
    *(convert.convert, info.info, stats.stats, show.show, diff.diff),
    *(extract.extract, verify.verify, repair.repair, index.index),
):
    app.command(cls=Command)(_with_exit_status(with_reading_flags(_command)))


def main() -> None:
    try:
        app(with_ray_address(sys.argv[1:]), prog_name="bale")
    except Exception:
        # Python's own status for a crash is 1, which here would mean damaged data.
        sys.excepthook(*sys.exc_info())
        sys.exit(FAILED)
