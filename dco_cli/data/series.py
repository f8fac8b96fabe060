"""The one reader: any set of files as a single series of checked channels."""

import functools
import tempfile
from collections.abc import Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from dco_cli.data.canonical import Piece, pieces
from dco_cli.data.files import DECODER_LOCK, Files, Opened, open_files, unzipped
from dco_cli.data.lazy_fields import NO_TIME, LazyFields, Overlap
from dco_cli.data.naming import Naming, Renames, parse_renames
from dco_cli.errors import DcoError, listing
from dco_cli.geometry.grid import Grid
from dco_cli.progress import log
from dco_cli.storage.disk import reading
from dco_cli.variables import Channel

FORECAST_MARK = "training_data_fingerprint"  # an attribute of every forecast file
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

    def add(self, file: Opened, naming: Naming, member: str | None = None) -> None:
        """Take in the fields of one file. Those that cannot be read are noted in `faults`."""
        self._files.append(file)
        with reading(file.label):
            outcomes = list(pieces(file, naming, member))
        file.release()
        found = [outcome for outcome in outcomes if isinstance(outcome, Piece)]
        self.faults |= {str(outcome): None for outcome in outcomes if isinstance(outcome, DcoError)}
        self._pieces += found
        for piece in found:
            times = piece.times if piece.times is not None and len(piece.times) else NO_TIME
            seconds = times.astype(np.int64)
            self._spans.append((int(seconds.min()), int(seconds.max())))
            for channel in piece.channels:
                if channel.name not in self.channels or not self.channels[channel.name].units:
                    self.channels[channel.name] = channel
                self._holders.setdefault(channel.name, []).append(piece)
        if any(piece.times is not None for piece in found):
            self._attrs.append(file.dataset.attrs)

    def require_readable(self, names: Sequence[str] | None) -> None:
        """Raise the `faults` if one of `names` may lie behind them, or if all fields are wanted (None). Else warn."""
        if self.faults and (names is None or not set(names) <= set(self.channels)):
            raise DcoError(" ".join(list(self.faults)[:3]))
        for fault in self.faults:
            log.warning(f"Left out: {fault}")

    def attribute(self, key: str) -> str:
        """What the files with changing fields say under a global attribute, or nothing."""
        texts = (str(attrs.get(key, "")) for attrs in self._attrs)
        distinct = list(dict.fromkeys(text for text in texts if text))
        return "; ".join(distinct[:3])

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

    def grids(self, name: str) -> dict[Grid, str]:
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
        checked: set[Grid] = set()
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

    def read(
        self, channels: Sequence[Channel], times: np.ndarray | None, grid: Grid, allow_nan: bool = False
    ) -> np.ndarray:
        """Read fields as float32 (times, channels, rows, columns) on `grid`, in the channels' units.

        `times` ascend. None reads static channels, as one time. Missing values are refused, unless `allow_nan`.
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
        return LazyFields(parts, channels, times, self.overlap, keep_open)


@contextmanager
def open_series(
    files: Files,
    member: str | int | None = None,
    overlap: Overlap | None = None,
    label: str | None = None,
    rename: Renames | None = None,
    wanted: Collection[str] = (),
) -> Iterator[Series]:
    """Open files as one series. `member`, `overlap` and `rename` are the commands' options.

    `label` stands for the files' own names in messages. `wanted` holds the channels that will be asked for by name.
    """
    naming = Naming(parse_renames(rename), wanted)
    with tempfile.TemporaryDirectory(prefix="dco-") as scratch:
        series = Series(Path(scratch), overlap)
        try:
            with DECODER_LOCK:
                opened = open_files(files, Path(scratch), label)
                _add_files(series, opened, naming, None if member is None else str(member))
            if not series.channels:
                series.require_readable(None)
                raise DcoError("The files hold no field on latitude and longitude.")
            if not series.faults:  # or else a variable may lie behind one
                naming.require_renames_used()
            yield series
        finally:
            series.close()


def _add_files(series: Series, files: Iterator[Opened], naming: Naming, member: str | None) -> None:
    """Add the files, but leave out dco's own forecasts if the others have any changing field."""
    forecasts = []
    for file in files:
        if FORECAST_MARK in file.dataset.attrs:
            forecasts.append(file)
            file.release()
        else:
            series.add(file, naming, member)
    # A glob soon catches the last output, which must not pass for the latest weather.
    if forecasts and not all(map(series.is_static, series.channels)):
        log.warning(f"Left out, as dco's own forecasts: {listing(file.label for file in forecasts)}.")
    else:
        for file in forecasts:
            series.add(file, naming, member)
