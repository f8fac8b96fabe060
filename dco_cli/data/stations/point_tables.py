"""A list of points as a table, from a CSV file or from Python's own values. `points` then reads its cells."""

import csv
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from dco_cli.errors import DcoError
from dco_cli.sizes import MAX_LISTED_POINTS, MAX_POINTS_BYTES
from dco_cli.storage.disk import require_size
from dco_cli.storage.workspace import Location, as_path

Point = Sequence[Any] | Mapping[str, Any] | np.ndarray
Points: TypeAlias = Location | pd.DataFrame | np.ndarray | Mapping[Any, Any] | Iterable[Point]

AXES = ("latitude", "longitude")
# What each column may be called, as `plain_header` writes it.
HEADERS = {
    "latitude": ("lat", "latitude"),
    "longitude": ("lon", "long", "lng", "longitude"),
    "name": ("name", "station", "stationname", "site", "city", "place", "location", "id", "stationid", "stid", "icao"),
    "elevation": ("elevation", "elev", "altitude", "alt", "height", "stationelevation", "stationheight"),
}
_SEPARATORS = ",;\t|"
_HEADER_LINES = 50  # how far down a file its header is looked for


def point_table(source: Points) -> pd.DataFrame:
    """One row for each point, with its cells as they were given. The index numbers the rows in messages."""
    if isinstance(source, str | PathLike):
        return _read_csv(as_path(source))
    if isinstance(source, pd.DataFrame):
        is_index_a_column = all(name and name not in source for name in source.index.names)
        return source.reset_index(drop=not is_index_a_column)
    if isinstance(source, np.ndarray) and (source.dtype.kind != "O" or source.ndim == 0):
        return _from_array(source)
    if not isinstance(source, Mapping):
        return _from_rows(map(_row, source))
    if _names_an_axis(source):
        return _from_columns(source)
    return _from_rows({**_row(point), "name": name} for name, point in source.items())


def plain_header(header: object) -> str:
    """`Latitude (deg)` and `lat_deg` as `latitude` and `lat`."""
    words = re.sub(r"[(\[].*|_deg(rees)?$", "", str(header).strip().lower())
    return re.sub("[^a-z]", "", words)


def _names_an_axis(headers: Iterable[object]) -> bool:
    return any(plain_header(header) in HEADERS[axis] for header in headers for axis in AXES)


def _from_array(array: np.ndarray) -> pd.DataFrame:
    if array.dtype.names:
        return pd.DataFrame(array.ravel())
    if array.ndim != 2 or array.shape[1] != 2 or array.dtype.kind not in "fiuU":
        raise DcoError(
            f"`points` is an array of {array.dtype}, of shape {array.shape}. It needs a row of (lat, lon) in degrees "
            "for each point."
        )
    return pd.DataFrame(array, columns=["lat", "lon"])


def _from_columns(columns: Mapping[Any, Any]) -> pd.DataFrame:
    try:
        return pd.DataFrame({header: np.atleast_1d(cells) for header, cells in columns.items()})
    except ValueError:
        raise DcoError("Each column of `points` must be a flat list, and all of the same length.") from None


def _from_rows(rows: Iterable[dict[Any, Any]]) -> pd.DataFrame:
    return pd.DataFrame([{header: _unwrapped(cell) for header, cell in row.items()} for row in rows], dtype=object)


def _unwrapped(cell: Any) -> Any:
    """pandas cannot read a number that is still in its array, as `ds.lat[0]` is."""
    return cell.item() if getattr(cell, "ndim", None) == 0 else cell


def _row(point: Any) -> dict[Any, Any]:
    """The cells of a mapping, of a named tuple, of `(lat, lon)` or of `(name, lat, lon)`."""
    if isinstance(point, Mapping):
        return dict(point)
    if isinstance(point, tuple) and _names_an_axis(getattr(point, "_fields", ())):
        return point._asdict()  # type: ignore[attr-defined]
    match point.tolist() if isinstance(point, np.ndarray) else point:
        case (lat, lon):
            return {"lat": lat, "lon": lon}
        case (str(name), lat, lon):  # three numbers could as well be a position and an elevation
            return {"name": name, "lat": lat, "lon": lon}
    raise DcoError(
        f"`points` has {point!r:.80}, which is no point. Give (lat, lon), (name, lat, lon) with a string as the "
        "name, or a mapping with lat, lon and perhaps name and elevation."
    )


def _read_csv(path: Path) -> pd.DataFrame:
    """Text cells, indexed by line number, from the header on: a title may stand above it."""
    try:
        require_size(path, MAX_POINTS_BYTES)
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise DcoError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise DcoError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    if (count := text.count("\n")) > MAX_LISTED_POINTS + _HEADER_LINES:
        raise DcoError(f"{path} has {count:,} lines, past the limit of {MAX_LISTED_POINTS:,} rows. Split it.")
    lines = text.split("\n")
    for index, line in enumerate(lines[:_HEADER_LINES]):
        for separator in _SEPARATORS:
            headers = {plain_header(cell) for cell in line.split(separator)}
            if all(headers.intersection(HEADERS[axis]) for axis in AXES):
                return _csv_table(path, _csv_rows(path, lines, index, separator), separator)
    raise DcoError(f"{path} has no header with latitude and longitude. Start it with a line such as: name,lat,lon")


def _csv_rows(path: Path, lines: list[str], start: int, separator: str) -> Iterator[tuple[int, list[str]]]:
    """The line number and the cells of each row that is not blank, from `lines[start]` on."""

    def reader_of(some_lines: list[str], strict: bool = False) -> Any:
        ended = (f"{line}\n" for line in some_lines)
        return csv.reader(ended, delimiter=separator, skipinitialspace=True, strict=strict)

    reader, row_start = reader_of(lines[start:]), start
    try:
        for cells in reader:
            row_end = start + reader.line_num
            if row_end > row_start + 1:  # a quote left open would swallow the rows that follow
                next(reader_of(lines[row_start:row_end], strict=True))
            if "".join(cells).strip():
                yield row_start + 1, cells
            row_start = row_end
    except csv.Error as error:
        raise DcoError(f"{path}, row {row_start + 1}: {error}. Check its quotes.") from None


def _csv_table(path: Path, rows: Iterable[tuple[int, list[str]]], separator: str) -> pd.DataFrame:
    """The first of `rows` is the header. Short rows are filled with blanks."""
    (_, columns), *body = rows
    while not columns[-1].strip():
        columns.pop()
    filled = []
    for number, cells in body:
        if len(cells) == 1 and re.search(rf"\d.*[{_SEPARATORS}]", cells[0]):  # it would pass for one with no position
            raise DcoError(f"{path}, row {number}, is all one cell. Separate its cells with {separator!r}, unquoted.")
        if "".join(cells[len(columns) :]).strip():
            raise DcoError(
                f"{path}, row {number}, has more cells than the header. Put quotes round names or numbers "
                f"that hold '{separator}'."
            )
        filled.append(cells[: len(columns)] + [""] * (len(columns) - len(cells)))
    return pd.DataFrame(filled, index=[number for number, _ in body], columns=columns, dtype=object)
