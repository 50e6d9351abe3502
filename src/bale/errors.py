"""The exceptions and warnings of bale.

Unreadable bytes and values that cannot be stored raise a `BaleError`. Wrong arguments raise `TypeError` or `ValueError`
instead.

A message refers to an option as a keyword argument: `name=`, `name=True` or `name=3`. The command shows such a
reference as the corresponding flag (see `cli/advice.py`).
"""

from typing import Self

# The end of an error message. The caller supplies the subject, such as "the record".
NOT_UTF8 = "is not UTF-8. Save the file as UTF-8, or name its encoding with encoding="


class BaleError(Exception):
    """The base class of the errors for data that cannot be read and values that cannot be stored.

    Wrong arguments raise `TypeError` or `ValueError` instead. Each part of the location is None if it is unknown.

    Args:
        cause: A description of the fault. This and the other arguments are also attributes.
        path: The file that has the fault.
        record: The index of the record, counted from 0 within the file.
        offset: The position in the file, in bytes.
        field: The name of the field. `"a/b"` is the field `b` inside `a`.

    Examples:
        >>> try:
        ...     bale.write("rows.tfrecord", [{"x": 1}, {"x": object()}])
        ... except bale.BaleError as error:
        ...     error.record, error.field
        (1, 'x')
    """

    __module__ = "bale"
    # The value at fault, if it was taken from a batch. The Loader finds its record by this.
    _value: object = None

    def __init__(
        self,
        cause: str,
        *,
        path: str | None = None,
        record: int | None = None,
        offset: int | None = None,
        field: str | None = None,
    ) -> None:
        super().__init__(cause)
        self.cause = cause
        self.path = path
        self.record = record
        self.offset = offset
        self.field = field

    def _with_location(self, path: str | None = None, record: int | None = None, offset: int | None = None) -> Self:
        """Fill in the parts of the location that are still unknown, and return this error."""
        self.path = path if self.path is None else self.path
        self.record = record if self.record is None else self.record
        self.offset = offset if self.offset is None else self.offset
        return self

    def _within(self, parent: object) -> Self:
        """Prefix the field path with the enclosing field's name, and return this error. The core calls this too."""
        self.field = str(parent) if self.field is None else f"{parent}/{self.field}"
        return self

    def _copy(self) -> Self:
        """Return a fresh copy. Raising one stored exception repeatedly would make its traceback grow."""
        return type(self)(self.cause, path=self.path, record=self.record, offset=self.offset, field=self.field)

    def __str__(self) -> str:
        location = format_location(self.path, self.record, self.offset, self.field)
        return f"{location}: {self.cause}" if location else self.cause


class FormatError(BaleError):
    """The bytes are not in the expected format, or use a feature of the format that bale does not support.

    Examples:
        >>> bale.loads(b"not a message")
        Traceback (most recent call last):
        bale.FormatError: ...
    """

    __module__ = "bale"


class CorruptError(BaleError):
    """The bytes are damaged, truncated or missing.

    Examples:
        >>> bale.loads(bale.dumps("a truncated message")[:-1])
        Traceback (most recent call last):
        bale.CorruptError: ...
    """

    __module__ = "bale"


class SchemaError(BaleError):
    """A value does not fit the schema, or the format that it is written to.

    Examples:
        >>> bale.open("train.bale", schema={"text": int})[0]
        Traceback (most recent call last):
        bale.SchemaError: ...
    """

    __module__ = "bale"


class UnsafeError(BaleError):
    """Reading the data would run code that the data specifies, as unpickling does.

    Examples:
        >>> bale.loads(bale.dumps(print, allow_pickle=True))
        Traceback (most recent call last):
        bale.UnsafeError: ...
    """

    __module__ = "bale"


class LimitError(BaleError):
    """The data exceeds a limit on size, nesting or pixels.

    Examples:
        >>> bale.Image.from_file("photo.jpg").decode(max_pixels=100)
        Traceback (most recent call last):
        bale.LimitError: ...
    """

    __module__ = "bale"


class DestinationExistsError(FileExistsError):
    """Writing would replace the file `existing`, and the caller did not allow that."""

    def __init__(self, existing: object) -> None:
        super().__init__(str(existing))
        self.existing = str(existing)

    def __str__(self) -> str:
        return f"{self.existing} exists. Pass overwrite=True to replace it"


class PrecisionWarning(UserWarning):
    """Doubles were rounded to float32, because the format or the schema has no wider type.

    Examples:
        >>> import warnings
        >>> warnings.simplefilter("error", bale.PrecisionWarning)  # Refuse to round.
    """

    __module__ = "bale"


class DataWarning(UserWarning):
    """bale guessed something, left something out, or stored it in a way that other programs cannot read.

    Examples:
        >>> import warnings
        >>> warnings.simplefilter("error", bale.DataWarning)  # Stop instead of guessing.
    """

    __module__ = "bale"


class DamageWarning(UserWarning):
    """Damaged data was skipped because `on_damage="skip"` was passed.

    Examples:
        >>> import warnings
        >>> warnings.simplefilter("ignore", bale.DamageWarning)  # Dataset.damage still lists each loss.
    """

    __module__ = "bale"


def add_context(error: Exception, location: str) -> None:
    """Add `location` to an error that was raised by the user's function, without changing the error's type."""
    if isinstance(error, BaleError):
        error.cause = f"{error.cause} (from {location})"
    elif type(error).__str__ is Exception.__str__ and len(error.args) <= 1:
        error.args = (f"{location}: {error}",)
    error.add_note(f"While working on {location}")


def format_location(path: str | None, record: int | None, offset: int | None, field: str | None = None) -> str:
    """Return text such as "a.bale, record 8 at byte 640, field x", leaving out the parts that are None."""
    position = []
    if record is not None:
        position.append(f"record {record}")
    if offset is not None:
        position.append(f"byte {offset}")
    parts = [path, " at ".join(position), field and f"field {field}"]
    return ", ".join(part for part in parts if part)


def escape_controls(text: str) -> str:
    """Escape unprintable characters, so that text from a dataset is safe to print on a terminal."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
