"""A forecast's file, written a block at once."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TextIO

import netCDF4
import numpy as np
import pandas as pd
import xarray as xr
import zarr

from dco_cli.data.files import DECODER_LOCK, is_zarr
from dco_cli.data.store import ENSEMBLE_DIMS, STORE
from dco_cli.errors import DcoError
from dco_cli.forecasting.layout import Layout, Slab
from dco_cli.geometry.blocks import blocks
from dco_cli.storage.disk import netcdf_writing
from dco_cli.storage.staging import staged
from dco_cli.storage.workspace import MANIFEST
from dco_cli.text import escape_formulas

GRIB_SUFFIXES = (".grib2", ".grb2", ".grib", ".grb")
_CHUNK_VALUES = 2**20  # at most, unless one map has more
_LEAST_ROW_BYTES = 45  # of a CSV row before its values: a place and two dates
_ROWS_AT_ONCE = 200_000


def check_output(path: Path, is_grid: bool, inputs: Iterable[Path]) -> None:
    """Refuse a file whose format cannot hold the forecast, or whose writing would destroy something else."""
    suffixes = (".nc", ".zarr", *GRIB_SUFFIXES) if is_grid else (".csv", ".nc")
    if path.suffix.lower() not in suffixes:
        kind = "gridded" if is_grid else "points"
        raise DcoError(f"Cannot write {path}: a {kind} forecast's file ends in {' or '.join(suffixes[:3])}.")
    if path.exists() and any(file.exists() and path.samefile(file) for file in inputs):
        raise DcoError(f"{path} is one of the input files. Give -o another name.")
    if path.name == STORE and path.with_name(MANIFEST).exists():
        raise DcoError(f"{path} holds a prepared data set. Give -o another name.")
    if path.is_dir() and not is_zarr(path) and any(path.iterdir()):
        raise DcoError(f"{path} is a folder that holds something other than Zarr. Give -o another name.")


def least_bytes(layout: Layout, path: Path) -> int:
    """About the least that the file will take."""
    row_bytes = np.dtype(np.float32).itemsize * len(layout.channels)
    if path.suffix.lower() == ".csv":
        row_bytes = _LEAST_ROW_BYTES + 2 * row_bytes
    return math.prod(layout.shape) * row_bytes


def write_forecast(layout: Layout, slabs: Iterable[Slab], path: Path) -> Path:
    """Write the slabs as they come, in the format of the suffix. `path` is replaced once all are in."""
    with staged(path) as aside:
        if path.suffix.lower() == ".csv":
            with aside.open("w", encoding="utf-8", newline="") as file:
                write_csv(map(layout.dataset, slabs), file)
        elif path.suffix.lower() == ".zarr":
            _write_zarr(layout, slabs, aside)
        else:
            _write_netcdf(layout, slabs, aside)
    return path


def _chunks(layout: Layout) -> tuple[int, ...]:
    """One initial time, one member, and as many leads as are small together."""
    _, leads, *others = layout.shape
    places = others[1:] if layout.ensemble_dim else others
    leads_together = min(leads, max(1, _CHUNK_VALUES // math.prod(places)))
    return (1, leads_together, *[1] * (len(others) - len(places)), *places)


def _variable_attrs(layout: Layout) -> dict[str, dict[str, str]]:
    return {
        variable.channel.name: variable.channel.attrs() | layout.references(variable) for variable in layout.variables
    }


def _write_netcdf(layout: Layout, slabs: Iterable[Slab], path: Path) -> None:
    # xarray cannot write a part of a variable to NetCDF, so it writes the coordinates alone.
    with DECODER_LOCK, netcdf_writing():
        layout.frame.reset_coords().to_netcdf(path, engine="netcdf4", unlimited_dims=["time"])
        with netCDF4.Dataset(path, "a") as file:
            for name, attrs in _variable_attrs(layout).items():
                variable = file.createVariable(name, "f4", layout.dims, fill_value=np.nan, chunksizes=_chunks(layout))
                variable.setncatts(attrs)
    for slab in slabs:
        with DECODER_LOCK, netcdf_writing(), netCDF4.Dataset(path, "a") as file:
            for name, values in layout.fields(slab).items():
                file[name][layout.region(slab)] = values


def _write_zarr(layout: Layout, slabs: Iterable[Slab], path: Path) -> None:
    layout.frame.reset_coords().to_zarr(path, zarr_format=2, consolidated=False)
    group, arrays = zarr.open_group(path, zarr_format=2), {}
    for name, attrs in _variable_attrs(layout).items():
        attributes: dict[str, Any] = {**attrs, "_ARRAY_DIMENSIONS": list(layout.dims)}
        arrays[name] = group.create_array(
            name, shape=layout.shape, dtype="f4", chunks=_chunks(layout), fill_value=np.nan, attributes=attributes
        )
    for slab in slabs:
        for name, values in layout.fields(slab).items():
            arrays[name][layout.region(slab)] = values
    zarr.consolidate_metadata(path, zarr_format=2)


def write_csv(parts: Iterable[xr.Dataset], file: TextIO) -> None:
    """Write a row for each initial time, member or quantile, lead and point."""
    is_first = True
    for part in parts:
        order = [dim for dim in ("time", *ENSEMBLE_DIMS, "prediction_timedelta", "point") if dim in part.dims]
        # A row takes far more memory than its values do.
        along = next((dim for dim in order if part.sizes[dim] > 1), "time")
        rows_each = math.prod(part.sizes.values()) // part.sizes[along]
        for block in blocks(part.sizes[along], max(1, _ROWS_AT_ONCE // rows_each)):
            table = _table(part.isel({along: block}), order)
            header = escape_formulas(table.columns.to_series()).tolist() if is_first else False
            table.to_csv(file, header=header, index=False, date_format="%Y-%m-%dT%H:%M", lineterminator="\n")
            is_first = False


def _table(part: xr.Dataset, order: list[str]) -> pd.DataFrame:
    """A caveat gets a last column, as CSV has no attributes."""
    table = part.to_dataframe(order).reset_index()
    table["lead_hours"] = table["prediction_timedelta"] / pd.Timedelta(hours=1)
    table["name"] = escape_formulas(table["name"])
    place = [column for column in ("name", "latitude", "longitude", "elevation") if column in part.coords]
    marks = [column for column in ("interpolated", *ENSEMBLE_DIMS) if column in part.coords]
    table = table[[*place, "time", "lead_hours", "valid_time", *marks, *part.data_vars]]
    return table.assign(caveat=part.attrs["caveat"]) if "caveat" in part.attrs else table
