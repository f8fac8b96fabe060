"""Files and DataFrames of station reports, each as a table whose values are yet to be read."""

import tempfile
from collections.abc import Iterable, Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from dco_cli.data.files import DECODER_LOCK, File, expand, open_files
from dco_cli.data.stations.layouts import report_table, station_layout
from dco_cli.data.stations.point_tables import AXES, HEADERS, plain_header, point_table
from dco_cli.data.stations.points import elevation_unit, placed_points, warn_of_unplaced
from dco_cli.data.stations.report_times import report_times
from dco_cli.data.stations.report_values import WIND_DIRECTION, WIND_SPEED, Column
from dco_cli.errors import DcoError, listing
from dco_cli.precipitation import is_all_precipitation
from dco_cli.storage.disk import reading
from dco_cli.storage.workspace import as_path
from dco_cli.variables import QUANTITIES, Channel

Source: TypeAlias = File | pd.DataFrame
Sources: TypeAlias = Source | Iterable[Source]

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
_WINDS = {"u10": np.sin, "v10": np.cos}  # of the direction that the wind blows towards


class ReportTable:
    """One row for each report.

    Attributes:
        places: Each row's `name`, `latitude`, `longitude` and `elevation`. A station with no name has an empty one.
        times: Each row's.
    """

    def __init__(self, table: pd.DataFrame, label: str, renames: dict[str, str]) -> None:
        if "lead_hours" in table:
            raise DcoError(f"{label} is a forecast, and no truth. To score a forecast, write it to a .nc file.")
        table = _with_units_row(table)
        if not len(table):
            raise DcoError(f"{label} has no reports below its header.")
        is_of_place = np.array([_is_of_place(header) for header in table.columns])
        self.label = label
        self.places = _places(table.loc[:, is_of_place], label) if is_of_place.any() else placed_points(table, label)
        self._table = table.loc[self.places.index, ~is_of_place]
        self.times = report_times(self._table.loc[:, ~self._table.columns.duplicated()], label)
        self._columns = [Column.named(str(header), renames) for header in self._table.columns]

        positions = table.loc[:, [plain_header(one) in HEADERS["latitude"] for one in table.columns]].head(1000)
        marks = {mark for mark in ",." for cell in positions.to_numpy().ravel() if mark in str(cell)}
        self._has_decimal_commas = ("," in marks) if marks else None

    @cached_property
    def channels(self) -> dict[str, Channel]:
        """By name, what each column would hold if it were of numbers, and the winds that follow from two of them."""
        channels = {column.channel.name: column.channel for column in self._columns}
        if {WIND_SPEED.name, WIND_DIRECTION.name} <= set(channels):
            channels |= {name: QUANTITIES[name].channel() for name in _WINDS}
        return channels

    def holds(self, name: str) -> bool:
        """Whether it has this channel."""
        return bool(self._positions(name)) or name in self.channels

    def _positions(self, name: str) -> list[int]:
        """Of its columns. Precipitation may go by another of its names."""
        names = [column.channel.name for column in self._columns]
        exact = [index for index, own in enumerate(names) if own.lower() == name.lower()]
        if exact or not is_all_precipitation(name):
            return exact
        return [index for index, own in enumerate(names) if is_all_precipitation(own)]

    def values(self, channel: Channel) -> np.ndarray:
        """Each row's, in the channel's units. NaN is no report."""
        positions = self._positions(channel.name)
        if not positions:
            speed, from_deg = self.values(WIND_SPEED), self.values(WIND_DIRECTION)
            return np.where(speed == 0, 0, speed * _WINDS[channel.name](np.deg2rad(from_deg + 180)))
        if len(positions) > 1:
            headers = listing(f"'{self._columns[index].header}'" for index in positions)
            raise DcoError(f"{self.label} has several columns of {channel.name}: {headers}. Keep one, or --rename one.")
        cells = self._table.iloc[:, positions[0]]
        return self._columns[positions[0]].values(cells, channel, self.label, self._has_decimal_commas)


def as_list(sources: Sources) -> list[Source]:
    """One source, or several."""
    return [sources] if isinstance(sources, str | PathLike | xr.Dataset | xr.DataArray | pd.DataFrame) else [*sources]


def split_reports(sources: Sequence[Source], renames: dict[str, str]) -> tuple[list[ReportTable], list[File]]:
    """The tables of those sources that hold station reports, and the other sources, which hold fields."""
    tables: list[ReportTable] = []
    others: list[File] = []
    for source in sources:
        if isinstance(source, pd.DataFrame):
            table = point_table(source).reset_index(drop=True)
            tables.append(ReportTable(table, "The table of reports", renames))
        elif isinstance(source, str | PathLike) and Path(source).suffix.lower() in TABLE_SUFFIXES:
            tables += [ReportTable(point_table(path), str(path), renames) for path in expand(as_path(source))]
        elif found := _netcdf_tables(source):
            tables += [ReportTable(table, label, renames) for label, table in found]
        else:
            others.append(source)
    return tables, others


def _netcdf_tables(source: File) -> list[tuple[str, pd.DataFrame]]:
    """None, if its first file holds fields."""
    tables = []
    with tempfile.TemporaryDirectory(prefix="dco-") as scratch, DECODER_LOCK:
        for file in open_files(source, Path(scratch), with_grib=False):
            try:
                with reading(file.label):
                    if not (layout := station_layout(file.dataset)):
                        break
                    tables.append((file.label, report_table(file.dataset, layout, file.label).reset_index(drop=True)))
            finally:
                file.release()
    return tables


def _is_of_place(header: object) -> bool:
    names = (name for kind in (*AXES, "name") for name in HEADERS[kind])
    return plain_header(header) in names or elevation_unit(header) is not None


def _with_units_row(table: pd.DataFrame) -> pd.DataFrame:
    """A row of units under the header, as ERDDAP writes it, joins the header."""
    latitudes = [index for index, header in enumerate(table.columns) if plain_header(header) in HEADERS["latitude"]]
    if not (len(table) and latitudes and str(table.iloc[0, latitudes[0]]).strip().lower().startswith(("deg", "°"))):
        return table
    units = (str(cell).strip() for cell in table.iloc[0])
    headers = [f"{header} ({unit})" if unit else header for header, unit in zip(table.columns, units, strict=True)]
    return table.iloc[1:].set_axis(headers, axis=1)


def _places(cells: pd.DataFrame, label: str) -> pd.DataFrame:
    """Read each distinct place once. A row with no position is left out."""
    numbered = cells.set_axis(range(cells.shape[1]), axis=1)
    codes = numbered.groupby(list(numbered.columns), sort=False, dropna=False).ngroup().to_numpy()
    first_rows = np.unique(codes, return_index=True)[1]
    distinct = placed_points(cells.iloc[first_rows], label, with_elevation=True, numbers_unnamed=False)
    places = distinct.reindex(cells.index[first_rows]).iloc[codes].set_axis(cells.index)
    is_placed = places["latitude"].notna()
    warn_of_unplaced(cells.index[~is_placed], len(cells), label)
    return places[is_placed].reindex(columns=["name", *AXES, "elevation"])
