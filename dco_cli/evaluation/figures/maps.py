"""Drawing one field on a map, with coastlines."""

from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import Collection
from matplotlib.colors import from_levels_and_colors
from PIL import Image

from dco_cli.evaluation.figures.layout import escaped
from dco_cli.geometry.grid import Grid
from dco_cli.geometry.stations import Places
from dco_cli.precipitation import kind_of, millimetres_per_unit
from dco_cli.variables import Channel

_PIXELS_PER_DEG = 8  # of the land mask
_COAST_PIXELS_ACROSS = 500  # a panel shows no more, and tracing them takes time
_SATURATED_PERCENTILE = 99.5  # a few extreme errors would otherwise leave the rest of the map white
_RAIN_MM = (0.1, 0.5, 1, 2, 5, 10, 20, 50, 100)
_MASK_COLOUR = "0.85"
_DOT_AREA = 4000  # of all stations together, in square points
_GLOBAL_WIDTH_DEG = 300  # a wider map gets a tick every 60 degrees


def colour_range(fields: np.ndarray, centred: bool) -> tuple[float, float]:
    """The ends of a colour scale for these values: their extremes or, if `centred`, even about zero."""
    fields = np.ma.masked_invalid(fields).compressed()
    if not fields.size:
        return 0, 1
    if centred:
        reach = float(np.percentile(np.abs(fields), _SATURATED_PERCENTILE)) or 1.0
        return -reach, reach
    return float(fields.min()), float(fields.max())


def is_signed(channel: Channel) -> bool:
    """Whether its colours should be centred on zero, as those of a wind's components are."""
    return channel.component is not None


def draw_map(
    axes: Axes, field: np.ndarray, grid: Places, title: str, channel: Channel, limits: tuple[float, float]
) -> None:
    """Draw each cell of a (row, column) field as it is, unsmoothed, or each station as a dot.

    Limits even about zero get diverging colours. Precipitation is otherwise drawn in millimetres, in fixed classes.
    Masked cells are grey.
    """
    low, high = limits
    colours = "RdBu_r" if low == -high else "viridis"
    style: dict[str, Any] = {"cmap": colours, "vmin": low, "vmax": high}
    units, ticks = channel.units, None
    if (millimetres := millimetres_per_unit(channel)) and low != -high:
        field, units, ticks = field * millimetres, "mm" if kind_of(channel) == "total" else "mm h-1", _RAIN_MM
        rain_colours = colormaps["YlGnBu"](np.linspace(0.1, 1, len(_RAIN_MM) - 1))
        colour_map, norm = from_levels_and_colors(_RAIN_MM, ["white", *rain_colours, "magenta"], extend="both")
        style = {"cmap": colour_map, "norm": norm}
    axes.set_facecolor(_MASK_COLOUR)
    mesh: Collection
    if isinstance(grid, Grid):
        mesh = axes.pcolormesh(grid.lon, grid.lat, field, rasterized=True, **style)
    else:
        lat_deg, lon_deg = grid.points()
        lon_deg = min((lon_deg + 180) % 360 - 180, lon_deg % 360, key=lambda one: round(np.ptp(one) / 30))
        size = float(np.clip(_DOT_AREA / grid.size, 4, 40))
        mesh = axes.scatter(lon_deg, lat_deg, size, field, edgecolors="0.3", linewidths=0.2, zorder=3, **style)
        axes.update_datalim([(lon_deg.min() - 2, lat_deg.min() - 1), (lon_deg.max() + 2, lat_deg.max() + 1)])
        axes.autoscale_view()
    axes.figure.colorbar(
        mesh, ax=axes, shrink=0.85, pad=0.015, label=escaped(units), ticks=ticks, format=ticks and "%g"
    )

    west, east = axes.get_xlim()
    south, north = np.clip(axes.get_ylim(), -90, 90)
    _draw_coasts(axes, west, east, south, north)
    middle_lat = np.deg2rad((south + north) / 2)
    axes.set(xlim=(west, east), ylim=(south, north), aspect=1 / np.cos(middle_lat))

    axes.set_title(escaped(title), fontsize=10)
    if east - west > _GLOBAL_WIDTH_DEG:
        axes.set_xticks([lon_deg for lon_deg in range(-180, 361, 60) if west <= lon_deg <= east])
    axes.tick_params(labelsize=7)
    axes.xaxis.set_major_formatter(_format_longitude)
    axes.yaxis.set_major_formatter(_format_latitude)


@cache
def _land_mask() -> np.ndarray:
    """(row, column), from 90 S and 180 W."""
    with (files("dco_cli") / "assets/land.png").open("rb") as file:
        return np.asarray(Image.open(file))[::-1]


def _draw_coasts(axes: Axes, west: float, east: float, south: float, north: float) -> None:
    stride = max(1, round((east - west) * _PIXELS_PER_DEG / _COAST_PIXELS_ACROSS))
    rows = np.arange(int((south + 90) * _PIXELS_PER_DEG), int((north + 90) * _PIXELS_PER_DEG), stride)
    columns = np.arange(int((west + 180) * _PIXELS_PER_DEG), int((east + 180) * _PIXELS_PER_DEG) + 1, stride)
    land = _land_mask()[rows].take(columns, 1, mode="wrap")
    if min(land.shape) > 1 and land.any() and not land.all():
        lon_deg = (columns + 0.5) / _PIXELS_PER_DEG - 180
        lat_deg = (rows + 0.5) / _PIXELS_PER_DEG - 90
        axes.contour(lon_deg, lat_deg, land, [0.5], colors="black", linewidths=0.4)


def _format_longitude(lon_deg: float, _tick: float) -> str:
    from_greenwich = abs((lon_deg + 180) % 360 - 180)
    return f"{from_greenwich:g}°{'W' if lon_deg % 360 > 180 else 'E'}"


def _format_latitude(lat_deg: float, _tick: float) -> str:
    return f"{abs(lat_deg):g}°{'S' if lat_deg < 0 else 'N'}"
