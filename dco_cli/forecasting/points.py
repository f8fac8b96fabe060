"""Lists of points, as people save them."""

import csv
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dco_cli.errors import DcoError, listing
from dco_cli.geometry.grid import is_other_angle
from dco_cli.progress import log
from dco_cli.sizes import MAX_LISTED_POINTS, MAX_POINTS_BYTES
from dco_cli.storage.disk import require_size
from dco_cli.storage.workspace import Location, as_path

_HEADERS = {
    "latitude": ("lat", "latitude"),
    "longitude": ("lon", "long", "lng", "longitude"),
    "name": ("name", "station", "stationname", "site", "city", "place", "location", "id", "stationid"),
    "elevation": ("elevation", "elev", "altitude", "alt", "height", "stationelevation", "stationheight"),
}
_METRES = {"": 1.0} | dict.fromkeys(["m", "masl", "mamsl", "metres", "meters"], 1.0) | {"ft": 0.3048, "feet": 0.3048}
_ELEVATIONS_M = (-500, 9000)
_LIMITS_DEG = {"latitude": 90, "longitude": 360}
_BLANKS = ("", "na", "n/a", "#n/a", "nan", "null", "-")
_HEADER_LINES = 50
_HEMISPHERES = {"latitude": "NS", "longitude": "EW"}


def read_points(source: Location | pd.DataFrame, with_elevation: bool = False) -> pd.DataFrame:
    """Columns `name`, `latitude`, `longitude` and perhaps `elevation`. Points without a name are numbered from 1.

    Rows without a position are left out, and counted in a warning.
    """
    label = "The points table" if isinstance(source, pd.DataFrame) else str(source)
    if isinstance(source, pd.DataFrame):
        table = source.reset_index(drop=not all(name and name not in source for name in source.index.names))
    else:
        table = _read_csv(as_path(source))
    if not 0 < len(table) <= MAX_LISTED_POINTS:
        raise DcoError(f"{label} has {len(table):,} points. Give from 1 to {MAX_LISTED_POINTS:,}.")
    twice = table.columns[table.columns.duplicated()]
    if used := [held for held in twice if _plain(held) in _HEADERS["name"] or _elevation_unit(held) is not None]:
        raise DcoError(f"{label} has several columns called {used[0]}. Keep one.")
    named = [column for header in _HEADERS["name"] for column in table if _plain(column) == header]
    names = table[named[0]].astype(str).str.strip().to_numpy() if named else np.arange(1, len(table) + 1).astype(str)
    coordinates = {axis: _coordinate_column(table, axis, label) for axis in _LIMITS_DEG}
    is_placed = ~(_is_blank(coordinates["latitude"]) | _is_blank(coordinates["longitude"]))
    if not is_placed.any():
        is_placed[:] = True  # so that the first blank is refused
    points = {axis: _checked_degrees(cells[is_placed], axis, label) for axis, cells in coordinates.items()}
    if len(unplaced := table.index[~is_placed]):
        log.warning(
            f"Left out {len(unplaced):,} of {len(table):,} rows of {label}, which have no position: "
            f"{listing((f'row {row}' for row in unplaced), 5)}."
        )
    heights = {column: unit for column in table if (unit := _elevation_unit(column)) is not None}
    if heights and not with_elevation:
        log.warning(f"The elevations in {label} are not used: that needs a run with a finer --truth and orography.")
    elif len(heights) > 1:
        raise DcoError(f"{label} has several columns of elevation: {listing(heights)}. Keep one.")
    elif heights:
        ((column, unit),) = heights.items()
        has_decimal_commas = any("," in str(cell) for cells in coordinates.values() for cell in cells)
        points["elevation"] = _elevations_m(table[column][is_placed], unit, label, has_decimal_commas)
    return pd.DataFrame({"name": names[is_placed], **points})


def _coordinate_column(table: pd.DataFrame, axis: str, label: str) -> pd.Series:
    """The column of latitudes or longitudes. Of several, the only one that holds degrees."""
    named = [cells for header, cells in table.items() if _plain(header) in _HEADERS[axis]]
    if not named:
        raise DcoError(f"{label} needs one column called {axis}. Its columns: {listing(table)}.")
    # Environment Canada repeats each position as an integer, such as 485200000.
    usable = named if len(named) == 1 else [cells for cells in named if _is_mostly_degrees(cells, axis)]
    if len(usable) != 1:
        headers = listing(f"'{cells.name}'" for cells in named)
        raise DcoError(f"{label} needs one column called {axis}, and has {headers}. Keep the one in decimal degrees.")
    (cells,) = usable
    if is_other_angle(re.sub(r"^[^(\[]*", "", str(cells.name))):
        raise DcoError(f"{label} has a column '{cells.name}'. Give degrees north and east, negative for the others.")
    return cells


def _is_mostly_degrees(cells: pd.Series, axis: str) -> bool:
    """Mostly, so that a slip in the right column does not pass the choice to a wrong one."""
    filled = cells[~_is_blank(cells)]
    in_range = np.abs(_degrees(filled, axis)) <= _LIMITS_DEG[axis]
    return bool(len(filled) and in_range.mean() >= 0.5)


