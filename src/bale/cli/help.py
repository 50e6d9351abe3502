"""The layout of `--help`, with its examples and its list of formats."""

from typing import Any

from typer.core import TyperCommand, TyperGroup

from bale.formats.base.format import Writable
from bale.formats.registry import all_formats

_EXAMPLES = {
    "convert": [
        "bale convert train.tfrecord train.parquet --check",
        "bale convert a.jsonl b.csv all.bale --shuffle --shard-size 256MB",
        "bale convert all.jsonl data.parquet --split-into train=0.9,test=0.1",
    ],
    "info": ["bale info train.tfrecord --count label"],
    "stats": ["bale stats train.parquet", "bale stats episodes/ --fields steps/action --json"],
    "show": ["bale show train.tar --html page.html", "bale show train.tfrecord --start 100 -n 3"],
    "diff": ["bale diff train.jsonl train.parquet", "bale diff a.bale b.bale --fields embedding --tolerance 1e-6"],
    "extract": ["bale extract train.tfrecord images"],
    "verify": ['bale verify "train-*.tfrecord"'],
    "repair": ["bale repair cut.tfrecord saved.tfrecord"],
    "index": ["bale index train.tfrecord"],
}


def _write_examples(formatter: Any, examples: list[str]) -> None:
    with formatter.section("Examples"):
        formatter.write("".join(f"  {example}\n" for example in examples))


def _write_formats(formatter: Any) -> None:
    rows = []
    for format in sorted(all_formats(), key=lambda format: format.name):
        suffixes = " ".join(f".{suffix}" for suffix in (*format.suffixes, *format.weak_suffixes)) or "a folder"
        rows.append((format.name, suffixes + ("" if isinstance(format, Writable) else " (read only)")))
    with formatter.section("Formats"):
        formatter.write_dl(rows)


class Overview(TyperGroup):
    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        _write_examples(formatter, [_EXAMPLES[name][0] for name in ("convert", "stats", "show", "diff")])
        _write_formats(formatter)


def _name_of(argument: Any) -> str:
    name = "SOURCE..." if argument.nargs == -1 else argument.name.upper()
    return name if argument.required else f"[{name}]"


class Command(TyperCommand):
    """A command whose help groups the flags into sections, and omits the Python types that Typer would show."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [
            *(_name_of(parameter) for parameter in self.params if parameter.param_type_name == "argument"),
            "[OPTIONS]",
        ]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
        parameters: list[Any] = self.get_params(ctx)
        for parameter in parameters:
            if parameter.param_type_name == "argument":
                sections["Arguments"].append((_name_of(parameter), parameter.help or ""))
                continue
            value = "" if parameter.is_flag else parameter.metavar or "NAME"
            row = f"{', '.join(sorted(parameter.opts, key=len))} {value}".rstrip(), parameter.help or ""
            sections.setdefault(parameter.rich_help_panel or "Options", []).append(row)
        for title, rows in sections.items():
            with formatter.section(title):
                formatter.write_dl(rows)

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        _write_examples(formatter, _EXAMPLES[self.name or ""])
        if self.name == "convert":
            _write_formats(formatter)
