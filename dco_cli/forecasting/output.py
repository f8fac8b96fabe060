"""Forecasts as CF datasets, and as files written a block of times at once."""

from collections.abc import Iterable, Iterator
from datetime import timedelta
from importlib.metadata import version
from pathlib import Path
from typing import TextIO

import netCDF4
import numpy as np
import pandas as pd
import xarray as xr

from dco_cli.data.files import DECODER_LOCK, is_zarr
from dco_cli.data.series import FORECAST_MARK
from dco_cli.data.store import STORE
from dco_cli.errors import DcoError
from dco_cli.forecasting.destination import Destination
from dco_cli.runs import Run
from dco_cli.storage.disk import netcdf_writing
from dco_cli.storage.staging import staged
from dco_cli.storage.workspace import MANIFEST
from dco_cli.text import escape_formulas

_TIME_ENCODING = {"units": "hours since 1970-01-01", "calendar": "proleptic_gregorian", "dtype": "f8"}
_LEAD_ENCODING = {"units": "hours", "dtype": "f8"}
_HISTORY = f"Made by dco {version('dco-cli')}"


def forecast_dataset(
    values: np.ndarray,
    times: np.ndarray,
    leads: list[timedelta],
    destination: Destination,
    run: Run,
    origin: str,
    caveat: str,
) -> xr.Dataset:
    """Lay a forecast out by the CF conventions, with one variable for each target.

    `values` is (initial time, lead, target, point). `origin` is the input's, and `caveat` any reason for doubt.
    """
    data, model = run.manifest.data, run.manifest.config.model
    dims = ("time", "prediction_timedelta", *destination.sizes)
    shape = (len(times), len(leads), *destination.sizes.values())
    fields = {
        channel.name: (dims, values[:, :, index].reshape(shape), channel.attrs())
        for index, channel in enumerate(data.channels(data.targets))
    }
    attrs = {
        "Conventions": "CF-1.8",
        "title": f"Forecast by the run {run.name}",
        "source": f"Forecast by {model.name} ({model.preset} preset), trained on: {data.origin}",
        "history": _HISTORY,
        "input_data": origin,
        FORECAST_MARK: data.fingerprint,
    }
    if caveat:
        attrs["caveat"] = caveat
    dataset = xr.Dataset(fields, _time_coords(times, leads) | destination.coords, attrs)
    for coordinate in dataset.coords.values():
        coordinate.encoding["_FillValue"] = None
    return dataset


def _time_coords(times: np.ndarray, leads: list[timedelta]) -> dict[str, xr.Variable]:
    lead_times = np.array(leads, "timedelta64[s]")
    # forecast_reference_time would say more, but CF checkers refuse it on a dimension called time.
    initial = {"standard_name": "time", "long_name": "initial time", "axis": "T"}
    lead = {"standard_name": "forecast_period", "long_name": "lead"}
    valid = {"standard_name": "time", "long_name": "valid time"}
    return {
        "time": xr.Variable("time", times, initial, _TIME_ENCODING),
        "prediction_timedelta": xr.Variable("prediction_timedelta", lead_times, lead, _LEAD_ENCODING),
        "valid_time": xr.Variable(("time", "prediction_timedelta"), times[:, None] + lead_times, valid, _TIME_ENCODING),
    }


def check_output(path: Path, is_grid: bool, inputs: Iterable[Path]) -> None:
    """Refuse a file whose format cannot hold the forecast, or whose writing would destroy something else."""
    suffixes = (".nc", ".zarr") if is_grid else (".csv", ".nc")
    if path.suffix.lower() not in suffixes:
        kind = "gridded" if is_grid else "points"
        raise DcoError(f"Cannot write {path}: a {kind} forecast's file ends in {' or '.join(suffixes)}.")
    if path.exists() and any(file.exists() and path.samefile(file) for file in inputs):
        raise DcoError(f"{path} is one of the input files. Give -o another name.")
    if path.name == STORE and path.with_name(MANIFEST).exists():
        raise DcoError(f"{path} holds a prepared data set. Give -o another name.")
    if path.is_dir() and not is_zarr(path) and any(path.iterdir()):
        raise DcoError(f"{path} is a folder that holds something other than Zarr. Give -o another name.")


def write_forecast(parts: Iterator[xr.Dataset], path: Path) -> Path:
    """Write blocks of initial times as they come, in the format of the suffix. `path` is replaced once all are in."""
    with staged(path) as aside:
        if path.suffix.lower() == ".csv":
            with aside.open("w", encoding="utf-8", newline="") as file:
                write_csv(parts, file)
        elif path.suffix.lower() == ".zarr":
            next(parts).to_zarr(aside, zarr_format=2)
            for part in parts:
                part.drop_encoding().to_zarr(aside, append_dim="time", zarr_format=2)
        else:
            _write_netcdf(parts, aside)
    return path


def _write_netcdf(parts: Iterator[xr.Dataset], path: Path) -> None:
    # xarray cannot append along a dimension of a NetCDF file, so later blocks go through netCDF4.
    for index, part in enumerate(parts):
        with DECODER_LOCK, netcdf_writing():
            if index == 0:
                part.to_netcdf(path, engine="netcdf4", unlimited_dims=["time"])
            else:
                _append(part, path)


def _append(part: xr.Dataset, path: Path) -> None:
    with netCDF4.Dataset(path, "a") as file:
        start = len(file.dimensions["time"])
        for name, variable in part.variables.items():
            if "time" in variable.dims:
                file[str(name)][start:] = xr.conventions.encode_cf_variable(variable).values


def write_csv(parts: Iterable[xr.Dataset], file: TextIO) -> None:
    """Write a row for each initial time, lead and point. A caveat gets a last column, as CSV has no attributes."""
    for index, part in enumerate(parts):
        table = part.to_dataframe(["time", "prediction_timedelta", "point"]).reset_index()
        table["lead_hours"] = table["prediction_timedelta"] / pd.Timedelta(hours=1)
        table["name"] = escape_formulas(table["name"])
        place = [column for column in ("name", "latitude", "longitude", "elevation") if column in part.coords]
        columns = [*place, "time", "lead_hours", "valid_time", *part.data_vars]
        if "caveat" in part.attrs:
            table["caveat"] = part.attrs["caveat"]
            columns.append("caveat")
        header = escape_formulas(pd.Series(columns)).tolist() if index == 0 else False
        table[columns].to_csv(file, header=header, index=False, date_format="%Y-%m-%dT%H:%M", lineterminator="\n")
