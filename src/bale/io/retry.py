"""Trying a request again, for as long as its failure may pass."""

import errno
import re
import time
from collections.abc import Callable
from typing import TypeVar

from bale.errors import BaleError
from bale.io.urls import public
from bale.runtime.executor import stop_if_unwanted

Result = TypeVar("Result")

_ATTEMPTS = 5
_LONGEST_PAUSE = 300
_BUSY_STATUSES = (408, 425, 429, 500, 502, 503, 504)
# s3fs gives a server's errors these numbers. The last is that of a name server that is busy.
_BUSY_ERRNOS = {errno.EBUSY, errno.EIO, errno.ENETUNREACH, errno.EHOSTUNREACH, getattr(errno, "EREMOTEIO", -3), -3}
# Each client library has its own classes for a broken connection, and bale imports few of them.
_BROKEN = re.compile(r"Connect|Timeout|Protocol|Incomplete|Payload|Streaming|Proxy|EOF|error_temp")
_LASTING = re.compile(r"Certificate|CertVerification")


class StatusError(OSError):
    """A server's refusal, with the seconds that it asks to be left alone for."""

    status, pause = 0, 0.0


def is_transient(error: BaseException) -> bool:
    if isinstance(error, BaleError | FileNotFoundError | PermissionError | NotImplementedError):
        return False
    causes: list[BaseException] = []
    cause: BaseException | None = error
    while cause is not None and len(causes) < 8:
        causes.append(cause)
        cause = cause.__cause__
    names = " ".join(kind.__name__ for cause in causes for kind in type(cause).__mro__)
    for cause in causes:
        numbers = (getattr(cause, name, None) for name in ("status", "status_code", "code"))
        if status := next((number for number in numbers if isinstance(number, int) and number >= 400), None):
            return status in _BUSY_STATUSES
        if getattr(cause, "errno", None) in _BUSY_ERRNOS:
            return True
    return bool(_BROKEN.search(names)) and not _LASTING.search(names) and "gaierror" not in names


class Backoff:
    """Counts the failures in a row."""

    def __init__(self, name: str) -> None:
        self._name, self.failures = name, 0

    def wait_after(self, error: Exception) -> None:
        """Raises if there is no hope."""
        import random  # Slow to import.

        # An attempt may itself have made a request, whose error has the name already.
        text = public(str(error)).removeprefix(f"{self._name}: ") or type(error).__name__
        asked = getattr(error, "pause", 0)
        if not is_transient(error):
            if isinstance(error, BaleError) or (public(str(error)) == str(error) and _is_pythons(error)):
                raise error
            kind = type(error) if isinstance(error, FileNotFoundError | PermissionError) else OSError
            raise kind(f"{self._name}: {text}") from None
        self.failures += 1
        if asked > _LONGEST_PAUSE:
            raise OSError(f"{self._name}: {text}. The server asks for a pause of {asked:.0f} seconds") from None
        if self.failures == _ATTEMPTS:
            raise OSError(f"{self._name}: gave up after {_ATTEMPTS} attempts: {text}") from None
        # Chance keeps those that failed together from coming back together. It must not disturb a seeded program.
        deadline = time.monotonic() + asked + random.SystemRandom().uniform(0.5, 1.5) * 0.05 * 2**self.failures
        while (left := deadline - time.monotonic()) > 0:
            stop_if_unwanted()
            time.sleep(min(left, 0.2))


def _is_pythons(error: Exception) -> bool:
    """Such errors mean something to the caller. Those of a client library become `OSError`."""
    return type(error).__module__ == "builtins" and type(error) is not OSError


def retried(name: str, attempt: Callable[[], Result]) -> Result:
    patience = Backoff(name)
    while True:
        try:
            return attempt()
        except Exception as error:
            patience.wait_after(error)
