"""Seeing a request through the CDS's queue, which can take hours: submit it once, wait, and download the result.

A request's id is kept beside the file that it will become, so a later command takes it up where this one stopped.
"""

import itertools
import re
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import aiohttp

from dco_cli.data.sources import retries
from dco_cli.data.sources.remote import RemoteFile
from dco_cli.data.sources.retries import Fault
from dco_cli.data.sources.source import SourceError
from dco_cli.errors import DcoError
from dco_cli.progress import Advance, log
from dco_cli.storage.disk import writing
from dco_cli.storage.staging import staged

if TYPE_CHECKING:
    from dco_cli.data.sources.cds_api import Api

# Waits double from a second: up to 64 s between polls, and up to 256 s between submissions to a full queue.
_POLL_DOUBLINGS = 6
_FULL_QUEUE_DOUBLINGS = 8
OUTAGE_ATTEMPTS = 680  # about 12 hours
_FIRST_CONTACT_ATTEMPTS = 8  # about 2 minutes, for a server that has never answered and so may not exist
_MOST_FAILURES = 3  # of the requests that one command submits for one order

_PENDING = {"accepted": "queued", "running": "running"}  # the CDS's states, and the words shown for them
# The CDS gives these refusals no code of their own, so they are known by their words.
_QUEUE_FULL = "queued requests for this dataset is temporarily limited"
_TOO_LARGE = "cost limits exceeded"

T = TypeVar("T")


@dataclass(frozen=True)
class Order:
    """What to ask the CDS for. It takes one request, or more if some are lost."""

    data_set: str
    query: dict[str, Any]
    label: str  # its name in messages


class RefusedError(Exception):
    """The API itself said no."""

    def __init__(self, reason: str, advice: str = "", is_of_key: bool = False) -> None:
        super().__init__(reason)
        self.advice, self.is_of_key = advice, is_of_key


class NoAnswerError(Exception):
    """The API was not reached, so nothing new is known of the request."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(fault.cause)
        self.fault = fault


class TooLargeError(DcoError):
    """The order is over the CDS's cost limit."""


class _LostError(Exception):
    """A submitted request will give no file: it was rejected or dismissed, has failed or expired, or is unknown."""


