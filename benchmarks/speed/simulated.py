"""Input files, made from the first year of the simulated archive."""

import zipfile
from collections.abc import Iterable
from pathlib import Path

import xarray as xr

YEAR = 2016
SINGLE_LEVELS = {"geopotential_500": "z500", "temperature_850": "t850"}
SURFACE = {"2m_temperature": "t2m", "10m_u_component_of_wind": "u10", "10m_v_component_of_wind": "v10"}
ALOFT = (
    "geopotential",
    "temperature",
    "u_component_of_wind",
    "v_component_of_wind",
    "relative_humidity",
    "specific_humidity",
)


def zips(archive: Path, variables: Iterable[str] = (*SURFACE, *ALOFT)) -> list[Path]:
    """The archive's zip of each variable."""
    return [archive / f"5.625deg/{variable}/{variable}_5.625deg.zip" for variable in variables]


def constants(archive: Path) -> Path:
    """The archive's file of static fields."""
    return archive / "5.625deg/constants/constants_5.625deg.nc"


def unzip_year(path: Path, folder: Path) -> Path:
    """Extract the file of `YEAR` from a zip, into `folder`."""
    with zipfile.ZipFile(path) as file:
        return Path(file.extract(next(name for name in file.namelist() if f"_{YEAR}_" in name), folder))


def channels(archive: Path, names: dict[str, str], scratch: Path) -> xr.Dataset:
    """The year of some single-level variables, in memory, under their channels' names."""
    files = (unzip_year(path, scratch) for path in zips(archive, names))
    fields = (xr.load_dataarray(file).reset_coords(drop=True) for file in files)
    return xr.Dataset(dict(zip(names.values(), fields, strict=True)))
