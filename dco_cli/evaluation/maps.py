"""Drawing one field on a map, with coastlines."""

import textwrap
from functools import cache
from importlib.resources import files

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from dco_cli.geometry.grid import Grid
from dco_cli.variables import Channel

_PIXELS_PER_DEG = 8


@cache
def _land() -> np.ndarray:
    """From 90 S and 180 W."""
    with (files("dco_cli") / "assets/land.png").open("rb") as file:
        return np.asarray(Image.open(file))[::-1]


def plain(text: str) -> str:
    """Keep matplotlib from reading users' text as mathematics."""
    return text.replace("$", r"\$")


def titled_figure(rows: int, columns: int, title: str, origin: str, size: tuple[float, float] = (5.2, 2.5)) -> Figure:
    figure = Figure((size[0] * columns, size[1] * rows + 0.7), layout="constrained")
    lines = textwrap.wrap(title, int(11 * size[0] * columns)) + textwrap.wrap(
        f"Data: {origin}", int(11 * size[0] * columns)
    )
    figure.suptitle(plain("\n".join(lines)), fontsize=11)
    figure.subplots(rows, columns)
    return figure


def colour_range(fields: np.ndarray, centred: bool) -> tuple[float, float]:
    if centred:
        reach = float(np.percentile(np.abs(fields), 99.5)) or 1.0
        return -reach, reach
    return float(fields.min()), float(fields.max())


def is_signed(channel: Channel) -> bool:
    return channel.component is not None


def draw_map(
    axes: Axes, field: np.ndarray, grid: Grid, title: str, channel: Channel, limits: tuple[float, float]
) -> None:
    """Each cell is drawn as it is, with no smoothing. Limits even about zero get a diverging colour scale."""
    colours = "RdBu_r" if limits[0] == -limits[1] else "viridis"
    mesh = axes.pcolormesh(grid.lon, grid.lat, field, cmap=colours, vmin=limits[0], vmax=limits[1], rasterized=True)
    axes.figure.colorbar(mesh, ax=axes, shrink=0.85, pad=0.015, label=plain(channel.units))
    (west, east), (south, north) = axes.get_xlim(), np.clip(axes.get_ylim(), -90, 90)
    stride = max(1, round((east - west) * _PIXELS_PER_DEG / 500))
    rows = np.arange(int((south + 90) * _PIXELS_PER_DEG), int((north + 90) * _PIXELS_PER_DEG), stride)
    columns = np.arange(int((west + 180) * _PIXELS_PER_DEG), int((east + 180) * _PIXELS_PER_DEG) + 1, stride)
    land = _land()[rows].take(columns, 1, mode="wrap")
    if min(land.shape) > 1 and land.any() and not land.all():
        lon, lat = (columns + 0.5) / _PIXELS_PER_DEG - 180, (rows + 0.5) / _PIXELS_PER_DEG - 90
        axes.contour(lon, lat, land, [0.5], colors="black", linewidths=0.4)
    axes.set(xlim=(west, east), ylim=(south, north), aspect=1 / np.cos(np.deg2rad((south + north) / 2)))
    axes.set_title(plain(title), fontsize=10)
    if east - west > 300:
        axes.set_xticks([x for x in range(-180, 361, 60) if west <= x <= east])
    axes.tick_params(labelsize=7)
    axes.xaxis.set_major_formatter(lambda x, _: f"{abs((x + 180) % 360 - 180):g}°{'W' if x % 360 > 180 else 'E'}")
    axes.yaxis.set_major_formatter(lambda y, _: f"{abs(y):g}°{'S' if y < 0 else 'N'}")
