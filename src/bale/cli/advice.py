"""Shows errors and warnings in the command's terms.

A message refers to an option as Python spells it: `name=`, `name=True`, `name=False` or `name=3`. Python shows the
reference as it is, and the command shows the flag that does the same. Only the spelling differs: an error is never
changed, and the flags come from the commands themselves.
"""

import inspect
import re
from collections.abc import Callable
from typing import Any

from bale.cli.flags import flag_name
from bale.ops.options import all_open_options

# Quoted text is matched first, so that data which looks like a reference stays as it is.
_QUOTED = r"""(?<!\w)'(?:[^'\\]|\\.)*'(?!\w)|(?<!\w)"(?:[^"\\]|\\.)*\""""
_REFERENCE = re.compile(rf"{_QUOTED}|(?<!\S)(?P<name>[a-z_]+)=(?P<value>True|False|\d+)?")

_options_with_flags: set[str] = set()


def register_flags(command: Callable[..., Any]) -> None:
    """Make the flags of `command` available to `describe`."""
    _options_with_flags.update(inspect.signature(command).parameters)


def describe(error: object) -> str:
    """Return the text of an error or a warning, with its references to options spelled as flags."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return _REFERENCE.sub(_spell, str(error) or type(error).__name__)


def _spell(reference: re.Match[str]) -> str:
    name, value = reference["name"], reference["value"]
    if name not in _options_with_flags:
        return reference[0]
    option = all_open_options().get(name)
    for switch in option.switches if option else ():
        if value == str(switch.value):
            return switch.flag
    return flag_name(name) if value in (None, "True") else f"{flag_name(name)}={value}"
