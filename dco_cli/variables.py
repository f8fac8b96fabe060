"""The variables that `dco` knows: their names elsewhere, their units and their possible values."""

import math
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import Any, Literal

from cf_units import Unit, suppress_errors

from dco_cli.text import split_words
from dco_cli.times import format_duration

GRAVITY = 9.80665  # m s-2
_SCALE_HEIGHT_M = 7500  # over which the pressure falls by a factor of e
_SEA_LEVEL_HPA = 1013
OWN_NAME = "dco_channel"  # an attribute that keeps a variable from being read back as a known one that it resembles
PERIOD = "accumulation_period"  # an attribute of a total of precipitation, such as "6h"
DIRECTION = "wind_from_direction"  # the standard name of what is in degrees round the compass


@dataclass(frozen=True)
class Channel:
    """One two-dimensional field, such as `z500`."""

    name: str
    units: str
    long_name: str
    standard_name: str | None = None
    period: timedelta | None = None  # that a total of precipitation is over, if its file says

    def attrs(self) -> dict[str, str]:
        """The attributes with which a file's variable is read back as this channel."""
        attrs = {"units": self.units, "long_name": self.long_name, "standard_name": self.standard_name}
        attrs[PERIOD] = format_duration(self.period) if self.period else None
        if identify(self.name, attrs)[0] and not quantity_of(self):
            attrs[OWN_NAME] = self.name
        return {key: value for key, value in attrs.items() if value}

    @property
    def component(self) -> Literal["eastward", "northward"] | None:
        """Which component it is of a horizontal vector, such as the wind, if any."""
        meaning = (self.standard_name or self.long_name).lower().replace("_", " ")
        if "grid" in meaning:  # along a grid's own axes
            return None
        if re.search(r"eastward|zonal wind|\bu[- ](component|wind)", meaning):
            return "eastward"
        if re.search(r"northward|meridional wind|\bv[- ](component|wind)", meaning):
            return "northward"
        return None


@dataclass(frozen=True)
class Quantity:
    """A known variable, such as temperature. One on pressure levels gives a channel for each level."""

    name: str
    kind: Literal["levels", "surface", "static"]
    units: str
    limits: tuple[float, float]  # past these, a value is a fault of the file
    long_name: str
    standard_name: str
    aliases: str  # in ERA5, WeatherBench, NCEP and CMIP files

    @property
    def is_height(self) -> bool:
        """Whether it may come in metres or as a geopotential."""
        return self.name in ("z", "orography")

    def channel(self, level_hpa: float | None = None) -> Channel:
        """The quantity's channel, at this pressure if it is on levels."""
        if level_hpa is None or self.kind != "levels":
            return Channel(self.name, self.units, self.long_name, self.standard_name)
        name = f"{self.name}{level_hpa:g}"
        # u10, u100 and t2 read as heights in metres, so such levels spell out their unit.
        if name in QUANTITIES or level_hpa not in _PLAIN_LEVELS_HPA:
            name += "hPa"
        return Channel(name, self.units, f"{self.long_name} at {level_hpa:g} hPa", self.standard_name)

    def limits_at(self, level_hpa: float | None) -> tuple[float, float]:
        """The least and the greatest value that it can have at this pressure, in its own units."""
        if self.name != "z" or not level_hpa:
            return self.limits
        height_m = _SCALE_HEIGHT_M * math.log(_SEA_LEVEL_HPA / level_hpa)
        margin_m = 1800 + 0.25 * abs(height_m)  # wider than the weather ever moves a pressure level
        return GRAVITY * (height_m - margin_m), GRAVITY * (height_m + margin_m)


