"""One file's variables in canonical form: named channels, by valid time, on an ordered grid."""

import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from dco_cli.bounds import is_precipitation
from dco_cli.data import axes
from dco_cli.data.files import DECODER_LOCK, Opened
from dco_cli.data.meshes import FileMesh
from dco_cli.data.naming import Naming, units_of
from dco_cli.data.periods import period_of
from dco_cli.data.winds import Turning, is_along_grid, with_turned_name
from dco_cli.errors import DcoError, listing
from dco_cli.geometry.grid import Grid
from dco_cli.geometry.mesh import Mesh
from dco_cli.geometry.regrid import Method, Screen, SourceMask, regrid
from dco_cli.geometry.stencil import LINEAR
from dco_cli.precipitation import kind_of, millimetres_per_unit
from dco_cli.sizes import MAX_FILE_POINTS
from dco_cli.storage.disk import reading
from dco_cli.times import format_duration
from dco_cli.variables import QUANTITIES, Channel, conversion, quantity_of

NO_TIME = np.array(["1970"], "datetime64[s]")  # stands in as the one time of a static field
_READ_BYTES = 64e6  # read from a file at once, on its own grid and as float64
_MOST_VERTICES = 4  # the length of the last dimension of a variable of cell bounds


@dataclass(frozen=True)
class Piece:
    """A lazy part of one variable, in which no time comes twice."""

    label: str
    array: xr.Variable  # dimensions among time, level, latitude and longitude, in the file's order
    channels: list[Channel]  # one for each level
    times: np.ndarray | None  # None for a static field
    grid: Grid | Mesh
    rows: np.ndarray  # the file's row for each of the grid's
    columns: np.ndarray  # and likewise its column
    release: Callable[[], None]  # closes its file until the next read
    along_grid: FileMesh | None = None  # of a wind that is yet to get its `turning`
    turning: Turning | None = None

    @property
    def dates(self) -> np.ndarray:
        """`times`, or the one stand-in time of a static field."""
        return NO_TIME if self.times is None else self.times

    def during(self, times: np.ndarray | None) -> Self | None:
        """The part within the span of the ascending `times`, if any. None stands for the static fields."""
        if times is None or self.times is None:
            return self if times is self.times else None
        inside = np.flatnonzero((times[0] <= self.times) & (self.times <= times[-1]))
        if not len(inside):
            return None
        part = slice(inside[0], inside[-1] + 1)
        array, turning = self.array.isel(time=part, missing_dims="ignore"), self.turning
        if turning:
            turning = turning._replace(partner=turning.partner.isel(time=part, missing_dims="ignore"))
        return replace(self, array=array, times=self.times[part], turning=turning)

    def read(
        self,
        levels: list[int],
        positions: np.ndarray,
        grid: Grid | Mesh,
        screen: Screen,
        masks: Sequence[SourceMask | None] = (),
    ) -> np.ndarray:
        """Read some levels at some times, as (positions, levels, rows, columns) on `grid`, in the file's units.

        `positions` index the piece's times, and ascend. The result may be a view of the caller's own array.
        """
        # Whole spans of time are read and then thinned: the decoders are slow at strides.
        span = max(1, int(_READ_BYTES / (8 * len(levels) * self.grid.size)))
        are_vectors = [self.channels[level].component is not None for level in levels]
        method: Method = "conservative" if is_precipitation(self.channels[0]) else LINEAR
        parts, done = [], 0
        while done < len(positions):
            wanted = positions[done : np.searchsorted(positions, positions[done] + span)]
            index = {"time": slice(wanted[0], wanted[-1] + 1), "level": levels}
            values = self._values(self.array, index)
            if self.turning and isinstance(self.grid, Mesh):
                values = self.turning(values, self._values(self.turning.partner, index), self.grid)
            # Each `take` is a copy, so those that would change nothing are left out.
            for axis, order in ((0, wanted - wanted[0]), (2, self.rows), (3, self.columns)):
                if not np.array_equal(order, np.arange(values.shape[axis])):
                    values = values.take(order, axis)
            parts.append(regrid(values, self.grid, grid, method, screen, are_vectors, masks))
            done += len(wanted)
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _values(self, array: xr.Variable, index: dict[str, Any]) -> np.ndarray:
        # Dask does its own locking, and may need other threads that would wait for ours.
        with nullcontext() if array.chunks else DECODER_LOCK, reading(self.label):
            part = array.isel(index, missing_dims="ignore").compute()
        return part.set_dims(("time", "level", "latitude", "longitude")).values

    def conversion(self, channel: Channel) -> tuple[float, float]:
        """The factor and offset to the channel's units. A known variable that names none is taken to be in them."""
        units, quantity = units_of(self.array), quantity_of(channel)
        if not (units or quantity) and channel.units and conversion(channel.units, "1") != (1, 0):
            raise DcoError(
                f"{channel.name} in {self.label} has no units, and elsewhere it is in '{channel.units}'. "
                "Give it a units attribute."
            )
        own = next(own for own in self.channels if own.name == channel.name)
        if own.period and channel.period and own.period != channel.period:
            raise DcoError(
                f"{channel.name} in {self.label} is a total over {format_duration(own.period)}, and elsewhere over "
                f"{format_duration(channel.period)}. Give totals of one period. To have those since the start of a "
                "forecast taken apart, join the forecast's GRIB files into one."
            )
        units = units or channel.units
        is_height = quantity is not None and quantity.is_height
        if found := conversion(units, channel.units or units, is_height):
            return found
        own = replace(channel, units=units)
        if kind_of(own) and kind_of(own) == kind_of(channel):  # a depth of water, and its mass
            return (millimetres_per_unit(own) or 1) / (millimetres_per_unit(channel) or 1), 0
        raise DcoError(
            f"{channel.name} in {self.label} has units '{units}', which do not convert to "
            f"'{channel.units}'. Correct its units attribute or, if it is another variable, --rename it."
        )

    def packing_step(self, channel: Channel) -> float:
        """The least difference that its packing can hold, in the channel's units. 0 if it is not packed."""
        encoding = self.array.encoding
        return abs(encoding.get("packing_step", encoding.get("scale_factor", 0)) * self.conversion(channel)[0])


