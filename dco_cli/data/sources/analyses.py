"""Today's weather from a forecasting centre: a run's channels alone, by index and byte ranges, through a cache."""

import hashlib
import tempfile
import time as clock
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

from dco_cli.data.series import open_series
from dco_cli.data.sources.centres import CENTRES, CYCLE_INTERVAL, Extent
from dco_cli.data.sources.remote import RangeIgnoredError, RemoteFile
from dco_cli.data.sources.retries import CorruptError, retrying
from dco_cli.data.sources.source import SourceError
from dco_cli.errors import DcoError, listing
from dco_cli.extras import require_extra
from dco_cli.progress import log, track
from dco_cli.storage.disk import writing
from dco_cli.times import format_duration, format_time
from dco_cli.variables import Channel

_LOOKS_BACK = timedelta(days=2)
_KEPT_S = 7 * 86400
_TRANSFERS = 4
_MOST_INDEX_BYTES, _MOST_MESSAGE_BYTES = 4_000_000, 200_000_000
_DAY, _MIDNIGHT = timedelta(days=1), datetime(2000, 1, 1)


class IncompleteError(SourceError):
    """A cycle's file is not there, or not whole, or not what its index says. An earlier cycle may be."""


class AbsentError(IncompleteError):
    """It has no index."""


def now() -> datetime:
    """In UTC."""
    return datetime.now(UTC).replace(tzinfo=None)


