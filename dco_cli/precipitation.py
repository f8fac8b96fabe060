"""Precipitation, as a total over some period or as a rate, in any of its usual names and units."""

import re
from dataclasses import replace
from datetime import timedelta
from typing import Literal

import numpy as np

from dco_cli.bounds import is_precipitation
from dco_cli.errors import DcoError
from dco_cli.variables import Channel, conversion, quantity_of

Kind = Literal["total", "rate"]

# For each kind, the millimetres, or millimetres an hour, in one of each sort of units. Water has 1,000 kg m-3.
_MILLIMETRES: dict[Kind, dict[str, float]] = {
    "total": {"m": 1000, "kg m-2": 1},
    "rate": {"m s-1": 3.6e6, "kg m-2 s-1": 3600},
}
# Of all precipitation together, and not of its snow or its convective part: ERA5's, GFS's, CMIP's, ICON's...
_NAMES_OF_ALL = r"(tp|apcp|precip|precipitation|total_precipitation|tot_prec|pr|prate|tprate|mtpr|avg_tprate|prectot)"
_STANDARD_NAMES_OF_ALL = r"(lwe_)?(thickness_of_)?precipitation_(amount|flux|rate)"
_LEAST_WET_POINTS = 20
_ROUNDING_SHARE = 1e-3  # of the greatest value: packing can make a running total fall by so much


def kind_of(channel: Channel) -> Kind | None:
    """None for anything but precipitation in known units."""
    return (
        next((kind for kind in _MILLIMETRES if _millimetres(channel.units, kind)), None)
        if is_precipitation(channel)
        else None
    )


def millimetres_per_unit(channel: Channel) -> float | None:
    """Or, of a rate, millimetres an hour. None for anything but precipitation in known units."""
    kind = kind_of(channel)
    return _millimetres(channel.units, kind) if kind else None


def conversion_to(channel: Channel, units: str) -> tuple[float, float] | None:
    """The factor and offset from `units` to the channel's own, if there are any.

    Heights and geopotentials convert, and so do a depth of water and its mass.
    """
    quantity, given = quantity_of(channel), replace(channel, units=units)
    if found := conversion(units, channel.units or units, quantity is not None and quantity.is_height):
        return found
    if kind_of(given) and kind_of(given) == kind_of(channel):
        return (millimetres_per_unit(given) or 1) / (millimetres_per_unit(channel) or 1), 0
    return None


def _millimetres(units: str, kind: Kind) -> float | None:
    for reference, millimetres in _MILLIMETRES[kind].items():
        if units and (found := conversion(units, reference)):
            return found[0] * millimetres
    return None


def is_all_precipitation(name: str, standard_name: str | None = None) -> bool:
    """Whether it is that of every type together."""
    by_name = re.fullmatch(rf"{_NAMES_OF_ALL}(_?\d+hr?|_surface)?", name.lower())
    return bool(by_name or re.fullmatch(_STANDARD_NAMES_OF_ALL, standard_name or ""))


def period_in_name(name: str) -> timedelta | None:
    """As in WeatherBench 2's `total_precipitation_6hr`."""
    match = re.search(r"[a-z_](\d{1,3})hr?$", name.lower())
    return timedelta(hours=int(match[1])) if match and int(match[1]) else None


def require_own_periods(fields: np.ndarray, channel: Channel) -> None:
    """Refuse totals, (time, ...), that run on from the start of a forecast or a day. Then no point's ever falls."""
    if kind_of(channel) != "total" or channel.period or "since_start" in channel.name or len(fields) < 2:
        return
    points = np.nan_to_num(fields.reshape(len(fields), -1))
    changes, rounding = np.diff(points, axis=0), _ROUNDING_SHARE * points.max()
    is_telling = ((points[:-1] > rounding).sum(1) >= _LEAST_WET_POINTS) & (np.abs(changes) > rounding).any(1)
    never_falls = changes[is_telling].min(1) >= -rounding
    if is_telling.any() and never_falls.mean() >= 0.5:
        raise DcoError(
            f"{channel.name} never falls from one time to the next, so it seems to be a total since the start of a "
            "forecast or of a day, as in WRF and ERA5-Land. dco needs the total of each step: take differences in time "
            "first, as `cdo deltat` does, or give it GRIB, which says its periods. To use it as it is, give "
            f"--rename {channel.name}={channel.name}_since_start."
        )