def pieces(file: Opened, naming: Naming, member: str | None = None) -> Iterator[Piece | DcoError]:
    """Yield the pieces of each numeric field of the file, or why it cannot be read.

    `member` picks one of an ensemble.
    """
    if file.fault:
        yield DcoError(file.fault)
        return
    dataset = file.dataset
    try:
        first = axes.with_horizontal_axes(dataset, file.label)
    except DcoError as fault:
        yield fault
        return
    yield from _on_one_grid(file, first, naming, member)
    # A staggered or merged file has fields on further grids.
    for name, array in first.dataset.data_vars.items():
        is_bounds = any(1 < size <= _MOST_VERTICES and dim not in array.coords for dim, size in array.sizes.items())
        if array.ndim > 1 and not is_bounds and not _is_field(array, first):
            own = dataset.drop_dims(set(dataset.dims) - set(dataset[name].dims))
            try:
                yield from _on_one_grid(file, axes.with_horizontal_axes(own, file.label), naming, member, name)
            except axes.NoGridError:
                continue
            except DcoError as fault:
                yield fault


def _is_field(array: xr.DataArray, horizontal: axes.Horizontal) -> bool:
    is_unstructured = horizontal.mesh is not None and not horizontal.mesh.mesh.is_structured
    dims = {"longitude"} if is_unstructured else {"latitude", "longitude"}
    return dims <= set(array.dims) and array.dtype.kind in "fiub"


