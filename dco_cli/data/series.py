"""The one reader: any set of files as a single series of checked channels."""

import functools
import tempfile
from collections.abc import Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dco_cli.data.canonical import NO_TIME, Piece, pieces
from dco_cli.data.checks import always_missing
from dco_cli.data.files import DECODER_LOCK, Files, Opened, open_files, unzipped
from dco_cli.data.lazy_fields import LazyFields, Overlap, SourceMasks
from dco_cli.data.naming import Naming, Renames, parse_renames, units_of
from dco_cli.data.store import FORECAST_MARK
from dco_cli.data.winds import Turning
from dco_cli.errors import DcoError, listing
from dco_cli.geometry.grid import Grid
from dco_cli.geometry.mesh import Mesh
from dco_cli.geometry.regrid import SourceMask
from dco_cli.geometry.stations import Places
from dco_cli.precipitation import is_all_precipitation, kind_of
from dco_cli.progress import log
from dco_cli.storage.disk import reading
from dco_cli.variables import Channel, are_one_vector

RENAME_ADVICE = "Where a variable has another name, give --rename, as in --rename H500=z500."


class Series:
    """Channels by name, whichever files hold them. Values are read only when asked for."""

    def __init__(self, scratch: Path, overlap: Overlap | None = None) -> None:
        self._scratch = scratch
        self.overlap = overlap
        self.channels: dict[str, Channel] = {}
        self.faults: dict[str, None] = {}  # why some files or variables were not read
        self._attrs: list[dict[Hashable, Any]] = []
        self._pieces: list[Piece] = []
        self._spans: list[tuple[int, int]] = []  # the first and last time of each piece, in seconds
        self._holders: dict[str, list[Piece]] = {}
        self._files: list[Opened] = []
        self._unturned: list[Piece] = []  # winds that wait for their other component
        self._source_masks: SourceMasks = {}

    def add(self, file: Opened, naming: Naming, member: str | None = None, as_forecasts: bool = False) -> None:
        """Take in the fields of one file. Those that cannot be read are noted in `faults`."""
        self._files.append(file)
        with reading(file.label):
            outcomes = list(pieces(file, naming, member, as_forecasts))
        file.release()
        found = [outcome for outcome in outcomes if isinstance(outcome, Piece)]
        self.faults |= {str(outcome): None for outcome in outcomes if isinstance(outcome, DcoError)}
        self._unturned += [piece for piece in found if piece.along_grid]
        self._take([piece for piece in found if not piece.along_grid])
        if any(piece.times is not None for piece in found):
            self._attrs.append(file.dataset.attrs)

    def turn_winds(self) -> None:
        """Once all files are added, pair the components of the winds that lie along a mesh's axes."""
        for piece in self._unturned:
            partner = next((other for other in self._unturned if _are_partners(piece, other)), None)
            if partner and piece.along_grid:
                turning = Turning(partner.array, piece.channels[0].component == "eastward", piece.along_grid.x_descends)
                self._take([replace(piece, along_grid=None, turning=turning)])
            else:
                fault = (
                    f"{piece.channels[0].name} in {piece.label} blows along the grid's axes. To turn it to east and "
                    "north, dco needs the other component, at the same points, levels and times."
                )
                self.faults[fault] = None
        self._unturned = []

    def find_precipitation(self, wanted: Collection[str]) -> None:
        """Give a precipitation that is wanted, and is not here, the only one here that has another of its names."""
        absent = [name for name in wanted if name not in self.channels and is_all_precipitation(name)]
        others = [
            channel
            for channel in self.channels.values()
            if channel.name not in wanted
            and kind_of(channel)
            and is_all_precipitation(channel.name, channel.standard_name)
        ]
        if len(absent) == len(others) == 1:
            log.info(f"Reading {others[0].name} as {absent[0]}.")
            self._take(
                [
                    replace(piece, channels=[replace(one, name=absent[0]) for one in piece.channels])
                    for piece in self._holders[others[0].name]
                ]
            )

    def _take(self, found: list[Piece]) -> None:
        self._pieces += found
        for piece in found:
            times = piece.dates if len(piece.dates) else NO_TIME
            seconds = times.astype(np.int64)
            self._spans.append((int(seconds.min()), int(seconds.max())))
            for channel in piece.channels:
                if channel.name not in self.channels or not self.channels[channel.name].units:
                    self.channels[channel.name] = channel
                self._holders.setdefault(channel.name, []).append(piece)

    def require_readable(self, names: Sequence[str] | None) -> None:
        """Raise the `faults` if one of `names` may lie behind them, or if all fields are wanted (None). Else warn."""
        if self.faults and (names is None or not set(names) <= set(self.channels)):
            raise DcoError(" ".join(list(self.faults)[:3]))
        for fault in self.faults:
            log.warning(f"Left out: {fault}")

    def attributes(self, key: str) -> list[str]:
        """The distinct things that the files with changing fields say under a global attribute."""
        return list(dict.fromkeys(filter(None, (str(attrs.get(key, "")) for attrs in self._attrs))))

    def attribute(self, key: str) -> str:
        """The first few of those in one text, or nothing."""
        return "; ".join(self.attributes(key)[:3])

    @property
    def has_own_forecasts_among_others(self) -> bool:
        """Whether some of the files with changing fields are dco's forecasts, and some are not."""
        return len({FORECAST_MARK in attrs for attrs in self._attrs}) > 1

    @property
    def origin(self) -> str:
        """Where the weather comes from, to label every figure made from it."""
        files = listing(dict.fromkeys(Path(piece.label).name for piece in self._pieces), 3)
        return self.attribute("source") or self.attribute("institution") or files

    @property
    def paths(self) -> list[Path]:
        """The files as the user named them: a zip stands for its members."""
        return [file.path for file in self._files if file.path]

    @property
    def opened_paths(self) -> list[Path]:
        """All that a reader of the values must be able to see: `paths`, and what was unpacked from them."""
        return self.paths + unzipped(self._scratch)

    def close(self) -> None:
        """Let go of the files and their caches. They open again when they are next read."""
        with DECODER_LOCK:
            for file in self._files:
                file.release()

    def holders(self, name: str) -> list[Piece]:
        """The pieces that hold a channel."""
        return self._holders[name]

    def is_static(self, name: str) -> bool:
        """Whether no file gives the channel a time axis."""
        return all(piece.times is None for piece in self._holders[name])

    def by_kind(self, names: Sequence[str]) -> tuple[list[Channel], list[Channel]]:
        """The changing channels among `names`, and the static ones."""
        changing = [self.channels[name] for name in names if not self.is_static(name)]
        return changing, [self.channels[name] for name in names if self.is_static(name)]

    def grids(self, name: str) -> dict[Grid | Mesh, str]:
        """The grids that hold a channel, each with one of its files."""
        return {piece.grid: piece.label for piece in self._holders[name]}

    def times(self, name: str) -> np.ndarray:
        """The times at which some file holds the channel, ascending. Empty for a static or an unknown one."""
        by_piece = [piece.times for piece in self._holders.get(name, []) if piece.times is not None]
        return np.unique(np.concatenate([NO_TIME[:0], *by_piece]))

    def shared_times(self, names: Sequence[str]) -> np.ndarray:
        """The times that all these channels have, ascending."""
        return functools.reduce(np.intersect1d, map(self.times, names))

    def require_cover(self, names: Sequence[str], grid: Grid, purpose: str, times: np.ndarray | None = None) -> None:
        """Refuse a file of these channels that does not cover `grid`, which `purpose` names in the message.

        Given `times`, only the files that hold one of them count.
        """
        checked: set[Grid | Mesh] = set()
        for name in names:
            for piece in self._holders[name]:
                is_used = times is None or piece.times is None or np.isin(piece.times, times).any()
                if is_used and piece.grid not in checked:
                    hole = piece.grid.hole_under(grid)
                    if hole or not piece.grid.covers(grid):
                        raise DcoError(
                            f"{name} in {piece.label} ({piece.grid}{hole and f', but for {hole}'}) does not cover "
                            f"{purpose} ({grid}). Give a file for the whole area."
                        )
                    checked.add(piece.grid)

    def find_masks(self, names: Sequence[str], times: np.ndarray, grid: Grid, least_weight: float) -> None:
        """From now on, regrid these channels to `grid` from their valid points alone. `least_weight` is `SourceMask`'s.

        A source's mask is what it lacks at the first, a middle and the last of its times among `times`.
        """
        for name in names:
            for source in self.grids(name):
                if isinstance(source, Mesh) or not source.matches(grid):
                    holders = [piece for piece in self._holders[name] if piece.grid == source]
                    if (is_masked := always_missing(holders, self.channels[name], times)) is not None:
                        self._source_masks[name, source] = SourceMask(is_masked, least_weight)

    def read(
        self, channels: Sequence[Channel], times: np.ndarray | None, grid: Places, allow_nan: bool | np.ndarray = False
    ) -> np.ndarray:
        """Read fields as float32 (times, channels, rows, columns) on `grid`, in the channels' units.

        `times` ascend. None reads static channels, as one time. `allow_nan` is as in `LazyFields.read`.
        """
        return self.lazy_fields(channels, times).read(grid, allow_nan)

    def lazy_fields(self, channels: Sequence[Channel], times: np.ndarray | None, keep_open: bool = False) -> LazyFields:
        """Set aside what `read` would read, for a worker to read later.

        `keep_open` saves reopening the files, for a worker within this process.
        """
        names = {channel.name for channel in channels}
        first, last = (NO_TIME if times is None else times)[[0, -1]].astype(np.int64).tolist()
        parts = []
        for piece, (start, end) in zip(self._pieces, self._spans, strict=True):
            # The spans rule out most pieces at little cost, which counts when there are thousands.
            is_wanted = start <= last and first <= end and any(channel.name in names for channel in piece.channels)
            if is_wanted and (part := piece.during(times)):
                parts.append(part)
        return LazyFields(parts, channels, times, self.overlap, keep_open, self._source_masks)


