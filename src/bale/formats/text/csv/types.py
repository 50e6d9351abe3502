"""The type of each column, which comes from all of its cells in all files."""

import warnings
from dataclasses import dataclass
from typing import Any

from bale.errors import DataWarning, SchemaError
from bale.schema.field import Field

# As in the core.
TEXT, INTEGER, REAL, COMMA_REAL, BOOL, _ANY = 0, 1, 2, 4, 8, 15
_TRUTHS = {"true": True, "false": False, "1": True, "0": False}
# Text is taken for a slip if a column has this many numbers for each such cell.
_NUMBERS_FOR_EACH_SLIP = 3


@dataclass
class Tally:
    kinds: int = _ANY
    numbers: int = 0
    others: int = 0
    unclear_commas: int = 0
    clear_commas: int = 0
    # The file, the line and the text of the first cell that is no number.
    first_other: tuple[str, int, str] | None = None

    def add(self, other: "Tally") -> None:
        self.kinds &= other.kinds
        self.numbers += other.numbers
        self.others += other.others
        self.unclear_commas += other.unclear_commas
        self.clear_commas += other.clear_commas
        self.first_other = self.first_other or other.first_other

    def kind(self, name: str, field: Field | None, *, warns: bool) -> int:
        """`field` is what a schema says of the column."""
        is_text = self.kinds == _ANY or (self.unclear_commas and not self.clear_commas)
        found = TEXT if is_text else self.kinds & -self.kinds
        if field is not None:
            asked = BOOL if "bool" in field._type_name else INTEGER if "int" in field._type_name else REAL
            return (found or asked) if field._holds_numbers else TEXT
        if warns and self.first_other and self.numbers >= _NUMBERS_FOR_EACH_SLIP * self.others:
            path, line, text = self.first_other
            verb = "is not a number" if self.others == 1 else "are not numbers"
            warnings.warn(
                f"{path}: the column {name!r:.100} is read as text, because {self.others} of its cells "
                f"{verb}. The first is {text!r:.40} in line {line}",
                DataWarning,
                stacklevel=2,
            )
        return found


def unusual_value(text: str, kind: int, name: str) -> Any:
    """For a cell that the core does not read, such as a huge integer, or `+1` where a schema asks for a number."""
    try:
        if kind in (INTEGER, BOOL):
            return int(text) if kind == INTEGER else _TRUTHS[text.lower()]
        return float(text.replace(",", ".") if kind == COMMA_REAL else text)
    except (ValueError, KeyError):
        wanted = {INTEGER: "int", BOOL: "bool"}.get(kind, "float")
        raise SchemaError(f"{text!r:.40} is not a valid {wanted}", field=name) from None
