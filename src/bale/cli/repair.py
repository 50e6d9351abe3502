"""`bale repair`."""

from typing import Annotated

import typer

from bale.cli import arguments as common
from bale.cli.flags import Options
from bale.cli.reports import print_report
from bale.cli.terminal import progress_bar, report_damage
from bale.io.urls import redact
from bale.ops.repair import repair_with_progress


def repair(
    reading: Options,
    source: common.SourceArgument,
    dest: Annotated[
        str | None, typer.Argument(help="The new dataset. Omit it to finish an interrupted write of SOURCE.")
    ] = None,
    overwrite: common.Overwrite = False,
    format: common.FormatName = None,
    as_json: common.AsJson = False,
) -> int:
    """Save every intact record into a new dataset."""
    options = {"format": format, **reading, "overwrite": overwrite}
    with progress_bar() as progress:
        report = repair_with_progress(common.source_of(source), common.dest_of(dest, as_json), options, progress)
    if dest == "-":
        return report_damage(report.damage)
    return print_report(report, f"saved to {redact(dest or source)}", as_json)
