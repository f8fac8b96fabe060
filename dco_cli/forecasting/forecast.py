"""From the user's files to a forecast, in one call."""

from pathlib import Path
from typing import Any, cast, overload

import xarray as xr

from dco_cli.data.files import Files
from dco_cli.data.naming import Renames
from dco_cli.data.series import Overlap
from dco_cli.data.stations.point_tables import Points
from dco_cli.devices import choose_device
from dco_cli.errors import DcoError
from dco_cli.forecasting.destination import Spacing
from dco_cli.forecasting.model import Model
from dco_cli.forecasting.summary import Quantiles
from dco_cli.storage.workspace import Location
from dco_cli.text import Words
from dco_cli.time_values import Times
from dco_cli.times import Leads


@overload
def forecast(
    files: Files | None = ...,
    *,
    run: Location | Model | None = ...,
    source: str | None = ...,
    url: str | None = ...,
    time: Times = ...,
    lead: Leads | None = ...,
    ensemble: int | None = ...,
    quantiles: Quantiles | None = ...,
    seed: int | None = ...,
    variables: Words | None = ...,
    grid: Spacing | None = ...,
    like: Files | None = ...,
    points: Points | None = ...,
    output: None = ...,
    detail: bool = ...,
    member: str | int | None = ...,
    overlap: Overlap | None = ...,
    rename: Renames | None = ...,
    device: str = ...,
    workdir: Location | None = ...,
) -> xr.Dataset: ...
@overload
def forecast(
    files: Files | None = ...,
    *,
    run: Location | Model | None = ...,
    source: str | None = ...,
    url: str | None = ...,
    time: Times = ...,
    lead: Leads | None = ...,
    ensemble: int | None = ...,
    quantiles: Quantiles | None = ...,
    seed: int | None = ...,
    variables: Words | None = ...,
    grid: Spacing | None = ...,
    like: Files | None = ...,
    points: Points | None = ...,
    output: Location,
    detail: bool = ...,
    member: str | int | None = ...,
    overlap: Overlap | None = ...,
    rename: Renames | None = ...,
    device: str = ...,
    workdir: Location | None = ...,
) -> Path: ...
def forecast(
    files: Files | None = None,
    *,
    run: Location | Model | None = None,
    source: str | None = None,
    url: str | None = None,
    time: Times = "latest",
    lead: Leads | None = None,
    ensemble: int | None = None,
    quantiles: Quantiles | None = None,
    seed: int | None = None,
    variables: Words | None = None,
    grid: Spacing | None = None,
    like: Files | None = None,
    points: Points | None = None,
    output: Location | None = None,
    detail: bool = True,
    member: str | int | None = None,
    overlap: Overlap | None = None,
    rename: Renames | None = None,
    device: str = "auto",
    workdir: Location | None = None,
) -> xr.Dataset | Path:
    """Forecast from the weather in `files`, on any grid or at any points.

    To forecast many times, `load` the run once and call the model's own `forecast`.

    Args:
        files: The run's inputs at two times, one step apart, on any grid that covers the run's: paths, globs, xarray
            Datasets or DataArrays, or a list of these.
        run: A run's name or folder, or a model from `load`. Default: the newest run.
        source: "gfs" or "ifs", to fetch that centre's analyses in place of `files`: the latest, or those of `time`.
        url: A mirror or a local copy of that source.
        time: The initial times, in UTC. "latest" is the last at which the input is complete. "all", "START/END" and
            a slice, which may have open ends, take every such time, and a day given as the end includes its hours.
            One time, or a list or an array of them, takes exactly those, in ascending order. A time is a string or
            a date of Python, NumPy, pandas or xarray.
        lead: The lead times, such as "6h", "6h,24h", "6h-5d" or timedeltas, from "0h" on. Long ones are reached by
            an autoregressive rollout, and those between the run's steps are interpolated. Default: the run's own.
        ensemble: How many members to give, from a run that was trained as an ensemble. Without it or `quantiles`,
            such a run gives the mean of 16.
        quantiles: Those to give in place of the members, such as "0.1,0.5,0.9".
        seed: Which ensemble to draw. A member depends on it, its own number and the initial time alone. Default: 0.
        variables: What to give, such as "t2m,ws10,wd10": targets, and the speed and direction of any wind among them.
            Default: all targets.
        grid: A spacing in degrees, such as 1.40625 or "1.40625deg". Default: the run's grid.
        like: A file or a Dataset whose grid to use. It may be rotated, projected, curvilinear or unstructured.
        points: Places to forecast at. A CSV file, a DataFrame, a dict of columns or a list of dicts has `lat`, `lon`
            and perhaps `name` and `elevation`. It may also be a list of `(lat, lon)` or `(name, lat, lon)`, a
            mapping of names to `(lat, lon)`, or an array of shape (n, 2).
        output: A file to write as the forecast is made: .nc, .zarr or .grib2 for a grid, and .nc or .csv for points.
            It is replaced if it exists.
        detail: Keep the small scales of an input that is finer than the run's grid.
        member: Which member to read from an ensemble.
        overlap: Which copy to take of a time that comes twice with different values: "first" or "last".
        rename: The channels' names for variables that have others, such as `{"H500": "z500"}`.
        device: "auto", "cpu", "cuda" or "cuda:N". A loaded model stays on its own.
        workdir: The work folder. Default: `DCO_WORKDIR`, or `./dco-work`.

    Returns:
        A Dataset with each target in physical units, on `(time, prediction_timedelta, latitude, longitude)` or
        `(time, prediction_timedelta, point)`, where `time` is the initial time. Members or quantiles lie on a
        dimension `number` or `quantile`, after `prediction_timedelta`. With `output`, that file's path.
    """
    if isinstance(run, Model):
        _require_on(device, run)
    model = run if isinstance(run, Model) else Model(run, device=device, workdir=workdir)
    return model.forecast(
        files,
        source=source,
        url=url,
        time=time,
        lead=lead,
        ensemble=ensemble,
        quantiles=quantiles,
        seed=seed,
        variables=variables,
        grid=grid,
        like=like,
        points=points,
        output=cast(Any, output),  # either overload may apply
        detail=detail,
        member=member,
        overlap=overlap,
        rename=rename,
    )


def _require_on(device: str, model: Model) -> None:
    """`cuda` stands for any GPU."""
    if device != "auto" and str(choose_device(device)) not in (model.device, model.device.partition(":")[0]):
        raise DcoError(f"The model {model.name} is loaded on {model.device}. Give device='{device}' to `load`.")