def _on_one_grid(
    file: Opened, horizontal: axes.Horizontal, naming: Naming, member: str | None, only: Hashable | None = None
) -> Iterator[Piece | DcoError]:
    """The pieces of the fields on the dataset's `latitude` and `longitude`, or of the one called `only`."""
    label, (dataset, mesh) = file.label, horizontal
    grid: Grid | Mesh
    if mesh:
        grid, rows, columns = mesh.mesh, np.arange(mesh.mesh.shape[0]), np.arange(mesh.mesh.shape[1])
    else:
        grid, rows, columns = Grid.ordered(dataset["latitude"].values, dataset["longitude"].values)
        if min(grid.shape) < 2:
            yield DcoError(f"{label} has fewer than 2 distinct latitudes or longitudes.")
            return
    if grid.size > MAX_FILE_POINTS:
        yield DcoError(f"{label} has a grid of {grid.size:,} points, past the limit of {MAX_FILE_POINTS:,}.")
        return
    bounds = {variable.attrs.get("bounds") for variable in file.dataset.variables.values()} if mesh else set()
    for name, array in dataset.data_vars.items():
        if _is_field(array, horizontal) and name not in ("lon2d", *bounds) and only in (None, name):
            try:
                parts = _parts(with_turned_name(array) if mesh else array, dataset, label, naming, member)
                for variable, channels, times in parts:
                    along_grid = mesh if mesh and _needs_turning(variable, channels[0], dataset, mesh, label) else None
                    yield Piece(label, variable, channels, times, grid, rows, columns, file.release, along_grid)
            except DcoError as fault:
                yield fault


def _needs_turning(variable: xr.Variable, channel: Channel, file: xr.Dataset, mesh: FileMesh, label: str) -> bool:
    if not channel.component:
        return False
    is_along = is_along_grid(variable, file, mesh.mesh, mesh.x_descends)
    if is_along is None:
        raise DcoError(
            f"{channel.name} in {label} is on a {mesh.mesh.kind} grid, and the file does not say whether it blows "
            "along the grid's axes. Give it the standard_name x_wind or y_wind if so, or else eastward_wind or "
            "northward_wind."
        )
    return is_along and mesh.mesh.is_structured


def _parts(
    array: xr.DataArray, file: xr.Dataset, label: str, naming: Naming, member: str | None
) -> Iterator[tuple[xr.Variable, list[Channel], np.ndarray | None]]:
    """Split a variable into parts in which no time comes twice, each with its channels and its times."""
    array, is_other_member = _one_member(array, label, member)
    times = axes.valid_times(array, label)
    time_dims = times.dims if times is not None else ()
    # Forecast steps and ERA5's preliminary stream are further copies of the series, merged on reading.
    copy_dims = [dim for dim in array.dims if dim in time_dims[1:] or dim == "expver"]
    level_dims = [dim for dim in array.dims if dim not in (*time_dims, *copy_dims, "latitude", "longitude")]
    array = array.squeeze([dim for dim in level_dims if array.sizes[dim] == 1])
    level_dims = [dim for dim in level_dims if dim in array.dims]
    if len(level_dims) > 1:
        raise DcoError(
            f"{array.name} in {label} has dimensions {listing(level_dims)}: select one value of all but one."
        )
    levels = axes.levels(array, str(level_dims[0]) if level_dims else None)
    for copy in itertools.product(*(range(array.sizes[dim]) for dim in copy_dims)):
        index = dict(zip(copy_dims, copy, strict=True))
        variable = array.variable.isel(index).copy(deep=False)
        new_names = dict(zip(time_dims, ["time"], strict=False)) | dict.fromkeys(level_dims, "level")
        variable.dims = tuple(new_names.get(dim, dim) for dim in variable.dims)
        channels = naming.channels(str(array.name), variable, levels, file)
        if kind_of(channels[0]) == "total":
            period = period_of(str(array.name), variable, file, label)
            channels = [replace(channel, period=period) for channel in channels]
        dates = None if times is None else np.atleast_1d(times.isel(index, missing_dims="ignore").values)
        for part, part_dates in _without_repeats(variable, dates, channels[0]):
            if part_dates is None or not is_other_member:
                yield part, channels, part_dates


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
