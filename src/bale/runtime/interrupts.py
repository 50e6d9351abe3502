"""Defers Ctrl-C during steps that must not be left half done."""

import threading
from collections.abc import Callable

from bale import _core


def uninterrupted(step: Callable[[], object]) -> None:
    """Run `step`, and delay the handler of any signal until it has finished. A second signal is handled at once."""
    if threading.get_ident() == threading.main_thread().ident:
        _core.call_uninterrupted(step)
    else:
        step()  # Python runs signal handlers only on the main thread.
