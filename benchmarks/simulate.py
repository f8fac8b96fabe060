"""Simulated weather from the SPEEDY climate model (`pip install jcm`), on the small scale, 3-hourly.

python benchmarks/simulate.py sample dco_cli/assets/sample.nc
python benchmarks/simulate.py archive FOLDER --years 2016 2018
python benchmarks/simulate.py targets FOLDER --years 2009 2018

`sample` writes the demo's data. `archive` writes all 54 inputs in WeatherBench 1's layout, to be read
with `dco prepare --url FOLDER`. `targets` writes the paper's five targets, a file for each year, to be read with
`dco prepare FOLDER`.
"""

import argparse
import itertools
import tempfile
import zipfile
from collections.abc import Collection, Iterator
from pathlib import Path

import jcm
import numpy as np
import pandas as pd
import xarray as xr
from jcm.forcing import ForcingData
from jcm.model import Model
from jcm.physics.speedy.speedy_coords import get_speedy_coords
from jcm.terrain import TerrainData

from dco_cli.geometry.grid import SCALES_DEG, Grid
from dco_cli.geometry.regrid import regrid

ATTRS = {"source": f"Simulated weather (SPEEDY model, jcm {jcm.__version__})"}
BOUNDARIES = Path(jcm.__file__).parent / "data/bc/t30/clim"
GRID = Grid.regular(SCALES_DEG["small"])
LEVELS_HPA = np.array([50, 250, 500, 600, 700, 850, 925, 1000], np.int32)
SPIN_UP_DAYS = 120
STRETCH_DAYS = 5
GAS_CONSTANT, GRAVITY, LAPSE_RATE = 287.05, 9.80665, 0.0065

# NetCDF name: the archive's folder, jcm's name, units, and the demo sample's packing step.
VARIABLES = {
    "z": ("geopotential", "geopotential", "m**2 s**-2", 4.0),
    "t": ("temperature", "temperature", "K", 0.02),
    "u": ("u_component_of_wind", "u_wind", "m s**-1", None),
    "v": ("v_component_of_wind", "v_wind", "m s**-1", None),
    "q": ("specific_humidity", "specific_humidity", "kg kg**-1", None),
    "r": ("relative_humidity", "relative_humidity", "%", None),
    "t2m": ("2m_temperature", "surface_flux.t0", "K", 0.02),
    "u10": ("10m_u_component_of_wind", "surface_flux.u0", "m s**-1", 0.04),
    "v10": ("10m_v_component_of_wind", "surface_flux.v0", "m s**-1", 0.04),
}
# The paper's targets, as NetCDF names and levels.
TARGETS = {"t2m": None, "u10": None, "v10": None, "t": 850, "z": 500}


def on_small_grid(field: xr.DataArray, units: str) -> xr.DataArray:
    """Regrid a field of the model to the small scale."""
    field = field.transpose(..., "lat", "lon")
    values = regrid(field.values, Grid.of(field.lat, field.lon), GRID)
    coords = {dim: field[dim].variable for dim in field.dims[:-2]} | {"lat": GRID.lat, "lon": GRID.lon}
    return xr.DataArray(values, coords, field.dims, attrs={"units": units})


def on_pressure_levels(state: xr.Dataset, name: str) -> xr.DataArray:
    """Linear in log pressure. Below the lowest model level, z and t follow the standard lapse rate."""
    field = state[VARIABLES[name][1]]
    log_pressure = np.log(state["pressure_full"].values)
    wanted = np.log(100.0 * LEVELS_HPA)[None, :, None, None]
    below = ((log_pressure[:, None] > wanted[:, :, None]).sum(2) - 1).clip(0, field.sizes["level"] - 2)
    low, high = (np.take_along_axis(log_pressure, below + up, 1) for up in (0, 1))
    share = ((wanted - low) / (high - low)).clip(0, 1)
    values = sum(np.take_along_axis(field.values, below + up, 1) * w for up, w in ((0, 1 - share), (1, share)))
    depth = (wanted - log_pressure[:, :1]).clip(0)
    warming = state["temperature"].values[:, :1] * np.expm1(depth * GAS_CONSTANT * LAPSE_RATE / GRAVITY)
    values = values + {"t": warming, "z": -warming * GRAVITY / LAPSE_RATE}.get(name, 0)
    level = xr.Variable("level", LEVELS_HPA, {"units": "millibars", "long_name": "pressure_level"})
    coords = {"time": field.time.values, "level": level, "lon": field.lon.values, "lat": field.lat.values}
    return xr.DataArray(values * (100 if name == "r" else 1), coords, field.dims)


