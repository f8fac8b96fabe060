"""WeatherBench 1: hourly ERA5 at the paper's three scales, as one zip of yearly files for each variable."""

import re
import zipfile
from collections.abc import Callable
from functools import partial
from multiprocessing.pool import ThreadPool
from pathlib import Path

from dco_cli.data.sources.remote import RemoteFile, size_of
from dco_cli.data.sources.retries import CorruptError, retrying
from dco_cli.data.sources.source import ERA5_NAMES, Download, Request, Source, SourceError
from dco_cli.data.sources.zips import RemoteZip
from dco_cli.errors import DcoError, listing
from dco_cli.progress import Advance, log, track

# At the small scale these have zips of their own, a thirteenth of the size.
_SINGLE_LEVELS = {("z500",): "geopotential_500", ("t850",): "temperature_850"}
_YEARLY_FILE = re.compile(r"(?:^|/)[^./][^/]*_(\d{4})_[\d.]+deg\.nc$")

_Tell = Callable[[str, str], None]  # is told the label and the cause of each retry


class WeatherBench1(Source):
    """The archive at the Technical University of Munich, or a mirror of it."""

    title = "WeatherBench 1"
    default_url = "https://dataserv.ub.tum.de/public.php/dav/files/m1524895"
    years = range(1979, 2019)
    surface = ("t2m", "u10", "v10")
    sizes_are_exact = True

    def downloads(self, request: Request) -> list[Download]:
        """One download for each variable and year, and one for the constants.

        The server is slow to begin each reply, so every file is asked about at once.
        """
        lookups: list[Callable[[_Tell], list[Download]]] = []
        if request.fetched_static:
            lookups.append(partial(self._constants_downloads, request))
        for quantity, levels in request.by_quantity().items():
            lookups.append(partial(self._yearly_downloads, request, quantity, tuple(levels)))

        log.info(f"Asking for the sizes of {len(lookups)} file(s) at {self.url}")
        with track("Asking for sizes", len(lookups)) as advance, ThreadPool(len(lookups)) as pool:

            def look_up(lookup: Callable[[_Tell], list[Download]]) -> list[Download]:
                # When the server is down they all fail alike, so retries share one status line.
                found = lookup(lambda label, cause: advance(0, f"trying again: {cause}"))
                advance(1)
                return found

            return [download for found in pool.imap(look_up, lookups) for download in found]

    def _constants_downloads(self, request: Request, tell: _Tell) -> list[Download]:
        resolution = _resolution(request)
        file = RemoteFile(f"{self.url}/{resolution}/constants/constants_{resolution}.nc")
        size = retrying(file.url, file.size, tell=tell)
        return [
            Download(file.url, tuple(request.fetched_static), 2 * size, 2 * size, partial(_fetch_twice, file, size))
        ]

    def _yearly_downloads(
        self, request: Request, quantity: str, channels: tuple[str, ...], tell: _Tell
    ) -> list[Download]:
        archive = self._smallest_zip(_resolution(request), quantity, channels, tell)
        downloads = []
        for member in _members_for(archive, request.years):
            archive.require_readable(member)
            label, size = f"{member.filename} in {archive.url}", archive.packed_bytes(member)
            fetch = partial(_fetch_member, archive, member, label)
            downloads.append(Download(label, channels, size, size + member.file_size, fetch))
        return downloads

    def _smallest_zip(self, resolution: str, quantity: str, channels: tuple[str, ...], tell: _Tell) -> RemoteZip:
        def zip_of(variable: str) -> RemoteZip:
            url = f"{self.url}/{resolution}/{variable}/{variable}_{resolution}.zip"
            return retrying(url, partial(RemoteZip, url), tell=tell)

        if resolution == "5.625deg" and channels in _SINGLE_LEVELS:
            try:
                return zip_of(_SINGLE_LEVELS[channels])
            except SourceError as error:
                if not isinstance(error.__cause__, FileNotFoundError):  # a mirror may leave the single levels out
                    raise
        return zip_of(ERA5_NAMES[quantity])


def _resolution(request: Request) -> str:
    return f"{request.spacing_deg:g}deg"


def _members_for(archive: RemoteZip, years: range) -> list[zipfile.ZipInfo]:
    by_year = {int(match[1]): member for member in archive.members if (match := _YEARLY_FILE.search(member.filename))}
    if not by_year:
        names = listing((member.filename for member in archive.members), 3)
        raise DcoError(
            f"{archive.url} holds no yearly file, with a name such as temperature_2018_5.625deg.nc. "
            f"Its files: {names}. Check the address."
        )
    if absent := [year for year in years if year not in by_year]:
        first, last = min(by_year), max(by_year)
        gaps = [year for year in range(first, last) if year not in by_year]
        available = f"{first} to {last}" + (f", but for {listing(gaps)}" if gaps else "")
        raise DcoError(f"{archive.url} lacks the year(s) {listing(absent)}. Its years: {available}. Change --years.")
    return [by_year[year] for year in years]


def _fetch_twice(file: RemoteFile, size: int, folder: Path, advance: Advance) -> Path:
    """A bare file has no checksum, so this small one is fetched twice and compared."""
    copies = folder / "constants.nc", folder / "constants.again"

    def copied_bytes() -> int:
        return sum(map(size_of, copies))

    def attempt() -> None:
        for path in copies:
            file.copy_whole(size, path, advance)
        if not size or copies[0].read_bytes() != copies[1].read_bytes():
            advance(-copied_bytes())
            for path in copies:
                path.unlink(missing_ok=True)
            raise CorruptError("it is corrupt: two copies of it differ" if size else "it is empty")

    advance(copied_bytes())
    retrying(file.url, attempt, copied_bytes)
    return copies[0]


def _fetch_member(archive: RemoteZip, member: zipfile.ZipInfo, label: str, folder: Path, advance: Advance) -> Path:
    packed, path = folder / "member.part", folder / "member.nc"
    advance(size_of(packed))
    retrying(label, partial(archive.extract, member, packed, path, advance), partial(size_of, packed))
    return path
