"""Maps of the fields of a file or a Dataset."""

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from dco_cli.data.naming import units_of
from dco_cli.data.series import Series
from dco_cli.errors import DcoError, listing
from dco_cli.evaluation.figures.layout import titled_figure
from dco_cli.evaluation.figures.maps import colour_range, draw_map, is_signed
from dco_cli.geometry.grid import Grid
from dco_cli.geometry.mesh import Mesh
from dco_cli.times import format_duration, format_span, format_time
from dco_cli.variables import Channel

_WIDE_MAP_INCHES = (10, 4.6)


def field_maps(
    series: Series, names: list[str], title: str, valid_time: np.datetime64 | None, as_given: bool
) -> Figure:
    """Draw each of these channels, at one valid time or else at the last that they share.

    Each is on its own grid or, from a mesh, on a regular one.
    With `as_given`, values keep their own units and may lie outside their variable's range, as a difference does.
    """
    changing = [name for name in names if not series.is_static(name)]
    when = None
    if changing:
        times = series.shared_times(changing)
        if not len(times):
            raise DcoError(f"{listing(changing)} share no time. Choose some that do with --channels.")
        when = times[[position_of(times, valid_time, "the fields' valid times")]]
        title = f"{title}, valid at {format_time(when[0])}"

    figure = titled_figure(len(names), 1, title, series.origin, _WIDE_MAP_INCHES)
    for axes, name in zip(figure.axes, names, strict=True):
        channel, own_grid = series.channels[name], next(iter(series.grids(name)))
        grid = own_grid.bounding_grid() if isinstance(own_grid, Mesh) else own_grid
        is_centred = is_signed(channel)
        if as_given:  # with no standard name, it is no longer a known variable
            channel = Channel(name, units_of(series.holders(name)[0].array), channel.long_name)
        values = series.read([channel], when if name in changing else None, grid, allow_nan=True)
        field = np.ma.masked_invalid(values[0, 0])
        limits = colour_range(field, is_centred)
        draw_map(axes, field, grid, f"{name}: {channel.long_name}", channel, limits)
    return figure


def forecast_maps(forecast: xr.Dataset, names: list[str]) -> Figure:
    """Draw each of these channels of a forecast on `latitude` and `longitude`, with one `time` and one lead."""
    ahead = format_duration(forecast["prediction_timedelta"].values.astype("m8[s]").item())
    title = f"{forecast.attrs['title']}: {ahead} ahead from {format_time(forecast['time'].values.flat[0])}"
    figure = titled_figure(len(names), 1, title, forecast.attrs["source"], _WIDE_MAP_INCHES)
    grid = Grid.of(forecast["latitude"].values, forecast["longitude"].values)
    for axes, name in zip(figure.axes, names, strict=True):
        field, attrs = np.ma.masked_invalid(forecast[name].values), forecast[name].attrs
        channel = Channel(name, attrs.get("units", ""), attrs.get("long_name", name), attrs.get("standard_name"))
        draw_map(axes, field, grid, f"{name}: {channel.long_name}", channel, colour_range(field, is_signed(channel)))
    return figure


def position_of(times: np.ndarray, wanted: np.datetime64 | None, description: str) -> int:
    """Where `wanted` lies among the ascending `times`. None is the last."""
    if wanted is None:
        return len(times) - 1
    if wanted not in times:
        raise DcoError(f"{format_time(wanted)} is not among {description}, which run {format_span(times)}.")
    return int(np.searchsorted(times, wanted))
