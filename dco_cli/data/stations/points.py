"""The names, positions and elevations in a table of points, as people write them."""

import re
from os import PathLike

import numpy as np
import pandas as pd

from dco_cli.data.stations.point_tables import AXES, HEADERS, Points, plain_header, point_table
from dco_cli.errors import DcoError, listing
from dco_cli.geometry.grid import is_other_angle
from dco_cli.progress import log
from dco_cli.sizes import MAX_LISTED_POINTS

_METRES_PER_UNIT = {
    **dict.fromkeys(["", "m", "masl", "mamsl", "metres", "meters"], 1.0),
    **dict.fromkeys(["ft", "feet"], 0.3048),
}
_ELEVATIONS_M = (-500, 9000)  # from below the Dead Sea's shore to above Everest
_LIMITS_DEG = {"latitude": 90, "longitude": 360}
_BLANKS = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-", "--")
_HEMISPHERES = {"latitude": "NS", "longitude": "EW"}  # the positive one first


def read_points(source: Points, with_elevation: bool = False) -> pd.DataFrame:
    """Read and check points, as the columns `name`, `latitude`, `longitude` and perhaps `elevation`, in metres.

    Points without a name are numbered from 1. Rows without a position are left out, and counted in a warning.
    """
    label = str(source) if isinstance(source, str | PathLike) else "The points table"
    table = point_table(source)
    if not 0 < len(table) <= MAX_LISTED_POINTS:
        raise DcoError(f"{label} has {len(table):,} points. Give from 1 to {MAX_LISTED_POINTS:,}.")
    points = placed_points(table, label, with_elevation)
    warn_of_unplaced(table.index.difference(points.index), len(table), label)
    if not with_elevation and any(elevation_unit(header) is not None for header in table):
        log.warning(
            f"The elevations in {label} are not used: that needs a run whose --truth was stations, or a finer data "
            "set with orography."
        )
    return points.reset_index(drop=True)


def placed_points(
    table: pd.DataFrame, label: str, with_elevation: bool = False, numbers_unnamed: bool = True
) -> pd.DataFrame:
    """As `read_points`, of the rows that have a position, under the table's own index."""
    for header in table.columns[table.columns.duplicated()]:
        if plain_header(header) in HEADERS["name"] or elevation_unit(header) is not None:
            raise DcoError(f"{label} has several columns called {header}. Keep one.")

    coordinates = {axis: _coordinate_column(table, axis, label) for axis in AXES}
    is_placed = ~(is_blank(coordinates["latitude"]) | is_blank(coordinates["longitude"]))
    if not is_placed.any():
        is_placed[:] = True  # so that the first blank is refused
    points = {axis: _checked_degrees(cells[is_placed], axis, label) for axis, cells in coordinates.items()}

    elevation_units = {header: unit for header in table if (unit := elevation_unit(header)) is not None}
    if with_elevation and len(elevation_units) > 1:
        raise DcoError(f"{label} has several columns of elevation: {listing(elevation_units)}. Keep one.")
    if with_elevation and elevation_units:
        ((header, unit),) = elevation_units.items()
        has_decimal_commas = any("," in str(cell) for cells in coordinates.values() for cell in cells)
        points["elevation"] = _elevations_m(table[header][is_placed], unit, label, has_decimal_commas)
    return pd.DataFrame({"name": _names(table, numbers_unnamed)[is_placed], **points}, table.index[is_placed])


def warn_of_unplaced(rows: pd.Index, count: int, label: str) -> None:
    """Say which of so many rows were left out."""
    if len(rows):
        log.warning(
            f"Left out {len(rows):,} of {count:,} rows of {label}, which have no position: "
            f"{listing((f'row {row}' for row in rows), 5)}."
        )


def _names(table: pd.DataFrame, numbers_unnamed: bool) -> np.ndarray:
    """From the column whose header comes first in `HEADERS`: a station's name says more than its id."""
    unnamed = np.arange(1, len(table) + 1).astype(str) if numbers_unnamed else np.full(len(table), "")
    headers = [header for wanted in HEADERS["name"] for header in table if plain_header(header) == wanted]
    if not headers:
        return unnamed
    names = table[headers[0]]
    return np.where(names.isna(), unnamed, names.astype(str).str.strip())