class Analyses:
    """The states that a run needs, from one centre. A state between two cycles is the earlier one's short forecast."""

    def __init__(self, source: str, url: str | None, channels: Sequence[Channel], step: timedelta, cache: Path) -> None:
        """`step` is the time between the run's two states."""
        if (name := source.strip().lower()) not in CENTRES:
            raise DcoError(f"There is no source '{source}' of today's weather. Choose {' or '.join(CENTRES)}.")
        require_extra("grib", f"--source {name}")
        self.centre, self._step = CENTRES[name](), step
        self._url = (url or self.centre.default_url).rstrip("/")
        self._keys = {channel.name: self.centre.key(channel) or "" for channel in channels}
        if lacking := [name for name, key in self._keys.items() if not key]:
            raise DcoError(
                f"dco cannot fetch {listing(lacking)} from {self.centre.title}. It fetches z, t, u, v, q and r on "
                f"pressure levels, and {', '.join(self.centre.flat_channels)}. Give the run's input as files."
            )
        # Each address has a cache of its own, so that a mirror's fields never pass for the centre's.
        self._cache = cache / f"{name}-{hashlib.sha256(self._url.encode()).hexdigest()[:8]}"

    @property
    def origin(self) -> str:
        """What to call the data."""
        return f"{self.centre.title} analyses and first forecast steps ({self.centre.credit})"

    def latest(self, like: datetime) -> tuple[datetime, list[Path]]:
        """The latest complete cycle's initial time, whole steps from the training time `like`, and its files."""
        faults: list[IncompleteError] = []
        for time in self._candidates(like):
            try:
                files = self.at([time])
            except IncompleteError as fault:
                faults.append(fault)
                if not isinstance(fault, AbsentError):
                    log.warning(f"Passing over a cycle. {fault}")
                continue
            return time, files
        telling = next((fault for fault in faults if not isinstance(fault, AbsentError)), faults[0])
        raise SourceError(
            f"{self.centre.title} has no complete cycle in the last {_LOOKS_BACK.days} days. {telling} "
            "Check the address, give an earlier --time, or try the other --source."
        )

    def _candidates(self, like: datetime) -> Iterator[datetime]:
        """Newest first. Where the step is shorter than the cycles, both states come from one cycle."""
        self._require_on_steps([like, like - self._step])
        newest = _cycle_of(now())
        is_short = self._step < CYCLE_INTERVAL
        for count in range(_LOOKS_BACK // CYCLE_INTERVAL + 1):
            cycle = newest - count * CYCLE_INTERVAL
            hours = [cycle + self._step * is_short + self.centre.step_interval * n for n in range(6)]
            in_phase = [time for time in hours if not (time - like) % min(self._step, _DAY)]
            yield from [time for time in in_phase if time < cycle + CYCLE_INTERVAL][:1]

    def at(self, initial_times: Sequence[datetime]) -> list[Path]:
        """The files of the two states of each of these."""
        times = sorted({*initial_times, *(time - self._step for time in initial_times)}, reverse=True)
        self._require_on_steps(times)
        files = [file for time in times for file in self._state(time)]
        cycles = sorted({_cycle_of(time) for time in times})
        log.info(
            f"Using {self.centre.title}'s cycle{'s' * (len(cycles) > 1)} of {listing(map(format_time, cycles), 4)}."
        )
        self._prune(files)
        return files

    def _require_on_steps(self, times: Sequence[datetime]) -> None:
        if off := [time for time in times if (time - _MIDNIGHT) % self.centre.step_interval]:
            raise DcoError(
                f"The run needs a state at {off[0]:%H:%M} UTC, and {self.centre.title} has one every "
                f"{format_duration(self.centre.step_interval)} from midnight. Choose another --time or --source."
            )

    def _state(self, time: datetime) -> list[Path]:
        """A file for each channel."""
        cycle = _cycle_of(time)
        paths = {name: self._cache / f"{time:%Y%m%d%H}-{name}.grib2" for name in self._keys}
        if wanted := [name for name, path in paths.items() if not path.exists()]:
            file, extents = self._index(cycle, time - cycle)
            if lacking := [name for name in wanted if self._keys[name] not in extents]:
                raise IncompleteError(f"The index of {file.url} lists no {listing(lacking)} of {format_time(cycle)}.")
            with ThreadPoolExecutor(_TRANSFERS) as pool, track(f"Fetching {format_time(time)}", len(wanted)) as advance:
                messages = pool.map(partial(_message, file), [extents[self._keys[name]] for name in wanted])
                for name, message in zip(wanted, messages, strict=True):
                    _keep(message, name, time, paths[name], file.url)
                    advance(1)
        return list(paths.values())

    def _index(self, cycle: datetime, step: timedelta) -> tuple[RemoteFile, dict[str, Extent]]:
        locations = self.centre.locations(cycle, step)
        for location in locations:
            index = RemoteFile(f"{self._url}/{location.index_file}")
            extents = retrying(index.url, partial(self._extents, index, cycle))
            if extents is not None:
                return RemoteFile(f"{self._url}/{location.file}"), extents
        raise AbsentError(
            f"There is no {self._url}/{locations[0].index_file}: that cycle is not out yet, or no longer kept."
        )

    def _extents(self, index: RemoteFile, cycle: datetime) -> dict[str, Extent] | None:
        """None if the index is not there."""
        try:
            content = index.head(_MOST_INDEX_BYTES)
        except FileNotFoundError:
            return None
        try:
            return self.centre.extents(content.decode(), cycle)
        except (ValueError, LookupError, TypeError, AttributeError):
            raise IncompleteError(f"{index.url} is cut short, or is no index.") from None

    def _prune(self, in_use: list[Path]) -> None:
        """Delete what has not been fetched for a week."""
        for path in set(self._cache.glob("*.grib2")) - set(in_use):
            with suppress(OSError):  # another command may have done so
                if path.stat().st_mtime < clock.time() - _KEPT_S:
                    path.unlink()


def _cycle_of(time: datetime) -> datetime:
    return time - (time - _MIDNIGHT) % CYCLE_INTERVAL


def _message(file: RemoteFile, extent: Extent) -> bytes:
    """One whole GRIB message."""
    stale = IncompleteError(f"{file.url} is not there, not whole yet, or not the file that its index describes.")

    def attempt() -> bytes:
        try:
            end = extent.end or file.size()
            if not 0 <= extent.start < end <= extent.start + _MOST_MESSAGE_BYTES:
                raise stale
            span = file.span(extent.start, end)
        except (FileNotFoundError, EOFError, CorruptError):
            raise stale from None
        if not (span.startswith(b"GRIB") and span[int.from_bytes(span[8:16]) - 4 :].startswith(b"7777")):
            raise stale
        return span

    try:
        return retrying(file.url, attempt)
    except RangeIgnoredError:
        raise SourceError(f"The server ignores Range requests, so no field can be taken from {file.url}.") from None


def _keep(message: bytes, name: str, time: datetime, path: Path, url: str) -> None:
    """Put a message in the cache, once the reader has found the channel at that time in it."""
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        # A folder of its own, as another command may be fetching the same field.
        scratch = tempfile.TemporaryDirectory(prefix=".", dir=path.parent)
    with scratch, writing(path):
        (aside := Path(scratch.name, path.name)).write_bytes(message)
        try:
            with open_series(aside, label=url, wanted=[name]) as series:
                is_right = series.times(name).tolist() == [time]
        except DcoError:
            is_right = False
        if not is_right:
            raise IncompleteError(f"Where its index puts {name} of {format_time(time)}, {url} has something else.")
        aside.replace(path)
