"""One file's variables in canonical form: named channels, by valid time, on an ordered grid."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import xarray as xr

from dco_cli.bounds import is_precipitation
from dco_cli.data import axes
from dco_cli.data.files import DECODER_LOCK, Opened
from dco_cli.data.meshes import FileMesh
from dco_cli.data.naming import Naming, units_of
from dco_cli.data.parts import FORECAST_DIMS, Splitter, forecast_parts, series_parts
from dco_cli.data.stations.layouts import station_layout
from dco_cli.data.winds import Turning, is_along_grid, with_turned_name
from dco_cli.errors import DcoError
from dco_cli.geometry.grid import Grid
from dco_cli.geometry.mesh import Mesh
from dco_cli.geometry.regrid import Method, Screen, SourceMask, regrid
from dco_cli.geometry.stations import Stations
from dco_cli.geometry.stencil import LINEAR
from dco_cli.precipitation import conversion_to
from dco_cli.sizes import MAX_FILE_POINTS
from dco_cli.storage.disk import reading
from dco_cli.times import format_duration
from dco_cli.variables import Channel, conversion, quantity_of

NO_TIME = np.array(["1970"], "datetime64[s]")  # stands in as the one time of a static field
READ_BYTES = 64e6  # read from a file at once, on its own grid and as float64
_MOST_VERTICES = 4  # the length of the last dimension of a variable of cell bounds


@dataclass(frozen=True)
class Piece:
    """A lazy part of one variable, in which no time comes twice, unless it is read as a forecast."""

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
    # Of a piece of a forecast. Its array may have the further dimensions of `FORECAST_DIMS`.
    leads: np.ndarray | None = None  # (time, lead), and `times` are then those of its entries, row by row
    members: tuple[str, ...] = ()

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
        span = max(1, int(READ_BYTES / (8 * len(levels) * self.grid.size)))
        parts, done = [], 0
        while done < len(positions):
            wanted = positions[done : np.searchsorted(positions, positions[done] + span)]
            values = self.values({"time": slice(wanted[0], wanted[-1] + 1), "level": levels})[:, 0, 0]
            parts.append(self.on(grid, _taken(values, wanted - wanted[0], 0), levels, screen, masks))
            done += len(wanted)
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def values(self, index: dict[str, Any]) -> np.ndarray:
        """Read (time, lead, number, level, row, column) in the file's order, with any wind turned to east and north."""
        values = self._values(self.array, index)
        if self.turning and isinstance(self.grid, Mesh):
            return self.turning(values, self._values(self.turning.partner, index), self.grid)
        return values

    def on(
        self,
        grid: Grid | Mesh,
        values: np.ndarray,
        levels: list[int],
        screen: Screen,
        masks: Sequence[SourceMask | None] = (),
    ) -> np.ndarray:
        """Take (fields, levels, rows, columns) of its `values` to `grid`. Stations go only to the same stations."""
        if isinstance(self.grid, Stations) and isinstance(grid, Stations):
            return screen(values[:, :, 0, self.grid.find(grid)])[:, :, None].astype(np.float32)
        are_vectors = [self.channels[level].component is not None for level in levels]
        method: Method = "conservative" if is_precipitation(self.channels[0]) else LINEAR
        ordered = _taken(_taken(values, self.rows, 2), self.columns, 3)
        return regrid(ordered, self.grid, grid, method, screen, are_vectors, masks)

    def _values(self, array: xr.Variable, index: dict[str, Any]) -> np.ndarray:
        # Dask does its own locking, and may need other threads that would wait for ours.
        with nullcontext() if array.chunks else DECODER_LOCK, reading(self.label):
            part = array.isel(index, missing_dims="ignore").compute()
        return part.set_dims((*FORECAST_DIMS, "level", "latitude", "longitude")).values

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
        if found := conversion_to(channel, units):
            return found
        raise DcoError(
            f"{channel.name} in {self.label} has units '{units}', which do not convert to "
            f"'{channel.units}'. Correct its units attribute or, if it is another variable, --rename it."
        )

    def packing_step(self, channel: Channel) -> float:
        """The least difference that its packing can hold, in the channel's units. 0 if it is not packed."""
        encoding = self.array.encoding
        return abs(encoding.get("packing_step", encoding.get("scale_factor", 0)) * self.conversion(channel)[0])


def _taken(values: np.ndarray, order: np.ndarray, axis: int) -> np.ndarray:
    """`take` makes a copy, which is spared where it would change nothing."""
    return values if np.array_equal(order, np.arange(values.shape[axis])) else values.take(order, axis)


def pieces(
    file: Opened, naming: Naming, member: str | None = None, as_forecasts: bool = False
) -> Iterator[Piece | DcoError]:
    """Yield the pieces of each numeric field of the file, or why it cannot be read.

    `member` picks one of an ensemble. `as_forecasts` keeps the leads and the members apart, and takes stations too.
    """
    if file.fault:
        yield DcoError(file.fault)
        return
    dataset = file.dataset
    split: Splitter = partial(forecast_parts if as_forecasts else series_parts, naming=naming, member=member)
    try:
        first = _at_stations(dataset, file.label, as_forecasts) or axes.with_horizontal_axes(dataset, file.label)
    except DcoError as fault:
        yield fault
        return
    yield from _on_one_grid(file, first, split)
    # A staggered or merged file has fields on further grids.
    for name, array in first.dataset.data_vars.items():
        is_bounds = any(1 < size <= _MOST_VERTICES and dim not in array.coords for dim, size in array.sizes.items())
        if array.ndim > 1 and not is_bounds and not _is_field(array, first):
            own = dataset.drop_dims(set(dataset.dims) - set(dataset[name].dims))
            try:
                yield from _on_one_grid(file, axes.with_horizontal_axes(own, file.label), split, name)
            except axes.NoGridError:
                continue
            except DcoError as fault:
                yield fault


def _at_stations(dataset: xr.Dataset, label: str, as_forecasts: bool) -> axes.Horizontal | None:
    """None, unless its values are at stations."""
    layout = station_layout(dataset)
    if layout is None or not layout.lat.dims:
        return None
    if not as_forecasts:
        raise DcoError(
            f"{label} holds values at stations, and no fields. Reports can be the --truth of `dco train` and "
            "`dco evaluate`, and a forecast at points can be scored and plotted."
        )
    mesh = FileMesh(layout.stations(label), layout.lat.dims, {}, None, False)
    return axes.on_mesh(dataset, mesh, layout.variable_names)


def _is_field(array: xr.DataArray, horizontal: axes.Horizontal) -> bool:
    is_unstructured = horizontal.mesh is not None and not horizontal.mesh.mesh.is_structured
    dims = {"longitude"} if is_unstructured else {"latitude", "longitude"}
    return dims <= set(array.dims) and array.dtype.kind in "fiub"


def _on_one_grid(
    file: Opened, horizontal: axes.Horizontal, split: Splitter, only: Hashable | None = None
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
                for part in split(with_turned_name(array) if mesh else array, dataset, label):
                    is_along = mesh and _needs_turning(part.array, part.channels[0], dataset, mesh, label)
                    yield Piece(
                        label,
                        grid=grid,
                        rows=rows,
                        columns=columns,
                        release=file.release,
                        along_grid=mesh if is_along else None,
                        **part._asdict(),
                    )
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