def _checked_degrees(cells: pd.Series, axis: str, label: str) -> np.ndarray:
    degrees, limit = _degrees(cells, axis), _LIMITS_DEG[axis]
    if len(wrong := cells[~(np.abs(degrees) <= limit)]):
        raise DcoError(
            f"{label}, row {wrong.index[0]}: '{wrong.iloc[0]}' is not a {axis}. "
            f"Give decimal degrees from -{limit} to {limit}."
        )
    return degrees


def _is_blank(cells: pd.Series) -> np.ndarray:
    return cells.astype("string").fillna("").str.strip().str.lower().isin(_BLANKS).to_numpy()


def _plain(header: object) -> str:
    """`Latitude (deg)` and `lat_deg` as `latitude` and `lat`."""
    words = re.sub(r"[(\[].*|_deg(rees)?$", "", str(header).strip().lower())
    return re.sub("[^a-z]", "", words)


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
        raise DcoError(f"{path} has {count:,} lines, past the limit of {MAX_LISTED_POINTS:,} points. Split it.")
    lines = text.split("\n")
    for number, line in enumerate(lines[:_HEADER_LINES]):
        for separator in ",;\t|":
            cells = {_plain(cell) for cell in line.split(separator)}
            if all(cells & set(_HEADERS[axis]) for axis in _HEMISPHERES):
                return _table(path, lines, number, separator)
    raise DcoError(f"{path} has no header with latitude and longitude. Start it with a line such as: name,lat,lon")


def _table(path: Path, lines: list[str], header: int, separator: str) -> pd.DataFrame:
    def records(start: int, stop: int | None = None, strict: bool = False) -> Any:
        ended = (f"{line}\n" for line in lines[start:stop])
        return csv.reader(ended, delimiter=separator, skipinitialspace=True, strict=strict)

    reader, rows, done = records(header), {}, header
    try:
        for row in reader:
            if (end := header + reader.line_num) > done + 1:
                next(records(done, end, strict=True))  # a quote left open would swallow the rows that follow
            if "".join(row).strip():
                rows[done + 1] = row
            done = end
    except csv.Error as error:
        raise DcoError(f"{path}, row {done + 1}: {error}. Check its quotes.") from None
    columns = rows.pop(header + 1)
    while not columns[-1].strip():
        columns.pop()
    for number, row in rows.items():
        if len(row) == 1 and re.search(r"\d.*[,;\t|]", row[0]):  # it would pass for a row with no position
            raise DcoError(f"{path}, row {number}, is all one cell. Separate its cells with {separator!r}, unquoted.")
        if "".join(row[len(columns) :]).strip():
            raise DcoError(
                f"{path}, row {number}, has more cells than the header. Put quotes round names or numbers "
                f"that hold '{separator}'."
            )
        row[:] = (row + [""] * len(columns))[: len(columns)]
    return pd.DataFrame(list(rows.values()), list(rows), columns, dtype=object)


def _degrees(cells: pd.Series, axis: str) -> np.ndarray:
    """From `-3.7`, `-3,7` or `3.7° W`. NaN where a cell is none of these."""
    degrees = pd.to_numeric(cells, errors="coerce").to_numpy(float, copy=True)
    letters, texts = _HEMISPHERES[axis], cells.tolist()
    form = re.compile(rf"([+-]?)(\d+\.?\d*)\s*°?\s*([{letters}]?)")
    for index in np.flatnonzero(np.isnan(degrees)):
        text = str(texts[index]).strip().upper().replace("\u2212", "-").replace(",", ".")
        match = form.fullmatch(text)
        if match and not (match[1] and match[3]):
            degrees[index] = float(match[1] + match[2]) * (-1 if match[3] == letters[1] else 1)
    return degrees


def _elevation_unit(header: object) -> str | None:
    """`ft` of `Elevation (ft)` or `elev_ft`. None where the column is of something else."""
    letters = re.sub("[^a-z]", "", str(header).lower())
    if (name := _plain(header)) in _HEADERS["elevation"]:
        return letters.removeprefix(name)
    return next((unit for unit in _METRES if letters.removesuffix(unit) in _HEADERS["elevation"]), None)


def _elevations_m(cells: pd.Series, unit: str, label: str, has_decimal_commas: bool) -> np.ndarray:
    """NaN where a cell is blank."""
    if unit not in _METRES:
        raise DcoError(f"{label} has a column '{cells.name}'. Give elevations in metres or feet: elevation (m).")
    text = cells.astype("string").fillna("").str.strip().str.lower().str.replace("\u2212", "-")
    # What may be a separator of thousands spoils the number, which is then refused.
    thousands = r"\.(?=\d{3})" if has_decimal_commas else r",(?=\d{3})"
    plain = text.str.replace(thousands, "?", regex=True).str.replace(",", ".").str.removesuffix(unit or "m")
    metres = pd.to_numeric(plain, errors="coerce").to_numpy(float) * _METRES[unit]
    low, high = _ELEVATIONS_M
    if len(wrong := cells.index[~(_is_blank(cells) | ((metres >= low) & (metres <= high)))]):
        raise DcoError(
            f"{label}, row {wrong[0]}: '{cells[wrong[0]]}' is not an elevation. Give one from {low} to {high} m, "
            "with no separator of thousands, or leave it blank."
        )
    return metres
