"""`bale verify`."""

from bale.cli import arguments as common
from bale.cli.flags import Options
from bale.cli.reports import print_report
from bale.cli.terminal import progress_bar
from bale.ops.verify import check


def verify(
    reading: Options,
    sources: common.Sources,
    format: common.FormatName = None,
    ray: common.Ray = None,
    as_json: common.AsJson = False,
) -> int:
    """Read a whole dataset and report any damage."""
    options = {"format": format, **reading}
    with progress_bar() as progress:
        report = check(common.source_of(sources), options, progress, common.runner_of(ray))
    return print_report(report, "intact", as_json)
