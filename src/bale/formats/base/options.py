"""How an option is declared.

An option is declared once, by an `Option` in its type annotation. A format does that in the fields of its `Options` and
`WriterOptions` dataclasses, and `bale.open` in its own signature:

    skip_lines: Annotated[int | None, Option("The number of lines above the table.", metavar="N")] = None

Everything else derives from the declaration: which names `bale.open` and the `Writer` accept, which side of a
conversion gets an option, and the command's flags and their help.
"""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, NamedTuple, get_args, get_origin

# These options of `bale.open` choose among the files of a folder, whatever their format.
FOLDER_OPTIONS = ("split", "config")


class Switch(NamedTuple):
    """A flag that takes no argument, and sets an option to `value`."""

    flag: str
    value: bool
    help: str


@dataclass(frozen=True)
class Option:
    """The declaration of one option. `declared_options` fills in `name`, `type` and `default`."""

    help: str
    # The placeholder for the value in the command's help.
    metavar: str = "NAME"
    minimum: int | None = None
    # Converts the flag's text to the option's value, if the type does not say how.
    parse: Callable[[str], Any] | None = None
    # Flags in addition to the one that has the option's name.
    switches: tuple[Switch, ...] = ()
    # Whether a job that reads and writes gives the option to both sides. Otherwise the destination has priority.
    is_shared: bool = False
    # False for an option that only tunes speed or memory. Such an option may change when a job is resumed.
    affects_records: bool = True
    name: str = ""
    type: Any = None
    default: Any = None

    def __repr__(self) -> str:
        return repr(self.help)  # This is what `help(bale.open)` shows.


@functools.cache
def declared_options(owner: Callable[..., Any]) -> Mapping[str, Option]:
    """Return the options that a dataclass or a function declares, by name."""
    options = {}
    for name, parameter in inspect.signature(owner).parameters.items():
        if get_origin(parameter.annotation) is Annotated:
            value_type, option = get_args(parameter.annotation)
            options[name] = replace(option, name=name, type=value_type, default=parameter.default)
    return options


def describe_unknown_option(action: str, name: str, known: Mapping[str, Option]) -> str:
    """Return the error message for an option that `action`, such as "reading csv", does not have."""
    choices = f". Its options are {', '.join(known)}" if known else ""
    return f"{action} has no option {name!r}{choices}"
