"""Infers the type of each CSV column from all of its cells, in all files of the dataset."""

import warnings
from dataclasses import dataclass
from typing import Any

from bale.errors import DataWarning, SchemaError
from bale.schema.field import Field

# The kinds of column, with the same values as in the core. All but TEXT are bits. COMMA_REAL has a decimal comma.
TEXT, INTEGER, REAL, COMMA_REAL, BOOL, _ANY = 0, 1, 2, 4, 8, 15
_BOOLS = {"true": True, "false": False, "1": True, "0": False}
# If a text column has at least this many numbers for each other cell, those cells are probably typos, and bale warns.
_MIN_NUMBERS_PER_TYPO = 3


@dataclass
class ColumnStats:
    """A summary of the cells in one column."""

    # A bit for each kind that every cell fits.
    kinds: int = _ANY
    # How many cells are numbers, and how many are not. Digits with a leading zero, as in ids, count as neither.
    numbers: int = 0
    others: int = 0
    # How many numbers have a comma that could separate thousands, and how many have one that must be a decimal comma.
    unclear_commas: int = 0
    clear_commas: int = 0
    # The file, line and text of the first cell that is not a number.
    first_other: tuple[str, int, str] | None = None

    def add(self, other: "ColumnStats") -> None:
        self.kinds &= other.kinds
        self.numbers += other.numbers
        self.others += other.others
        self.unclear_commas += other.unclear_commas
        self.clear_commas += other.clear_commas
        self.first_other = self.first_other or other.first_other

    def kind(self, name: str, field: Field | None, *, warns: bool) -> int:
        """Choose the column's kind. `field` is the column's entry in the user's schema, if it has one."""
        is_text = self.kinds == _ANY or (self.unclear_commas and not self.clear_commas)
        inferred = TEXT if is_text else self.kinds & -self.kinds  # The lowest bit is the preferred kind.
        if field is not None:
            requested = BOOL if "bool" in field._type_name else INTEGER if "int" in field._type_name else REAL
            return (inferred or requested) if field._holds_numbers else TEXT
        if warns and self.first_other and self.numbers >= _MIN_NUMBERS_PER_TYPO * self.others:
            path, line, text = self.first_other
            verb = "is not a number" if self.others == 1 else "are not numbers"
            warnings.warn(
                f"{path}: the column {name!r:.100} is read as text, because {self.others} of its cells "
                f"{verb}. The first is {text!r:.40} in line {line}",
                DataWarning,
                stacklevel=2,
            )
        return inferred


def parse_unusual_cell(text: str, kind: int, name: str) -> Any:
    """Parse a cell that the core leaves to Python, such as a huge integer, or `+1` where a schema asks for a number."""
    try:
        if kind in (INTEGER, BOOL):
            return int(text) if kind == INTEGER else _BOOLS[text.lower()]
        return float(text.replace(",", ".") if kind == COMMA_REAL else text)
    except (ValueError, KeyError):
        type_name = {INTEGER: "int", BOOL: "bool"}.get(kind, "float")
        raise SchemaError(f"{text!r:.40} is not a valid {type_name}", field=name) from None