def _coordinate_column(table: pd.DataFrame, axis: str, label: str) -> pd.Series:
    """The column of latitudes or longitudes. Of several, the only one that holds degrees."""
    named = [cells for header, cells in table.items() if plain_header(header) in HEADERS[axis]]
    if not named:
        raise DcoError(f"{label} needs one column called {axis}. Its columns: {listing(table)}.")
    # Environment Canada repeats each position as an integer, such as 485200000.
    usable = named if len(named) == 1 else [cells for cells in named if _is_mostly_degrees(cells, axis)]
    if len(usable) != 1:
        headers = listing(f"'{cells.name}'" for cells in named)
        raise DcoError(f"{label} needs one column called {axis}, and has {headers}. Keep the one in decimal degrees.")
    (cells,) = usable
    in_brackets = re.sub(r"^[^(\[]*", "", str(cells.name))
    if is_other_angle(in_brackets):
        raise DcoError(f"{label} has a column '{cells.name}'. Give degrees north and east, negative for the others.")
    return cells


def _is_mostly_degrees(cells: pd.Series, axis: str) -> bool:
    """Mostly, so that a slip in the right column does not pass the choice to a wrong one."""
    filled = cells[~is_blank(cells)]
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


def is_blank(cells: pd.Series) -> np.ndarray:
    """Whether each cell is empty, or says that it has no value."""
    return cells.astype("string").fillna("").str.strip().str.lower().isin(_BLANKS).to_numpy()


def _degrees(cells: pd.Series, axis: str) -> np.ndarray:
    """From `-3.7`, `-3,7` or `3.7° W`. NaN where a cell is none of these."""
    degrees = pd.to_numeric(cells, errors="coerce").to_numpy(float, copy=True)
    letters, texts = _HEMISPHERES[axis], cells.tolist()
    form = re.compile(rf"([+-]?)(\d+\.?\d*)\s*°?\s*([{letters}]?)")
    for index in np.flatnonzero(np.isnan(degrees)):
        text = str(texts[index]).strip().upper().replace("\u2212", "-").replace(",", ".")
        if match := form.fullmatch(text):
            sign, number, hemisphere = match.groups()
            if not (sign and hemisphere):
                degrees[index] = float(sign + number) * (-1 if hemisphere == letters[1] else 1)
    return degrees


def elevation_unit(header: object) -> str | None:
    """`ft` of `Elevation (ft)` or `elev_ft`. None where the column is of something else."""
    letters = re.sub("[^a-z]", "", str(header).lower())
    if (name := plain_header(header)) in HEADERS["elevation"]:
        return letters.removeprefix(name)
    return next((unit for unit in _METRES_PER_UNIT if letters.removesuffix(unit) in HEADERS["elevation"]), None)


def _elevations_m(cells: pd.Series, unit: str, label: str, has_decimal_commas: bool) -> np.ndarray:
    """Read a column of elevations in `unit` as metres. They are NaN where a cell is blank."""
    if unit not in _METRES_PER_UNIT:
        raise DcoError(f"{label} has a column '{cells.name}'. Give elevations in metres or feet: elevation (m).")
    text = cells.astype("string").fillna("").str.strip().str.lower().str.replace("\u2212", "-")
    # What may be a separator of thousands spoils the number, which is then refused.
    thousands = r"\.(?=\d{3})" if has_decimal_commas else r",(?=\d{3})"
    plain = text.str.replace(thousands, "?", regex=True).str.replace(",", ".").str.removesuffix(unit or "m")
    metres = pd.to_numeric(plain, errors="coerce").to_numpy(float) * _METRES_PER_UNIT[unit]
    low, high = _ELEVATIONS_M
    is_possible = (low <= metres) & (metres <= high)
    if len(wrong := cells.index[~is_possible & ~is_blank(cells)]):
        raise DcoError(
            f"{label}, row {wrong[0]}: '{cells[wrong[0]]}' is not an elevation. Give one from {low} to {high} m, "
            "with no separator of thousands, or leave it blank."
        )
    return metres
