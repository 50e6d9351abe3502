"""Retries requests after transient errors, with urllib3's exponential backoff, until a deadline.

The deadline is minutes, so that a training run outlasts an outage. Three kinds of request get only a few quick
attempts: one that cannot connect to a server which has never answered, since its address is probably wrong; one to a
server that has just used up a whole deadline; and one that only cleans up after a failure.
"""

import contextlib
import contextvars
import errno
import math
import os
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn, TypeVar

from bale.errors import BaleError
from bale.io.urls import redact
from bale.runtime.executor import stop_if_unwanted

Result = TypeVar("Result")

_DEADLINE_VARIABLE, _DEFAULT_DEADLINE = "BALE_RETRY_SECONDS", 300
_MAX_PAUSE = 10
_QUICK_ATTEMPTS, _QUICK_DEADLINE = 5, 5
# For this many seconds after giving up on a server, requests to it get only the quick attempts.
_OUTAGE_MEMORY = 30
# A wait is logged once it is this many seconds long, and a process logs at most one in each interval.
_LOG_DELAY, _LOG_INTERVAL = 2, 20

# 520 to 524 are Cloudflare's statuses for an origin that does not answer.
_TRANSIENT_STATUSES = (408, 425, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524)
# S3 reports these with a status that is otherwise permanent.
_TRANSIENT_S3_CODES = ("RequestTimeout", "OperationAborted", "IncompleteBody", "InternalError", "SlowDown")
# -3 is EAI_AGAIN, from a busy name server.
_UNREACHABLE_ERRNOS = {errno.ENETUNREACH, errno.EHOSTUNREACH, -3}
_TRANSIENT_ERRNOS = {errno.EBUSY, errno.EIO, getattr(errno, "EREMOTEIO", errno.EIO), *_UNREACHABLE_ERRNOS}
# Each client library has its own exceptions for a broken connection. Matching their names avoids importing them all.
_TRANSIENT_CLASS_NAMES = re.compile(r"Connect|Timeout|Protocol|Incomplete|Payload|Streaming|Proxy|EOF|error_temp")
_UNREACHABLE_CLASS_NAMES = re.compile(r"Refused|gaierror|Connect(Timeout|Error|or)|EndpointConnection|Proxy|SSL")
_PERMANENT_CLASS_NAMES = re.compile(r"Certificate|CertVerification|UnsupportedProtocol|LocalProtocol")

_servers_that_answered: set[str] = set()
_gave_up_at: dict[str, float] = {}
_logged_at = -math.inf
_is_cleaning_up: contextvars.ContextVar[Callable[[], bool]] = contextvars.ContextVar("is_cleaning_up", default=bool)


class StatusError(OSError):
    """An HTTP error status, with the delay that the server asked for."""

    status, retry_after_seconds = 0, 0.0


def _causes(error: BaseException) -> list[BaseException]:
    causes: list[BaseException] = []
    cause: BaseException | None = error
    while cause is not None and len(causes) < 8:
        causes.append(cause)
        cause = cause.__cause__
    return causes


def _class_names(error: BaseException) -> str:
    return " ".join(error_type.__name__ for cause in _causes(error) for error_type in type(cause).__mro__)


def _status_of(error: BaseException) -> int | None:
    """Return the HTTP error status behind `error`, wherever its client library keeps that."""
    for cause in _causes(error):
        response: Any = getattr(cause, "response", None)
        candidates = [getattr(cause, name, None) for name in ("status", "status_code", "code")]
        if isinstance(response, Mapping):  # botocore
            if response.get("Error", {}).get("Code") in _TRANSIENT_S3_CODES:
                return 503
            candidates.append(response.get("ResponseMetadata", {}).get("HTTPStatusCode"))
        candidates.append(getattr(response, "status_code", None))
        for status in candidates:
            if isinstance(status, int) and status >= 400:
                return status
    return None


def is_transient(error: BaseException) -> bool:
    """Whether another attempt may succeed, judging by the error and the chain of its causes."""
    if isinstance(error, BaleError | FileNotFoundError | PermissionError | NotImplementedError):
        return False
    if status := _status_of(error):
        return status in _TRANSIENT_STATUSES
    names = _class_names(error)
    if _PERMANENT_CLASS_NAMES.search(names) or "CERTIFICATE_VERIFY_FAILED" in str(error):
        return False
    has_transient_errno = any(getattr(cause, "errno", None) in _TRANSIENT_ERRNOS for cause in _causes(error))
    return has_transient_errno or bool(_TRANSIENT_CLASS_NAMES.search(names))


def _is_unreachable(error: BaseException) -> bool:
    """Whether the request failed before it had a connection."""
    has_errno = any(getattr(cause, "errno", None) in _UNREACHABLE_ERRNOS for cause in _causes(error))
    return has_errno or bool(_UNREACHABLE_CLASS_NAMES.search(_class_names(error)))


def _deadline() -> float:
    text = os.environ.get(_DEADLINE_VARIABLE) or _DEFAULT_DEADLINE
    with contextlib.suppress(ValueError):
        if float(text) >= 0:
            return float(text)
    raise ValueError(f"{_DEADLINE_VARIABLE} must be a number of seconds, not {text!r}")


def _server_of(name: str) -> str:
    return "/".join(name.split("/", 3)[:3])


@contextlib.contextmanager
def cleaning_up(once: threading.Event | None = None) -> Iterator[None]:
    """Give this thread's requests only the quick attempts, so that an error or Ctrl-C is not held up for minutes.

    With `once`, this takes effect only when another thread sets that event.
    """
    token = _is_cleaning_up.set(once.is_set if once else lambda: True)
    try:
        yield
    finally:
        _is_cleaning_up.reset(token)


