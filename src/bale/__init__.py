"""Read, write and convert machine-learning records: fast, safely, and without their frameworks.

`open` returns a `Dataset` for a file, folder or URL in any supported format, a `Loader` turns a dataset into training
batches, and `Writer`, `write` and `convert` store records. Importing bale loads only NumPy and the compiled core. Other
libraries, and most of bale itself, are imported on first use.
"""

import importlib
from typing import TYPE_CHECKING, Any

from bale.columns.batches import collate
from bale.columns.pad import pad
from bale.columns.ragged import Ragged
from bale.damage import Damage
from bale.errors import (
    BaleError,
    CorruptError,
    DamageWarning,
    DataWarning,
    FormatError,
    LimitError,
    PrecisionWarning,
    SchemaError,
    UnsafeError,
)
from bale.message.codec import dump_buffers, dumps, loads
from bale.runtime.fork import install_fork_hooks
from bale.schema.field import Field
from bale.values.audio import Audio
from bale.values.custom_types import register
from bale.values.image import Image
from bale.values.sparse import Sparse
from bale.values.video import Video

if TYPE_CHECKING:
    from bale.dataset.as_dataset import as_dataset
    from bale.dataset.combining import Mix, concat, mix, zip
    from bale.dataset.dataset import Dataset
    from bale.dataset.opening import open
    from bale.loader.budget import Budget
    from bale.loader.loader import Loader
    from bale.ops.build import build
    from bale.ops.convert import convert
    from bale.ops.diff import diff
    from bale.ops.diff.report import Diff
    from bale.ops.manifest import manifest
    from bale.ops.repair import repair
    from bale.ops.stats import stats
    from bale.ops.verify import Report, verify
    from bale.values.decode_images import decode_images
    from bale.writer.writer import Writer, write

__version__ = "0.2.0"

__all__ = [
    "Audio",
    "BaleError",
    "Budget",
    "CorruptError",
    "Damage",
    "DamageWarning",
    "DataWarning",
    "Dataset",
    "Diff",
    "Field",
    "FormatError",
    "Image",
    "LimitError",
    "Loader",
    "Mix",
    "PrecisionWarning",
    "Ragged",
    "Report",
    "SchemaError",
    "Sparse",
    "UnsafeError",
    "Video",
    "Writer",
    "as_dataset",
    "build",
    "collate",
    "concat",
    "convert",
    "decode_images",
    "diff",
    "dump_buffers",
    "dumps",
    "loads",
    "manifest",
    "mix",
    "open",
    "pad",
    "register",
    "repair",
    "stats",
    "verify",
    "write",
    "zip",
]

install_fork_hooks()

# These submodules and names are imported on first use, so that a program loads only the parts that it needs.
_LAZY_SUBMODULES = ("dam", "docarray", "litdata", "rpc")
_MODULE_OF = {
    "Dataset": "dataset.dataset",
    "open": "dataset.opening",
    "Writer": "writer.writer",
    "write": "writer.writer",
    "concat": "dataset.combining",
    "Mix": "dataset.combining",
    "mix": "dataset.combining",
    "zip": "dataset.combining",
    "as_dataset": "dataset.as_dataset",
    "build": "ops.build",
    "convert": "ops.convert",
    "Diff": "ops.diff.report",
    "diff": "ops.diff",
    "manifest": "ops.manifest",
    "stats": "ops.stats",
    "repair": "ops.repair",
    "Report": "ops.verify",
    "verify": "ops.verify",
    "Budget": "loader.budget",
    "Loader": "loader.loader",
    "decode_images": "values.decode_images",
}


def __getattr__(name: str) -> Any:
    if name in _LAZY_SUBMODULES:
        return importlib.import_module(f"bale.{name}")
    if name in _MODULE_OF:
        module = importlib.import_module(f"bale.{_MODULE_OF[name]}")
        return globals().setdefault(name, getattr(module, name))
    raise AttributeError(f"module 'bale' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
