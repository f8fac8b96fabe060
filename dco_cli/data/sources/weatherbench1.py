"""WeatherBench 1: hourly ERA5 at the paper's three scales, as one zip of yearly files for each variable."""

import re
import shutil
import struct
import zipfile
import zlib
from functools import partial
from multiprocessing.pool import ThreadPool
from pathlib import Path

from dco_cli.data.sources.remote import BadReplyError, RemoteFile, retrying, size_of
from dco_cli.data.sources.source import ERA5_NAMES, Job, Request, Source
from dco_cli.disk import writing
from dco_cli.errors import DcoError, listing
from dco_cli.progress import Advance

# At the small scale these have zips of their own, a thirteenth of the size.
_SINGLE_LEVELS = {"z500": "geopotential_500", "t850": "temperature_850"}


class WeatherBench1(Source):
    title = "WeatherBench 1"
    default_url = "https://dataserv.ub.tum.de/public.php/dav/files/m1524895"
    years = range(1979, 2019)
    surface = ("t2m", "u10", "v10")
    sizes_are_exact = True

    def jobs(self, request: Request) -> list[Job]:
        resolution = f"{request.spacing_deg:g}deg"
        jobs = []
        if static := tuple(request.fetched_static):
            file = RemoteFile(f"{self.url}/{resolution}/constants/constants_{resolution}.nc")
            jobs.append(Job(file.url, static, 2 * file.size, 2 * file.size, partial(_fetch_file, file)))
        groups = request.by_quantity().items()
        with ThreadPool(4) as pool:
            found = pool.starmap(partial(self._yearly_jobs, request), groups)
        return jobs + [job for yearly in found for job in yearly]

    def _yearly_jobs(self, request: Request, quantity: str, levels: dict[str, int | None]) -> list[Job]:
        resolution, channels = f"{request.spacing_deg:g}deg", tuple(levels)

        def zip_of(variable: str) -> RemoteFile:
            return RemoteFile(f"{self.url}/{resolution}/{variable}/{variable}_{resolution}.zip")

        single = _SINGLE_LEVELS.get(",".join(channels)) if resolution == "5.625deg" else None
        try:
            archive = zip_of(single or ERA5_NAMES[quantity])
        except DcoError as error:
            if not single or not isinstance(error.__cause__, FileNotFoundError):
                raise
            archive = zip_of(ERA5_NAMES[quantity])  # a mirror may leave the single levels out
        members, directory_start = archive.zip_directory()
        starts = sorted(member.header_offset for member in members)
        ends = dict(zip(starts, [*starts[1:], directory_start], strict=False))
        by_year = {
            int(match[1]): member
            for member in members
            if (match := re.search(r"(?:^|/)[^./][^/]*_(\d{4})_[\d.]+deg\.nc$", member.filename))
        }
        if absent := [year for year in request.years if year not in by_year]:
            held = f"{min(by_year)} to {max(by_year)}" if by_year else "none"
            raise DcoError(f"{archive.url} lacks the year(s) {listing(absent)}. Its years: {held}. Change --years.")
        jobs = []
        for member in (by_year[year] for year in request.years):
            label, end = f"{member.filename} in {archive.url}", ends[member.header_offset]
            size = end - member.header_offset
            fetch = partial(_fetch_member, archive, member, end, label)
            jobs.append(Job(label, channels, size, size + member.file_size, fetch))
        return jobs


def _fetch_file(file: RemoteFile, folder: Path, advance: Advance) -> Path:
    """A bare file has no checksum, so this small one is fetched twice and compared."""
    copies = folder / "constants.nc", folder / "constants.again"

    def attempt() -> None:
        for path in copies:
            file.copy_span(0, file.size, path, advance)
        if copies[0].read_bytes() != copies[1].read_bytes():
            advance(-2 * file.size)
            for path in copies:
                path.unlink()
            raise BadReplyError("it is corrupt: two copies of it differ")

    advance(sum(map(size_of, copies)))
    retrying(file.url, attempt, lambda: sum(map(size_of, copies)))
    return copies[0]


def _fetch_member(
    archive: RemoteFile, member: zipfile.ZipInfo, end: int, label: str, folder: Path, advance: Advance
) -> Path:
    packed, path = folder / "member.part", folder / "member.nc"

    def attempt() -> None:
        archive.copy_span(member.header_offset, end, packed, advance)
        try:
            _unpack(packed, member, path)
        except (zipfile.BadZipFile, zlib.error, EOFError, struct.error) as error:
            advance(-size_of(packed))
            packed.unlink()
            raise BadReplyError(f"it is corrupt ({error})") from None

    advance(size_of(packed))
    retrying(label, attempt, lambda: size_of(packed))
    return path


def _unpack(packed: Path, member: zipfile.ZipInfo, path: Path) -> None:
    """`packed` starts at the member's local header. The checksum is verified as the last byte is read."""
    with writing(path), packed.open("rb") as file, path.open("wb") as out:
        name_length, extra_length = struct.unpack("<26x2H", file.read(30))
        file.seek(name_length + extra_length, 1)
        shutil.copyfileobj(zipfile.ZipExtFile(file, "r", member), out, 1 << 20)
