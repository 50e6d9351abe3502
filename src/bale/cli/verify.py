"""`bale verify`."""

from bale.cli import arguments as common
from bale.cli.reports import print_report
from bale.cli.terminal import progress_bar
from bale.jobs.verifying import check


def verify(
    sources: common.Sources,
    split: common.Split = None,
    format: common.FormatName = None,
    max_record_size: common.MaxRecordSize = "2GiB",
    ray: common.Ray = None,
    as_json: common.AsJson = False,
) -> int:
    """Read a whole dataset and report any damage."""
    options = {"format": format, "split": split, "max_record_size": common.size_of(max_record_size)}
    with progress_bar() as progress:
        report = check(common.source_of(sources), options, progress, common.runner_of(ray))
    return print_report(report, "intact", as_json)
