"""What a format may fail to record, so that two datasets differ in it although nothing was done wrong."""

from enum import StrEnum


class Loss(StrEnum):
    """Each is worded for the report of `diff`."""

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


IN_JSON = frozenset({Loss.WIDTHS, Loss.MIXED_NUMBERS, Loss.CONTAINERS, Loss.TIMES})
