"""One system's forecasts, from any files: by initial time, lead time and member."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from functools import partial

import numpy as np

from dco_cli.data.canonical import READ_BYTES, Piece
from dco_cli.data.checks import in_units, screened
from dco_cli.data.files import DECODER_LOCK, Files
from dco_cli.data.naming import Renames
from dco_cli.data.series import Series, open_series
from dco_cli.data.store import FORECAST_MARK, INIT_PERIODS, SEEN_PERIODS
from dco_cli.data.windows import spread
from dco_cli.errors import DcoError, listing
from dco_cli.geometry.blocks import blocks
from dco_cli.geometry.grid import Grid
from dco_cli.geometry.mesh import Mesh
from dco_cli.geometry.stations import Places, Stations
from dco_cli.precipitation import kind_of, require_own_periods
from dco_cli.times import format_duration, format_time, parse_time
from dco_cli.variables import Channel

_UNNUMBERED = ("",)  # the one member of a piece that names none
_CHECKED_FORECASTS, _CHECKED_LEADS = 3, 6  # that show whether totals run on


class ForecastFiles:
    """Values are read only when asked for.

    Attributes:
        channels: By name, all that any of the files holds.
        fingerprints: Of the data that they were trained on, if they are dco's own.
        seen_periods: Those that the model trained or validated on, where the files say so.
        init_periods: The same, of the runs that it started from.
        is_partly_own: Whether some of the files are, and some are not.
    """

    def __init__(self, series: Series, label: str) -> None:
        """`series` was opened `as_forecasts`."""
        self.label, self.channels, self.origin = label, series.channels, series.origin
        self.fingerprints, self.paths = series.attributes(FORECAST_MARK), series.opened_paths
        self.is_partly_own = series.has_own_forecasts_among_others
        self.require_readable = series.require_readable
        self.seen_periods, self.init_periods = _periods(series, *SEEN_PERIODS), _periods(series, INIT_PERIODS)
        self._holders = {name: series.holders(name) for name in series.channels}

    @property
    def is_more_than_a_series(self) -> bool:
        """Whether they are at stations, or have several members, or several leads of several initial times."""
        pieces = self._pieces(list(self.channels))
        starts, steps = (
            np.unique(np.concatenate([one.ravel() for one in part])) for part in zip(*map(_cases, pieces), strict=True)
        )
        is_at_stations = any(isinstance(piece.grid, Stations) for piece in pieces)
        return is_at_stations or len(self.members(list(self.channels))) > 1 or min(len(starts), len(steps)) > 1

    def _pieces(self, names: Sequence[str]) -> list[Piece]:
        return list({id(piece): piece for name in names for piece in self._holders[name]}.values())

    def grids(self, names: Sequence[str]) -> list[Grid | Mesh]:
        """Those that these channels lie on."""
        return list(dict.fromkeys(piece.grid for piece in self._pieces(names)))

    def members(self, names: Sequence[str]) -> list[str]:
        """The names of the members, in the files' order. A deterministic forecast has one."""
        return list(dict.fromkeys(one for piece in self._pieces(names) for one in piece.members or _UNNUMBERED))

    def initial_times(self, names: Sequence[str]) -> dict[timedelta, np.ndarray]:
        """By ascending lead, the ascending initial times that have all of these channels, each with all its members."""
        cases = [self._whole_cases(name, len(self.members(names))) for name in names]
        distinct, counts = np.unique(np.concatenate(cases), axis=0, return_counts=True)
        leads_s, times_s = distinct[counts == len(names)].T
        return {timedelta(seconds=int(s)): times_s[leads_s == s].astype("datetime64[s]") for s in np.unique(leads_s)}

    def _whole_cases(self, name: str, members: int) -> np.ndarray:
        """(case, lead and initial time), in seconds."""
        holders = self._holders[name]
        by_piece = [np.stack([one.astype(np.int64).ravel() for one in _cases(piece)[::-1]], 1) for piece in holders]
        copies = np.repeat([len(piece.members or _UNNUMBERED) for piece in holders], list(map(len, by_piece)))
        cases, which = np.unique(np.concatenate(by_piece), axis=0, return_inverse=True)
        counts = np.bincount(which.ravel(), copies)
        if (counts > members).any():
            lead_s, time_s = cases[counts.argmax()].tolist()
            raise DcoError(
                f"{self.label} has {name} twice, at {format_duration(timedelta(seconds=lead_s))} from "
                f"{format_time(np.datetime64(time_s, 's'))}: see {listing({one.label: 0 for one in holders}, 4)}. Give "
                "each system as an argument of its own, or number the members in a coordinate `number`."
            )
        return cases[counts == members]

    def require_own_periods(self, name: str, places: Places) -> None:
        """Refuse precipitation that is totalled since each forecast's start. `places` stand in for a mesh."""
        if kind_of(channel := self.channels[name]) != "total" or channel.period:
            return
        grid, by_lead = self.grids([name])[0], self.initial_times([name])
        leads = list(by_lead)[:_CHECKED_LEADS]
        for time in spread(by_lead[leads[-1]], _CHECKED_FORECASTS):
            fields = self.read([channel], np.array([time]), leads, grid if isinstance(grid, Grid) else places)
            require_own_periods(fields[:, 0, 0], channel)

    def read(
        self, channels: Sequence[Channel], initial_times: np.ndarray, leads: Sequence[timedelta], places: Places
    ) -> np.ndarray:
        """Float32 (lead, initial time, member, channel, point), in the channels' units. What is missing is NaN.

        The times and the leads ascend.
        """
        names, lead_times = [channel.name for channel in channels], np.array(leads, "timedelta64[s]")
        members = self.members(names)
        out = np.empty((len(leads), len(initial_times), len(members), len(channels), places.size), np.float32)
        is_read = np.zeros(out.shape[:-1], bool)
        for piece in self._pieces(names):
            starts, steps = _cases(piece)
            is_wanted = (initial_times[0] <= starts) & (starts <= initial_times[-1])
            is_wanted[is_wanted] = np.isin(starts[is_wanted], initial_times) & np.isin(steps[is_wanted], lead_times)
            levels = [level for level, own in enumerate(piece.channels) if own.name in names]
            columns = [names.index(piece.channels[level].name) for level in levels]
            numbers = [members.index(one) for one in piece.members or _UNNUMBERED]
            for entry, fields in _entries(piece, is_wanted, levels, [channels[one] for one in columns], places):
                case = np.searchsorted(lead_times, steps[entry]), np.searchsorted(initial_times, starts[entry])
                out[case][np.ix_(numbers, columns)], is_read[case][np.ix_(numbers, columns)] = fields, True
            if is_wanted.any():
                with DECODER_LOCK:
                    piece.release()
        out[~is_read] = np.nan
        return out


