"""Generates a command's flags from the options that `bale.open` and the formats declare.

A command that has the parameter `reading` gets a flag for every reading option, and receives those that were given as a
dict. A parameter `writing` does the same for the formats' writing options.
"""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import UnionType
from typing import Annotated, Any, NamedTuple, get_args, get_origin

import typer

from bale.cli.arguments import StorageOptions, parse_storage_options
from bale.formats.base.options import Option, Switch
from bale.formats.registry import all_write_options
from bale.ops.options import all_open_options

# The options whose flags were given, as keyword arguments.
Options = dict[str, Any]


class _Flag(NamedTuple):
    """One flag of `option`. `to_value` converts what the parser found to the option's value."""

    option: Option
    name: str
    annotation: Any
    to_value: Callable[[Any], Any]

    @property
    def parameter(self) -> inspect.Parameter:
        name = self.name.removeprefix("--").replace("-", "_")
        return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=self.annotation)


# Jobs that also write give these options to the destination too.
_STORAGE_FLAG = _Flag(Option("", name="storage_options"), "--storage-option", StorageOptions, parse_storage_options)


def flag_name(option: str) -> str:
    return "--" + option.replace("_", "-")


def with_option_flags(command: Callable[..., int]) -> Callable[..., int]:
    """Replace the parameters `reading` and `writing` of `command` by flags."""
    own = dict(inspect.signature(command).parameters)
    writing = all_write_options() if "writing" in own else {}
    # An option that both sides have gets one flag. `split_options` decides which side it is for.
    reading = {name: option for name, option in all_open_options().items() if name not in writing}
    groups = {
        group: [flag for option in options.values() for flag in _flags_of(option, f"{group.title()} options")]
        for group, options in (("writing", writing), ("reading", reading))
        if own.pop(group, None)
    }
    if "reading" in groups:
        groups["reading"].append(_STORAGE_FLAG)

    @functools.wraps(command)
    def run(**arguments: Any) -> int:
        options = {group: _take_options(flags, arguments) for group, flags in groups.items()}
        return command(**options, **arguments)

    parameters = [*own.values(), *(flag.parameter for flags in groups.values() for flag in flags)]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _flags_of(option: Option, section: str) -> Iterator[_Flag]:
    """Yield the flags of `option`. An option whose value is a mapping has none."""
    members = get_args(option.type) if isinstance(option.type, UnionType) else [option.type]
    types = {get_origin(member) or member for member in members} - {type(None)}
    switches = option.switches
    if types == {bool}:
        switches = (Switch(flag_name(option.name), True, option.help), *switches)
    elif Mapping not in types:
        yield _value_flag(option, types, section)
    for switch in switches:
        declaration = typer.Option(switch.flag, help=switch.help, rich_help_panel=section)
        yield _Flag(option, switch.flag, Annotated[bool, declaration], functools.partial(_switch_value, switch))


def _value_flag(option: Option, types: set[Any], section: str) -> _Flag:
    name = flag_name(option.name)
    has_default = option.default is not None and option.parse is None and types != {str}
    help = f"{option.help} Default: {option.default}." if has_default else option.help
    declaration = typer.Option(name, help=help, metavar=option.metavar, min=option.minimum, rich_help_panel=section)
    if types == {int} and option.parse is None:
        return _Flag(option, name, Annotated[int | None, declaration], int)
    to_value = option.parse or (_split_at_commas if Sequence in types else str)
    return _Flag(option, name, Annotated[str | None, declaration], to_value)


def _switch_value(switch: Switch, _: bool) -> bool:
    return switch.value


def _split_at_commas(text: str) -> list[str]:
    return text.split(",")


def _take_options(flags: list[_Flag], arguments: dict[str, Any]) -> Options:
    """Remove the values of `flags` from `arguments`, and return the options that were given."""
    options: Options = {}
    for flag in flags:
        found, option = arguments.pop(flag.parameter.name), flag.option
        # An empty text, as from an unset shell variable, counts only if it overrides a default.
        if found is None or found is False or (found == "" and option.default is None):
            continue
        if option.name in options:
            *others, last = [other.name for other in flags if other.option is option]
            raise ValueError(f"Choose one of {', '.join(others)} and {last}")
        options[option.name] = flag.to_value(found)
    return options
