"""Splitting a variable into parts with named channels and known times: as one series, or as forecasts."""

import itertools
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from dco_cli.data import axes
from dco_cli.data.naming import Naming
from dco_cli.data.periods import period_of
from dco_cli.errors import DcoError, listing
from dco_cli.precipitation import kind_of
from dco_cli.variables import QUANTITIES, Channel

# A forecast's first two dimensions are whichever span its valid times: often initial time and lead, in any order.
FORECAST_DIMS = ("time", "lead", "number")


class Part(NamedTuple):
    """What a `Piece` has beside its place."""

    array: xr.Variable
    channels: list[Channel]
    times: np.ndarray | None
    leads: np.ndarray | None = None
    members: tuple[str, ...] = ()


Splitter = Callable[[xr.DataArray, xr.Dataset, str], Iterator[Part]]  # of a variable, its file and that file's label


def series_parts(
    array: xr.DataArray, file: xr.Dataset, label: str, naming: Naming, member: str | None
) -> Iterator[Part]:
    """Split a variable into parts in which no time comes twice."""
    array, is_other_member = _one_member(array, label, member)
    times = axes.valid_times(array, label)
    time_dims = times.dims if times is not None else ()
    # Forecast steps and ERA5's preliminary stream are further copies of the series, merged on reading.
    copy_dims = [dim for dim in array.dims if dim in time_dims[1:] or dim == "expver"]
    array, level_dim = _with_one_level_dim(array, (*time_dims, *copy_dims), label)
    levels = axes.levels(array, level_dim)
    for copy in itertools.product(*(range(array.sizes[dim]) for dim in copy_dims)):
        index = dict(zip(copy_dims, copy, strict=True))
        variable = _renamed(array.variable.isel(index), dict(zip(time_dims, ["time"], strict=False)), level_dim)
        channels = _channels(str(array.name), variable, levels, file, label, naming)
        dates = None if times is None else np.atleast_1d(times.isel(index, missing_dims="ignore").values)
        for part, part_dates in _without_repeats(variable, dates, channels[0]):
            if part_dates is None or not is_other_member:
                yield Part(part, channels, part_dates)


def forecast_parts(
    array: xr.DataArray, file: xr.Dataset, label: str, naming: Naming, member: str | None
) -> Iterator[Part]:
    """A variable whole, with all of its leads and members, or nothing if it is static."""
    if "quantile" in array.dims:
        raise DcoError(f"{label} holds quantiles, and scores need members. Write the forecast with --ensemble alone.")
    array, is_other_member = (array, False) if member is None else _one_member(array, label, member)
    if is_other_member or (times := axes.forecast_times(array, label)) is None:
        return
    numbers = axes.member_coordinate(array)
    names = dict(zip(times[0].dims, FORECAST_DIMS[:2], strict=False))
    names |= {} if numbers is None else dict.fromkeys(numbers.dims, "number")
    array, level_dim = _with_one_level_dim(array, tuple(names), label)
    variable = _renamed(array.variable, names, level_dim)
    channels = _channels(str(array.name), variable, axes.levels(array, level_dim), file, label, naming)
    if channels[0].name in QUANTITIES and QUANTITIES[channels[0].name].kind == "static":
        return
    valid, leads = (one.values.reshape(variable.sizes.get("time", 1), -1) for one in times)
    members = () if numbers is None else tuple(map(str, numbers.values.ravel()))
    yield Part(variable, channels, valid.ravel().astype("datetime64[s]"), leads.astype("timedelta64[s]"), members)


def _with_one_level_dim(
    array: xr.DataArray, known_dims: tuple[Hashable, ...], label: str
) -> tuple[xr.DataArray, str | None]:
    """The array without its other dimensions of length 1, and the one that is then left beside the known ones."""
    others = [dim for dim in array.dims if dim not in (*known_dims, "latitude", "longitude")]
    array = array.squeeze([dim for dim in others if array.sizes[dim] == 1])
    others = [dim for dim in others if dim in array.dims]
    if len(others) > 1:
        raise DcoError(f"{array.name} in {label} has dimensions {listing(others)}: select one value of all but one.")
    return array, str(others[0]) if others else None


def _renamed(variable: xr.Variable, names: dict[Hashable, str], level_dim: str | None) -> xr.Variable:
    renamed = variable.copy(deep=False)
    renamed.dims = tuple("level" if dim == level_dim else names.get(dim, dim) for dim in variable.dims)
    return renamed


def _channels(
    name: str, variable: xr.Variable, levels: axes.Levels | None, file: xr.Dataset, label: str, naming: Naming
) -> list[Channel]:
    channels = naming.channels(name, variable, levels, file)
    if kind_of(channels[0]) != "total":
        return channels
    period = period_of(name, variable, file, label)
    return [replace(channel, period=period) for channel in channels]


def _one_member(array: xr.DataArray, label: str, member: str | None) -> tuple[xr.DataArray, bool]:
    """Select `member` of an ensemble. Also says whether the array is a lone member, and not the one asked for."""
    coordinate = axes.member_coordinate(array)
    if coordinate is None:
        return array, False
    members = [str(value) for value in coordinate.values.ravel()]
    if len(set(members)) == 1:
        return array, member not in (None, *members)
    if member not in members:
        raise DcoError(
            f"{label} holds {len(members)} ensemble members ('{coordinate.name}': {listing(members)}), and dco needs "
            f"one series. Choose one with --member {members[0]}."
        )
    return array.isel({coordinate.dims[0]: members.index(member)}, drop=True), False


def _without_repeats(
    variable: xr.Variable, times: np.ndarray | None, channel: Channel
) -> Iterator[tuple[xr.Variable, np.ndarray | None]]:
    """Split by time: the first occurrence of each, then the second... A static field has None for its times."""
    # The CDS repeats static fields at every time.
    if times is None or (channel.name in QUANTITIES and QUANTITIES[channel.name].kind == "static"):
        yield variable.isel(time=0, missing_dims="ignore"), None
    elif len(np.unique(times)) == len(times):
        yield variable, times.astype("datetime64[s]")
    else:
        occurrence = pd.Series(times).groupby(times).cumcount().to_numpy()
        for number in range(occurrence.max() + 1):
            keep = np.flatnonzero(occurrence == number)
            yield variable.isel(time=keep), times[keep].astype("datetime64[s]")