def _periods(series: Series, *attributes: str) -> list[tuple[np.datetime64, np.datetime64]]:
    """The start and the end, which is left out, of each that these attributes list."""
    texts = [text for name in attributes for listed in series.attributes(name) for text in listed.split(", ")]
    return [(parse_time(start), parse_time(end)) for start, _, end in (text.partition("/") for text in texts)]


def _cases(piece: Piece) -> tuple[np.ndarray, np.ndarray]:
    """The initial time and the lead of each of its entries, on its two dimensions of time."""
    assert piece.leads is not None
    return piece.dates.reshape(piece.leads.shape) - piece.leads, piece.leads


def _entries(
    piece: Piece, is_wanted: np.ndarray, levels: list[int], channels: list[Channel], places: Places
) -> Iterator[tuple[tuple[int, int], np.ndarray]]:
    """Each wanted entry's position and its (member, level, point). As many are read together as fit in memory."""
    screen = partial(screened, piece=piece, channels=channels)
    at_once = max(1, int(READ_BYTES / (8 * len(piece.members or _UNNUMBERED) * len(levels) * piece.grid.size)))
    all_rows, all_columns = np.flatnonzero(is_wanted.any(1)), np.flatnonzero(is_wanted.any(0))
    for columns in (all_columns[block] for block in blocks(len(all_columns), at_once)):
        for rows in (all_rows[block] for block in blocks(len(all_rows), at_once // len(columns))):
            values = piece.values({"time": _as_index(rows), "lead": _as_index(columns), "level": levels})
            fields = piece.on(places, values.reshape(-1, *values.shape[3:]), levels, screen)
            converted = [in_units(fields[:, index], piece, channel) for index, channel in enumerate(channels)]
            fields = converted[0] if len(levels) == 1 else np.stack(converted, 1)
            fields = fields.reshape(*values.shape[:4], places.size)
            for row, column in np.argwhere(is_wanted[np.ix_(rows, columns)]):
                yield (rows[row], columns[column]), fields[row, column]


def _as_index(positions: np.ndarray) -> slice | np.ndarray:
    """A slice where it can be, which the decoders read far faster."""
    return slice(positions[0], positions[-1] + 1) if positions[-1] - positions[0] < len(positions) else positions


@contextmanager
def open_forecasts(
    files: Files,
    label: str,
    member: str | int | None = None,
    rename: Renames | None = None,
    wanted: Sequence[str] = (),
) -> Iterator[ForecastFiles]:
    """Open files as the forecasts of one system, which messages call `label`. The rest is as in `open_series`."""
    with open_series(files, member, rename=rename, wanted=wanted, as_forecasts=True, checks_renames=False) as series:
        yield ForecastFiles(series, label)
