"""A run that stays loaded, to forecast many times."""

import os
from collections.abc import Callable
from datetime import timedelta
from functools import lru_cache, partial
from pathlib import Path
from typing import Self, overload

import xarray as xr

from dco_cli.arguments import with_checked_arguments
from dco_cli.data.files import Files
from dco_cli.data.naming import Renames
from dco_cli.data.series import Overlap, open_series
from dco_cli.data.stations.point_tables import Points
from dco_cli.forecasting.destination import Destination, Spacing, destination
from dco_cli.forecasting.initial_times import initial_times
from dco_cli.forecasting.inputs import forecast_input
from dco_cli.forecasting.job import ForecastJob, Product, require_possible
from dco_cli.forecasting.output import check_output
from dco_cli.forecasting.summary import Quantiles
from dco_cli.forecasting.variables import chosen_variables
from dco_cli.geometry.grid import Grid
from dco_cli.models.query_points import QueryPoints
from dco_cli.runs import Run
from dco_cli.storage.workspace import Location, Workspace, as_path
from dco_cli.text import Words
from dco_cli.time_values import Times, parse_times
from dco_cli.times import Leads, format_duration, format_lead_range, parse_leads

_DESTINATIONS_KEPT = 4  # a service's few grids and station lists; the stencils of each take up to some 120 MB


class Model:
    """A trained run, loaded to forecast many times. `load` makes one, and takes the same arguments.

    Several threads may use it at once. It stands for its run wherever a run's folder is taken, as in `evaluate`. It is
    pickled as its folder and device, and so loads again in another process.
    """

    @with_checked_arguments
    def __init__(self, run: Location | None = None, *, device: str = "auto", workdir: Location | None = None) -> None:
        self._run = Run(Workspace(workdir).runs.find(run).absolute(), device)
        self._cache = Workspace(workdir).cache.absolute()
        self._query_points = lru_cache(_DESTINATIONS_KEPT)(partial(_query_points, self._run))

    @property
    def name(self) -> str:
        """The run's name."""
        return self._run.name

    @property
    def path(self) -> Path:
        """The run's folder."""
        return self._run.path

    @property
    def inputs(self) -> tuple[str, ...]:
        """The channels that a forecast needs at two times. The run stores its static fields itself."""
        return tuple(self._run.manifest.data.changing_inputs)

    @property
    def targets(self) -> tuple[str, ...]:
        """The channels that it forecasts."""
        return tuple(self._run.manifest.data.targets)

    @property
    def leads(self) -> tuple[timedelta, ...]:
        """The lead times that it was trained for, in ascending order."""
        return tuple(self._run.manifest.leads)

    @property
    def is_ensemble(self) -> bool:
        """Whether it can give members and quantiles."""
        return self._run.manifest.spec.is_ensemble

    @property
    def step(self) -> timedelta:
        """The time between its two input states."""
        return self._run.manifest.data.step

    @property
    def device(self) -> str:
        """Where its weights are, such as "cpu" or "cuda:0"."""
        return str(self._run.forecaster.device)

    @overload
    def forecast(
        self,
        files: Files | None = ...,
        *,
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
    ) -> xr.Dataset: ...
    @overload
    def forecast(
        self,
        files: Files | None = ...,
        *,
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
    ) -> Path: ...
    @with_checked_arguments
    def forecast(
        self,
        files: Files | None = None,
        *,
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
    ) -> xr.Dataset | Path:
        """Forecast from the weather in `files`, on any grid or at any points.

        The arguments are those of `dco_cli.forecast`, less `run`, `device` and `workdir`. The interpolation stencils
        of the last few grids and lists of points are kept for the next call.

        Returns:
            The forecast as a Dataset or, with `output`, that file's path.
        """
        run, data = self._run, self._run.manifest.data
        asked_times = parse_times(time)
        leads = run.manifest.leads if lead is None else parse_leads(lead, allow_zero=True)
        product = Product.of(run, ensemble, seed, quantiles)
        chosen = chosen_variables(run.manifest, variables)
        where = destination(run.manifest, grid, like, points)
        require_possible(run, leads, chosen, product, where)

        files, asked_times, origin = forecast_input(files, source, url, asked_times, data, self._cache)

        with open_series(files, member, overlap, rename=rename, wanted=data.changing_inputs) as series:
            series.require_readable(data.changing_inputs)
            times = initial_times(series, data, asked_times)
            series.require_cover(data.changing_inputs, data.grid, "the model's grid", run.input_times(times))
            job = ForecastJob(
                run,
                series,
                times,
                leads,
                chosen,
                product,
                where,
                self._query_points(where),
                detail,
                origin or series.origin,
            )
            if output is None:
                return job.to_dataset()
            other_inputs = [as_path(file) for file in (like, points) if isinstance(file, str | os.PathLike)]
            check_output(as_path(output), where.is_grid, [*series.paths, *other_inputs])
            return job.to_file(as_path(output))

    def __repr__(self) -> str:
        manifest = self._run.manifest
        return (
            f"<dco_cli.Model {self.name!r}: {manifest.config.model.name} on {self.device}\n"
            f"  inputs   {', '.join(self.inputs)}, at two times {format_duration(self.step)} apart\n"
            f"  targets  {', '.join(self.targets)}\n"
            f"  leads    {format_lead_range(self.leads)}\n"
            f"  grid     {manifest.data.grid}>"
        )

    def __fspath__(self) -> str:
        return str(self.path)

    def __reduce__(self) -> tuple[Callable[[Path], Self], tuple[Path]]:
        return partial(type(self), device=self.device, workdir=self._cache.parent), (self.path,)


def load(run: Location | None = None, *, device: str = "auto", workdir: Location | None = None) -> Model:
    """Load a trained run once, to forecast with it many times.

    Args:
        run: A run's name or folder. Default: the newest.
        device: "auto", "cpu", "cuda" or "cuda:N".
        workdir: The work folder. Default: `DCO_WORKDIR`, or `./dco-work`.

    Returns:
        The model. Its `forecast` reads nothing more from the run's folder.
    """
    return Model(run, device=device, workdir=workdir)


def _query_points(run: Run, where: Destination) -> QueryPoints:
    if isinstance(where.places, Grid):
        return run.points_on(where.places)
    if where.is_grid:
        return run.forecaster.points(where.lat_deg, where.lon_deg)
    return run.forecaster.listed_points(where.lat_deg, where.lon_deg, where.elevation_m)
