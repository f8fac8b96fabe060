"""How a forecast is laid out, by the CF conventions."""

from dataclasses import dataclass
from datetime import timedelta
from importlib.metadata import version
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import xarray as xr

from dco_cli.data.store import ENSEMBLE_DIMS, FORECAST_MARK, INIT_PERIODS, SEEN_PERIODS
from dco_cli.forecasting.destination import Destination
from dco_cli.forecasting.variables import Level, Variable
from dco_cli.runs import Run
from dco_cli.times import format_duration, format_time
from dco_cli.variables import OWN_NAME, Channel

_TIME_ENCODING = {"units": "hours since 1970-01-01", "calendar": "proleptic_gregorian", "dtype": "f8"}
_LEAD_ENCODING = {"units": "hours", "dtype": "f8"}
_HISTORY = f"Made by dco {version('dco-cli')}"


class Slab(NamedTuple):
    """A part of a forecast."""

    times: slice
    members: slice  # or quantiles
    values: np.ndarray  # (time, member, lead, variable, point)


@dataclass(frozen=True)
class Layout:
    """A forecast, less its values."""

    frame: xr.Dataset  # its coordinates and attributes
    dims: tuple[str, ...]  # of each variable
    variables: list[Variable]
    mapping: str | None  # the coordinate that is its CF grid mapping

    @property
    def channels(self) -> list[Channel]:
        """Those of its variables."""
        return [variable.channel for variable in self.variables]

    def references(self, variable: Variable) -> dict[str, str]:
        """The attributes by which a variable names its auxiliary coordinates and its grid mapping."""
        names = [str(name) for name, one in self.frame.coords.items() if one.ndim and name not in self.dims]
        names += [_level_name(variable.level)] if variable.level else []
        return {"coordinates": " ".join(sorted(names))} | ({"grid_mapping": self.mapping} if self.mapping else {})

    @property
    def ensemble_dim(self) -> str | None:
        """That of the members or of the quantiles, if there is one."""
        return next((dim for dim in self.dims if dim in ENSEMBLE_DIMS), None)

    @property
    def shape(self) -> tuple[int, ...]:
        """Of each variable."""
        return tuple(self.frame.sizes[dim] for dim in self.dims)

    def region(self, slab: Slab) -> tuple[slice, ...]:
        """Where a slab lies in each variable."""
        return (slab.times, slice(None), slab.members) if self.ensemble_dim else (slab.times,)

    def fields(self, slab: Slab) -> dict[str, np.ndarray]:
        """A slab's values by variable, on `dims`."""
        values = slab.values.swapaxes(1, 2) if self.ensemble_dim else slab.values[:, 0]
        shape = (*values.shape[:-2], *self.shape[values.ndim - 2 :])
        return {channel.name: values[..., index, :].reshape(shape) for index, channel in enumerate(self.channels)}

    def dataset(self, slab: Slab) -> xr.Dataset:
        """A slab, with its coordinates."""
        frame = self.frame.isel(dict(zip(self.dims, self.region(slab), strict=False)))
        fields = self.fields(slab)
        for variable in self.variables:
            name, references = variable.channel.name, self.references(variable)
            encoding = {"coordinates": references.pop("coordinates")}
            frame[name] = xr.Variable(self.dims, fields[name], variable.channel.attrs() | references, encoding)
        return frame


def forecast_layout(
    run: Run,
    variables: list[Variable],
    times: np.ndarray,
    leads: list[timedelta],
    ensemble: dict[str, xr.Variable],
    destination: Destination,
    attrs: dict[str, str | int],
) -> Layout:
    """`ensemble` has the coordinate of the members or of the quantiles, if any. `attrs` are added to the usual ones."""
    manifest, model = run.manifest, run.manifest.config.model
    usual = {
        "Conventions": "CF-1.8",
        "title": f"Forecast by the run {run.name}",
        "source": f"Forecast by {model.name} ({model.preset} preset), trained on: {manifest.data.origin}",
        "history": _HISTORY,
        FORECAST_MARK: manifest.data.fingerprint,
    }
    edges = [format_time(edge) for edge in (manifest.data.start, manifest.data.val_from, manifest.data.test_from)]
    usual |= dict(zip(SEEN_PERIODS, map("/".join, pairwise(edges)), strict=True))
    if manifest.init_periods:
        usual[INIT_PERIODS] = ", ".join("/".join(map(format_time, period)) for period in manifest.init_periods)
    if manifest.skill:
        usual["skill_horizon"] = format_duration(manifest.skill.horizon)
    coords = _time_coords(times, leads) | _interpolation_flags(run, leads) | ensemble | destination.coords
    coords |= {_level_name(one.level): _level_coordinate(one.level) for one in variables if one.level}
    frame = xr.Dataset(coords=coords, attrs=usual | attrs)
    for coordinate in frame.coords.values():
        coordinate.encoding["_FillValue"] = None
    return Layout(
        frame, ("time", "prediction_timedelta", *ensemble, *destination.sizes), variables, destination.mapping
    )


def member_coords(count: int) -> dict[str, xr.Variable]:
    """The coordinate of so many members."""
    attrs = {"standard_name": "realization", "long_name": "ensemble member", "units": "1"}
    return {"number": xr.Variable("number", np.arange(count, dtype=np.int32), attrs)}


def quantile_coords(levels: list[float]) -> dict[str, xr.Variable]:
    """The coordinate of these quantiles."""
    return {"quantile": xr.Variable("quantile", levels, {"long_name": "quantile of the members", "units": "1"})}


def _level_name(level: Level) -> str:
    return f"{'pressure' if level.units == 'hPa' else 'height'}_{level.value:g}{level.units}".replace(".", "p")


def _level_coordinate(level: Level) -> xr.Variable:
    """A scalar coordinate. The mark keeps dco's reader from taking it for that of the file's other variables."""
    # CF asks for `positive` with the standard name `height`. That would make it cdo's vertical axis, which is the lead.
    name = {"standard_name": "air_pressure"} if level.units == "hPa" else {"long_name": "height above the surface"}
    attrs = {**name, "units": level.units, OWN_NAME: "level"}
    return xr.Variable((), float(level.value), attrs)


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


def _interpolation_flags(run: Run, leads: list[timedelta]) -> dict[str, xr.Variable]:
    """A coordinate that marks the leads between the run's steps, if there are any."""
    computed = set(run.plan(leads).computed)
    flags = np.array([lead not in computed for lead in leads], np.int8)
    attrs = {
        "long_name": "whether the lead is interpolated in time",
        "flag_values": np.array([0, 1], np.int8),
        "flag_meanings": "computed interpolated",
    }
    return {"interpolated": xr.Variable("prediction_timedelta", flags, attrs)} if flags.any() else {}