# fmt: off
QUANTITIES = {quantity.name: quantity for quantity in [
    Quantity("z", "levels", "m2 s-2", (-3e4, 1e6), "Geopotential", "geopotential",
             "geopotential geopotential_height gh hgt zg"),
    Quantity("t", "levels", "K", (100, 380), "Temperature", "air_temperature", "temperature ta air tmp"),
    Quantity("u", "levels", "m s-1", (-300, 300), "Eastward wind", "eastward_wind",
             "u_component_of_wind ua uwnd ugrd"),
    Quantity("v", "levels", "m s-1", (-300, 300), "Northward wind", "northward_wind",
             "v_component_of_wind va vwnd vgrd"),
    Quantity("q", "levels", "kg kg-1", (-0.01, 0.1), "Specific humidity", "specific_humidity",
             "specific_humidity hus shum spfh"),
    Quantity("r", "levels", "%", (-50, 1e5), "Relative humidity", "relative_humidity",
             "relative_humidity hur rhum rh"),
    Quantity("t2m", "surface", "K", (150, 350), "2 m temperature", "air_temperature",
             "2m_temperature 2t tas var_2t tmp2m tmp_2maboveground"),
    Quantity("u10", "surface", "m s-1", (-150, 150), "10 m eastward wind", "eastward_wind",
             "10m_u_component_of_wind 10u uas u10m var_10u ugrd10m ugrd_10maboveground"),
    Quantity("v10", "surface", "m s-1", (-150, 150), "10 m northward wind", "northward_wind",
             "10m_v_component_of_wind 10v vas v10m var_10v vgrd10m vgrd_10maboveground"),
    Quantity("u100", "surface", "m s-1", (-200, 200), "100 m eastward wind", "eastward_wind",
             "100m_u_component_of_wind 100u ua100m var_100u"),
    Quantity("v100", "surface", "m s-1", (-200, 200), "100 m northward wind", "northward_wind",
             "100m_v_component_of_wind 100v va100m var_100v"),
    Quantity("msl", "surface", "Pa", (8e4, 1.2e5), "Mean sea level pressure",
             "air_pressure_at_mean_sea_level", "mean_sea_level_pressure psl slp prmsl mslp"),
    Quantity("sp", "surface", "Pa", (2.5e4, 1.2e5), "Surface pressure", "surface_air_pressure",
             "surface_pressure ps"),
    Quantity("orography", "static", "m", (-1500, 9000), "Orography", "surface_altitude",
             "orog geopotential_at_surface surface_geopotential"),
    Quantity("lsm", "static", "1", (-0.1, 1.1), "Land-sea mask", "land_area_fraction",
             "land_sea_mask land_binary_mask land sftlf"),
    Quantity("slt", "static", "1", (-1, 20), "Soil type", "", "soil_type"),
    Quantity("lat2d", "static", "degree", (-90, 90), "Latitude", "", ""),
]}
# fmt: on
_BY_ALIAS = {alias: q for q in QUANTITIES.values() for alias in (q.name, *q.aliases.split())}
# Where quantities share a standard name, it means the first: the one on pressure levels.
_BY_STANDARD_NAME = {q.standard_name: q for q in reversed(QUANTITIES.values()) if q.standard_name}
_AT_HEIGHT_M = {
    ("t", 1.5): "t2m",
    ("t", 2): "t2m",
    ("u", 10): "u10",
    ("v", 10): "v10",
    ("u", 100): "u100",
    ("v", 100): "v100",
}
HEIGHTS_M = {name: height_m for (_, height_m), name in _AT_HEIGHT_M.items()}
_PLAIN_LEVELS_HPA = {50, 70, *range(100, 1001, 25)}  # those that a name gives with no unit, as z500 does

# What weather files write, and UDUNITS reads as something else or not at all.
_SPELLINGS = {"gpm": "m", "mb": "mbar", "c": "degC", "deg c": "degC", "degrees celsius": "degC"}
_SPELLINGS |= {"f": "degF", "ms-1": "m s-1", "ms**-1": "m s-1", "degrees_north": "degree"}
_SPELLINGS |= dict.fromkeys(["(0 - 1)", "(0-1)", "~", "proportion", "fraction", "(code table 4.213)"], "1")

PAPER_LEVELS_HPA = (50, 250, 500, 600, 700, 850, 925, 1000)
_PAPER_UPPER_AIR = [f"{name}{level}" for name in "zuvtrq" for level in PAPER_LEVELS_HPA]
PAPER_INPUTS = ("lsm", "orography", "lat2d", "t2m", "u10", "v10", *_PAPER_UPPER_AIR)
PAPER_TARGETS = ("t2m", "u10", "v10", "t850", "z500")


