"""Makes `os.fork` wait for the imports that bale has started on other threads.

bale imports most libraries on first use. A child forked in the middle of such an import inherits a half-built module,
and the module's lock without the thread that would release it, so it hangs when it imports the module itself. The child
cannot repair this, because extension modules cannot be initialized twice. The parent therefore waits before it forks.

Imports are found by looking at the other threads' stacks. That covers the imports which libraries make on bale's
behalf, and a lazy import needs no special form.
"""

import _imp
import gc
import importlib
import logging
import os
import sys
import threading
import time
import warnings
from types import FrameType

# An import that takes longer probably waits for the thread that wants to fork.
_MAX_WAIT_SECONDS = 60
# A library sets itself up in the first calls after its import, under native locks that a child would inherit too.
# pyarrow's allocator is an example. Forking the instant that an import ends would often hit that stretch.
_FIRST_USE_SECONDS = 0.2
# fsspec runs bale's requests on a thread of its own, whose stack has no frame of bale's.
_PACKAGES = ("bale.", "fsspec.")
_logging_lock = vars(logging)["_lock"]

# The thread that keeps new imports from starting, until its fork is done.
_forking_thread: int | None = None


def install_fork_hooks() -> None:
    # `concurrent.futures` and `logging` take locks in fork hooks of their own, and many imports need the logging lock.
    # Hooks run in reverse order of registration, so importing both first makes the wait happen while those are free.
    importlib.import_module("concurrent.futures.thread")
    # In the child, `logging` resets its lock itself.
    os.register_at_fork(before=_wait_for_imports, after_in_parent=_release_locks, after_in_child=_release_import_lock)


def _is_importing_for_bale(frame: FrameType | None) -> bool:
    """Whether a stack holds an import that bale's code started, directly or not."""
    is_importing = False
    while frame is not None:
        if frame.f_code.co_filename == "<frozen importlib._bootstrap>":
            is_importing = True
        elif is_importing and f"{frame.f_globals.get('__name__')}.".startswith(_PACKAGES):
            return True
        frame = frame.f_back
    return False


def _others_are_importing() -> bool:
    was_collecting = gc.isenabled()
    gc.disable()  # Python 3.11 can deadlock if a garbage collection starts inside `_current_frames`.
    try:
        frames = sys._current_frames()
        del frames[threading.get_ident()]
        return any(map(_is_importing_for_bale, frames.values()))
    finally:
        if was_collecting:
            gc.enable()


def _wait_for_imports() -> None:
    global _forking_thread
    deadline = time.monotonic() + _MAX_WAIT_SECONDS
    while time.monotonic() < deadline:
        if not _others_are_importing():
            # No import can start while the import lock is held. `fork` takes the same two locks, in this order.
            _logging_lock.acquire()
            _imp.acquire_lock()
            _forking_thread = threading.get_ident()
            if not _others_are_importing():
                return
            _release_locks()
        while _others_are_importing() and time.monotonic() < deadline:
            time.sleep(0.005)
        time.sleep(_FIRST_USE_SECONDS)
    message = "Forking while another thread is still importing a module for bale. The child may hang if it needs it"
    warnings.warn(message, RuntimeWarning, stacklevel=2)


def _release_locks() -> None:
    if _release_import_lock():
        _logging_lock.release()


def _release_import_lock() -> bool:
    """Return False if this thread does not hold the lock, because its wait timed out or was interrupted."""
    global _forking_thread
    if _forking_thread != threading.get_ident():
        return False
    _forking_thread = None
    _imp.release_lock()
    return True
