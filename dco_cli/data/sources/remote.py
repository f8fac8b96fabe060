"""Files on a server or in a local copy, through fsspec, with retries and with every reply checked."""

import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import aiohttp
import fsspec
import tenacity
from fsspec.asyn import sync
from fsspec.implementations.http import HTTPFileSystem

from dco_cli.data.sources.source import SourceDownError
from dco_cli.disk import writing
from dco_cli.errors import DcoError
from dco_cli.progress import Advance, log

ATTEMPTS = 5
FIRST_WAIT_S = 1.0
STALL_S = 45.0  # WeatherBench 1's server is reported to take 13 s over its first byte
_CHUNK_BYTES = 1 << 20
_LEAST_ZIP_BYTES = 100

T = TypeVar("T")


class BadReplyError(Exception):
    """The transfer ended, but not with the data."""


_PASSING = (BadReplyError, OSError, aiohttp.ClientError, zipfile.BadZipFile, zlib.error, EOFError)


def retrying(label: str, action: Callable[[], T], progress: Callable[[], int] = int) -> T:
    """Try `action` with growing waits. Attempts that take `progress` further than ever are not counted."""
    furthest, failures = progress(), 0

    def give_up(_: tenacity.RetryCallState) -> bool:
        nonlocal furthest, failures
        furthest, failures = max(furthest, progress()), 0 if progress() > furthest else failures + 1
        return failures >= ATTEMPTS

    def tell(state: tenacity.RetryCallState) -> None:
        log.info(f"Trying {label} again: {_cause(state.outcome.exception() if state.outcome else None)}.")

    attempts = tenacity.Retrying(
        retry=tenacity.retry_if_exception(_may_pass),
        stop=give_up,
        wait=lambda _: FIRST_WAIT_S * 2 ** max(failures - 1, 0),
        before_sleep=tell,
        reraise=True,
    )
    try:
        return attempts(action)
    except _PASSING as error:
        raise SourceDownError(f"Cannot fetch {label}: {_cause(error)}.") from error


def _may_pass(error: BaseException) -> bool:
    if isinstance(error, aiohttp.ClientResponseError):
        return error.status >= 500 or error.status in (408, 429)
    return isinstance(error, _PASSING) and not isinstance(error, FileNotFoundError | aiohttp.ClientSSLError)


def _cause(error: BaseException | None) -> str:
    if isinstance(error, aiohttp.ClientResponseError):
        return f"the server answered {error.status} {error.message}"
    if isinstance(error, TimeoutError):
        return f"the server was silent for {STALL_S:g} s"
    if isinstance(error, FileNotFoundError):
        return "there is no such file"
    return str(error).rstrip(".") or type(error).__name__


async def _check_reply(reply: aiohttp.ClientResponse) -> None:
    if reply.status != 404:
        reply.raise_for_status()
    if reply.ok and reply.content_type == "text/html":
        reply.close()
        raise BadReplyError("the server sent a web page in place of the data")
    if reply.status == 200 and "Range" in reply.request_info.headers:
        reply.close()
        raise SourceDownError(
            f"The server ignores Range requests, so single years cannot be taken from {reply.url}. "
            "Use a server that honours them, or download the zips and give their folder as --url."
        )


def storage_options(url: str) -> dict[str, Any]:
    if not url.startswith(("http://", "https://")):
        return {}
    timeout = aiohttp.ClientTimeout(sock_connect=STALL_S, sock_read=STALL_S)
    return {"client_kwargs": {"timeout": timeout, "raise_for_status": _check_reply, "trust_env": True}}


def file_system(url: str) -> tuple[fsspec.AbstractFileSystem, str]:
    try:
        return fsspec.url_to_fs(url, **storage_options(url))
    except (ValueError, ImportError) as error:
        raise DcoError(f"Cannot use {url}: {error}. Give an http(s) address or a local folder.") from None


class RemoteFile:
    def __init__(self, url: str) -> None:
        self.url = url
        self._fs, self._path = file_system(url)
        self._is_http = isinstance(self._fs, HTTPFileSystem)
        self.size: int = retrying(url, self._size)

    def _size(self) -> int:
        return sync(self._fs.loop, self._http_size) if self._is_http else self._fs.size(self._path)

    async def _http_size(self) -> int:
        # HEAD gives no length on WeatherBench 1's server.
        session = await self._fs.set_session()
        async with session.get(self._path, headers={"Range": "bytes=0-0"}) as reply:
            if reply.status == 404:
                raise FileNotFoundError(self.url)
            total = reply.headers.get("Content-Range", "").rpartition("/")[2]
        if not total.isdigit():
            raise BadReplyError("the server does not say how long the file is")
        return int(total)

    def zip_directory(self) -> tuple[list[zipfile.ZipInfo], int]:
        """The members, and where the last one ends."""

        def read() -> tuple[list[zipfile.ZipInfo], int]:
            if self.size < _LEAST_ZIP_BYTES:
                raise zipfile.BadZipFile("File is not a zip file")
            options = {"size": self.size, "block_size": 4096, "cache_type": "blockcache"}
            with self._fs.open(self._path, "rb", **options) as file, zipfile.ZipFile(file) as archive:
                return archive.infolist(), archive.start_dir

        return retrying(self.url, read)

    def copy_span(self, start: int, end: int, path: Path, advance: Advance) -> None:
        """Bring `path` up to bytes start to end, going on from what it holds. One attempt."""
        start += size_of(path)
        for chunk in self._stream(start, end) if start < end else ():
            with writing(path), path.open("ab") as file:
                file.write(chunk)
            advance(len(chunk))

    def _stream(self, start: int, end: int) -> Iterator[bytes]:
        headers = {"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"}
        options = {"block_size": 0, "size": self.size, "headers": headers} if self._is_http else {}
        with self._fs.open(self._path, "rb", **options) as file:
            if not self._is_http:
                file.seek(start)
            while start < end:
                chunk = file.read(min(_CHUNK_BYTES, end - start))
                if not chunk:
                    raise BadReplyError("the transfer was cut short")
                start += len(chunk)
                yield chunk


def size_of(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
