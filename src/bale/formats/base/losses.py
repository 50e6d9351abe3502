"""The kinds of information that a format may fail to store.

Two datasets can differ in these ways even though the conversion between them was correct. Each format lists its losses,
and `diff` uses the lists to explain such differences.
"""

from collections.abc import Callable
from enum import StrEnum


class Loss(StrEnum):
    """One kind of lost information. The value is the phrase that `diff` prints in its report."""

    FLOAT64 = "floats are rounded to float32"
    WIDTHS = "the width of numbers is not kept"
    BOOLS = "bools are stored as integers"
    INTEGERS = "integers are stored as floats"
    MIXED_NUMBERS = "integers among floats become floats"
    SHAPES = "shapes are not kept"
    CONTAINERS = "lists, tuples and arrays are not told apart"
    TEXT = "text is stored as bytes"
    MEDIA = "media are stored as bytes"
    TIMES = "times, decimals and UUIDs change their type"
    NONES = "None and an absent field are not told apart"
    EMPTIES = "an empty value and an absent field are not told apart"
    NESTING = "nested fields get flat names"
    MOVED_FIELDS = "the field is moved into a dict of the format's own"
    ADDED_FIELDS = "the format adds the field"
    NUMBERING = "episodes, steps and tasks are numbered anew"
    STEP_LISTS = "a list of steps is stored as a sequence for each field"
    SINGLE_ITEMS = "arrays of one number are stored as numbers"
    PIXELS = "images have another encoding, but the same pixels"
    VIDEO = "encoding as video loses detail"


# Takes the path of a field, and a way in which storing changes it.
LossReporter = Callable[[str, Loss], None]


# The losses of every format that stores values as JSON.
IN_JSON = frozenset({Loss.WIDTHS, Loss.MIXED_NUMBERS, Loss.CONTAINERS, Loss.TIMES})
