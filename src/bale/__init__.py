"""Read, write and convert machine-learning records: fast, safely, and without their frameworks."""

from bale.batch.collation import collate
from bale.batch.ragged import Ragged
from bale.damage import Damage
from bale.dataset.opening import open
from bale.dataset.sequence import Dataset
from bale.errors import (
    BaleError,
    CorruptError,
    DamageWarning,
    FormatError,
    LimitError,
    PrecisionWarning,
    SchemaError,
    UnsafeError,
)
from bale.jobs.integrity import Report, repair, verify
from bale.schema.field import Field
from bale.writer.writing import Writer, write

__version__ = "0.1.0"

__all__ = [
    "BaleError",
    "CorruptError",
    "Damage",
    "DamageWarning",
    "Dataset",
    "Field",
    "FormatError",
    "LimitError",
    "PrecisionWarning",
    "Ragged",
    "Report",
    "SchemaError",
    "UnsafeError",
    "Writer",
    "collate",
    "open",
    "repair",
    "verify",
    "write",
]