@contextmanager
def open_series(
    files: Files,
    member: str | int | None = None,
    overlap: Overlap | None = None,
    label: str | None = None,
    rename: Renames | None = None,
    wanted: Collection[str] = (),
    as_forecasts: bool = False,
    checks_renames: bool = True,
) -> Iterator[Series]:
    """Open files as one series. `member`, `overlap` and `rename` are the commands' options.

    `label` stands for the files' own names in messages. `wanted` holds the channels that will be asked for by name.
    With `as_forecasts`, leads and members are kept apart, and the series is for `ForecastFiles` to read.
    Without `checks_renames`, a `rename` may be meant for other files.
    """
    naming = Naming(parse_renames(rename), wanted)
    with tempfile.TemporaryDirectory(prefix="dco-") as scratch:
        series = Series(Path(scratch), overlap)
        try:
            with DECODER_LOCK:
                opened = open_files(files, Path(scratch), label)
                _add_files(series, opened, naming, None if member is None else str(member), as_forecasts)
                series.turn_winds()
                series.find_precipitation(wanted)
            if not series.channels:
                series.require_readable(None)
                raise DcoError("The files hold no field on latitude and longitude.")
            if checks_renames and not series.faults:  # or else a variable may lie behind one
                naming.require_renames_used()
            yield series
        finally:
            series.close()


def _are_partners(first: Piece, second: Piece) -> bool:
    """Whether they are the two components of one wind, laid out alike."""
    if first.grid != second.grid or len(first.channels) != len(second.channels):
        return False
    same_times = np.array_equal(first.dates, second.dates)
    same_units = units_of(first.array) == units_of(second.array)
    return same_times and same_units and all(map(are_one_vector, first.channels, second.channels))


def _add_files(series: Series, files: Iterator[Opened], naming: Naming, member: str | None, as_forecasts: bool) -> None:
    """Add the files, but leave out dco's own forecasts if the others have any changing field."""
    forecasts = []
    for file in files:
        if FORECAST_MARK in file.dataset.attrs and not as_forecasts:
            forecasts.append(file)
            file.release()
        else:
            series.add(file, naming, member, as_forecasts)
    # A glob soon catches the last output, which must not pass for the latest weather.
    if forecasts and not all(map(series.is_static, series.channels)):
        log.warning(f"Left out, as dco's own forecasts: {listing(file.label for file in forecasts)}.")
    else:
        for file in forecasts:
            series.add(file, naming, member)
