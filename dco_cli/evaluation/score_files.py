"""The Dataset of scores as rows, and as a CSV or NetCDF file."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd
import xarray as xr

from dco_cli.data.files import DECODER_LOCK
from dco_cli.errors import DcoError, listing
from dco_cli.storage.disk import netcdf_writing
from dco_cli.storage.staging import staged
from dco_cli.text import escape_formulas

_SUFFIXES = (".csv", ".nc", ".html")


def check_output(path: Path, has_diagnostics: bool) -> None:
    """Refuse a file whose format cannot hold the scores."""
    if path.suffix.lower() not in _SUFFIXES or path.is_dir():
        raise DcoError(f"Cannot write {path}: a file of scores ends in {listing(_SUFFIXES)}.")
    if has_diagnostics and path.suffix.lower() == ".csv":
        raise DcoError("A CSV file cannot hold --maps or --spectra. Write a .nc or an .html file.")


def require_no_input(path: Path, inputs: Iterable[Path]) -> None:
    """Refuse to write over what is being scored."""
    if path.exists() and any(file.exists() and path.samefile(file) for file in inputs):
        raise DcoError(f"{path} is one of the input files. Give -o another name.")


def score_rows(scores: xr.Dataset) -> pd.DataFrame:
    """One row for each lead, model, channel and group that was scored. A score with a further dimension is a list."""
    dims = scores["rmse"].dims
    by_row = {str(name): one for name, one in scores.data_vars.items() if one.dims[: len(dims)] == dims}
    labels = [name for name, one in scores.coords.items() if name not in dims and set(one.dims) <= set(dims)]
    table = scores["rmse"].to_dataframe(dim_order=dims).reset_index()[[*dims, *labels]]
    for name, values in by_row.items():
        if values.dims == dims:
            table[name] = values.values.ravel()
        elif values.dims[-1] in ("rank", "threshold"):
            table[name] = values.values.reshape(len(table), -1).tolist()
    return table[table["rmse"].notna()]


def flat_rows(scores: xr.Dataset) -> pd.DataFrame:
    """The same with the lead in hours, and a column for each threshold and each rank."""
    table = score_rows(scores)
    table.insert(0, "lead_hours", table.pop("lead") / pd.Timedelta(hours=1))
    for name in [name for name in table if name in scores.data_vars and scores[name].ndim > scores["rmse"].ndim]:
        dim = str(scores[name].dims[-1])
        headers = [f"rank_{one}" if dim == "rank" else f"{name}_{one:g}mm" for one in scores[dim].values]
        table = table.join(pd.DataFrame(table.pop(name).tolist(), table.index, headers))
    return table


def write_csv(scores: xr.Dataset, path: Path) -> None:
    """Any caveat gets a last column, as CSV has no attributes."""
    table = flat_rows(scores)
    if "caveat" in scores.attrs:
        table["caveat"] = scores.attrs["caveat"]
    for name in table.select_dtypes(["object", "string"]):
        table[name] = escape_formulas(table[name])
    with staged(path) as aside:
        table.to_csv(aside, index=False, lineterminator="\n", encoding="utf-8")


def write_netcdf(scores: xr.Dataset, path: Path) -> None:
    """It opens in xarray as the same Dataset."""
    with staged(path) as aside, DECODER_LOCK, netcdf_writing():
        scores.to_netcdf(aside, engine="netcdf4")
