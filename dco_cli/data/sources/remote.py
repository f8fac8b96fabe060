"""Files on a server or in a local copy, through fsspec, with every reply checked."""

import re
from collections.abc import Iterator
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import aiohttp
import fsspec
from fsspec.asyn import sync
from fsspec.implementations.http import HTTPFileSystem

from dco_cli.data.sources import retries
from dco_cli.data.sources.retries import BadReplyError, CorruptError
from dco_cli.data.sources.source import SourceError
from dco_cli.errors import DcoError
from dco_cli.progress import Advance
from dco_cli.storage.disk import writing

_CHUNK_BYTES = 1 << 20
_AS_STORED = {"Accept-Encoding": "identity"}  # ranges count the bytes of the file, not of a compressed reply
# How a server answers a form of Range that it does not know, if it does not ignore it.
_UNKNOWN_RANGE = (HTTPStatus.BAD_REQUEST, HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE, HTTPStatus.NOT_IMPLEMENTED)


class RangeIgnoredError(SourceError):
    """The server began to send a whole file, where a part was asked for."""


class Span(NamedTuple):
    """Some bytes of a file."""

    start: int
    content: bytes
    file_size: int


async def _check_reply(reply: aiohttp.ClientResponse) -> None:
    if reply.status != HTTPStatus.NOT_FOUND:  # which fsspec makes a FileNotFoundError
        reply.raise_for_status()
    if reply.ok and reply.content_type == "text/html":
        reply.close()
        raise BadReplyError("the server sent a web page in place of the data")
    if reply.status == HTTPStatus.OK and "Range" in reply.request_info.headers:
        reply.close()
        raise RangeIgnoredError(
            f"The server ignores Range requests, so single years cannot be taken from {reply.url}. Use a server "
            "that honours them. Or copy the archive to a folder, with the server's subfolders, and give that as --url."
        )


def storage_options(url: str) -> dict[str, Any]:
    """The options for fsspec that time out a stalled server and check its replies. Empty for a local address."""
    if not url.startswith(("http://", "https://")):
        return {}
    timeout = aiohttp.ClientTimeout(sock_connect=retries.STALL_S, sock_read=retries.STALL_S)
    return {"client_kwargs": {"timeout": timeout, "raise_for_status": _check_reply, "trust_env": True}}


def file_system(url: str) -> tuple[fsspec.AbstractFileSystem, str]:
    """The fsspec file system of an address, and the path within it."""
    try:
        if options := storage_options(url):
            _require_host(url)
        return fsspec.url_to_fs(url, **options)
    except (ValueError, ImportError) as error:
        raise DcoError(f"Cannot use {url}: {error}. Give an http(s) address or a local folder.") from None


def _require_host(url: str) -> None:
    """Raise a ValueError now, since the HTTP client's own would pass for a fault of the server."""
    address = urlsplit(url)
    if not address.hostname or address.port == 0:  # reading a port that is no number raises too
        raise ValueError("it names no server")


class RemoteFile:
    """One file, on a server or in a local copy. Each method makes one attempt, and `retries.retrying` makes more."""

    def __init__(self, url: str) -> None:
        self.url = url
        self._fs, self._path = file_system(url)
        self._is_http = isinstance(self._fs, HTTPFileSystem)

    def size(self) -> int:
        """The file's length in bytes."""
        if not self._is_http:
            return self._fs.size(self._path)
        try:
            # HEAD gives no length on WeatherBench 1's server.
            return sync(self._fs.loop, self._http_span, "0-0").file_size
        except aiohttp.ClientResponseError as error:
            if error.status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                raise CorruptError("it is empty") from None
            raise

    def tail(self, count: int) -> Span:
        """The last `count` bytes. They take one request, or two from a server that cannot count from the end."""
        if self._is_http:
            try:
                span = sync(self._fs.loop, self._http_span, f"-{count}")
                if span.start + len(span.content) == span.file_size:
                    return span
            except RangeIgnoredError:
                pass
            except aiohttp.ClientResponseError as error:
                if error.status not in _UNKNOWN_RANGE:
                    raise
        size = self.size()
        start = max(size - count, 0)
        return Span(start, self.read(start, size), size)

    def read(self, start: int, end: int) -> bytes:
        """The bytes from `start` up to `end`."""
        return b"".join(self._stream(start, end))

    def head(self, count: int) -> bytes:
        """The first `count` bytes, or all of a shorter file."""
        if not self._is_http:
            return self.read(0, min(count, self.size()))
        try:
            return sync(self._fs.loop, self._http_span, f"0-{count - 1}").content
        except aiohttp.ClientResponseError as error:
            if error.status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                return b""
            raise

    def span(self, start: int, end: int) -> bytes:
        """As `read`, but an EOFError tells a file that is too short from a transfer that is cut."""
        try:
            return self.read(start, end)
        except (BadReplyError, aiohttp.ClientResponseError) as error:
            may_be_short = getattr(error, "status", None) in (None, HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE)
            if may_be_short and self.size() < end:
                raise EOFError from None
            raise

    def copy_span(self, start: int, end: int, path: Path, advance: Advance) -> None:
        """Copy the bytes from `start` up to `end` to `path`, going on from those that it already has."""
        _append(self._stream(start + size_of(path), end), path, advance)

    def copy_whole(self, size: int, path: Path, advance: Advance) -> None:
        """Copy the file, of `size` bytes, to `path`. It goes on from what is there, if the server honours Range."""
        if present_bytes := size_of(path):
            with suppress(RangeIgnoredError):
                return self.copy_span(0, size, path, advance)
            advance(-present_bytes)
            path.unlink()
        return _append(self._stream(0, size, is_whole=True), path, advance)

    async def _http_span(self, byte_range: str) -> Span:
        session = await self._fs.set_session()
        async with session.get(self._path, headers=_AS_STORED | {"Range": f"bytes={byte_range}"}) as reply:
            if reply.status == HTTPStatus.NOT_FOUND:
                raise FileNotFoundError(self.url)
            told = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", reply.headers.get("Content-Range", ""))
            if not told:
                raise BadReplyError("the server does not say how long the file is")
            return Span(start=int(told[1]), content=await reply.read(), file_size=int(told[2]))

    def _stream(self, start: int, end: int, is_whole: bool = False) -> Iterator[bytes]:
        if start >= end:
            return
        headers = _AS_STORED if is_whole else _AS_STORED | {"Range": f"bytes={start}-{end - 1}"}
        # With no blocks fsspec streams one reply, and given a size it does not ask for one.
        options = {"block_size": 0, "size": end, "headers": headers} if self._is_http else {}
        with self._fs.open(self._path, "rb", **options) as file:
            if not self._is_http:
                file.seek(start)
            while start < end:
                chunk = file.read(min(_CHUNK_BYTES, end - start))
                if not chunk:
                    raise BadReplyError("the transfer was cut short")
                start += len(chunk)
                yield chunk


def _append(chunks: Iterator[bytes], path: Path, advance: Advance) -> None:
    for chunk in chunks:
        with writing(path), path.open("ab") as file:
            file.write(chunk)
        advance(len(chunk))


def size_of(path: Path) -> int:
    """The size of a local file in bytes, or 0 if it is not there."""
    return path.stat().st_size if path.exists() else 0
