"""Why a transfer failed, whether that may pass, and trying again while it may."""

from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus
from typing import TypeVar

import aiohttp
import tenacity

from dco_cli.data.sources.source import SourceError
from dco_cli.progress import log

ATTEMPTS = 5
FIRST_WAIT_S = 1.0
STALL_S = 45.0  # WeatherBench 1's server is reported to take 13 s over its first byte

TRY_LATER = "Run the same command later to go on from what is finished."
SEEMS_DOWN = f"The server seems to be down. {TRY_LATER}"
DOWN_OR_WRONG = f"The server seems to be down, or its address is wrong. {TRY_LATER}"
CHECK_ADDRESS = "Check the address, and that the file is there."
UNTRUSTED = "Certificates are always verified. Check the address, or have this machine trust the server's authority."
_DAMAGED = "The source's own copy seems to be damaged. On a mirror, replace it and run the same command again."

T = TypeVar("T")


class BadReplyError(Exception):
    """The transfer ended, but not with the data."""


class CorruptError(Exception):
    """The bytes came, and fail their checksum or cannot be decoded."""


TRANSFER_ERRORS = (BadReplyError, CorruptError, OSError, aiohttp.ClientError)


@dataclass(frozen=True)
class Fault:
    """Why a transfer failed, in words for the user, and whether trying again may help."""

    cause: str  # a clause, with no full stop
    advice: str  # whole sentences, for when trying again has not helped or cannot
    may_pass: bool = False

    def error(self, label: str) -> SourceError:
        """The error to raise on giving up the transfer of `label`."""
        return SourceError(f"Cannot fetch {label}: {self.cause}. {self.advice}")


def diagnose(error: BaseException) -> Fault:
    """What one of `TRANSFER_ERRORS` means to the user."""
    words = str(error).rstrip(".") or type(error).__name__
    match error:
        case CorruptError():
            return Fault(words, _DAMAGED, may_pass=True)
        case aiohttp.TooManyRedirects():
            return Fault("the server redirects without end", CHECK_ADDRESS)
        case aiohttp.ClientResponseError():
            return _refusal(error.status, f"the server answered {error.status} {error.message}")
        case aiohttp.ClientConnectorCertificateError():
            return Fault(words, UNTRUSTED)
        case TimeoutError():
            return Fault(f"the server was silent for {STALL_S:g} s", SEEMS_DOWN, may_pass=True)
        case FileNotFoundError() | NotADirectoryError() | IsADirectoryError():
            return Fault("there is no such file", CHECK_ADDRESS)
        case PermissionError():
            return Fault("permission denied", "Check that you may read it.")
        case _:
            return Fault(words, DOWN_OR_WRONG, may_pass=True)


def is_passing_status(status: int) -> bool:
    """Whether an HTTP status tells of the server's state, and not of the request."""
    is_busy = status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
    return is_busy or status >= HTTPStatus.INTERNAL_SERVER_ERROR


def _refusal(status: int, cause: str) -> Fault:
    if is_passing_status(status):
        return Fault(cause, SEEMS_DOWN, may_pass=True)
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        return Fault(cause, "It denies access: check the address, and any user name and password in it.")
    return Fault(cause, CHECK_ADDRESS)


def wait_s(waits_before: int, most_doublings: int) -> float:
    """The length of the next wait. Each is twice the last, up to a limit."""
    return FIRST_WAIT_S * 2 ** min(waits_before, most_doublings)


def _log_retry(label: str, cause: str) -> None:
    log.info(f"Trying {label} again: {cause}.")


def retrying(
    label: str,
    action: Callable[[], T],
    progress: Callable[[], int] = int,
    tell: Callable[[str, str], None] = _log_retry,
) -> T:
    """Try `action` up to `ATTEMPTS` times, with growing waits, and then raise a `SourceError` that names `label`.

    Attempts that take `progress` further than ever are not counted. `tell` gets the label and cause of each retry.
    """
    furthest, failures = progress(), 0

    def give_up(_: tenacity.RetryCallState) -> bool:
        nonlocal furthest, failures
        reached = progress()
        failures = 0 if reached > furthest else failures + 1
        furthest = max(furthest, reached)
        return failures >= ATTEMPTS

    def before_waiting(state: tenacity.RetryCallState) -> None:
        if state.outcome and (error := state.outcome.exception()):
            tell(label, diagnose(error).cause)

    attempts = tenacity.Retrying(
        retry=tenacity.retry_if_exception(
            lambda error: isinstance(error, TRANSFER_ERRORS) and diagnose(error).may_pass
        ),
        stop=give_up,
        wait=lambda _: wait_s(max(failures - 1, 0), ATTEMPTS),
        before_sleep=before_waiting,
        reraise=True,
    )
    try:
        return attempts(action)
    except TRANSFER_ERRORS as error:
        raise diagnose(error).error(label) from error