class Backoff:
    """Counts consecutive failures of requests for the file `name`, and waits longer after each.

    An error with the attribute `retry_after_seconds` makes the pause at least that long. Setting `failures` to 0, after
    progress, restarts the pauses and the deadline. `may_be_wrong` says that the address has not been seen to work.
    """

    def __init__(self, name: str, *, server: str | None = None, may_be_wrong: bool = False) -> None:
        self._name, self._server, self._may_be_wrong = name, server, may_be_wrong
        self.failures = 0

    def wait_after(self, error: Exception) -> None:
        """Sleep until the next attempt is due. Raise instead if the error is permanent or the deadline has passed."""
        import random  # These are slow to import.

        from urllib3 import Retry

        # The name is already there if the attempt itself called `call_with_retries`.
        cause = redact(str(error)).removeprefix(f"{self._name}: ") or type(error).__name__
        if not is_transient(error):
            self._raise_permanent(error, cause)
        now, deadline = time.monotonic(), _deadline()
        if not self.failures:
            self._first_failure = now
            self._retry = Retry(total=None, backoff_factor=0.1, backoff_max=_MAX_PAUSE).increment()
        self.failures += 1
        if self._retry.get_backoff_time() < _MAX_PAUSE:
            self._retry = self._retry.increment()
        waited = now - self._first_failure
        retry_after = max(getattr(link, "retry_after_seconds", 0) for link in _causes(error))
        if retry_after > deadline:
            raise OSError(f"{self._name}: {cause}. The server asks for a pause of {retry_after:.0f} seconds") from None
        self._give_up_if_due(error, cause, waited, deadline)
        # Jitter spreads out requests that failed together. urllib3's own would draw from a seeded program's generator.
        pause = self._retry.get_backoff_time() * random.SystemRandom().uniform(0.25, 0.75)
        pause = retry_after + min(pause, deadline - waited)
        if waited + pause >= _LOG_DELAY:
            _log_wait(f"{self._name}: {cause}. Retrying for up to {max(pause, deadline - waited):.0f} more seconds")
        while (remaining := now + pause - time.monotonic()) > 0:
            stop_if_unwanted()
            if _is_delaying_exit():
                raise OSError(f"{self._name}: {cause}") from None
            time.sleep(min(remaining, 0.2))

    def _give_up_if_due(self, error: Exception, cause: str, waited: float, deadline: float) -> None:
        server, now = self._server or _server_of(self._name), time.monotonic()
        is_down = now < _gave_up_at.get(server, -math.inf) + _OUTAGE_MEMORY
        is_wrong = self._may_be_wrong and server not in _servers_that_answered and _is_unreachable(error)
        has_had_quick_attempts = self.failures >= _QUICK_ATTEMPTS or waited >= _QUICK_DEADLINE
        if waited >= deadline or (has_had_quick_attempts and (is_down or is_wrong or _is_cleaning_up.get()())):
            if waited >= deadline or is_down:
                _gave_up_at[server] = now
            advice = f". To wait longer, set {_DEADLINE_VARIABLE}" if waited >= deadline else ""
            effort = f"{self.failures} attempts in {waited:.0f} seconds"
            raise OSError(f"{self._name}: gave up after {effort}: {cause}{advice}") from None

    def _raise_permanent(self, error: Exception, cause: str) -> NoReturn:
        """Raise an error as it is if its type means something to the caller, and otherwise as an `OSError`."""
        if "NoCredentialsError" in _class_names(error):
            raise PermissionError(
                f"{self._name}: found no AWS credentials. To read a public bucket, pass "
                'storage_options={"anon": True}, or --storage-option anon=true to the command'
            ) from None
        is_specific_builtin = type(error).__module__ == "builtins" and type(error) is not OSError
        has_secrets = redact(str(error)) != str(error)
        if isinstance(error, BaleError) or (is_specific_builtin and not has_secrets):
            raise error
        error_type = type(error) if isinstance(error, FileNotFoundError | PermissionError) else OSError
        raise error_type(f"{self._name}: {cause}") from None


def _is_delaying_exit() -> bool:
    """Whether this is one of the executor's threads, and Python waits for it in order to exit, as after Ctrl-C."""
    return getattr(threading, "_SHUTTING_DOWN", False) and threading.current_thread().name.startswith("bale_")


def _log_wait(message: str) -> None:
    """Log instead of warning, since a program that turns warnings into errors should still outlast an outage."""
    import logging

    global _logged_at
    if time.monotonic() >= _logged_at + _LOG_INTERVAL:
        _logged_at = time.monotonic()
        logging.getLogger("bale").warning("bale is waiting for %s", message)


def call_with_retries(name: str, attempt: Callable[[], Result], *, server: str | None = None) -> Result:
    """Call `attempt` until it succeeds or `Backoff` gives up.

    `name` is the file that error messages name. `server` identifies who answers, if the host in `name` does not.
    """
    server = server or _server_of(name)
    backoff = Backoff(name, server=server, may_be_wrong=True)
    while True:
        try:
            result = attempt()
        except Exception as error:
            if isinstance(error, FileNotFoundError) or _status_of(error):
                _servers_that_answered.add(server)
            backoff.wait_after(error)
        else:
            _servers_that_answered.add(server)
            _gave_up_at.pop(server, None)
            return result
