"""Retries requests after transient errors, with exponential backoff."""

import errno
import re
import time
from collections.abc import Callable
from typing import NoReturn, TypeVar

from bale.errors import BaleError
from bale.io.urls import redact
from bale.runtime.executor import stop_if_unwanted

Result = TypeVar("Result")

_MAX_ATTEMPTS = 5
_MAX_RETRY_AFTER_SECONDS = 300
_TRANSIENT_STATUSES = (408, 425, 429, 500, 502, 503, 504)
# s3fs translates a server's errors into these numbers. -3 is EAI_AGAIN, from a busy name server.
_TRANSIENT_ERRNOS = {errno.EBUSY, errno.EIO, errno.ENETUNREACH, errno.EHOSTUNREACH, getattr(errno, "EREMOTEIO", -3), -3}
# Each client library has its own exceptions for a broken connection. Matching their names avoids importing them all.
_TRANSIENT_CLASS_NAMES = re.compile(r"Connect|Timeout|Protocol|Incomplete|Payload|Streaming|Proxy|EOF|error_temp")
_PERMANENT_CLASS_NAMES = re.compile(r"Certificate|CertVerification|gaierror")


class StatusError(OSError):
    """An HTTP error status, with the delay that the server asked for in `Retry-After`."""

    status, retry_after_seconds = 0, 0.0


def is_transient(error: BaseException) -> bool:
    """Whether another attempt may succeed, judging by the error and the chain of its causes."""
    if isinstance(error, BaleError | FileNotFoundError | PermissionError | NotImplementedError):
        return False
    causes: list[BaseException] = []
    cause: BaseException | None = error
    while cause is not None and len(causes) < 8:
        causes.append(cause)
        cause = cause.__cause__
    for cause in causes:
        for attribute in ("status", "status_code", "code"):
            status = getattr(cause, attribute, None)
            if isinstance(status, int) and status >= 400:
                return status in _TRANSIENT_STATUSES
        if getattr(cause, "errno", None) in _TRANSIENT_ERRNOS:
            return True
    names = " ".join(error_type.__name__ for cause in causes for error_type in type(cause).__mro__)
    return bool(_TRANSIENT_CLASS_NAMES.search(names)) and not _PERMANENT_CLASS_NAMES.search(names)


class Backoff:
    """Counts consecutive failures of requests for the file `name`, and waits longer after each."""

    def __init__(self, name: str) -> None:
        self._name, self.failures = name, 0

    def wait_after(self, error: Exception) -> None:
        """Sleep until the next attempt is due. Raise instead if the error is permanent or the attempts are used up."""
        import random  # Slow to import.

        # The name is already there if the attempt itself called `call_with_retries`.
        cause = redact(str(error)).removeprefix(f"{self._name}: ") or type(error).__name__
        if not is_transient(error):
            self._raise_permanent(error, cause)
        self.failures += 1
        retry_after = error.retry_after_seconds if isinstance(error, StatusError) else 0
        if retry_after > _MAX_RETRY_AFTER_SECONDS:
            raise OSError(f"{self._name}: {cause}. The server asks for a pause of {retry_after:.0f} seconds") from None
        if self.failures == _MAX_ATTEMPTS:
            raise OSError(f"{self._name}: gave up after {_MAX_ATTEMPTS} attempts: {cause}") from None
        # Jitter spreads out requests that failed together. SystemRandom leaves a seeded program's generator alone.
        jitter = random.SystemRandom().uniform(0.5, 1.5)
        deadline = time.monotonic() + retry_after + jitter * 0.05 * 2**self.failures
        while (remaining := deadline - time.monotonic()) > 0:
            stop_if_unwanted()
            time.sleep(min(remaining, 0.2))

    def _raise_permanent(self, error: Exception, cause: str) -> NoReturn:
        """Raise an error as it is if its type means something to the caller, and otherwise as an `OSError`."""
        is_specific_builtin = type(error).__module__ == "builtins" and type(error) is not OSError
        has_secrets = redact(str(error)) != str(error)
        if isinstance(error, BaleError) or (is_specific_builtin and not has_secrets):
            raise error
        error_type = type(error) if isinstance(error, FileNotFoundError | PermissionError) else OSError
        raise error_type(f"{self._name}: {cause}") from None


def call_with_retries(name: str, attempt: Callable[[], Result]) -> Result:
    """Call `attempt` until it succeeds or `Backoff` gives up. `name` is the file that error messages name."""
    backoff = Backoff(name)
    while True:
        try:
            return attempt()
        except Exception as error:
            backoff.wait_after(error)
