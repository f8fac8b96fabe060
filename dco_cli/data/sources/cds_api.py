"""The CDS's API, through ECMWF's client: one attempt at each call, and what its failure means.

Every word of the server's or the client's passes through `Api._shown`, so the key reaches no log and no message.
"""

import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any

import cdsapi
import requests
from ecmwf.datastores import Remote
from ecmwf.datastores.processing import LinkError, ProcessingFailedError

from dco_cli.data.sources import retries
from dco_cli.data.sources.cds_orders import NoAnswerError, RefusedError
from dco_cli.data.sources.retries import Fault
from dco_cli.errors import DcoError
from dco_cli.progress import log

_SITE = "https://cds.climate.copernicus.eu"
_KEY_HELP = f"{_SITE}/how-to-api"
_CHECK_KEY = f"Check your key, in ~/.cdsapirc or CDSAPI_KEY, against {_KEY_HELP}"
_CHECK_URL = f"Check --url, CDSAPI_URL or the url in ~/.cdsapirc: the CDS's own is {_SITE}/api"
_ACCEPT_TERMS = f"Accept the terms on the data set's download page at {_SITE}, and run the same command again."
_ABOUT_TERMS = re.compile("licen[cs]e|polic(y|ies)|terms", re.IGNORECASE)
# The client raises the last three at JSON that is not what it expects.
_CLIENT_ERRORS = (requests.RequestException, LinkError, KeyError, AssertionError)


class Api:
    """One account's connection, for any number of threads. A call raises `RefusedError` or `NoAnswerError`."""

    def __init__(self, url: str | None) -> None:
        self.has_answered = False
        self._remotes: dict[str, Remote] = {}
        self._notices: set[str] = set()
        self._notices_lock = threading.Lock()
        account, early_notices = _open_account(url)
        self._key, self._client = account.key, account.client
        account.warning_callback = account.error_callback = self._pass_on
        for notice in early_notices:
            self._pass_on(notice)

    def submit(self, data_set: str, query: dict[str, Any]) -> str:
        """Put a request in the CDS's queue, and return its id."""
        with self._calling():
            remote = self._client.submit(data_set, query)
        self._remotes[remote.request_id] = remote
        return remote.request_id

    def state(self, request_id: str) -> str:
        """A request's state: `accepted` while it is queued, then `running`, then `successful` or how else it ended."""
        with self._calling():
            return self._remote(request_id).status

    def result(self, request_id: str) -> tuple[str, int]:
        """The address and size of an ended request's file. If it has none, the refusal says why."""
        with self._calling():
            results = self._remote(request_id).get_results()
            return results.location, results.content_length

    def _remote(self, request_id: str) -> Remote:
        if request_id not in self._remotes:
            self._remotes[request_id] = self._client.get_remote(request_id)
        return self._remotes[request_id]

    @contextmanager
    def _calling(self) -> Iterator[None]:
        try:
            yield
        except ProcessingFailedError as error:
            raise RefusedError(self._shown(error)) from None
        except _CLIENT_ERRORS as error:
            if refusal := self._refusal(error):
                self.has_answered = True
                raise refusal from None
            raise NoAnswerError(self._diagnose(error)) from None
        self.has_answered = True

    def _refusal(self, error: Exception) -> RefusedError | None:
        """The API refuses in JSON. Any other error page is a gateway's, and says nothing of the request."""
        reply = error.response if isinstance(error, requests.HTTPError) else None
        if reply is None or retries.is_passing_status(reply.status_code):
            return None
        try:
            problem = reply.json()
            parts = [self._shown(problem[key]) for key in ("title", "detail", "traceback") if key in problem]
        except (ValueError, TypeError):
            return None
        reason = ". ".join(dict.fromkeys(filter(None, parts))) or reply.reason
        match reply.status_code:
            case HTTPStatus.UNAUTHORIZED:
                return RefusedError(reason, _CHECK_KEY, is_of_key=True)
            case HTTPStatus.FORBIDDEN:
                return RefusedError(reason, _ACCEPT_TERMS if _ABOUT_TERMS.search(reason) else _CHECK_KEY)
            case HTTPStatus.NOT_FOUND:
                return RefusedError(reason, _CHECK_URL)
        return RefusedError(reason)

    def _diagnose(self, error: Exception) -> Fault:
        """Why a call got no answer from the API."""
        words, url = self._shown(error), self._client.url
        match error:
            case requests.exceptions.SSLError() if "CERTIFICATE_VERIFY_FAILED" in words:
                return Fault(words, retries.UNTRUSTED)
            case requests.Timeout():
                return Fault(f"{url} was silent for {retries.STALL_S:g} s", retries.SEEMS_DOWN, may_pass=True)
            case requests.ConnectionError() | requests.exceptions.ChunkedEncodingError():
                return Fault(f"the connection to {url} failed ({words})", retries.DOWN_OR_WRONG, may_pass=True)
            case requests.HTTPError(response=requests.Response() as reply):
                cause = f"{url} answered {reply.status_code} {self._shown(reply.reason)}"
                # From an address that has worked, even a gateway's 404 is an outage.
                if self.has_answered or retries.is_passing_status(reply.status_code):
                    return Fault(cause, retries.SEEMS_DOWN, may_pass=True)
                return Fault(cause, _CHECK_URL)
            case requests.JSONDecodeError() | LinkError() | KeyError() | AssertionError():
                advice = retries.SEEMS_DOWN if self.has_answered else f"It may be down for repairs. {_CHECK_URL}"
                return Fault(f"{url} does not answer as the CDS's API does", advice, may_pass=True)
        return Fault(words, _CHECK_URL)

    def _pass_on(self, notice: str) -> None:
        """The CDS repeats its notices with every request. Each is shown once."""
        with self._notices_lock:
            is_new = notice not in self._notices
            self._notices.add(notice)
        if is_new:
            log.warning(f"The CDS says: {self._shown(notice)}.")

    def _shown(self, text: object) -> str:
        """The server's or the client's words, on one line and without the key."""
        return " ".join(str(text).replace(self._key, "<key>").split()).rstrip(".")


def _open_account(url: str | None) -> tuple[Any, list[str]]:
    """cdsapi's client, which reads the account, and the notices that the site gave it."""
    notices: list[str] = []
    try:
        # It warns if it cannot get the notices. The first request will meet the same fault, and explain it.
        with warnings.catch_warnings(action="ignore"):
            account = cdsapi.Client(
                url=url,
                quiet=True,
                progress=False,
                verify=True,
                timeout=retries.STALL_S,
                retry_max=1,  # its own retries are silent, and end in an error that loses the request
                debug_callback=lambda *_: None,  # it would log the key
                warning_callback=notices.append,
                error_callback=notices.append,
            )
    except Exception as error:  # cdsapi raises nothing narrower
        cause = " ".join(str(error).split()).rstrip(".")
        raise DcoError(
            f"Cannot read your CDS account ({cause}). It needs a url and a key, in ~/.cdsapirc or in "
            f"CDSAPI_URL and CDSAPI_KEY. See {_KEY_HELP}"
        ) from None
    if ":" in account.key:
        raise DcoError(f"Your CDS key has the form UID:KEY, which the CDS no longer takes. Get one at {_KEY_HELP}")
    if not re.fullmatch(r"[\w.~+/=-]+", account.key, re.ASCII):
        raise DcoError(f"Your CDS key is empty, or has a space or another stray character. {_CHECK_KEY}")
    return account, notices
