"""Station reports, looked up by station and time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from dco_cli.data.lazy_fields import Overlap
from dco_cli.data.stations.report_tables import ReportTable
from dco_cli.errors import DcoError, listing
from dco_cli.geometry.stations import Stations
from dco_cli.progress import log
from dco_cli.times import format_time
from dco_cli.variables import Channel

MATCHING = timedelta(minutes=30)  # a report stands for a time that it lies so near
_POSITION_DIGITS = 4  # of a degree: about 10 m
_STATION_STRIDE_S = 2**40  # a key is a station's number times this, plus a time, which is at most a quarter of it
_SAME_VALUE = 1e-6  # relative: copies of a report in other units differ by rounding


class _Reported(NamedTuple):
    """One channel's reports, by station and then by time."""

    keys: np.ndarray
    values: np.ndarray


@dataclass(frozen=True)
class Reports:
    """Some channels at some stations, each at its own times."""

    label: str
    stations: Stations
    channels: list[Channel]
    times: np.ndarray  # ascending: those at which there is any report
    _numbers: np.ndarray  # of the stations, in the keys
    _reported: list[_Reported]

    @classmethod
    def of(cls, tables: Sequence[ReportTable], channels: Sequence[Channel], overlap: Overlap | None = None) -> Self:
        """Merge the tables. Reports that come twice must agree, unless `overlap` chooses one."""
        numbers, stations = _stations(pd.concat([table.places for table in tables], ignore_index=True))
        times = np.concatenate([table.times for table in tables])
        keys = _keys(numbers, times)
        order = np.argsort(keys, kind="stable")
        reported, has_any = [], np.zeros(len(keys), bool)
        for channel in channels:
            values = np.concatenate([_values(table, channel) for table in tables])
            has_any |= ~np.isnan(values)
            rows = order[~np.isnan(values[order])]
            repeats = np.flatnonzero(np.diff(keys[rows]) == 0)
            earlier, later = rows[repeats], rows[repeats + 1]
            differ = ~np.isclose(values[earlier], values[later], _SAME_VALUE, 0)
            if differ.any() and not overlap:
                first, second = earlier[differ][0], later[differ][0]
                raise DcoError(
                    f"The station {stations.names[numbers[first]]} has duplicate reports of {channel.name} at "
                    f"{format_time(times[first])} that disagree: {values[first]:g} in {_row(tables, first)}, and "
                    f"{values[second]:g} in {_row(tables, second)}. {differ.sum():,} such pair(s) in all. Keep one of "
                    "each, or choose with --overlap first or --overlap last."
                )
            rows = np.delete(rows, repeats if overlap == "last" else repeats + 1)
            reported.append(_Reported(keys[rows], values[rows]))
        label = listing((Path(table.label).name for table in tables), 3)
        if not has_any.any():
            raise DcoError(f"{label} has no value of {listing(channel.name for channel in channels)}: all are blank.")
        return cls(label, stations, list(channels), np.unique(times[has_any]), np.arange(stations.size), reported)

    def inside(self, is_inside: np.ndarray, domain: str) -> Self:
        """Those of the stations that `is_inside` marks. The others are named as lying outside the `domain`."""
        outside = listing(self.stations.names[~is_inside], 6)
        if not is_inside.any():
            raise DcoError(f"Every station of {self.label} lies outside {domain}: {outside}.")
        if not is_inside.all():
            log.warning(f"Left out {(~is_inside).sum():,} station(s) of {self.label}, outside {domain}: {outside}.")
        return replace(self, stations=self.stations.take(is_inside), _numbers=self._numbers[is_inside])

    def values(self, column: int) -> np.ndarray:
        """All that was reported of one channel."""
        return self._reported[column].values

    def holds(self, times: np.ndarray) -> np.ndarray:
        """Whether some station has a report for each of these times."""
        reach = np.timedelta64(MATCHING)
        return np.searchsorted(self.times, times + reach, "right") > np.searchsorted(self.times, times - reach)

    def read(self, times: np.ndarray, before: timedelta = MATCHING, after: timedelta = MATCHING) -> np.ndarray:
        """(time, channel, station): the nearest report that is no more than so long `before` or `after`, or NaN.

        Of two that are as near, it is the earlier.
        """
        wanted = _keys(self._numbers[:, None], times)  # ascending, which a search is quickest for
        values = np.full((len(times), len(self.channels), self.stations.size), np.nan, np.float32)
        for column, (keys, reported) in enumerate(self._reported):
            if not len(keys):
                continue
            following = np.searchsorted(keys, wanted, "right")
            earlier, later = (following - 1).clip(min=0), following.clip(max=len(keys) - 1)
            since_s, until_s = wanted - keys[earlier], keys[later] - wanted
            has_earlier = (since_s >= 0) & (since_s <= before.total_seconds())
            has_later = (until_s > 0) & (until_s <= after.total_seconds())
            nearest = np.where(has_earlier & ~(has_later & (until_s < since_s)), earlier, later)
            values[:, column] = np.where(has_earlier | has_later, reported[nearest], np.nan).T
        return values


def _keys(numbers: np.ndarray, times: np.ndarray) -> np.ndarray:
    return numbers * _STATION_STRIDE_S + times.astype("datetime64[s]").astype(np.int64)


def _values(table: ReportTable, channel: Channel) -> np.ndarray:
    return table.values(channel) if table.holds(channel.name) else np.full(len(table.times), np.nan, np.float32)


def _row(tables: Sequence[ReportTable], index: int) -> str:
    """Which row of which table has this index among them all."""
    for table in tables:
        if index < len(table.times):
            break
        index -= len(table.times)
    return f"row {table.places.index[index]} of {table.label}"


def _stations(places: pd.DataFrame) -> tuple[np.ndarray, Stations]:
    """Each row's station, and the stations by name. A name at two positions is two stations."""
    positions = [places["latitude"].round(_POSITION_DIGITS), (places["longitude"] % 360).round(_POSITION_DIGITS)]
    groups = places.groupby([places["name"].to_numpy(), *(one.to_numpy() for one in positions)])
    first = groups.first()
    at = first["latitude"].map("{:g}".format) + " " + first["longitude"].map("{:g}".format)
    names = first["name"].where(~first["name"].duplicated(keep=False), first["name"] + " at " + at)
    names = names.where(first["name"] != "", at)
    columns = (first[column].to_numpy(float) for column in ("latitude", "longitude", "elevation"))
    return groups.ngroup().to_numpy(), Stations(names.to_numpy(), *columns)
