"""Single members of a remote zip, fetched without the rest of it."""

import errno
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

from dco_cli.data.sources.remote import RemoteFile, size_of
from dco_cli.data.sources.retries import CorruptError
from dco_cli.errors import DcoError
from dco_cli.progress import Advance
from dco_cli.storage.disk import writing

# A zip ends with its directory. That of forty yearly files takes under 6 kB.
_TAIL_BYTES = 8192
_MOST_DIRECTORY_BYTES = 1 << 26  # a longer one is taken for damage, and is not transferred
_CHUNK_BYTES = 1 << 20
_READABLE_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_ENCRYPTED_FLAG = 0x1
# What zipfile and its decompressors raise at damaged bytes. bzip2's is an OSError.
_DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, ValueError, NotImplementedError, OSError)


class _SparseFile(io.RawIOBase):
    """Stands for the whole zip before `zipfile`, which reads only the spans that it needs."""

    def __init__(self, size: int, read_span: Callable[[int, int], bytes]) -> None:
        self._size, self._read_span, self._position = size, read_span, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origin = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}[whence]
        if origin + offset < 0:
            raise OSError(errno.EINVAL, "a position before the start of the file")
        self._position = origin + offset
        return self._position

    def read(self, size: int = -1) -> bytes:
        end = self._size if size < 0 else min(self._position + size, self._size)
        content = self._read_span(self._position, end)
        self._position += len(content)
        return content


class RemoteZip:
    """A zip at an address, with its `members`. Each method makes one attempt.

    Opening it takes one request, or two if its directory is unusually long.
    """

    def __init__(self, url: str) -> None:
        self.url = url
        self._file = RemoteFile(url)
        self._tail_start, self._tail, self._size = self._file.tail(_TAIL_BYTES)
        try:
            with zipfile.ZipFile(_SparseFile(self._size, self._read_tail)) as archive:
                self.members = archive.infolist()
        except (zipfile.BadZipFile, UnicodeDecodeError, NotImplementedError) as error:
            raise CorruptError(str(error)) from None

    def packed_bytes(self, member: zipfile.ZipInfo) -> int:
        """How much there is to transfer: from the member's header to the next one's, or to the end of the zip."""
        later_starts = (other.header_offset for other in self.members if other.header_offset > member.header_offset)
        return min(later_starts, default=self._size) - member.header_offset

    def require_readable(self, member: zipfile.ZipInfo) -> None:
        """Refuse, before any transfer, a member that `zipfile` could not unpack."""
        if member.flag_bits & _ENCRYPTED_FLAG or member.compress_type not in _READABLE_METHODS:
            raise DcoError(
                f"{member.filename} in {self.url} is encrypted, or packed by a method that Python lacks, such as "
                "Deflate64. Write the zip again, with plain Deflate and no password."
            )

    def extract(self, member: zipfile.ZipInfo, packed: Path, path: Path, advance: Advance) -> None:
        """Write the member to `path`. Its packed bytes gather in `packed`, from which another attempt goes on."""
        self._file.copy_span(member.header_offset, member.header_offset + self.packed_bytes(member), packed, advance)
        try:
            with writing(path), path.open("wb") as out:
                out.writelines(self._unpacked(member, packed))
        except CorruptError:
            advance(-size_of(packed))
            packed.unlink()
            raise

    def _read_tail(self, start: int, end: int) -> bytes:
        """Bytes near the end of the zip. The tail grows backwards if it lacks some."""
        if self._size - start > _MOST_DIRECTORY_BYTES:
            raise zipfile.BadZipFile("its directory is too long to be sound")
        if start < self._tail_start:
            self._tail = self._file.read(start, self._tail_start) + self._tail
            self._tail_start = start
        return self._tail[start - self._tail_start : end - self._tail_start]

    def _unpacked(self, member: zipfile.ZipInfo, packed: Path) -> Iterator[bytes]:
        """The member's content. Its checksum is verified as the last byte is read."""
        member_end = member.header_offset + self.packed_bytes(member)
        with packed.open("rb") as file:

            def read_span(start: int, end: int) -> bytes:
                is_of_member = member.header_offset <= start and end <= member_end
                if not is_of_member and start >= self._tail_start:
                    return self._read_tail(start, end)
                file.seek(start - member.header_offset)
                return file.read(end - start)

            try:
                with (
                    zipfile.ZipFile(_SparseFile(self._size, read_span)) as archive,
                    archive.open(member.filename) as content,
                ):
                    while chunk := content.read(_CHUNK_BYTES):
                        yield chunk
            except _DAMAGE as error:
                raise CorruptError(f"it is corrupt ({error})") from None
