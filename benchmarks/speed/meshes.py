"""`dco prepare` from generated fields on other grids, beside `cdo remapbil` followed by `dco prepare`."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import eccodes
import numpy as np
import pandas as pd
import xarray as xr

from benchmarks.speed.timing import Folders, Row, Timing, dco, process
from dco_cli.data.dataset import DataSet

# HRRR's grid.
LAMBERT = {"gridType": "lambert", "Nx": 1799, "Ny": 1059, "DxInMetres": 3000, "DyInMetres": 3000, "jScansPositively": 1}
LAMBERT |= {"latitudeOfFirstGridPointInDegrees": 21.138, "longitudeOfFirstGridPointInDegrees": 237.28}
LAMBERT |= {"LoVInDegrees": 262.5, "LaDInDegrees": 38.5, "Latin1InDegrees": 38.5, "Latin2InDegrees": 38.5}


def rows(folders: Folders) -> Iterator[Row]:
    scratch = folders.scratch
    reduced = _grib(scratch / "reduced.grib", "reduced_gg_pl_320_grib2", {}, 542_080, times=200)
    yield _row("200 fields on ERA5's reduced Gaussian grid", reduced, ["--scale", "small"], ["-setgridtype,regular"])
    projected = _grib(scratch / "lambert.grib", "polar_stereographic_pl_grib2", LAMBERT, 1799 * 1059, times=48)
    yield _row("48 fields on a Lambert grid of 1.9 million points", projected, ["--scale", "large"], [])


def _grib(path: Path, sample: str, keys: dict[str, object], points: int, times: int) -> Path:
    handle = eccodes.codes_grib_new_from_samples(sample)
    for key, value in {**keys, "level": 850, "bitsPerValue": 16}.items():
        eccodes.codes_set(handle, key, value)
    random = np.random.default_rng(0)
    with path.open("wb") as file:
        for time in pd.date_range("2020-01-01", periods=times, freq="6h"):
            eccodes.codes_set(handle, "dataDate", int(f"{time:%Y%m%d}"))
            eccodes.codes_set(handle, "dataTime", 100 * time.hour)
            eccodes.codes_set_values(handle, 270 + random.random(points))
            eccodes.codes_write(handle, file)
    return path


def _row(work: str, file: Path, options: list[str], operators: list[str]) -> Row:
    output, grid, remapped = (file.with_name(name) for name in ("output", "grid.nc", "remapped.nc"))
    ours = process(dco("prepare", file, *options, "--workdir", output), 2, output)
    first: xr.Dataset = DataSet.find(workdir=output).to_xarray().isel(time=0).drop_encoding()
    first.to_netcdf(grid)
    steps = [
        process(["cdo", "-s", "-f", "nc", f"remapbil,{grid}", *operators, file, remapped], 2),
        process(dco("prepare", remapped, "--scale", "native", "--workdir", output), 2, output),
    ]
    shutil.rmtree(output)
    peer = Timing(sum(step.seconds for step in steps), max(step.peak_bytes or 0 for step in steps))
    return Row(f"`dco prepare`, {work}", ours, "`cdo remapbil` and then `dco prepare`", peer)