def identify(name: str, attrs: Mapping[str, Any] = {}) -> tuple[Quantity | None, float | None]:
    """Find the quantity that a variable's name or CF attributes stand for, and the pressure in hPa if it is named.

    Either may be None. The units are not looked at, as they are by `quantity_of`.
    """
    if quantity := _BY_ALIAS.get(name.lower()):
        return quantity, None
    match = re.fullmatch(r"([a-z_]+?)_?(\d+(?:\.\d+)?)(?:hpa|mb)?", name.lower())
    if match and (quantity := _BY_ALIAS.get(match[1])) and quantity.kind == "levels":
        # The number in a name such as T2 or u80 is a height.
        level = float(match[2])
        says_pressure = not name[-1].isdigit()
        return (quantity, level) if says_pressure or level in _PLAIN_LEVELS_HPA else (None, None)
    # A daily maximum or an anomaly has the standard name of the plain quantity, and is not that quantity.
    if re.search("max|min|anom", f"{name} {attrs.get('cell_methods')} {attrs.get('long_name')}".lower()):
        return None, None
    standard_name = str(attrs.get("standard_name"))
    return _BY_STANDARD_NAME.get(standard_name) or _BY_ALIAS.get(standard_name), None


def quantity_of(channel: Channel) -> Quantity | None:
    """The known quantity that a channel holds. None for any other, even one that shares a known one's name."""
    quantity, level_hpa = identify(channel.name)
    return quantity if quantity and channel == quantity.channel(level_hpa) else None


def are_one_vector(first: Channel, second: Channel) -> bool:
    """Whether they are an eastward and a northward component whose names differ in nothing else, as u10 and v10."""
    stems = {re.sub("east|north|u|v|x|y", "", channel.name.lower()) for channel in (first, second)}
    is_pair = {first.component, second.component} == {"eastward", "northward"}
    return is_pair and len(stems) == 1 and first.units == second.units


def at_height(quantity: Quantity, height_m: float) -> Quantity | None:
    """The near-surface quantity that `quantity` is at this height above the ground."""
    if quantity.kind != "levels":
        return quantity
    return QUANTITIES.get(_AT_HEIGHT_M.get((quantity.name, height_m), ""))


def parse_channels(names: str | Iterable[str]) -> list[str]:
    """Read channel names from `z500,t850` or a list. Known ones may be in any case, or under an alias."""
    channels = []
    for name in split_words(names):
        quantity, level_hpa = identify(name)
        channels.append(quantity.channel(level_hpa).name if quantity else name)
    return list(dict.fromkeys(channels))


def parse_units(text: str) -> Unit | None:
    """Read units as UDUNITS does, with the spellings of weather files too. None if they are unknown."""
    try:
        with suppress_errors():
            unit = Unit(_SPELLINGS.get(text.strip().lower(), text))
    except ValueError:
        return None
    return None if unit.is_unknown() or unit.is_no_unit() else unit


@cache
def conversion(found: str, wanted: str, is_height: bool = False) -> tuple[float, float] | None:
    """The factor and offset from one unit to another, if there are any.

    With `is_height`, metres and geopotential convert by standard gravity.
    """
    if found == wanted:
        return 1.0, 0.0
    source, target = parse_units(found), parse_units(wanted)
    if source is None or target is None:
        return None
    readings = [source]
    if is_height:
        gravity = Unit(f"{GRAVITY} m s-2")
        with suppress(ValueError), suppress_errors():  # a logarithmic unit cannot be multiplied
            readings += [source * gravity, source / gravity]
    for unit in readings:
        if unit.is_convertible(target):
            offset, one, two = (unit.convert(value, target) for value in (0.0, 1.0, 2.0))
            factor = one - offset
            # UDUNITS also converts to a reciprocal or a logarithm, so the line is checked at a third point.
            if math.isfinite(offset + one) and factor and math.isclose(two - one, factor, rel_tol=1e-6):
                return float(f"{factor:.12g}"), offset  # without the rounding error of the subtraction
    return None
