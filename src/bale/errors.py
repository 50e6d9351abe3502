"""What bale raises and warns of. Wrong arguments raise `TypeError` or `ValueError` instead."""

from typing import Self

NOT_UTF8 = "is not UTF-8. Save the file as UTF-8, or name its encoding with encoding="


class BaleError(Exception):
    """Bytes that cannot be read, or a value that cannot be stored.

    `path`, `record`, `offset` and `field` say where, as far as that is known. `record` counts from 0 within the file.
    """

    __module__ = "bale"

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

    def _at(self, path: str | None = None, record: int | None = None, offset: int | None = None) -> Self:
        """Add the parts of the place that the code which raised could not know."""
        self.path = path if self.path is None else self.path
        self.record = record if self.record is None else self.record
        self.offset = offset if self.offset is None else self.offset
        return self

    def _within(self, parent: object) -> Self:
        """Put the name of the enclosing field ahead of the field's path."""
        self.field = str(parent) if self.field is None else f"{parent}/{self.field}"
        return self

    def _again(self) -> Self:
        """A copy to raise, since an exception that is kept would gather tracebacks."""
        return type(self)(self.cause, path=self.path, record=self.record, offset=self.offset, field=self.field)

    def __str__(self) -> str:
        place = describe_place(self.path, self.record, self.offset, self.field)
        return f"{place}: {self.cause}" if place else self.cause


class FormatError(BaleError):
    """The bytes are not in the expected format, or use a part of it that bale does not read."""

    __module__ = "bale"


class CorruptError(BaleError):
    """The bytes are damaged, cut off or missing."""

    __module__ = "bale"


class SchemaError(BaleError):
    """A value does not fit the schema, or the format that it is written to."""

    __module__ = "bale"


class UnsafeError(BaleError):
    """Going on would take running code that the data names."""

    __module__ = "bale"


class LimitError(BaleError):
    """The data exceeds a limit on size, nesting or pixels."""

    __module__ = "bale"


class UnknownOptionError(TypeError):
    """An option of reading that this source has no use for."""

    def __init__(self, cause: str, option: str = "") -> None:
        super().__init__(cause)
        self.option = option


class PrecisionWarning(UserWarning):
    """Doubles were rounded to float32, because the format or the schema has no wider type."""

    __module__ = "bale"


class DataWarning(UserWarning):
    """Something was guessed, left out, or stored in a way that other programs cannot read."""

    __module__ = "bale"


class DamageWarning(UserWarning):
    """Damage was skipped, as `on_damage="skip"` asks."""

    __module__ = "bale"


def add_context(error: Exception, place: str) -> None:
    """Say where an error from the caller's own function came from, without changing its type."""
    if isinstance(error, BaleError):
        error.cause = f"{error.cause} (from {place})"
    elif type(error).__str__ is Exception.__str__ and len(error.args) <= 1:
        error.args = (f"{place}: {error}",)
    error.add_note(f"While working on {place}")


def describe_place(path: str | None, record: int | None, offset: int | None, field: str | None = None) -> str:
    position = " at ".join(
        f"{word} {number}" for word, number in (("record", record), ("byte", offset)) if number is not None
    )
    return ", ".join(part for part in (path, position, field and f"field {field}") if part)


def escape_controls(text: str) -> str:
    """Make text from the data safe to print on a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