def simulate(start: pd.Timestamp, names: Collection[str]) -> Iterator[xr.Dataset]:
    """Endless stretches of these variables, the first of which ends at `start`."""
    coords = get_speedy_coords()
    terrain = TerrainData.from_file(BOUNDARIES / "terrain.nc", coords)
    launch = start - pd.Timedelta(days=SPIN_UP_DAYS + STRETCH_DAYS)
    model = Model(coords=coords, terrain=terrain, start_time=launch.strftime("%Y-%m-%d"))
    forcing = ForcingData.from_file(BOUNDARIES / "forcing.nc", coords)
    model.run(forcing=forcing, save_interval=SPIN_UP_DAYS, total_time=SPIN_UP_DAYS)
    while True:
        state = model.resume(forcing=forcing, save_interval=0.125, total_time=STRETCH_DAYS).to_xarray()
        state = state.assign_coords(time=state.time.values.astype("datetime64[s]"))
        fields = {}
        for name in names:
            _, jcm_name, units, _ = VARIABLES[name]
            field = on_pressure_levels(state, name) if "level" in state[jcm_name].dims else state[jcm_name]
            fields[name] = on_small_grid(field, units)
        yield xr.Dataset(fields, attrs=ATTRS)


def periods(edges: pd.DatetimeIndex, names: Collection[str]) -> Iterator[xr.Dataset]:
    """One unbroken simulation, cut at `edges`."""
    stretches = simulate(edges[0], names)
    pending = [next(stretches)]
    for start, end in itertools.pairwise(edges):
        while pending[-1].time[-1] < end.to_datetime64():
            pending.append(next(stretches))
        yield xr.concat(pending, "time").sel(time=slice(start, end - pd.Timedelta(seconds=1)))
        pending = pending[-1:]


def constants() -> xr.Dataset:
    """The model's orography and land-sea mask."""
    terrain = xr.open_dataset(BOUNDARIES / "terrain.nc")
    fields = {"orography": on_small_grid(terrain.orog, "m"), "lsm": on_small_grid(terrain.lsm, "(0 - 1)")}
    return xr.Dataset(fields, attrs=ATTRS)


def targets(weather: xr.Dataset) -> xr.Dataset:
    """The paper's five targets, by their channels' names."""
    fields = {
        f"{name}{level or ''}": weather[name].sel(level=level, drop=True) if level else weather[name]
        for name, level in TARGETS.items()
    }
    return xr.Dataset(fields, attrs=ATTRS)


def years(first: int, last: int, names: Collection[str]) -> Iterator[tuple[int, xr.Dataset]]:
    """Each year's number and weather, from the first to the last."""
    return enumerate(periods(pd.date_range(str(first), str(last + 1), freq="YS"), names), first)


def write_targets(folder: Path, first_year: int, last_year: int) -> None:
    """Write the constants, and a file of the five targets for each of these years."""
    folder.mkdir(parents=True)
    constants().to_netcdf(folder / "constants.nc")
    for year, weather in years(first_year, last_year, TARGETS):
        targets(weather).astype(np.float32).to_netcdf(folder / f"{year}.nc")
        print(f"{year} written", flush=True)


def write_sample(path: Path) -> None:
    """Write the demo's sample: 54 days of five channels, packed as 16-bit integers."""
    weather = next(periods(pd.date_range("2016-02-01", periods=2, freq="54D"), TARGETS))
    sample, encoding = constants().assign(targets(weather)), {}
    for name, level in TARGETS.items():
        channel = f"{name}{level or ''}"
        encoding[channel] = {
            "dtype": "int16",
            "scale_factor": VARIABLES[name][3],
            "add_offset": round(float(sample[channel].mean())) + 0.0,
            "_FillValue": -32768,
            "zlib": True,
            "complevel": 9,
        }
    sample.to_netcdf(path, encoding=encoding)


def write_archive(folder: Path, first_year: int, last_year: int) -> None:
    """Write these years, both included, in WeatherBench 1's layout."""
    root = folder / "5.625deg"
    (root / "constants").mkdir(parents=True)
    constants().to_netcdf(root / "constants/constants_5.625deg.nc")
    for year, weather in years(first_year, last_year, VARIABLES):
        members = [(VARIABLES[name][0], VARIABLES[name][0], weather[[name]]) for name in VARIABLES]
        members.append(("geopotential_500", "geopotential_500hPa", weather[["z"]].sel(level=500)))
        members.append(("temperature_850", "temperature_850hPa", weather[["t"]].sel(level=850)))
        for variable, stem, fields in members:
            (root / variable).mkdir(exist_ok=True)
            path = root / variable / f"{variable}_5.625deg.zip"
            with (
                tempfile.TemporaryDirectory() as scratch,
                zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
            ):
                fields.to_netcdf(Path(scratch, "year.nc"))
                archive.write(Path(scratch, "year.nc"), f"{stem}_{year}_5.625deg.nc")
        print(f"{year} written", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kind", choices=["sample", "archive", "targets"])
    parser.add_argument("output", type=Path)
    parser.add_argument("--years", nargs=2, type=int, default=[2016, 2018], metavar=("FIRST", "LAST"))
    arguments = parser.parse_args()
    if arguments.kind == "sample":
        write_sample(arguments.output)
    else:
        write = write_archive if arguments.kind == "archive" else write_targets
        write(arguments.output, *arguments.years)
