"""Steps that Ctrl-C must not cut in two."""

import threading
from collections.abc import Callable

from bale import _core


def uninterrupted(step: Callable[[], object]) -> None:
    """Run `step`, and only then the handler of a signal that arrives meanwhile. A second signal does not wait."""
    if threading.get_ident() == threading.main_thread().ident:
        _core.call_uninterrupted(step)
    else:
        step()
