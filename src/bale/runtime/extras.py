"""Optional libraries."""

import importlib
from typing import Any


def require(module: str, extra: str, purpose: str) -> Any:
    """Import a library that one of bale's extras installs, or say how to get it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module.partition(".")[0]:
            raise
        command = f"pip install '.[{extra}]'"
        raise ImportError(f"{purpose} needs {error.name}. In bale's checkout, run: {command}") from error