class WaitingList:
    """What every thread's order is waiting for, as one status line."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._states: dict[str, str] = {}
        self._since: dict[str, float] = {}

    def enter(self, order: Order, state: str) -> None:
        """Note what an order is now waiting for. Its wait counts from the first such note."""
        with self._lock:
            self._states[order.label] = state
            self._since.setdefault(order.label, time.monotonic())

    def leave(self, order: Order) -> None:
        """Take an order off the list."""
        with self._lock:
            self._states.pop(order.label, None)
            self._since.pop(order.label, None)

    def status(self) -> str:
        """Such as `CDS: 2 queued, 1 running (12 min)`, with the longest wait so far."""
        with self._lock:
            if not self._states:
                return ""
            counts = Counter(self._states.values())
            longest_min = (time.monotonic() - min(self._since.values())) // 60
        by_state = ", ".join(f"{count} {state}" for state, count in sorted(counts.items()))
        return f"CDS: {by_state} ({longest_min:.0f} min)"


class Retrieval:
    """The work of getting one order's result into the file `path`."""

    def __init__(self, api: "Api", waiting: WaitingList, order: Order, path: Path, advance: Advance) -> None:
        self._api, self._waiting, self._order, self._path, self._advance = api, waiting, order, path, advance
        self._id_path, self._part = path.with_suffix(".request"), path.with_suffix(".part")
        self._rejections = 0  # by a full queue
        self._failures = 0

    def run(self) -> None:
        """Submit the order or take it up again, wait for it, and download the result.

        It is submitted again only when the CDS says that the last request will give no file.
        """
        try:
            while not self._path.exists():
                self._try_one_request()
        finally:
            self._waiting.leave(self._order)

    def _try_one_request(self) -> None:
        label, is_resumed = self._order.label, self._id_path.exists()
        try:
            request_id = self._stored_id() if is_resumed else self._submit()
            self._download(*self._result(request_id))
        except (RefusedError, _LostError) as error:
            if isinstance(error, _LostError):
                self._id_path.unlink()
            # The CDS may turn a request away at once, or accept it and then reject it.
            if _QUEUE_FULL in str(error).lower():
                self._wait_for_room()
            elif _TOO_LARGE in str(error).lower():
                raise TooLargeError(
                    f"The CDS refused {len(self._order.query['day'])} day(s) of {label} as too large: {error}. "
                    "Give fewer --inputs, or a longer --step."
                ) from None
            elif isinstance(error, RefusedError):
                raise DcoError(f"The CDS refused {label}: {error}. {error.advice}".rstrip()) from None
            else:
                self._failures += 0 if is_resumed else 1
                if self._failures >= _MOST_FAILURES:
                    raise SourceError(
                        f"The CDS failed {self._failures} times to make {label}: {error}. {retries.TRY_LATER}"
                    ) from None
                log.info(f"Submitting {label} again, as the last request gave no file: {error}.")

    def _submit(self) -> str:
        self._part.unlink(missing_ok=True)  # of another request's result
        request_id = self._patiently(partial(self._api.submit, self._order.data_set, self._order.query))
        with staged(self._id_path) as aside:
            aside.write_text(request_id)
        if not self._rejections:
            log.info(f"Queued at the CDS, as request {request_id}: {self._order.label}.")
        return request_id

    def _stored_id(self) -> str:
        request_id = self._id_path.read_text(errors="replace").strip()
        if not re.fullmatch(r"[\w.-]+", request_id, re.ASCII):
            raise _LostError("its id was damaged on the disk")
        log.info(f"Resuming the CDS request {request_id}: {self._order.label}.")
        return request_id

    def _result(self, request_id: str) -> tuple[str, int]:
        """Wait until the request ends, and give the address and size of its file."""
        try:
            for polls in itertools.count():
                state = self._patiently(partial(self._api.state, request_id))
                if state not in _PENDING:
                    break
                self._pause(_PENDING[state], retries.wait_s(polls, _POLL_DOUBLINGS))
            return self._patiently(partial(self._api.result, request_id))
        except RefusedError as error:
            if error.is_of_key:
                raise  # the request may be sound, and is kept for the right key
            raise _LostError(str(error)) from None

    def _download(self, url: str, size: int) -> None:
        file = RemoteFile(url)

        def attempt() -> None:
            self._waiting.enter(self._order, "downloading")
            try:
                # The bytes are not counted, since the plan only guessed at them.
                file.copy_whole(size, self._part, lambda amount, status="": self._show_status())
            except retries.TRANSFER_ERRORS as error:
                fault = retries.diagnose(error)
                if isinstance(error, FileNotFoundError | aiohttp.ClientResponseError) and not fault.may_pass:
                    raise _LostError(f"its result is gone ({fault.cause})") from None
                raise NoAnswerError(fault) from None

        self._patiently(attempt)
        with writing(self._path):
            self._part.rename(self._path)

    def _wait_for_room(self) -> None:
        if not self._rejections:
            log.info(f"The CDS's queue is full for your account. Waiting for room, for {self._order.label}.")
        self._pause("waiting for room", retries.wait_s(self._rejections, _FULL_QUEUE_DOUBLINGS))
        self._rejections += 1

    def _patiently(self, call: Callable[[], T]) -> T:
        """Repeat `call` through an outage."""
        failures = 0
        while True:
            self._show_status()
            try:
                return call()
            except NoAnswerError as error:
                failures += 1
                server_exists = self._api.has_answered or self._id_path.exists()
                attempts = OUTAGE_ATTEMPTS if server_exists else _FIRST_CONTACT_ATTEMPTS
                if not error.fault.may_pass or failures >= attempts:
                    raise error.fault.error(self._order.label) from None
                if failures == 1:
                    log.info(f"Waiting for the CDS, for {self._order.label}: {error.fault.cause}.")
                self._pause("waiting out an outage", retries.wait_s(failures - 1, _POLL_DOUBLINGS))

    def _pause(self, state: str, seconds: float) -> None:
        self._waiting.enter(self._order, state)
        self._show_status()
        time.sleep(seconds)

    def _show_status(self) -> None:
        """This raises once the fetch has been stopped, which ends the thread."""
        self._advance(0, self._waiting.status())
