"""Imports optional libraries."""

import importlib
from typing import Any


def require(module: str, extra: str, purpose: str) -> Any:
    """Import a module that one of bale's extras installs. If it is missing, the error gives the install command."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module.partition(".")[0]:
            raise
        command = f"pip install '.[{extra}]'"
        raise ImportError(f"{purpose} needs {error.name}. In bale's checkout, run: {command}") from error
